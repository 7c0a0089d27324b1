// Package maintain is the work that every worker does for the whole database:
// evicting, reaping, firing schedules, reporting itself live, and pruning.
//
// Each is a [Step]. They share the control connection with the dispatcher, one
// short statement at a time. The connection logs what fails, and the next pass tries again.
package maintain

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Step is one task of maintenance. It is called in every pass, and decides for itself whether it is due.
type Step interface {
	Run(ctx context.Context, pass *Pass)
}

// Pass is one turn through the steps.
type Pass struct {
	// Due is what the database said at the start of the pass. It is the only query of an idle worker's pass.
	Due store.DueMaintenanceRow
	// NextAt is when the next pass begins.
	NextAt time.Time
	// Behind is set by a step that has left some due ticks for the next pass.
	Behind bool
}

// RepeatWithin brings the next pass forward, if it is later than d from now.
func (p *Pass) RepeatWithin(d time.Duration) { p.NextAt = clock.Earliest(p.NextAt, time.Now().Add(d)) }

// Loop runs the steps in order, again and again.
type Loop struct {
	Conn  *conn.Dedicated
	Every time.Duration
	Steps []Step
}

// Run makes passes, the first at nextAt, until ctx ends.
func (l *Loop) Run(ctx context.Context, nextAt time.Time) {
	for clock.Sleep(ctx, time.Until(nextAt)) {
		nextAt = l.RunOnce(ctx)
	}
}

// RunOnce makes one pass, and returns when the next is due. Once begun it is not
// cancelled, so that what it committed is also reported.
func (l *Loop) RunOnce(ctx context.Context) time.Time { return l.pass(ctx).NextAt }

// CatchUp is RunOnce, repeated until the ticks that were due have their jobs.
func (l *Loop) CatchUp(ctx context.Context) time.Time {
	for {
		if pass := l.pass(ctx); !pass.Behind || ctx.Err() != nil {
			return pass.NextAt
		}
	}
}

func (l *Loop) pass(ctx context.Context) Pass {
	ctx = context.WithoutCancel(ctx)
	var pass Pass
	err := l.Conn.Read(ctx, func(q *store.Queries) (err error) {
		pass.Due, err = q.DueMaintenance(ctx)
		return err
	})
	pass.NextAt = time.Now().Add(l.Every)
	if err == nil {
		for _, step := range l.Steps {
			step.Run(ctx, &pass)
		}
	}
	return pass
}
