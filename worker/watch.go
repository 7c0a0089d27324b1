package worker

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/claim"
)

// watch acts on the deadlines that must hold when the database does not answer.
// It goes by the monotonic clock and never waits on a connection.
func (r *run) watch(ctx context.Context) {
	every := min(r.cfg.Lease/20, 100*time.Millisecond)
	for sleep(ctx, every) {
		now := time.Now()
		for _, a := range r.keeper.all() {
			// Rather a moment early than after another worker could have the job.
			if now.Add(every).Sub(a.began) >= time.Duration(a.leasedFor.Load()) {
				a.lose(claim.Unconfirmed)
			}
			if now.After(a.Until) {
				a.abandon(context.DeadlineExceeded)
			}
		}
	}
}

// leased notes a claim or renewal that left at sent and has succeeded. The lease
// can only be longer than it looks from here.
func (a *attempt) leased(sent time.Time) {
	a.leasedFor.Store(int64(sent.Sub(a.began) + a.run.cfg.Lease))
}
