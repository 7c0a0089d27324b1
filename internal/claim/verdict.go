package claim

import (
	"context"
	"log/slog"
	"slices"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Why a claim may not write.
const (
	TokenMismatch = "token_mismatch"
	LeaseExpired  = "lease_expired"
	Cancelled     = "cancelled"
	NotRunning    = "not_running"
	JobGone       = "job_gone"
	// Unconfirmed is a lease that the worker could not renew in time.
	Unconfirmed = "lease_unconfirmed"
)

// Verdict is the database's answer to whether a claim owns its job.
type Verdict struct {
	// Owner is true while both tokens match, even if the lease has expired.
	Owner bool
	// Reason is empty for an owner with a live lease.
	Reason       string
	CurrentToken int64
	// Ousted is true if a reaper or an operator took the job from this claim.
	Ousted bool
}

// Judge reads the claim's standing from its job's row, which is the zero value
// if the job is gone.
func (c *Claim) Judge(job store.OwnersRow) Verdict {
	v := Verdict{CurrentToken: job.FencingToken, Ousted: slices.Contains(job.Ousted, c.FencingToken)}
	switch {
	case job.ID == 0:
		v.Reason = JobGone
	case job.FencingToken != c.FencingToken, job.LeaseToken != 0 && job.LeaseToken != c.LeaseToken:
		v.Reason = TokenMismatch
	case job.State == "cancelled":
		v.Reason = Cancelled
	case job.LeaseToken == 0 && v.Ousted:
		v.Reason = LeaseExpired
	case job.LeaseToken == 0:
		v.Reason = NotRunning
	case !job.Live:
		v.Owner, v.Reason = true, LeaseExpired
	default:
		v.Owner = true
	}
	return v
}

// Block reports a write that was refused, gives the claim up, and returns ErrLeaseLost.
func (c *Claim) Block(ctx context.Context, v Verdict) error {
	c.Log(ctx, slog.LevelWarn, "stale_write_blocked", slog.Int64("stale_token", c.FencingToken),
		slog.Int64("current_token", v.CurrentToken), slog.String("reason", v.Reason))
	c.Blocked(ctx, c, v.Reason)
	c.giveUp()
	return ErrLeaseLost
}
