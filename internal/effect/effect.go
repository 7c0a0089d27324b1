// Package effect makes ledger calls for an [Owner]: the transaction that the gate
// fences, and the decision to run a function, replay its result or stop in doubt.
package effect

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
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

// Request is a ledger call as its caller describes it.
type Request struct {
	Key string
	// Scope is empty for the owner's own.
	Scope string
	// Fingerprint is zero if there is none.
	Fingerprint  Fingerprint
	Isolation    pgx.TxIsoLevel
	AtMostOnce   bool
	ResendWithin time.Duration
	// DB, unless nil, runs the transaction in place of the owner's pool.
	DB *sql.DB
	// Invalid, unless nil, is what is wrong with the caller's arguments.
	Invalid error
}

// effect is one ledger call by one owner.
type effect struct {
	Request
	owner  Owner
	env    *Env
	keys   *crypt.Keys
	writer lease.Claim
	method string
	tags   input.Tags
	// each is true for a call with many items. Its Scope is then the first item's.
	each bool
	// resultShape outlines what an external call returns, for an operator who has to answer for it.
	resultShape string
	// replayed is set once the call has found its work already done.
	replayed bool
	// stale is set once the call has been reported as a stale write.
	stale bool
}

// insideKey marks the context that a ledger call passes to its function.
type insideKey struct{}

func newEffect(ctx context.Context, method string, req Request) (*effect, error) {
	owner, err := ownerFor(ctx, &req)
	if err != nil {
		return nil, err
	}
	e := &effect{Request: req, owner: owner, env: owner.Env(), writer: owner.Writer(), method: method}
	e.keys = e.env.KeysFor(ctx)
	e.Isolation = cmp.Or(e.Isolation, pgx.ReadCommitted)
	if outer, ok := ctx.Value(insideKey{}).(*effect); ok && overlap(outer.owner, owner) {
		e.Invalid = fmt.Errorf("ledger calls do not nest, and this one is inside %q", outer.Key)
	}
	if _, batch := owner.(*BatchOwner); batch && e.Scope == "" && e.Invalid == nil {
		e.Invalid = errBatchNeedsScope
	}
	if e.Invalid == nil {
		e.tags, e.Invalid = rowTags(ctx)
	}
	if e.Invalid != nil {
		return nil, retry.Permanent(e.wrap(e.Invalid))
	}
	return e, nil
}

// trace runs body, the whole of the call, between the boundaries before and after.
func trace[T any](ctx context.Context, e *effect, before, after Point, body func(context.Context) (T, error)) (T, error) {
	e.reach(ctx, before)
	outcome := "error"
	traced, end := e.env.Report.LedgerCall(ctx, e.method, e.Key)
	defer func() { end(outcome) }()

	v, err := body(traced)
	if err == nil && !e.each && e.owner.Calls().addDone(ID(e.id())) == 2 && e.replayed {
		e.warnOfReuse(ctx)
	}
	switch {
	case errors.Is(err, job.ErrLeaseLost):
		outcome = "lease_lost"
	case errors.Is(err, job.ErrInDoubt):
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

// warnOfReuse reports what is most often a loop whose every pass has the same key.
func (e *effect) warnOfReuse(ctx context.Context) {
	const hint = "this attempt had already used the key, so the function was not run; give each effect a key of its own"
	e.owner.Calls().AddWarning(fmt.Sprintf("ledger key %.80q: %s", e.Key, hint))
	e.owner.Log(ctx, slog.LevelWarn, "ledger_key_reused", slog.String("scope", e.id().Scope), slog.String("key", e.Key), slog.String("hint", hint))
}

func (e *effect) reach(ctx context.Context, point Point) {
	e.env.Reach(ctx, Boundary{Point: point, Scope: e.Scope, Key: e.Key})
}

func (e *effect) wrap(err error) error {
	return fmt.Errorf("fencepost: ledger key %.80q: %w", e.Key, err)
}

// id is the row's primary key.
func (e *effect) id() store.GetEffectParams {
	if e.Scope == "" {
		return store.GetEffectParams{Scope: e.owner.OwnScope(), Key: e.Key}
	}
	return store.GetEffectParams{Scope: e.Scope, Key: e.Key}
}

// idleMillis is how long the server lets a ledger transaction sit idle: a
// little longer than the handler may run.
func (e *effect) idleMillis() int32 {
	return int32(min(max(time.Until(e.owner.Until()), 0).Milliseconds()+1000, math.MaxInt32))
}

// matches checks that a stored row stands for the same effect as this call.
func (e *effect) matches(row store.GetEffectRow) error {
	switch {
	case row.Undone:
		return retry.Permanent(e.wrap(fmt.Errorf("%w; see %s, and use another scope to do the work again", ErrUndone, WriterName(row.JobID))))
	case row.Erased:
		return e.erased()
	case row.Method != e.method:
		return retry.Permanent(e.wrap(fmt.Errorf("%w: %s used it with %q, and this call is %q",
			ErrMismatch, WriterName(row.JobID), row.Method, e.method)))
	case e.Fingerprint.differsFrom(Fingerprint{JSON: row.Fingerprint, Content: row.ContentHash}):
		return retry.Permanent(e.wrap(fmt.Errorf("%w: %s used it with another fingerprint", ErrMismatch, WriterName(row.JobID))))
	}
	return nil
}
