package execute

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/wait"
)

// Attempt is one job of an execution, from its claim until its outcome is stored.
type Attempt struct {
	*effect.JobOwner
	Job store.ClaimRow
	// Outcome is set before the [Update] that says Decided. From then on it
	// belongs to whoever stores it.
	Outcome job.Outcome

	// Waits holds the waits that the handler has looked at.
	Waits wait.Set

	// Regroup is set in place of Outcome if the job's batch must be called again.
	Regroup Regroup

	// execution changes when a job of a batch kind joins a batch, and call with each call of its handler.
	execution        atomic.Pointer[Execution]
	call             atomic.Pointer[effect.BatchOwner]
	result, progress atomic.Pointer[string]
}

// Context is the handler's, for reports about the attempt.
func (a *Attempt) Context() context.Context { return a.execution.Load().ctx }

// Ran is how long the handler took to reach the outcome.
func (a *Attempt) Ran() time.Duration { return a.execution.Load().ran }

// Until implements [effect.Owner]. A job that waited for its call, as in a batch, has no deadline on its lease.
func (a *Attempt) Until() time.Time {
	if a.Deadline.Before(noDeadline) {
		return a.Deadline
	}
	x := a.execution.Load()
	return x.began.Add(x.handler.Timeout + ReturnGrace)
}

// classify turns how the handler ended into the attempt's outcome.
func (a *Attempt) classify(err, cause error, rules job.Rules) job.Outcome {
	if a.Lost() {
		cause = job.ErrLeaseLost
	}
	untilNext, waiting := a.Waits.Open()
	if waiting && err == nil {
		// The handler swallowed the wait's error, and must not complete the job.
		err = job.ErrWaiting
	}
	if !waiting {
		untilNext = time.Second // the error, if it is a wait's, is that of one that has ended since
	}
	out := job.Classify(err, cause, int(a.Attempt), rules)
	if out.Shortened {
		const hint = "Snooze waits at most 7 days, so the job will run sooner than it asked; use workflow.Sleep"
		a.Calls().AddWarning(hint)
		a.Log(a.Context(), slog.LevelWarn, "snooze_shortened", slog.String("hint", hint))
	}
	if out.Reason == job.ReasonSnoozed {
		a.reportMissingKey(out.Err)
	}
	if out.Reason == job.ReasonWaiting {
		out.Delay = min(out.Delay, untilNext)
	}
	return out
}

// End releases the lease and reports the attempt. state is what was stored, or
// empty if the attempt was stale. Afterwards Outcome says so too.
func (a *Attempt) End(state string) {
	a.Release()
	out := &a.Outcome
	if out.State = state; state == "" {
		out.Reason = job.ReasonStale
	}
	level := slog.LevelInfo
	switch {
	case state == job.Dead:
		level = slog.LevelError
	case state == "" || out.Failed():
		level = slog.LevelWarn
	}

	if a.Env().Report.Enabled(a.Context(), level) {
		attrs := []slog.Attr{slog.String("reason", out.Reason), slog.Int("attempt", int(a.Attempt))}
		if state != "" && out.Message != "" {
			attrs = append(attrs, slog.String("state", state), slog.String("error", a.Env().Keys.ForLog(out.Message)))
		}
		a.Log(a.Context(), level, "worker_exit", attrs...)
	}
	a.Observe(a.Context(), report.Event{Name: report.AttemptEnded, Reason: out.Reason, Wait: a.waited(), Duration: a.Ran()})
}

// waited is the time from when the job was both stored and due to its claim.
func (a *Attempt) waited() time.Duration {
	return max(0, min(a.Job.StartedAt.Sub(a.Job.RunAt), a.Job.StartedAt.Sub(a.Job.CreatedAt)))
}
