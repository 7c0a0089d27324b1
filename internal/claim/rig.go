package claim

import (
	"context"
	"errors"
	"sync/atomic"
)

// ErrNotClaimed is behind the error of a rigged Drain that could not take its job.
var ErrNotClaimed = errors.New("not a queued job of a kind that the worker handles")

// Rig lets a test kit steer one Drain, which finds it in its context. That
// Drain runs only the given job, once, and does no upkeep. Several may run on
// one Worker at a time.
type Rig struct {
	JobID int64
	// Reach, if set, is called on the handler's goroutine at each boundary. It
	// may block, or end the goroutine with runtime.Goexit.
	Reach func(ctx context.Context, b Boundary)
	// Exit, if set, is called when the attempt's outcome is stored or refused.
	Exit func(Exit)
	// Unaware keeps the news of a lost lease from the handler until the database
	// refuses a write, as for a process that has only just woken.
	Unaware atomic.Bool
}

// Boundary is a point at which a crash or a takeover makes a difference.
type Boundary struct {
	Point Point
	// Scope is empty for the job's own, and both are empty at HandlerReturned.
	Scope, Key string
}

// Point names a kind of boundary.
type Point string

// The points, in the order in which a call passes them. Only OnceBeforeCommit
// lies inside a transaction.
const (
	OnceBefore           Point = "before Once"
	OnceBeforeCommit     Point = "inside Once, before its commit"
	OnceAfter            Point = "after Once"
	ExternalBefore       Point = "before External"
	ExternalBeforeCall   Point = "inside External, before the call"
	ExternalBeforeResult Point = "inside External, after the call"
	ExternalAfter        Point = "after External"
	HandlerReturned      Point = "after the handler, before completion"
)

// Exit is how an attempt ended.
type Exit struct {
	// Reason is that of the worker_exit event.
	Reason string
	// State is the state that was stored, or empty if the attempt was stale.
	State string
	Err   error
}

type rigKey struct{}

// WithRig returns a context that carries r.
func WithRig(ctx context.Context, r *Rig) context.Context {
	return context.WithValue(ctx, rigKey{}, r)
}

// RigFrom returns the rig in ctx, or nil.
func RigFrom(ctx context.Context) *Rig {
	r, _ := ctx.Value(rigKey{}).(*Rig)
	return r
}

// Reach tells the rig, if there is one, that the handler is at a boundary.
func (c *Claim) Reach(ctx context.Context, b Boundary) {
	if c.Rig != nil && c.Rig.Reach != nil {
		c.Rig.Reach(ctx, b)
	}
}
