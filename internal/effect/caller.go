package effect

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// CallerTimeout is how long a call outside a job may hold its key, unless its caller says otherwise.
const CallerTimeout = 30 * time.Second

var errNeedsScope = errors.New("a call outside a job needs ledger.Scope, because there is no job for the key to belong to")

// CallerSettings are the options of ledger.With.
type CallerSettings struct {
	Namespace string
	Timeout   time.Duration
	Logger    *slog.Logger
	Observer  report.CallObserver
	Tags      input.Tags
}

// NewEnv returns the environment of calls outside a job.
func (s CallerSettings) NewEnv(pool *pgxpool.Pool) *Env {
	return &Env{Pool: pool, Report: report.ForCalls(s.Logger, s.Observer), Namespace: s.Namespace, Keys: crypt.Of(pool), AtBoundary: atContextBoundary}
}

// Caller is what ledger.With knows. It owns nothing itself: each call gets a [loneCall].
type Caller struct {
	CallerSettings
	Env *Env
	// Unscoped, unless nil, returns the owner of a call that names no scope.
	Unscoped func(context.Context) (Owner, error)
	// Invalid, unless nil, is what is wrong with the arguments of ledger.With.
	Invalid error

	// sameDatabase is set once Env.Pool is known to lead to the database of the owner around it.
	sameDatabase atomic.Bool
}

// WithCaller returns a context whose ledger calls act for c, unless they have an owner already.
func WithCaller(ctx context.Context, c *Caller) context.Context {
	b := bindingFrom(ctx)
	if outer := b.caller; outer != nil && outer.Env.Pool == c.Env.Pool && c.Unscoped == nil {
		c.Unscoped = outer.Unscoped
	}
	b.caller = c
	if b.owner == nil && c.Env.Pool != nil {
		ctx = store.WithSchema(ctx, c.Env.Schema())
	}
	return context.WithValue(ctx, bindingKey{}, b)
}

// CallerFrom returns the latest caller in ctx, or nil.
func CallerFrom(ctx context.Context) *Caller { return bindingFrom(ctx).caller }

// ownerFor returns whom a call acts for. After an error in the arguments, it notes that in req.
func ownerFor(ctx context.Context, req *Request) (Owner, error) {
	b := bindingFrom(ctx)
	c := b.caller
	switch {
	case c == nil && b.owner == nil:
		return nil, ErrNoOwner
	case c == nil:
		return b.owner, nil
	case c.Invalid != nil:
		return nil, retry.Permanent(fmt.Errorf("fencepost: ledger.With: %w", c.Invalid))
	case b.owner != nil:
		return b.owner, c.agreesWith(ctx, b.owner)
	}
	// The outer call's owner, so that this one is refused as nested.
	if outer, ok := ctx.Value(insideKey{}).(*effect); ok && outer.env.Pool == c.Env.Pool {
		return outer.owner, nil
	}
	if req.Scope == "" && req.Invalid == nil {
		if c.Unscoped != nil {
			return c.Unscoped(ctx)
		}
		req.Invalid = errNeedsScope
	}
	call := &loneCall{Caller: c, token: lease.NewToken()}
	call.callersDeadline, _ = ctx.Deadline()
	return call, nil
}

// agreesWith refuses a ledger.With that asks for another ledger than that of the job or request around it.
func (c *Caller) agreesWith(ctx context.Context, owner Owner) error {
	env := owner.Env()
	if c.Env.Namespace != "" && c.Env.Namespace != env.Namespace {
		return retry.Permanent(fmt.Errorf("fencepost: ledger.With has the namespace %q, but the job or request around it has %q",
			c.Env.Namespace, env.Namespace))
	}
	if c.Env.Pool == env.Pool || c.sameDatabase.Load() {
		return nil
	}
	if there, here := c.Env.Schema(), env.Schema(); there != here {
		return retry.Permanent(fmt.Errorf("fencepost: the pool of ledger.With has the schema %q, but the job or request around it has %q",
			there.Name(), here.Name()))
	}
	// No other database holds the owner's random lease token.
	there, err := owner.CheckOwnership(ctx, c.Env.Pool)
	if err != nil && !store.SchemaMissing(err) {
		return fmt.Errorf("fencepost: ask the pool of ledger.With which database it leads to: %w", err)
	}
	if err == nil && there.Owner {
		c.sameDatabase.Store(true)
		return nil
	}
	here, err := owner.CheckOwnership(ctx, env.Pool)
	switch {
	case err != nil && owner.Lost():
		return job.ErrLeaseLost
	case err != nil:
		return fmt.Errorf("fencepost: compare the pool of ledger.With with the ledger's: %w", err)
	case !here.Owner:
		return owner.ReportStale(ctx, here)
	}
	return retry.Permanent(errors.New("fencepost: the pool of ledger.With leads to another database than that of the job or request " +
		"around it, which cannot fence a write there; use ledger.External for that database"))
}

