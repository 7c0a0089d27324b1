package check

import (
	"fmt"
	"slices"
	"time"
)

// findStraddlers finds the workflows whose handler may have gone on with waits and undos that are gone.
func (c *checker) findStraddlers() {
	for _, l := range c.leases {
		if kind := c.kind(l.job); (kind == Journey || kind == Saga) && c.straddles(l) {
			c.straddlers[l.job] = true
		}
	}
	c.Straddlers = len(c.straddlers)
}

func (c *checker) checkWorkflows() {
	for i, t := range c.Transitions {
		if kind := c.kind(t.Job); (kind == Saga || kind == Part || kind == Undo) && ended(t.Was) != ended(t.State) {
			c.endings[t.Job] = append(c.endings[t.Job], &c.Transitions[i])
		}
	}
	for _, o := range c.orders {
		switch j := c.jobs[o.Job]; {
		case j == nil:
		case o.Kind == Journey && j.State != "completed":
			c.fail(WaitsKept, "journey job %d never came to its end%s", j.ID, c.lastLease(j.ID))
		case o.Kind == Journey:
			c.checkJourney(o)
		case o.Kind == Saga:
			c.checkSaga(o, j)
		}
	}
}

// pair returns the steps of an order whose names are prefix and 0 or 1.
func (c *checker) pair(ref int64, prefix string) [2]*Step {
	return [2]*Step{c.steps[stepID{ref, prefix + "0"}], c.steps[stepID{ref, prefix + "1"}]}
}

// endedBefore reports whether a job had been dead or cancelled by then.
func (c *checker) endedBefore(job int64, then time.Time) bool {
	return len(c.endings[job]) > 0 && c.endings[job][0].At.Before(then)
}

func (c *checker) checkJourney(o *Order) {
	get := func(name string) *Step { return c.steps[stepID{o.Ref, name}] }
	start, slept, signal, children := get(StepStart), get(StepSlept), get(StepSignal), get(StepChildren)
	parts := c.pair(o.Ref, StepPart)
	if slices.Contains([]*Step{start, slept, signal, children, parts[0], parts[1]}, nil) {
		c.fail(WaitsKept, "journey job %d completed, and lacks a step or a child", o.Job)
		return
	}
	if c.straddlers[o.Job] {
		return
	}
	if nap := slept.Committed.Sub(start.Committed); nap < c.Rules.Nap {
		c.fail(WaitsKept, "journey job %d slept for only %s", o.Job, nap)
	}
	if signal.Value == 0 && o.Key == Impatient {
		c.Timeouts++
	} else if signal.Value != parts[0].Value {
		c.fail(WaitsKept, "journey job %d got the signal %d, and %d was sent", o.Job, signal.Value, parts[0].Value)
	}

	// A child's result may be absent only if the child was dead or cancelled.
	sums := []int64{parts[0].Value + parts[1].Value}
	for _, part := range parts {
		if c.endedBefore(part.Job, children.Committed) {
			for _, sum := range sums {
				sums = append(sums, sum-part.Value)
			}
		}
	}
	if !slices.Contains(sums, children.Value) {
		c.fail(WaitsKept, "journey job %d got %d from children whose results are %d and %d", o.Job, children.Value, parts[0].Value, parts[1].Value)
	}
}

// checkSaga relies on each undo being registered before its step, and the first before the second.
func (c *checker) checkSaga(o *Order, j *Job) {
	steps, undos := c.pair(o.Ref, StepDo), c.pair(o.Ref, StepUndo)
	for i, undo := range undos {
		var value int64
		if steps[i] != nil {
			value = steps[i].Value
		}
		switch what := fmt.Sprintf("undo %d of saga job %d", i, j.ID); {
		case undo == nil && ended(j.State) && !c.straddlers[j.ID] && (steps[i] != nil || undos[1] != nil):
			c.fail(UndoneOnce, "%s never ran", what)
		case undo == nil:
		case !ended(j.State) || !c.endedBefore(j.ID, undo.Committed):
			c.fail(UndoneOnce, "%s ran, though the job had not ended", what)
		case undo.Value != value:
			c.fail(UndoneOnce, "%s was told %d of a step whose value is %d", what, undo.Value, value)
		}
	}
	if c.straddlers[j.ID] {
		return
	}
	if undos[0] != nil {
		c.Undone++
		if undos[1] != nil && undos[0].Committed.Before(undos[1].Committed) && !c.endedBefore(undos[1].Job, undos[0].Committed) {
			c.fail(UndoneOnce, "the undos of saga job %d ran oldest first", j.ID)
		}
	}
	for _, t := range c.endings[j.ID] {
		if ended(t.Was) && steps[0] != nil && steps[0].Committed.Before(t.At) {
			c.fail(UndoneOnce, "saga job %d was retried at %s, after its undos had begun", j.ID, clock(t.At))
		}
	}
}
