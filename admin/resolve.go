package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/display"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Outcome is what became of a call in doubt.
type Outcome string

const (
	// Happened makes ledger.External return the answer's result without calling.
	Happened Outcome = "happened"
	// DidNotHappen makes ledger.External call again, under a new idempotency key.
	DidNotHappen Outcome = "did_not_happen"
)

// Answer settles a call in doubt.
type Answer struct {
	Outcome Outcome `json:"outcome"`
	// Result goes with Happened: up to 1 MiB of JSON that decodes into what the
	// call's function returns. Pass null if the handler ignores the result. It
	// should pass [Effect.CheckResult], since it cannot be changed afterwards.
	// If a job finds that it does not decode, the call waits for another answer.
	Result json.RawMessage `json:"result,omitempty"`
	// Note says how the outcome was found out, in up to 4,096 bytes.
	Note string `json:"note,omitempty"`
	// IfUpdatedAt, unless zero, is the [Effect.UpdatedAt] that the answer is
	// about, to the microsecond. If the call has changed since, the answer is
	// refused with [ErrStale].
	IfUpdatedAt time.Time `json:"if_updated_at,omitzero"`
}

// Resolved is what an answer did.
type Resolved struct {
	// Effect is the call as it stands now.
	Effect Effect `json:"effect"`
	// Changed is false if the ledger already agreed, and was left as it was.
	Changed bool `json:"changed"`
	// Resumed lists the jobs that go on. Cancelled ones stay cancelled.
	Resumed []int64 `json:"resumed,omitempty"`
	// Refused lists the jobs that stay dead because a twin holds their unique key.
	Refused []Refusal `json:"refused,omitempty"`
}

// Resolve records the answer for an external call, and puts the jobs that wait
// on it back to work: a dead one is retried, and a queued one becomes due. An HTTP
// request or another caller outside a job gets the answer when it tries again.
// An answer that the ledger already agrees with changes nothing. Set
// [Answer.IfUpdatedAt] so that a repeated or late one cannot answer for a newer try.
//
// It refuses with [ErrInProgress] while a worker or another caller is making the call, and with
// [ErrAlreadyDone] if the call is done, or reported to have happened, and the answer says otherwise.
//
// An answer that changes nothing still goes into the audit log if it has a note, or is an
// [ErrLateReport]. In a transaction of your own, commit after such a refusal to keep it.
func Resolve(ctx context.Context, db DB, scope, key string, answer Answer) (Resolved, error) {
	if err := invalid(input.Key("scope", scope), input.Key("key", key)); err != nil {
		return Resolved{}, err
	}
	return answer.give(ctx, db, "", func(q *store.Queries) (Effect, error) { return lockEffect(ctx, q, scope, key) })
}

// ResolveByIdempotencyKey is [Resolve] for a provider's webhook, which knows the
// call by the key that it was sent with.
//
// If an answer of [DidNotHappen] has replaced that key, the same answer again is
// harmless, and [Happened] gives [ErrLateReport]: the earlier answer was
// wrong, and someone should check whether the call has now happened twice.
func ResolveByIdempotencyKey(ctx context.Context, db DB, idempotencyKey string, answer Answer) (Resolved, error) {
	idempotencyKey = strings.TrimSpace(idempotencyKey)
	return answer.give(ctx, db, idempotencyKey, func(q *store.Queries) (Effect, error) {
		id, err := findCall(ctx, q, idempotencyKey)
		if err != nil {
			return Effect{}, err
		}
		return lockEffect(ctx, q, id.Scope, id.Key)
	})
}

// give answers for the call that lock returns. named is the idempotency key that the caller gave, if any.
func (a Answer) give(ctx context.Context, db DB, named string, lock func(*store.Queries) (Effect, error)) (Resolved, error) {
	if err := cmp.Or(invalid(a.tidy()), checkNote(a.Note)); err != nil {
		return Resolved{}, err
	}
	ctx = withKeys(ctx, db)
	// A refusal is returned after the commit, so that what it said is kept.
	var refused error
	r, err := write(ctx, db, func(q *store.Queries) (Resolved, error) {
		e, err := lock(q)
		if err != nil {
			return Resolved{}, err
		}
		if plain, err := keysIn(ctx).DecryptJSON(ctx, e.Result); err == nil {
			e.Result = plain
		}
		var changes bool
		if changes, refused = a.judge(e, named); changes {
			return resolve(ctx, q, e, a)
		}
		return Resolved{Effect: e}, keepAnswer(ctx, q, e, a, named, refused)
	})
	if err = cmp.Or(err, refused); err != nil {
		return Resolved{}, err
	}
	return r, nil
}

func (a *Answer) tidy() error {
	a.Note = strings.TrimSpace(a.Note)
	a.Result = bytes.TrimSpace(bytes.TrimPrefix(a.Result, []byte("\ufeff")))
	switch {
	case a.Outcome == DidNotHappen && len(a.Result) == 0:
		return nil
	case a.Outcome == DidNotHappen:
		return errors.New("a call that did not happen has no result")
	case a.Outcome != Happened:
		return errors.New(`the outcome must be "happened" or "did_not_happen"`)
	case len(a.Result) == 0:
		return errors.New("a call that happened needs its result as JSON; give null if the handler ignores it")
	case len(a.Result) > input.MaxJSON:
		return fmt.Errorf("the result is %d bytes; the limit is %d", len(a.Result), input.MaxJSON)
	case !utf8.Valid(a.Result):
		return errors.New("the result is not valid UTF-8")
	}
	if err := json.Unmarshal(a.Result, new(json.RawMessage)); err != nil {
		return fmt.Errorf("the result is not JSON (a string needs its quotes): %w", err)
	}
	return nil
}

