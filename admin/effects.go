package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/request"
	"github.com/fencepost-go/fencepost/internal/store"
)

// The states of an effect. One written by ledger.Once is always done.
const (
	EffectCalling    = "calling"
	EffectUnknown    = "unknown"
	EffectNotApplied = "not_applied"
	EffectDone       = "done"
)

// Effect is a row of the ledger.
type Effect struct {
	// Scope is what ledger.Scope named, or "fencepost.job:" and the job's id. That
	// of an HTTP request starts with "fencepost.job:request:" and ends with its key.
	Scope string `json:"scope"`
	Key   string `json:"key"`
	// Method is "once" or "external".
	Method string `json:"method"`
	State  string `json:"state"`
	// InDoubt is true if the call's outcome is unknown, its caller is gone, or
	// its result was lost. InProgress is true while a live caller is making it.
	InDoubt    bool `json:"in_doubt"`
	InProgress bool `json:"in_progress"`
	// ResultLost is true if the call happened but its result could not be kept.
	ResultLost bool `json:"result_lost"`
	// Undone is true for a row with a named scope, once the undos of the job that wrote it have begun.
	Undone bool `json:"undone,omitempty"`
	// Erased is true once [Erase] has removed the result.
	Erased bool `json:"erased,omitempty"`
	// Result is nil in a list if it takes more than 2 kB to store; [GetEffect] has it.
	Result json.RawMessage `json:"result,omitempty"`
	// JobID, FencingToken and Attempt name the claim that wrote the row last. JobID is 0 outside
	// a job. The other two then count the attempts at an HTTP request, and are 0 for any other caller.
	JobID        int64     `json:"job_id"`
	FencingToken int64     `json:"fencing_token"`
	Attempt      int       `json:"attempt"`
	CreatedAt    time.Time `json:"created_at"`
	UpdatedAt    time.Time `json:"updated_at"`
	// RequestKey is the Idempotency-Key header of the HTTP request that wrote the row last, if it had one.
	RequestKey string `json:"request_key,omitempty"`

	// Tries and FirstTryAt count from when IdempotencyKey was first used.
	IdempotencyKey string    `json:"idempotency_key,omitempty"`
	Tries          int       `json:"tries,omitempty"`
	FirstTryAt     time.Time `json:"first_try_at,omitzero"`
	LastError      string    `json:"last_error,omitempty"`
	// ParkedJobs found the call in doubt, and stopped to wait for an answer.
	ParkedJobs []int64 `json:"parked_jobs,omitempty"`
	// Outlook is set on a call in doubt. StoppedJobs holds the jobs that go on only after an answer:
	// the ParkedJobs that are not cancelled, completed or pruned, and the call's own job if it cannot resend.
	Outlook     Outlook `json:"outlook,omitempty"`
	StoppedJobs []int64 `json:"stopped_jobs,omitempty"`
	// ResultShape outlines the result that the handler expects, as JSON such as {"id":"string"}. It is
	// empty once a worker has stored the result, and for a call made by the first release.
	ResultShape string `json:"result_shape,omitempty"`
	// MayBeTwice is true from an [ErrLateReport] until that is cleared.
	MayBeTwice bool `json:"may_be_twice,omitempty"`
	// Resolutions holds the answers given, oldest first.
	Resolutions []Resolution `json:"resolutions,omitempty"`
}

// Resolution is a recorded answer, with the call as it stood before.
type Resolution struct {
	At      time.Time `json:"at"`
	Outcome Outcome   `json:"outcome"`
	Note    string    `json:"note,omitempty"`
	// Operator is who gave the answer, if they were named with [WithOperator]. Role is the database role.
	Operator       string `json:"operator,omitempty"`
	Role           string `json:"role"`
	IdempotencyKey string `json:"idempotency_key"`
	Tries          int    `json:"tries"`
	LastError      string `json:"last_error,omitempty"`
}

