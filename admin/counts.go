package admin

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// mostLanes bounds the combinations of kind, queue and priority that are counted.
	mostLanes = 1000
	// samplePages is how many pages of the table an estimate rests on.
	samplePages = 400
)

// A cell is the jobs of one kind and queue that have one status. Its scheduled jobs leave out those that are retrying.
type cell struct{ kind, queue, class string }

type tally struct {
	Count
	oldest time.Time
}

func (t tally) add(r countRow) tally {
	if t.oldest.IsZero() || r.Oldest.Before(t.oldest) {
		t.oldest = r.Oldest
	}
	return tally{t.Add(Count{r.Jobs, r.Capped}), t.oldest}
}

type countRow = store.AdminCountQueuedRow

type queueCounts struct {
	cells map[cell]tally
	// partial holds what was not counted to the end. An empty kind or queue stands for all.
	partial map[cell]bool
	// keyed is the part of cells whose jobs have a limit key. Counting it again would not add up while workers claim.
	keyed []store.AdminCountLimitedRow
}

// countJobs counts up to a budget, and fills in from a sample where that ran out.
func countJobs(ctx context.Context, q *store.Queries) (queueCounts, error) {
	c := queueCounts{cells: map[cell]tally{}, partial: map[cell]bool{}}
	queued, err := q.AdminCountQueued(ctx, store.AdminCountQueuedParams{MostLanes: mostLanes, Budget: budget})
	if err != nil {
		return c, err
	}
	for _, r := range queued {
		if r.Class == StatusDue {
			c.add(r, cell{r.Kind, r.Queue, StatusDue})
		} else {
			c.add(r, laterCells(r.Kind, r.Queue)...)
		}
	}
	c.keyed, err = q.AdminCountLimited(ctx, store.AdminCountLimitedParams{MostLanes: mostLanes, Budget: budget})
	if err != nil {
		return c, err
	}
	for _, r := range c.keyed {
		c.add(countRow(r), slices.Concat(queuedCells(r.Kind, r.Queue), queuedCells(r.Kind, ""))...)
	}
	rest, err := q.AdminCountRest(ctx, budget)
	for _, r := range rest {
		c.add(countRow(r), cell{class: r.Class})
	}
	if err != nil || len(c.partial) == 0 {
		return c, err
	}
	return c, c.estimate(ctx, q)
}

// laterCells are those of jobs that are not due. They share an index range, so counting stops for all at once.
func laterCells(kind, queue string) []cell {
	return []cell{{kind, queue, StatusScheduled}, {kind, queue, StatusRetrying}, {kind, queue, StatusWaiting}}
}

func queuedCells(kind, queue string) []cell {
	return append(laterCells(kind, queue), cell{kind, queue, StatusDue})
}

// add counts a row, and notes what is left uncounted if it was capped.
func (c queueCounts) add(r countRow, uncounted ...cell) {
	at := cell{r.Kind, r.Queue, r.Class}
	c.cells[at] = c.cells[at].add(r)
	if r.Place == mostLanes {
		for _, u := range queuedCells("", "") {
			c.partial[u] = true
		}
	}
	if r.Capped {
		for _, u := range uncounted {
			c.partial[u] = true
		}
	}
}

func (c queueCounts) isPartial(at cell) bool {
	return c.partial[at] || c.partial[cell{at.kind, "", at.class}] || c.partial[cell{class: at.class}]
}

func (c queueCounts) estimate(ctx context.Context, q *store.Queries) error {
	percent, err := q.AdminSamplePercent(ctx, samplePages)
	if err != nil {
		return err
	}
	for at := range c.partial {
		if at.queue != "" {
			c.cells[at] = tally{Count{c.cells[at].N, true}, c.cells[at].oldest}
		}
	}
	sample, err := q.AdminCountSample(ctx, percent)
	for _, r := range sample {
		if at := (cell{r.Kind, r.Queue, r.Class}); c.isPartial(at) {
			r.Jobs = max(0, r.Jobs-c.cells[at].N)
			c.cells[at] = c.cells[at].add(countRow(r))
		}
	}
	return err
}

func (t tally) wait(now time.Time) time.Duration {
	if t.N == 0 {
		return 0
	}
	return max(0, now.Sub(t.oldest))
}

func (c queueCounts) queues(known []store.AdminKnownQueuesRow, now time.Time) []Queue {
	byName := map[string]Queue{}
	for _, r := range known {
		q := Queue{Paused: r.Paused}
		if r.PausedUntil.Unix() != 0 {
			q.PausedUntil = r.PausedUntil
		}
		byName[r.Queue] = q
	}
	for at, t := range c.cells {
		q := byName[at.queue]
		*q.count(at.class) = q.count(at.class).Add(t.Count)
		if at.class == StatusDue {
			q.OldestWait = max(q.OldestWait, t.wait(now))
		}
		byName[at.queue] = q
	}
	return collect(slices.Sorted(maps.Keys(byName)), func(name string) Queue {
		q := byName[name]
		q.Name = name
		for _, class := range []string{StatusDue, StatusScheduled, StatusRetrying, StatusWaiting, StateRunning, StateDead} {
			*q.count(class) = q.count(class).Add(Count{Estimated: c.partial[cell{class: class}]})
		}
		q.Scheduled = q.Scheduled.Add(q.Retrying)
		return q
	})
}

func (q *Queue) count(class string) *Count {
	switch class {
	case StatusDue:
		return &q.Due
	case StatusScheduled:
		return &q.Scheduled
	case StatusRetrying:
		return &q.Retrying
	case StatusWaiting:
		return &q.Waiting
	case StateRunning:
		return &q.Running
	}
	return &q.Dead
}

func (c queueCounts) unserved(fleet []Worker, now time.Time) []Unserved {
	found := []Unserved{}
	for at, t := range c.cells {
		serves := func(w Worker) bool {
			return slices.Contains(w.Kinds, at.kind) && (len(w.Queues) == 0 || slices.Contains(w.Queues, at.queue))
		}
		if at.class == StatusDue && t.N > 0 && !slices.ContainsFunc(fleet, serves) {
			found = append(found, Unserved{at.kind, at.queue, t.Count, t.wait(now)})
		}
	}
	slices.SortFunc(found, func(a, b Unserved) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Queue, b.Queue)) })
	return found
}