// mostKeyChanges is how many replacements back an idempotency key is recognised.
const mostKeyChanges = 64

// findCall needs no index of old keys, since each key determines the next.
func findCall(ctx context.Context, q *store.Queries, idempotencyKey string) (store.AdminFindCallRow, error) {
	if err := invalid(input.Key("idempotency key", idempotencyKey)); err != nil {
		return store.AdminFindCallRow{}, err
	}
	keys := []string{idempotencyKey}
	for i := range mostKeyChanges {
		keys = append(keys, effect.NextKey(keys[i]))
	}
	id, err := q.AdminFindCall(ctx, keys)
	if errors.Is(err, pgx.ErrNoRows) {
		err = refuse(ErrNotFound, "no call has the idempotency key %.80q", idempotencyKey)
	}
	return id, err
}

// lockEffect reads in a statement of its own, whose snapshot holds the lease of
// a worker that it had to wait for.
func lockEffect(ctx context.Context, q *store.Queries, scope, key string) (Effect, error) {
	if err := q.LockEffect(ctx, store.LockEffectParams{Scope: scope, Key: key}); err != nil {
		return Effect{}, err
	}
	return getEffect(ctx, q, scope, key)
}

// news reports whether the answer changes the call, or why it is refused.
func (a Answer) news(e Effect) (bool, error) {
	settled := e.State == EffectDone && !e.ResultLost
	switch {
	case e.Method != "external":
		return false, refuse(ErrWrongState, "%s was written by ledger.Once, which is never in doubt", e.name())
	case a.Outcome == Happened && e.Erased:
		return false, nil
	case a.Outcome == Happened && settled && sameJSON(a.Result, e.Result), a.Outcome == DidNotHappen && e.State == EffectNotApplied:
		return false, nil
	case a.Outcome == Happened && settled && crypt.IsJSON(e.Result):
		return false, refuse(ErrAlreadyDone, "%s is already done, with a result that is encrypted", e.name())
	case a.Outcome == Happened && settled:
		return false, refuse(ErrAlreadyDone, "%s is already done, with another result%s", e.name(), a.meanwhile(e))
	case a.Outcome == DidNotHappen && e.State == EffectDone:
		return false, refuse(ErrAlreadyDone, "%s is known to have happened%s", e.name(), a.meanwhile(e))
	case e.InProgress:
		return false, refuse(ErrInProgress, "%s is making the call for %s now; try again when it has ended", display.Writer(e.JobID, e.FencingToken), e.name())
	case !a.IfUpdatedAt.IsZero() && !a.IfUpdatedAt.Equal(e.UpdatedAt):
		return false, refuse(ErrStale, "%s has changed since it was read%s; look at it again before answering", e.name(), a.meanwhile(e))
	case a.Outcome == DidNotHappen && e.MayBeTwice:
		return false, refuse(ErrAlreadyDone, "an earlier try of %s is reported to have happened; if that is wrong, clear the report first", e.name())
	}
	return true, nil
}

func sameJSON(a, b json.RawMessage) bool {
	x, errX := input.Decode[any](a)
	y, errY := input.Decode[any](b)
	return errX == nil && errY == nil && reflect.DeepEqual(x, y)
}

// resolve answers for an effect that is locked. Its jobs are locked second, as
// in a ledger transaction.
func resolve(ctx context.Context, q *store.Queries, e Effect, a Answer) (Resolved, error) {
	waiting := slices.DeleteFunc(append([]int64{e.JobID}, e.ParkedJobs...), func(id int64) bool { return id == 0 })
	jobs, err := q.AdminLockJobs(ctx, waiting)
	if err != nil {
		return Resolved{}, err
	}
	row := store.AdminAnswerParams{Scope: e.Scope, Key: e.Key, Outcome: string(a.Outcome), Result: crypt.EncryptJSON(keysIn(ctx), string(a.Result)), Note: a.Note}
	if a.Outcome == DidNotHappen {
		row.NextKey = effect.NextKey(e.IdempotencyKey)
	}
	if err := q.AdminAnswer(ctx, row); err != nil {
		return Resolved{}, err
	}
	if err := q.AdminKeepRequest(ctx, store.AdminKeepRequestParams{Scope: e.Scope, Key: e.Key}); err != nil {
		return Resolved{}, err
	}
	message := strings.TrimSuffix(fmt.Sprintf("%s: %s: %s", e.name(), display.Words(a.Outcome), a.Note), ": ")
	if err := q.AdminTellJobs(ctx, store.AdminTellJobsParams{Ids: waiting, Message: message}); err != nil {
		return Resolved{}, err
	}

	if err := record(ctx, q, AuditEntry{
		Action: "resolve", JobIDs: jobIDs(jobs), Scope: e.Scope, Key: e.Key, IdempotencyKey: e.IdempotencyKey, Outcome: a.Outcome, Note: a.Note, Result: a.Result,
	}); err != nil {
		return Resolved{}, err
	}

	r := Resolved{Changed: true}
	dead := slices.DeleteFunc(slices.Clone(jobs), func(j lockedJob) bool { return j.State != StateDead })
	if r.Refused, err = requeue(ctx, q, dead, ""); err != nil {
		return Resolved{}, err
	}
	for _, j := range jobs {
		refused := slices.ContainsFunc(r.Refused, func(x Refusal) bool { return x.JobID == j.ID })
		if !refused && j.State != StateCompleted && j.State != StateCancelled {
			r.Resumed = append(r.Resumed, j.ID)
		}
	}
	r.Effect, err = getEffect(ctx, q, e.Scope, e.Key)
	return r, err
}
