package worker

import (
	"log/slog"
	"time"

	"github.com/fencepost-go/fencepost/internal/claim"
)

// exit ends an attempt that left its job in state, or that was stale if state is empty.
func (d *dispatcher) exit(a *attempt, state string) {
	d.keeper.remove(a)
	out := a.outcome
	level := slog.LevelInfo
	switch {
	case state == "":
		out.reason, level = reasonStale, slog.LevelWarn
	case state == stateCompleted:
		d.activity.add(a.Queue, tally{completed: 1})
	case !out.refund && state != stateCancelled:
		d.activity.add(a.Queue, tally{failed: 1})
		level = slog.LevelWarn
	}
	if state == stateDead {
		level = slog.LevelError
		d.deaths.mourn(a.ctx, a.row, out.err)
	}

	if d.cfg.Logger.Enabled(a.ctx, level) {
		attrs := []slog.Attr{slog.String("reason", out.reason), slog.Int("attempt", int(a.Attempt))}
		if state != "" && out.message != "" {
			attrs = append(attrs, slog.String("state", state), slog.String("error", out.message))
		}
		a.Log(a.ctx, level, "worker_exit", attrs...)
	}
	a.observe(Event{Name: EventAttemptEnded, Reason: out.reason, Wait: a.waited(), Duration: out.ran})
	if rig := d.host.Rig; rig != nil && rig.Exit != nil {
		rig.Exit(claim.Exit{Reason: out.reason, State: state, Err: out.err})
	}
}

// waited is the time from when the job was both stored and due to its claim.
func (a *attempt) waited() time.Duration {
	return max(0, min(a.row.StartedAt.Sub(a.row.RunAt), a.row.StartedAt.Sub(a.row.CreatedAt)))
}
