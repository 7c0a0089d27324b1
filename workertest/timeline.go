package workertest

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// maxSkips stops a workflow that sleeps in a loop for ever.
const maxSkips = 1000

// Event is something that happens while a workflow waits.
type Event struct {
	// At counts from the start of the run. Whatever the jobs can do by then comes
	// first, including a timeout at the same instant. Events with one At keep their order.
	At time.Duration
	// Do may send a signal, act as an operator, or check what has happened so far. An error ends the run.
	Do func(ctx context.Context) error
}

// timeline is the skipped time of one run. It keeps the deadlines itself, so that
// the order of things does not depend on how long the handlers really take.
type timeline struct {
	now time.Duration
	// events are those still to come, in order.
	events []Event
	// deadlines has each wait that has been seen, and reached those that have been brought to their deadline.
	deadlines map[waitID]time.Duration
	reached   map[waitID]bool
	skips     int
}

type waitID struct {
	job int64
	key string
}

func newTimeline(events []Event) (*timeline, error) {
	for i, e := range events {
		if e.At < 0 || e.Do == nil {
			return nil, fmt.Errorf("workertest: event %d, at %s, needs a Do and an At of zero or more", i+1, e.At)
		}
	}
	events = slices.SortedStableFunc(slices.Values(events), func(a, b Event) int { return cmp.Compare(a.At, b.At) })
	return &timeline{events: events, deadlines: map[waitID]time.Duration{}, reached: map[waitID]bool{}}, nil
}

// advance goes to the next deadline of these jobs or to the next event, and reports whether there was one.
func (t *timeline) advance(ctx context.Context, q *store.Queries, jobs []int64) (moved bool, err error) {
	next, waits, err := t.earliest(ctx, q, jobs)
	if err != nil {
		return false, err
	}
	if len(t.events) > 0 && (len(waits) == 0 || t.events[0].At < next) {
		event := t.events[0]
		t.events = t.events[1:]
		if err := t.skip(ctx, q, event.At, nil); err != nil {
			return false, err
		}
		if err := event.Do(ctx); err != nil {
			return false, fmt.Errorf("workertest: the event at %s: %w", event.At, err)
		}
		return true, nil
	}
	if len(waits) == 0 {
		return false, nil
	}
	if t.skips++; t.skips > maxSkips {
		return false, fmt.Errorf("workertest: job %d still waits, for %q, after %d skips of time; end an endless workflow with an Event",
			waits[0].job, waits[0].key, maxSkips)
	}
	return true, t.skip(ctx, q, next, waits)
}

// earliest returns the next deadline and the waits that have it. A wait that it
// has not seen before began at the present time, since every move starts here.
func (t *timeline) earliest(ctx context.Context, q *store.Queries, jobs []int64) (next time.Duration, waits []waitID, err error) {
	rows, err := q.TimedWaits(ctx, jobs)
	if err != nil {
		return 0, nil, fmt.Errorf("workertest: list the waits: %w", err)
	}
	for _, row := range rows {
		id := waitID{row.JobID, row.Key}
		if _, seen := t.deadlines[id]; !seen {
			t.deadlines[id] = t.now + min(max(store.Microseconds(row.LengthUs), 0), math.MaxInt64-t.now)
		}
		switch deadline := t.deadlines[id]; {
		case t.reached[id]:
		case len(waits) == 0 || deadline < next:
			next, waits = deadline, []waitID{id}
		case deadline == next:
			waits = append(waits, id)
		}
	}
	return next, waits, nil
}

// skip moves the time on, and brings these waits to their deadline.
func (t *timeline) skip(ctx context.Context, q *store.Queries, to time.Duration, waits []waitID) error {
	params := store.SkipTimeParams{SkippedUs: (to - t.now).Microseconds()}
	for _, id := range waits {
		params.Ids, params.Keys, t.reached[id] = append(params.Ids, id.job), append(params.Keys, id.key), true
	}
	t.now = to
	if err := q.SkipTime(ctx, params); err != nil {
		return fmt.Errorf("workertest: skip to %s: %w", to, err)
	}
	return nil
}
