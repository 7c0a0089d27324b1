package lease

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
)

// Watchdog acts on the deadlines that must hold when the database does not
// answer. It goes by the monotonic clock and never waits on a connection.
type Watchdog struct {
	Leases *Set
	// OnLost is told of a lease that was not renewed in time.
	OnLost func(l *Lease, reason string)
}

func (w Watchdog) every() time.Duration { return min(w.Leases.duration/20, 100*time.Millisecond) }

// Run checks the deadlines until ctx ends.
func (w Watchdog) Run(ctx context.Context) {
	for clock.Sleep(ctx, w.every()) {
		w.Check(time.Now())
	}
}

// Check acts on the deadlines that have passed at now.
func (w Watchdog) Check(now time.Time) {
	for _, l := range w.Leases.all() {
		// Rather a moment early than after another worker could have the job.
		if !now.Add(w.every()).Before(l.confirmedUntil()) {
			w.OnLost(l, Unconfirmed)
		}
		if now.After(l.Deadline) {
			l.holder.Overran()
		}
	}
}
