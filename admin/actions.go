package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Cancel cancels a queued, running or dead job, and keeps the note in its
// history. Once that commits, no ledger write of the job does, and a running
// handler's context ends. A cancelled job no longer blocks its ordered key.
//
// A job that is completed or already cancelled gives [ErrWrongState].
func Cancel(ctx context.Context, db DB, id int64, note string) error {
	return cancelling.one(ctx, db, id, note)
}

// Retry queues a dead or cancelled job to run now, with all its attempts, and
// keeps the note in its history. Its ledger stays, so finished effects are not
// repeated, and a job parked on a call in doubt parks again: see [Resolve].
//
// A job in another state, that has been erased, or whose undos have begun, gives [ErrWrongState]. One whose
// unique key a twin has taken, or that a newer debounced job has superseded, gives [ErrDuplicate].
func Retry(ctx context.Context, db DB, id int64, note string) error {
	return retrying.one(ctx, db, id, note)
}

// Refusal is a job that could not be queued because a twin holds its unique key
// or, if TwinID is zero, because it has been erased or undoing its steps has begun.
type Refusal struct {
	JobID  int64  `json:"job_id"`
	TwinID int64  `json:"twin_id"`
	Reason string `json:"reason"`
}

func (r Refusal) cause() error {
	if r.TwinID == 0 {
		return ErrWrongState
	}
	return ErrDuplicate
}

type lockedJob = store.AdminLockJobsRow

// An action changes jobs that are locked and in one of its states.
type action struct {
	// name is the action in the audit log.
	name   string
	states []string
	rule   string
	apply  func(ctx context.Context, q *store.Queries, jobs []lockedJob, note string) ([]Refusal, error)
}

var (
	cancelling = action{"cancel", []string{StateQueued, StateRunning, StateDead}, "only a queued, running or dead job can be cancelled", cancel}
	retrying   = action{"retry", []string{StateDead, StateCancelled}, "only a dead or cancelled job can be retried", requeue}
)

func (a action) one(ctx context.Context, db DB, id int64, note string) error {
	if err := checkNote(note); err != nil {
		return err
	}
	_, err := write(ctx, db, func(q *store.Queries) ([]Refusal, error) {
		jobs, err := q.AdminLockJobs(ctx, []int64{id})
		switch {
		case err != nil:
			return nil, err
		case len(jobs) == 0:
			return nil, noJob(id)
		case !slices.Contains(a.states, jobs[0].State):
			return nil, refuse(ErrWrongState, "job %d is %s; %s", id, jobs[0].State, a.rule)
		}
		refused, err := a.run(ctx, q, jobs, note)
		if len(refused) > 0 {
			return nil, refuse(refused[0].cause(), "job %d cannot be retried: %s", id, refused[0].Reason)
		}
		return nil, err
	})
	return err
}

// run applies the action and records it.
func (a action) run(ctx context.Context, q *store.Queries, jobs []lockedJob, note string) ([]Refusal, error) {
	refused, err := a.apply(ctx, q, jobs, note)
	if err != nil {
		return nil, err
	}
	return refused, recordJobs(ctx, q, a.name, jobs, refused, note)
}

func checkNote(note string) error {
	if len(note) > input.MaxMessage {
		return refuse(ErrInvalid, "the note is %d bytes; the limit is %d", len(note), input.MaxMessage)
	}
	return invalid(input.Text("the note", note))
}

func jobIDs(jobs []lockedJob) []int64 {
	return collect(jobs, func(j lockedJob) int64 { return j.ID })
}

func cancel(ctx context.Context, q *store.Queries, jobs []lockedJob, note string) ([]Refusal, error) {
	if err := q.AdminCancel(ctx, store.AdminCancelParams{Ids: jobIDs(jobs), Note: strings.TrimSpace(note)}); err != nil {
		return nil, err
	}
	if err := q.Wake(ctx, "leases"); err != nil {
		return nil, err
	}
	// The next job of an ordered or limited key may be free to start.
	return nil, q.Wake(ctx, "work")
}

// requeue queues those of the jobs whose unique key is free. Of two with one
// key, the first gets it.
func requeue(ctx context.Context, q *store.Queries, jobs []lockedJob, note string) ([]Refusal, error) {
	holders, err := keyHolders(ctx, q, jobs)
	if err != nil {
		return nil, err
	}
	undone, err := q.AdminUndoneJobs(ctx, jobIDs(jobs))
	if err != nil {
		return nil, err
	}
	var ids []int64
	var refused []Refusal
	for _, j := range jobs {
		if j.Erased {
			refused = append(refused, Refusal{JobID: j.ID, Reason: "its data has been erased"})
			continue
		}
		if j.SupersededBy != 0 {
			refused = append(refused, Refusal{j.ID, j.SupersededBy, fmt.Sprintf("job %d has started with newer args for its debounce key", j.SupersededBy)})
			continue
		}
		if slices.Contains(undone, j.ID) {
			refused = append(refused, Refusal{JobID: j.ID, Reason: "its steps are being undone or have been; enqueue a new job"})
			continue
		}
		key := uniqueKey{j.Kind, j.UniqueKey}
		if twin, taken := holders[key]; taken {
			refused = append(refused, twin.refusal(j))
			continue
		}
		if j.UniqueKey != "" {
			holders[key] = holder{j.ID, StateQueued}
		}
		ids = append(ids, j.ID)
	}
	if len(ids) > 0 {
		err = q.AdminRequeue(ctx, store.AdminRequeueParams{Ids: ids, Note: strings.TrimSpace(note)})
	}
	if store.Code(err) == store.CodeUniqueViolation {
		return nil, errTwinArrived
	}
	if err != nil {
		return nil, err
	}
	return refused, q.Wake(ctx, "work")
}

// errTwinArrived makes write start over, and so see the twin. It reaches the
// caller only if a REPEATABLE READ snapshot hides the twin.
var errTwinArrived = refuse(ErrDuplicate, "a twin took the job's unique key after this transaction began")

type uniqueKey struct{ kind, key string }

type holder struct {
	id    int64
	state string
}

func (h holder) refusal(j lockedJob) Refusal {
	return Refusal{j.ID, h.id, fmt.Sprintf("job %d, which is %s, holds its unique key %.80q", h.id, h.state, j.UniqueKey)}
}

// keyHolders finds the jobs' twins, and frees the keys whose UniqueFor has passed.
func keyHolders(ctx context.Context, q *store.Queries, jobs []lockedJob) (map[uniqueKey]holder, error) {
	var wanted store.AdminTwinsParams
	for _, j := range jobs {
		if j.UniqueKey != "" {
			wanted.Kinds, wanted.Keys = append(wanted.Kinds, j.Kind), append(wanted.Keys, j.UniqueKey)
		}
	}
	twins, err := q.AdminTwins(ctx, wanted)
	holders := map[uniqueKey]holder{}
	var lapsed []int64
	for _, twin := range twins {
		if twin.Lapsed {
			lapsed = append(lapsed, twin.ID)
		} else {
			holders[uniqueKey{twin.Kind, twin.UniqueKey}] = holder{twin.ID, twin.State}
		}
	}
	if len(lapsed) > 0 {
		err = q.AdminReleaseKeys(ctx, lapsed)
	}
	return holders, err
}
