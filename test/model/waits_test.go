package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"pgregory.net/rapid"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// Each job has at most one wait of each type.
const childrenKey, signalKey, sleepKey = "children", "signal", "sleep"

var paid = workflow.Signal[int]{Name: "paid"}

type flowWait struct {
	// outcome is the column of that name, and result what a look returns once there is one.
	outcome, result string
	expired, given  bool
	// openToken is the last attempt that found it open.
	openToken int64
}

// topic is shared by two jobs.
func (j *flow) topic() string { return fmt.Sprint(j.number / 2) }

func (j *flow) childrenEnded() bool {
	return !slices.ContainsFunc(j.children, func(c *flow) bool { return c.counted == "" })
}

// wakeUp says which of the last attempt's open waits is over, if any.
func (j *flow) wakeUp() event {
	if w := j.waits[signalKey]; w != nil && w.openToken == j.token && w.outcome != "" {
		return wokenBySignal
	}
	if w := j.waits[childrenKey]; w != nil && w.openToken == j.token && j.childrenEnded() {
		return wokenByChildren
	}
	return ""
}

// looked checks what a look at a wait returned. settle may give the open wait an outcome other than a timeout.
func (f *flows) looked(t *rapid.T, a *flowAttempt, key string, got any, err error, settle func(*flowWait)) {
	t.Logf("wait for %s: %v, %v", key, got, err)
	w := a.flow.waits[key]
	switch {
	// A stale attempt may be told an outcome that an owner has been told.
	case !a.owns() && (w == nil || !w.given || errors.Is(err, ledger.ErrLeaseLost)):
		f.saw(staleWait)
		is(t, err, ledger.ErrLeaseLost)
		return
	case w == nil:
		w = &flowWait{}
		a.flow.waits[key] = w
	case w.given:
		f.saw(replayedWait)
	}
	if w.outcome == "" {
		if settle(w); w.outcome == "" && w.expired {
			w.outcome = "timeout"
		}
	}
	if w.outcome == "" {
		w.openToken = a.FencingToken
		is(t, err, workflow.ErrWaiting)
		return
	}
	if w.openToken, w.given = 0, true; key == signalKey && w.outcome == "timeout" {
		is(t, err, workflow.ErrTimeout)
		return
	}
	must(t, err)
	equal(t, "the result", fmt.Sprint(got), w.result)
}

func (f *flows) sleep(t *rapid.T) {
	a := f.someClaim(t)
	f.looked(t, a, sleepKey, "", workflow.Sleep(a.context(t), sleepKey, time.Hour), func(*flowWait) {})
}

func (f *flows) awaitSignal(t *rapid.T) {
	a := f.someClaim(t)
	got, err := paid.Wait(a.context(t), signalKey, a.flow.topic(), time.Hour)
	f.looked(t, a, signalKey, got, err, func(w *flowWait) {
		if payload, sent := f.signals[a.flow.topic()]; sent {
			f.saw(earlySignal)
			w.outcome, w.result = "signal", fmt.Sprint(payload)
		}
	})
}

func (f *flows) awaitChildren(t *rapid.T) {
	a := f.someClaim(t)
	if a.flow.group == nil {
		return
	}
	got, err := a.flow.group.Wait(a.context(t))
	f.looked(t, a, childrenKey, got, err, func(w *flowWait) {
		counts := map[string]int64{}
		for _, c := range a.flow.children {
			counts[c.counted]++
		}
		if a.flow.childrenEnded() {
			w.outcome, w.result = "children", fmt.Sprint(workflow.Summary{Completed: counts[completed], Dead: counts[dead], Cancelled: counts[cancelled]})
		}
	})
}

// passTime brings a job's waits to their deadline, and leaves it to the job to notice.
func (f *flows) passTime(t *rapid.T) {
	j := f.some(t, queued, running)
	t.Logf("the deadlines of job %d pass", j.number)
	f.exec(t, `UPDATE fencepost.waits SET deadline = now() WHERE job_id = $1 AND deadline IS NOT NULL`, f.idOf(t, j))
	for key, w := range j.waits {
		w.expired = key != childrenKey
	}
}

// send prefers a topic for which a job is waiting.
func (f *flows) send(t *rapid.T) {
	from := slices.DeleteFunc(slices.Clone(f.all), func(j *flow) bool {
		return j.state != queued || j.waits[signalKey] == nil || j.waits[signalKey].outcome != ""
	})
	if len(from) == 0 {
		from = f.all
	}
	topic := pick(t, "job", from).topic()
	t.Logf("signal %s", topic)
	f.values++
	got, err := paid.Send(t.Context(), f.pool, topic, f.values)
	must(t, err)
	var want workflow.Sent
	if _, want.Duplicate = f.signals[topic]; want.Duplicate {
		f.saw(secondSignal)
	} else {
		f.signals[topic] = f.values
	}
	for _, j := range f.all {
		switch w := j.waits[signalKey]; {
		case w == nil || j.topic() != topic:
		case w.outcome == "":
			w.outcome, w.result = "signal", fmt.Sprint(f.values)
		case w.outcome == "timeout":
			f.saw(lateSignal)
			want.Late = true
		}
	}
	equal(t, "sent", got, want)
}

// refused checks that a step of a stale attempt failed, and reports whether it was one.
func (f *flows) refused(t *rapid.T, a *flowAttempt, err error) bool {
	if !a.owns() {
		f.saw(staleStep)
		is(t, err, ledger.ErrLeaseLost)
	}
	return !a.owns()
}

func (f *flows) spawn(t *rapid.T) {
	a, number, detached := f.someClaim(t), len(f.all), oneIn(t, "detached", 3)
	t.Logf("spawn job %d", number)
	var opts []worker.Option
	if detached {
		opts = append(opts, workflow.Detached())
	}
	j, group := a.flow, a.flow.group
	var err error
	if group == nil {
		group, err = workflow.Spawn(a.context(t), childrenKey, flowKind, []int{number}, opts...)
	} else {
		err = workflow.Add(a.context(t), group, fmt.Sprint(number), flowKind, []int{number}, opts...)
	}
	switch {
	case f.refused(t, a, err):
		return
	case j.group == nil:
		j.group, j.waits[childrenKey] = group, &flowWait{}
	case j.waits[childrenKey].outcome != "":
		f.saw(groupClosed)
		equal(t, "refused", strings.Contains(fmt.Sprint(err), "takes no more children"), true)
		return
	}
	must(t, err)
	child := f.add(queued)
	child.parent, child.detached, j.children = j, detached, append(j.children, child)
}

func (f *flows) registerUndo(t *rapid.T) {
	a, number := f.someClaim(t), len(f.all)
	t.Logf("register the undo %d", number)
	if err := workflow.Undo(a.context(t), fmt.Sprint(number), flowKind, number); !f.refused(t, a, err) {
		must(t, err)
		undo := f.add("")
		undo.undoes, a.flow.undos = a.flow, append(a.flow.undos, undo)
	}
}
