package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// The types of a wait.
const (
	WaitSleep    = "sleep"
	WaitSignal   = "signal"
	WaitChildren = "children"
)

// The states of a wait.
const (
	// WaitOpen means that the job is waiting for it.
	WaitOpen = "open"
	// WaitDone means that the sleep is over, a signal came, or the job has been given its children's counts.
	WaitDone = "done"
	// WaitTimedOut means that no signal came in time.
	WaitTimedOut = "timed_out"
	// WaitNotAwaited means that the job has ended, or that its latest attempt has not waited for it.
	WaitNotAwaited = "not_awaited"
)

// Wait is one of a job's sleeps, waits for a signal, or groups of children.
type Wait struct {
	Key       string    `json:"key"`
	Type      string    `json:"type"`
	State     string    `json:"state"`
	CreatedAt time.Time `json:"created_at"`
	// Until is when a sleep ends or a wait for a signal times out. It is zero for never.
	Until   time.Time `json:"until,omitzero"`
	EndedAt time.Time `json:"ended_at,omitzero"`
	// Signals holds the signals that would end the wait or, once it is done, the one
	// that did. That one has its payload, unless it takes more than 2 kB to store.
	Signals []Signal `json:"signals,omitempty"`
	// Children is set for a group.
	Children *ChildCounts `json:"children,omitempty"`
}

// ChildCounts counts a group's children. Until the group is done, counting stops at
// about 10,000, and a count that is marked as an estimate is then a lower bound.
type ChildCounts struct {
	// Unfinished includes children that are parked on a call in doubt.
	Unfinished Count `json:"unfinished"`
	Completed  Count `json:"completed"`
	Dead       Count `json:"dead"`
	Cancelled  Count `json:"cancelled"`
}

// String says what the wait is for, as in `signal "paid" for "invoice:42"`
// or "children: 3 unfinished, 10000+ completed".
func (w Wait) String() string {
	switch {
	case len(w.Signals) > 0:
		return "signal " + strings.Join(collect(w.Signals, func(s Signal) string { return fmt.Sprintf("%q for %q", s.Name, s.Topic) }), " or ")
	case w.Children != nil:
		return "children: " + w.Children.text()
	}
	return w.Type
}

func (c ChildCounts) text() string {
	var parts []string
	add := func(n Count, word string) {
		if n.N > 0 && n.Estimated {
			parts = append(parts, fmt.Sprintf("%d+ %s", n.N, word))
		} else if n.N > 0 {
			parts = append(parts, fmt.Sprintf("%d %s", n.N, word))
		}
	}
	add(c.Unfinished, ChildUnfinished)
	add(c.Completed, StateCompleted)
	add(c.Dead, StateDead)
	add(c.Cancelled, StateCancelled)
	if len(parts) == 0 {
		return "none"
	}
	return strings.Join(parts, ", ")
}

const (
	// mostListedWaits is how many open waits a job has in a list.
	mostListedWaits = 10
	// leastShare is how many rows each job or group may look at, however many share the budget.
	leastShare = 100
)

func share(among int) int32 { return int32(max(budget/among, leastShare)) } //nolint:gosec // at most budget

// addOpenWaits fills in WaitingFor of the listed jobs that are waiting.
func addOpenWaits(ctx context.Context, q *store.Queries, jobs []Job) error {
	var ids []int64
	for _, j := range jobs {
		if j.Status == StatusWaiting {
			ids = append(ids, j.ID)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	waits, err := readWaits(ctx, q, store.AdminWaitsParams{Ids: ids, OnlyOpen: true, Most: share(len(ids)), MostReturned: mostListedWaits})
	for i := range jobs {
		jobs[i].WaitingFor = waits[jobs[i].ID]
	}
	return err
}

// readWaits returns each job's waits, oldest first.
func readWaits(ctx context.Context, q *store.Queries, params store.AdminWaitsParams) (map[int64][]Wait, error) {
	rows, err := q.AdminWaits(ctx, params)
	if err != nil {
		return nil, err
	}
	type group struct {
		parent int64
		key    string
	}
	waits, uncounted := map[int64][]Wait{}, map[group]*ChildCounts{}
	var count store.AdminCountChildrenParams
	for _, r := range rows {
		w, err := newWait(r)
		if err != nil {
			return nil, fmt.Errorf("wait %.80q of job %d: %w", r.Key, r.JobID, err)
		}
		if waits[r.JobID] = append(waits[r.JobID], w); w.Children != nil && w.State != WaitDone {
			uncounted[group{r.JobID, r.Key}] = w.Children
			count.ParentIds, count.Keys = append(count.ParentIds, r.JobID), append(count.Keys, r.Key)
		}
	}
	if len(uncounted) == 0 {
		return waits, nil
	}
	count.Most = share(len(uncounted))
	counts, err := q.AdminCountChildren(ctx, count)
	for _, r := range counts {
		capped := r.Completed+r.Dead+r.Cancelled == int64(count.Most)
		*uncounted[group{r.ParentID, r.Key}] = ChildCounts{
			Count{r.Unfinished, r.Unfinished == int64(count.Most)}, Count{r.Completed, capped}, Count{r.Dead, capped}, Count{r.Cancelled, capped},
		}
	}
	return waits, err
}

func newWait(r store.AdminWaitsRow) (w Wait, err error) {
	w = Wait{Key: r.Key, Type: r.Type, State: WaitNotAwaited, CreatedAt: r.CreatedAt}
	if r.HasDeadline {
		w.Until = r.Deadline
	}
	switch {
	case r.IsOpen:
		w.State = WaitOpen
	case r.Outcome == "timeout" && r.Type == WaitSignal:
		w.State, w.EndedAt = WaitTimedOut, r.SettledAt
	case r.Outcome != "":
		w.State, w.EndedAt = WaitDone, r.SettledAt
	}
	switch {
	case r.Type == WaitSignal && w.State == WaitDone:
		w.Signals = []Signal{{Name: r.SignalName, Topic: r.SignalTopic, Payload: rawJSON(r.Result)}}
	case r.Type == WaitSignal:
		err = json.Unmarshal([]byte(r.Signals), &w.Signals)
	case r.Type == WaitChildren && w.State == WaitDone:
		var summary struct{ Completed, Dead, Cancelled int64 }
		err = json.Unmarshal([]byte(r.Result), &summary)
		w.Children = &ChildCounts{Completed: Count{N: summary.Completed}, Dead: Count{N: summary.Dead}, Cancelled: Count{N: summary.Cancelled}}
	case r.Type == WaitChildren:
		w.Children = &ChildCounts{}
	}
	return w, err
}
