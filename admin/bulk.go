package admin

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// batch is how many jobs one transaction of a bulk action changes.
const batch = 500

// Selection is a counted set of jobs, for [CancelJobs] and [RetryJobs]. It is
// plain data, and can go through a confirmation form and back.
type Selection struct {
	JobFilter
	// AsOf leaves out jobs that were enqueued, started, retried or finished after it.
	AsOf time.Time `json:"as_of"`
	// Count is how many jobs matched. An action takes no more, lowest ids first.
	Count int64 `json:"count"`
}

// BulkResult is what a bulk action did. Jobs that had left the selection, by
// changing state or being pruned, are in neither field.
type BulkResult struct {
	Changed int64     `json:"changed"`
	Refused []Refusal `json:"refused,omitempty"`
}

// SelectJobs counts the jobs that match a filter, which must name a state. It
// stops at limit unless that is zero, and an action then takes the oldest so many.
// The count is exact, so unlike other reads it can take longer the more jobs are
// in that state or, with a tag, have that tag.
func SelectJobs(ctx context.Context, db DB, filter JobFilter, limit int) (Selection, error) {
	settings := scanSettings
	if limit < 0 {
		return Selection{}, refuse(ErrInvalid, "limit is %d; it must be positive, or zero for none", limit)
	} else if limit > 0 {
		settings = sampleSettings
	}
	f, err := filter.tidy()
	if err != nil {
		return Selection{}, err
	}
	if f.State == "" {
		return Selection{}, refuse(ErrInvalid, "a bulk action needs a state, such as dead or queued")
	}
	return transact(ctx, db, settings, func(q *store.Queries) (Selection, error) {
		now, err := q.AdminNow(ctx)
		if err != nil {
			return Selection{}, err
		}
		found, err := selectJobs(ctx, q, f.Tag, store.AdminSelectJobsParams{State: f.State, Kind: f.Kind, Queue: f.Queue, AsOf: now, StopAt: int64(limit)})
		return Selection{f, now, found.Total}, err
	})
}

// CancelJobs is [Cancel] for a selection. On a pool or connection it commits 500
// jobs at a time, and after an error the result tells what was committed.
func CancelJobs(ctx context.Context, db DB, selection Selection, note string) (BulkResult, error) {
	return cancelling.many(ctx, db, selection, note)
}

// RetryJobs is [Retry] for a selection, in batches like [CancelJobs]. A job whose
// unique key is taken is listed in the result, and the others go on.
func RetryJobs(ctx context.Context, db DB, selection Selection, note string) (BulkResult, error) {
	return retrying.many(ctx, db, selection, note)
}

func (a action) many(ctx context.Context, db DB, s Selection, note string) (total BulkResult, err error) {
	if s.JobFilter, err = s.tidy(); err != nil {
		return total, err
	}
	switch {
	case s.AsOf.IsZero() || s.Count < 0 || s.State == "":
		return total, refuse(ErrInvalid, "the selection lacks its state, time or count; get it from SelectJobs")
	case !slices.Contains(a.states, s.State):
		return total, refuse(ErrWrongState, "the selected jobs are %s; %s", s.State, a.rule)
	}
	if err := checkNote(note); err != nil {
		return total, err
	}
	found, err := transact(ctx, db, scanSettings, func(q *store.Queries) (store.AdminSelectJobsRow, error) {
		return selectJobs(ctx, q, s.Tag, store.AdminSelectJobsParams{State: s.State, Kind: s.Kind, Queue: s.Queue, AsOf: s.AsOf, Most: s.Count})
	})
	if err != nil {
		return total, err
	}
	size := batch
	if inTransaction(db) {
		// One savepoint, so that giving way to another transaction frees every lock.
		size = max(1, len(found.Ids))
	}
	for ids := range slices.Chunk(found.Ids, size) {
		done, err := write(ctx, db, func(q *store.Queries) (BulkResult, error) { return a.some(ctx, q, s, ids, note) })
		if err != nil {
			return total, err
		}
		total = BulkResult{total.Changed + done.Changed, append(total.Refused, done.Refused...)}
	}
	return total, nil
}

func (a action) some(ctx context.Context, q *store.Queries, s Selection, ids []int64, note string) (BulkResult, error) {
	jobs, err := q.AdminLockJobs(ctx, ids)
	if err != nil {
		return BulkResult{}, err
	}
	jobs = slices.DeleteFunc(jobs, func(j lockedJob) bool { return j.State != s.State || j.Since.After(s.AsOf) })
	if len(jobs) == 0 {
		return BulkResult{}, nil
	}
	refused, err := a.run(ctx, q, jobs, note)
	return BulkResult{int64(len(jobs) - len(refused)), refused}, err
}