// EffectFilter picks effects. An empty field matches all.
type EffectFilter struct {
	// ScopePrefix matches the scopes that start with it, byte for byte.
	ScopePrefix string `json:"scope_prefix,omitempty"`
	Key         string `json:"key,omitempty"`
	// JobID matches what the job wrote last, and the calls that it is parked on.
	JobID int64  `json:"job_id,omitempty"`
	State string `json:"state,omitempty"`

	inDoubt bool
}

// GetEffect returns one effect, or [ErrNotFound].
func GetEffect(ctx context.Context, db DB, scope, key string) (Effect, error) {
	if err := invalid(input.Key("scope", scope), input.Key("key", key)); err != nil {
		return Effect{}, err
	}
	return read(ctx, db, func(q *store.Queries) (Effect, error) { return getEffect(ctx, q, scope, key) })
}

// GetCall returns the external call that has this idempotency key, or had it
// before an answer of [DidNotHappen] replaced it; or [ErrNotFound].
func GetCall(ctx context.Context, db DB, idempotencyKey string) (Effect, error) {
	return read(ctx, db, func(q *store.Queries) (Effect, error) {
		id, err := findCall(ctx, q, strings.TrimSpace(idempotencyKey))
		if err != nil {
			return Effect{}, err
		}
		return getEffect(ctx, q, id.Scope, id.Key)
	})
}

// ListEffects returns a page of the ledger, by scope and key. A job's effects,
// and those that are calling or unknown, come oldest first.
func ListEffects(ctx context.Context, db DB, filter EffectFilter, paging Paging) (Page[Effect], error) {
	filter.State = strings.ToLower(strings.TrimSpace(filter.State))
	if !slices.Contains([]string{"", EffectCalling, EffectUnknown, EffectNotApplied, EffectDone}, filter.State) {
		return Page[Effect]{}, refuse(ErrInvalid, "state %.40q must be calling, unknown, not_applied or done", filter.State)
	}
	if err := invalid(input.Text("scope", filter.ScopePrefix), input.Text("key", filter.Key)); err != nil {
		return Page[Effect]{}, err
	}
	limit, start, err := paging.open(position{Scope: filter.ScopePrefix})
	if err != nil {
		return Page[Effect]{}, err
	}
	return read(ctx, db, func(q *store.Queries) (Page[Effect], error) { return listEffects(ctx, q, filter, start, limit) })
}

// ListInDoubt returns a page of the calls in doubt, oldest first. Those whose
// jobs may resend settle by themselves; the others wait for [Resolve]. One that
// was made outside a job is sent again only if its request or caller tries again.
func ListInDoubt(ctx context.Context, db DB, paging Paging) (Page[Effect], error) {
	return ListEffects(ctx, db, EffectFilter{inDoubt: true}, paging)
}

// CountInDoubt counts the calls in doubt. Past 10,000 it gives a lower bound,
// marked as an estimate.
func CountInDoubt(ctx context.Context, db DB) (Count, error) {
	all, _, err := countInDoubt(ctx, db)
	return all, err
}

// countInDoubt also counts those of the calls that were last made outside a job.
func countInDoubt(ctx context.Context, db DB) (all, outside Count, err error) {
	rows, err := read(ctx, db, func(q *store.Queries) ([]store.AdminWalkUnresolvedRow, error) {
		return q.AdminWalkUnresolved(ctx, store.AdminWalkUnresolvedParams{Most: budget})
	})
	all.Estimated = len(rows) == budget
	outside.Estimated = all.Estimated
	for _, r := range rows {
		if r.InDoubt {
			if all.N++; r.JobID == 0 {
				outside.N++
			}
		}
	}
	return all, outside, err
}

func listEffects(ctx context.Context, q *store.Queries, f EffectFilter, start position, limit int) (Page[Effect], error) {
	found, next, err := walk(start, limit, func(at position) (leg, error) { return f.step(ctx, q, at) })
	if err != nil {
		return Page[Effect]{}, err
	}
	effects, err := loadEffects(ctx, q, found, false)
	return Page[Effect]{effects, next}, err
}

type effectStop = store.AdminWalkEffectsRow

