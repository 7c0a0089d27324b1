// Package claim is what a handler's context carries. It is the only place where
// the worker and ledger packages meet.
package claim

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Errors that the worker and the ledger both export or act on.
var (
	ErrLeaseLost = errors.New("fencepost: lease lost: this attempt no longer owns the job")
	ErrInDoubt   = errors.New("fencepost: the outcome of an external call is unknown")
)

// Snooze asks the worker to requeue the job without spending an attempt.
type Snooze struct {
	Delay time.Duration
}

func (s Snooze) Error() string { return fmt.Sprintf("fencepost: snoozed for %s", s.Delay) }

// Host is what a worker lends to all of its claims.
type Host struct {
	Pool      *pgxpool.Pool
	Logger    *slog.Logger
	Namespace string
	// Blocked and Trace report to the worker's observer.
	Blocked func(ctx context.Context, c *Claim, reason string)
	Trace   func(ctx context.Context, method, key string) (context.Context, func(outcome string))
	Rig     *Rig
}

// Claim is one attempt's ownership of one job.
type Claim struct {
	*Host
	JobID        int64
	FencingToken int64
	LeaseToken   int64
	Attempt      int32
	Seed         [16]byte
	Kind, Queue  string
	// Until is when the worker takes the job from a handler that overruns.
	Until time.Time
	// Cancel ends the handler's context.
	Cancel context.CancelCauseFunc
	// Calls holds the external calls that this claim is making right now.
	Calls sync.Map
	Done  Done

	lost atomic.Bool
}

// Lose records that the claim must be taken for lost, and cancels its handler.
func (c *Claim) Lose() {
	if c.Rig == nil || !c.Rig.Unaware.Load() {
		c.giveUp()
	}
}

func (c *Claim) giveUp() {
	c.lost.Store(true)
	c.Cancel(ErrLeaseLost)
}

// Lost reports whether Lose was called. The database has the last word.
func (c *Claim) Lost() bool { return c.lost.Load() }

// Log writes an event that carries the claim's job and token.
func (c *Claim) Log(ctx context.Context, level slog.Level, event string, attrs ...slog.Attr) {
	if !c.Logger.Enabled(ctx, level) {
		return
	}
	head := []slog.Attr{slog.Int64("job_id", c.JobID), slog.Int64("token", c.FencingToken), slog.String("kind", c.Kind)}
	c.Logger.LogAttrs(ctx, level, event, append(head, attrs...)...)
}

type claimKey struct{}

// With returns a context that carries c.
func With(ctx context.Context, c *Claim) context.Context {
	return context.WithValue(ctx, claimKey{}, c)
}

// From returns the claim in ctx, or nil outside a handler.
func From(ctx context.Context) *Claim {
	c, _ := ctx.Value(claimKey{}).(*Claim)
	return c
}
