// Package lease keeps a process's leases on jobs. A [Renewer] extends them in the
// database, and a [Watchdog] acts on their deadlines when the database does not answer.
package lease

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/report"
)

// NewToken returns a random lease token, of at most the 18 digits that a backend's tag has room for.
func NewToken() int64 { return 1 + rand.Int64N(1e18-1) }

// Holder is the work that runs under a lease.
type Holder interface {
	// Context is for the lease's logs and events.
	Context() context.Context
	// LeaseLost is called when one of the holder's leases must be taken for lost.
	LeaseLost()
	// Overran is called, perhaps repeatedly, once a lease's Deadline has passed.
	Overran()
}

// Lease is a claim for as long as this process holds it. [Set.New] makes one.
type Lease struct {
	Claim
	// Deadline is when the job is taken from a holder that is still at work.
	Deadline time.Time

	holder Holder
	set    *Set
	// The lease is known to last until confirmedFor after claimedAt.
	claimedAt    time.Time
	confirmedFor atomic.Int64
	lost, ending atomic.Bool
}

// confirm notes a claim or renewal that left at sent and has succeeded. The lease
// can only be longer than it looks from here.
func (l *Lease) confirm(sent time.Time) {
	l.confirmedFor.Store(int64(sent.Sub(l.claimedAt) + l.set.duration))
}

func (l *Lease) confirmedUntil() time.Time {
	return l.claimedAt.Add(time.Duration(l.confirmedFor.Load()))
}

// Lost reports whether the lease was given up. The database has the last word.
func (l *Lease) Lost() bool { return l.lost.Load() }

// GiveUp stops the lease's renewal and tells its holder.
func (l *Lease) GiveUp() {
	l.lost.Store(true)
	l.holder.LeaseLost()
}

// MarkEnding says that the attempt's outcome is on its way. A renewal that crosses
// it is refused, which is then no loss.
func (l *Lease) MarkEnding() { l.ending.Store(true) }

// Lose reports a lease that could not be kept, and gives it up.
func (l *Lease) Lose(reason string) {
	if l.ReportLost(reason) {
		l.GiveUp()
	}
}

// ReportLost reports a lease that could not be kept, and returns true, unless that is no news.
func (l *Lease) ReportLost(reason string) bool {
	if l.ending.Load() || l.Lost() {
		return false
	}
	l.Log(l.holder.Context(), slog.LevelWarn, "lease_lost", slog.String("reason", reason))
	l.Observe(l.holder.Context(), report.Event{Name: report.LeaseLost, Reason: reason})
	return true
}

// ReportStale reports a write that was refused, gives the lease up, and returns ErrLeaseLost.
func (l *Lease) ReportStale(ctx context.Context, o Ownership) error {
	l.Log(ctx, slog.LevelWarn, "stale_write_blocked", slog.Int64("stale_token", l.FencingToken),
		slog.Int64("current_token", o.CurrentToken), slog.String("reason", o.Reason))
	l.Observe(ctx, report.Event{Name: report.StaleWriteBlocked, Reason: o.Reason})
	l.GiveUp()
	return job.ErrLeaseLost
}

// Log writes an event that carries the lease's job and token.
func (l *Lease) Log(ctx context.Context, level slog.Level, event string, attrs ...slog.Attr) {
	if !l.set.report.Enabled(ctx, level) {
		return
	}
	head := []slog.Attr{slog.Int64("job_id", l.JobID), slog.Int64("token", l.FencingToken), slog.String("kind", l.Kind)}
	l.set.report.LogAttrs(ctx, level, event, append(head, attrs...)...)
}

// Observe reports an event about the lease's kind and queue.
func (l *Lease) Observe(ctx context.Context, e report.Event) {
	e.Kind, e.Queue = l.Kind, l.Queue
	l.set.report.Observe(ctx, e)
}