func (f EffectFilter) step(ctx context.Context, q *store.Queries, at position) (leg, error) {
	rows, byScope, err := f.fetch(ctx, q, at)
	l := leg{last: len(rows) < stretch}
	for _, r := range rows {
		l.next = position{Scope: r.Scope, Key: r.Key, At: r.CreatedAt}
		inScope := strings.HasPrefix(r.Scope, f.ScopePrefix)
		l.last = l.last || byScope && !inScope
		if inScope && (f.Key == "" || r.Key == f.Key) && (f.State == "" || r.State == f.State) && (r.InDoubt || !f.inDoubt) {
			l.matches = append(l.matches, l.next)
		}
	}
	return l, err
}

func (f EffectFilter) fetch(ctx context.Context, q *store.Queries, at position) (stops []effectStop, byScope bool, err error) {
	switch {
	case f.JobID != 0:
		rows, err := q.AdminWalkJobEffects(ctx, store.AdminWalkJobEffectsParams{
			JobID: f.JobID, At: at.At, Scope: at.Scope, Key: at.Key, Budget: budget, Most: stretch,
		})
		return collect(rows, func(r store.AdminWalkJobEffectsRow) effectStop { return effectStop(r) }), false, err
	case f.inDoubt || f.State == EffectCalling || f.State == EffectUnknown:
		rows, err := q.AdminWalkUnresolved(ctx, store.AdminWalkUnresolvedParams{At: at.At, Scope: at.Scope, Key: at.Key, Most: stretch})
		return collect(rows, func(r store.AdminWalkUnresolvedRow) effectStop { return effectStop(r) }), false, err
	}
	stops, err = q.AdminWalkEffects(ctx, store.AdminWalkEffectsParams{Scope: at.Scope, Key: at.Key, Most: stretch})
	return stops, true, err
}

func getEffect(ctx context.Context, q *store.Queries, scope, key string) (Effect, error) {
	effects, err := loadEffects(ctx, q, []position{{Scope: scope, Key: key}}, true)
	if err != nil {
		return Effect{}, err
	}
	if len(effects) == 0 {
		return Effect{}, refuse(ErrNotFound, "the ledger has no key %.80q in scope %.80q", key, scope)
	}
	return effects[0], nil
}

func loadEffects(ctx context.Context, q *store.Queries, at []position, whole bool) ([]Effect, error) {
	rows, err := q.AdminEffects(ctx, store.AdminEffectsParams{
		Scopes: collect(at, func(p position) string { return p.Scope }),
		Keys:   collect(at, func(p position) string { return p.Key }),
		Whole:  whole,
	})
	effects := collect(rows, func(r store.AdminEffectsRow) Effect {
		e := Effect{
			Scope: r.Scope, Key: r.Key, Method: r.Method, State: r.State, Result: rawJSON(r.Result),
			InDoubt:    r.State == EffectUnknown || r.State == EffectCalling && !r.InProgress || r.ResultLost,
			InProgress: r.InProgress, ResultLost: r.ResultLost, Undone: r.Undone, Erased: r.Erased,
			JobID: r.JobID, FencingToken: r.FencingToken, Attempt: int(r.Attempt), CreatedAt: r.CreatedAt, UpdatedAt: r.UpdatedAt,
			IdempotencyKey: r.IdempotencyKey, Tries: int(r.Tries), FirstTryAt: orZero(r.FirstTryAt), LastError: r.LastError,
			ParkedJobs: r.ParkedJobs, RequestKey: request.KeyOf(r.Request), ResultShape: r.ResultShape, MayBeTwice: r.MayBeTwice,
		}
		if bad := json.Unmarshal([]byte(r.Resolutions), &e.Resolutions); bad != nil {
			err = errors.Join(err, fmt.Errorf("the resolutions of %s: %w", e.name(), bad))
		}
		return e
	})
	if err != nil {
		return nil, err
	}
	return effects, addOutlooks(ctx, q, effects)
}

func (e Effect) name() string { return fmt.Sprintf("key %.80q in scope %.80q", e.Key, e.Scope) }