// loneCall is one ledger call outside any job or request, as its own [Owner]. It needs
// no lease: the key's row is its lock, and its random token marks the row as its own.
type loneCall struct {
	*Caller
	token int64
	calls Calls
	// callersDeadline is that of the call's context. deadline is set when the
	// function starts, so that waiting for a frozen rival uses up none of its time.
	callersDeadline, deadline time.Time
}

func (o *loneCall) Env() *Env { return o.Caller.Env }

func (o *loneCall) Calls() *Calls { return &o.calls }

func (o *loneCall) Writer() lease.Claim { return lease.Claim{LeaseToken: o.token} }

func (o *loneCall) OwnScope() string { return "" }

func (o *loneCall) OwnIdempotencyKey(string) string { return "" }

func (o *loneCall) Until() time.Time {
	if !o.deadline.IsZero() {
		return o.deadline
	}
	until := time.Now().Add(o.Timeout)
	if !o.callersDeadline.IsZero() && o.callersDeadline.Before(until) {
		return o.callersDeadline
	}
	return until
}

func (o *loneCall) Lost() bool { return false }

func (o *loneCall) CheckOwnership(context.Context, store.DBTX) (lease.Ownership, error) {
	return lease.Ownership{Owner: true}, nil
}

func (o *loneCall) ReportStale(context.Context, lease.Ownership) error { return job.ErrLeaseLost }

func (o *loneCall) Log(ctx context.Context, level slog.Level, event string, attrs ...slog.Attr) {
	o.Caller.Env.Report.LogAttrs(ctx, level, event, attrs...)
}

// inside returns the context for the user's function. Only a lone call needs a
// deadline of its own: the others end with their owner's lease.
func (e *effect) inside(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx = context.WithValue(ctx, insideKey{}, e)
	if batch, ok := e.owner.(*BatchOwner); ok && e.method == methodOnce {
		return batch.untilLoss(ctx)
	}
	o, lone := e.owner.(*loneCall)
	if !lone {
		return ctx, func() {}
	}
	o.deadline = o.Until()
	return context.WithDeadline(ctx, o.deadline)
}

// hintMigration adds the remedy to an error that a lone call met before its function
// ran. No worker has checked the schema for it.
func (e *effect) hintMigration(err error) error {
	const codeNoColumn = "42703"
	if o, lone := e.owner.(*loneCall); lone && o.deadline.IsZero() && (store.SchemaMissing(err) || store.Code(err) == codeNoColumn) {
		return fmt.Errorf("%w; %s", err, e.env.Schema().Hint(store.MigrateHint))
	}
	return err
}

type boundaryKey struct{}

// WithBoundaries returns a context in which calls and requests outside jobs tell at of each boundary.
func WithBoundaries(ctx context.Context, at func(context.Context, Boundary)) context.Context {
	return context.WithValue(ctx, boundaryKey{}, at)
}

func atContextBoundary(ctx context.Context, b Boundary) {
	if at, ok := ctx.Value(boundaryKey{}).(func(context.Context, Boundary)); ok {
		at(ctx, b)
	}
}

// WriterName names the writer of a row in a message.
func WriterName(jobID int64) string {
	if jobID == 0 {
		return "a caller outside a job"
	}
	return fmt.Sprintf("job %d", jobID)
}
