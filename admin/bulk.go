package admin

import (
	"context"
	"slices"

	"github.com/fencepost-go/fencepost/internal/store"
)

// batch is how many jobs one transaction of a bulk action changes.
const batch = 500

// BulkResult is what a bulk action did. Each job that it came to is in one of the fields.
type BulkResult struct {
	Changed int64     `json:"changed"`
	Refused []Refusal `json:"refused,omitempty"`
	Skipped Skipped   `json:"skipped,omitzero"`
}

// Skipped counts the jobs that a bulk action left alone, by what had become of them since they were counted.
type Skipped struct {
	// AlreadyDone counts those that the same action had been taken on.
	AlreadyDone int64 `json:"already_done,omitempty"`
	Completed   int64 `json:"completed,omitempty"`
	Pruned      int64 `json:"pruned,omitempty"`
	// Changed counts those that an operator had done something else to, or that the action no longer applies to.
	Changed int64 `json:"changed,omitempty"`
}

// Add returns the sum of two results.
func (r BulkResult) Add(other BulkResult) BulkResult {
	a, b := r.Skipped, other.Skipped
	return BulkResult{r.Changed + other.Changed, slices.Concat(r.Refused, other.Refused),
		Skipped{a.AlreadyDone + b.AlreadyDone, a.Completed + b.Completed, a.Pruned + b.Pruned, a.Changed + b.Changed}}
}

// CancelJobs is [Cancel] for a selection. It also takes the jobs that have had more attempts since
// they were counted. On a pool or connection it commits 500 jobs at a time. After an error
// the result tells what was committed, and it is safe to pass the same selection again.
func CancelJobs(ctx context.Context, db DB, selection Selection, note string) (BulkResult, error) {
	return bulk{cancelling, "cancelled_by_operator"}.run(ctx, db, selection, note)
}

// RetryJobs is [Retry] for a selection, in batches like [CancelJobs]. A job whose
// unique key is taken is listed in the result, and the others go on.
func RetryJobs(ctx context.Context, db DB, selection Selection, note string) (BulkResult, error) {
	return bulk{retrying, "retried"}.run(ctx, db, selection, note)
}

// RunJobsNow is [RunNow] for a selection, in batches like [CancelJobs]. It skips waiting jobs, and so ends no sleep.
func RunJobsNow(ctx context.Context, db DB, selection Selection, note string) (BulkResult, error) {
	return bulk{makingDue, "run_now"}.run(ctx, db, selection, note)
}

// A bulk is an action on a selection, with the event that it leaves in a job's history.
type bulk struct {
	action action
	event  string
}

func (b bulk) run(ctx context.Context, db DB, s Selection, note string) (total BulkResult, err error) {
	if s.JobFilter, err = s.tidy(); err != nil {
		return total, err
	}
	switch {
	case s.AsOf.IsZero() || s.Count < 0 || s.State == "":
		return total, refuse(ErrInvalid, "the selection lacks its state, time or count; get it from SelectJobs")
	case !slices.Contains(b.action.states, s.stored().State):
		return total, refuse(ErrWrongState, "the selected jobs are %s; %s", s.State, b.action.rule)
	}
	if err := checkNote(note); err != nil {
		return total, err
	}
	if s.IDs == "" && s.Count > 0 {
		found, err := s.selectJobs(ctx, db, s.AsOf, 0)
		if err != nil {
			return total, err
		}
		s.IDs, s.Count = found.IDs, min(s.Count, found.Count)
	}
	all, err := s.ids()
	if err != nil {
		return total, err
	}
	size := batch
	if inTransaction(db) {
		// One savepoint, so that giving way to another transaction frees every lock.
		size = max(1, len(all))
	}
	for ids := range slices.Chunk(all, size) {
		done, err := write(ctx, db, func(q *store.Queries) (BulkResult, error) { return b.some(ctx, q, s, ids, note) })
		if err != nil {
			return total, err
		}
		total = total.Add(done)
	}
	return total, nil
}

func (b bulk) some(ctx context.Context, q *store.Queries, s Selection, ids []int64, note string) (done BulkResult, err error) {
	jobs, err := q.AdminLockJobs(ctx, ids)
	if err != nil {
		return done, err
	}
	rows, err := q.AdminJobsSince(ctx, store.AdminJobsSinceParams{Ids: ids, AsOf: s.AsOf})
	if err != nil {
		return done, err
	}
	since := map[int64]store.AdminJobsSinceRow{}
	for _, r := range rows {
		since[r.ID] = r
	}
	done.Skipped.Pruned = int64(len(ids) - len(jobs))
	jobs = slices.DeleteFunc(jobs, func(j lockedJob) bool { return b.skip(&done.Skipped, s, j, since[j.ID]) })
	if len(jobs) == 0 {
		return done, nil
	}
	done.Refused, err = b.action.run(ctx, q, jobs, note)
	done.Changed = int64(len(jobs) - len(done.Refused))
	return done, err
}

// skip counts a job that must be left alone. Another attempt is no reason, but another operator's decision is.
func (b bulk) skip(skipped *Skipped, s Selection, j lockedJob, since store.AdminJobsSinceRow) bool {
	hadEnded := s.State == StateDead || s.State == StateCancelled
	switch {
	case since.Event == b.event:
		skipped.AlreadyDone++
	case j.State == StateCompleted:
		skipped.Completed++
	case since.Event != "" && since.Event != "run_now", !slices.Contains(b.action.states, j.State),
		hadEnded && (j.State != s.State || since.Ended), since.Waiting && b.action.name == makingDue.name:
		skipped.Changed++
	default:
		return false
	}
	return true
}
