package ledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// The values of side_effects.method and side_effects.state.
const (
	methodOnce     = "once"
	methodExternal = "external"

	stateCalling    = "calling"
	stateUnknown    = "unknown"
	stateNotApplied = "not_applied"
	stateDone       = "done"
)

// lookTimeout bounds a look at the database that must outlast the handler's context.
const lookTimeout = 3 * time.Second

// effect is one ledger call by one claim.
type effect struct {
	settings
	claim  *claim.Claim
	method string
	key    string
	// replayed is set once the call has found its work already done.
	replayed bool
	// blocked is set once the call has been reported as a stale write.
	blocked bool
}

// insideKey marks the context that a ledger call passes to its function.
type insideKey struct{}

func newEffect[O ExternalOption](ctx context.Context, method, key string, hasFn bool, opts []O) (*effect, error) {
	e := &effect{claim: claim.From(ctx), method: method, key: key, settings: settings{isolation: pgx.ReadCommitted}}
	if e.claim == nil {
		return nil, ErrNoJob
	}
	err := input.Key("key", key)
	if !hasFn {
		err = errors.New("the function is nil")
	}
	if outer, ok := ctx.Value(insideKey{}).(*effect); ok && outer.claim == e.claim {
		err = fmt.Errorf("ledger calls do not nest, and this one is inside %q", outer.key)
	}
	for _, opt := range opts {
		if err == nil && ExternalOption(opt) != nil {
			err = opt.apply(&e.settings)
		}
	}
	if err != nil {
		return nil, retry.Permanent(e.wrap(err))
	}
	return e, nil
}

// trace runs body, the whole of the call, between the boundaries before and after.
func trace[T any](ctx context.Context, e *effect, before, after claim.Point, body func(context.Context) (T, error)) (T, error) {
	e.reach(ctx, before)
	outcome := "error"
	traced, end := e.claim.Trace(ctx, e.method, e.key)
	defer func() { end(outcome) }()

	v, err := body(traced)
	if err == nil {
		e.claim.Done.Add(claim.EffectID(e.id()))
	}
	switch {
	case errors.Is(err, ErrLeaseLost):
		outcome = "lease_lost"
	case errors.Is(err, ErrInDoubt):
		outcome = "in_doubt"
	case err != nil:
	case e.replayed:
		outcome = "replayed"
	default:
		outcome = "applied"
	}
	e.reach(ctx, after)
	return v, err
}

func (e *effect) reach(ctx context.Context, point claim.Point) {
	e.claim.Reach(ctx, claim.Boundary{Point: point, Scope: e.scope, Key: e.key})
}

func (e *effect) wrap(err error) error {
	return fmt.Errorf("fencepost: ledger key %.80q: %w", e.key, err)
}

// id is the row's primary key.
func (e *effect) id() store.GetEffectParams {
	if e.scope == "" {
		return store.GetEffectParams{Scope: claim.JobScope(e.claim.JobID), Key: e.key}
	}
	return store.GetEffectParams{Scope: e.scope, Key: e.key}
}

// idleMillis is how long the server lets a ledger transaction sit idle: a
// little longer than the handler may run.
func (e *effect) idleMillis() int32 {
	return int32(min(max(time.Until(e.claim.Until), 0).Milliseconds()+1000, math.MaxInt32))
}

// matches checks that a stored row stands for the same effect as this call.
func (e *effect) matches(row store.GetEffectRow) error {
	switch {
	case row.Method != e.method:
		return retry.Permanent(e.wrap(fmt.Errorf("%w: job %d used it with %q, and this call is %q",
			ErrMismatch, row.JobID, row.Method, e.method)))
	case row.Fingerprint != "" && e.fingerprint != "" && row.Fingerprint != e.fingerprint:
		return retry.Permanent(e.wrap(fmt.Errorf("%w: job %d used it with another fingerprint", ErrMismatch, row.JobID)))
	}
	return nil
}

// look reads the row as committed, even if the handler's context has ended. It
// follows a broken connection, so the pool's next ones may be broken too.
func (e *effect) look(ctx context.Context) (store.GetEffectRow, error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookTimeout)
	defer cancel()
	return backoff.RetryWithData(func() (store.GetEffectRow, error) {
		row, err := store.New(e.claim.Pool).GetEffect(ctx, e.id())
		if errors.Is(err, pgx.ErrNoRows) {
			err = backoff.Permanent(err)
		}
		return row, err
	}, pauses(ctx))
}

// pauses spaces the tries at a statement, until ctx ends.
func pauses(ctx context.Context) backoff.BackOff {
	pause := backoff.NewExponentialBackOff(backoff.WithInitialInterval(10*time.Millisecond), backoff.WithMaxInterval(time.Second))
	return backoff.WithContext(pause, ctx)
}

// judge asks the database whether the claim still owns its job.
func (e *effect) judge(ctx context.Context, db store.DBTX) (claim.Verdict, error) {
	jobs, err := store.New(db).Owners(ctx, []int64{e.claim.JobID})
	return e.claim.Judge(append(jobs, store.OwnersRow{})[0]), err
}

// explain turns a failure into ErrLeaseLost if that is what lies behind it. An
// eviction looks like any broken connection, and under REPEATABLE READ a
// takeover looks like any serialization failure.
func (e *effect) explain(ctx context.Context, err error, broken bool) error {
	code := store.Code(err)
	suspect := broken || e.claim.Lost() || code == store.CodeFenced || code == store.CodeSerialization
	if !suspect || e.blocked {
		return err
	}
	look, cancel := context.WithTimeout(context.WithoutCancel(ctx), lookTimeout)
	defer cancel()
	verdict, lookErr := e.judge(look, e.claim.Pool)
	switch {
	case lookErr == nil && verdict.Reason != "":
	case code == store.CodeFenced:
		verdict.Reason = claim.TokenMismatch
	case e.claim.Lost():
		verdict.Reason = claim.Unconfirmed
	default:
		return err
	}
	return e.block(ctx, verdict)
}

func (e *effect) block(ctx context.Context, v claim.Verdict) error {
	e.blocked = true
	return e.claim.Block(ctx, v)
}

// encode returns v as it will be stored, and as every replay will return it.
func encode[T any](v T) (string, T, error) {
	var zero T
	data, err := input.Encode(v)
	if err != nil {
		return "", zero, fmt.Errorf("encode the result: %w", err)
	}
	if len(data) > input.MaxJSON {
		return "", zero, fmt.Errorf("the result is %d bytes as JSON; the limit is %d", len(data), input.MaxJSON)
	}
	if v, err = input.Decode[T](data); err != nil {
		return "", zero, fmt.Errorf("the result cannot be read back: %w", err)
	}
	return string(data), v, nil
}

func decode[T any](e *effect, stored []byte) (T, error) {
	v, err := input.Decode[T](stored)
	if err != nil {
		return v, retry.Permanent(e.wrap(fmt.Errorf("the stored result: %w", err)))
	}
	return v, nil
}
