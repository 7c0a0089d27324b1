package ledger

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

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
