package lease

import (
	"context"
	"slices"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Why a claim may not write.
const (
	TokenMismatch = "token_mismatch"
	Expired       = "lease_expired"
	Cancelled     = "cancelled"
	NotRunning    = "not_running"
	JobGone       = "job_gone"
	// Unconfirmed is a lease that the worker could not renew in time.
	Unconfirmed = "lease_unconfirmed"
)

// Claim names one attempt at one job.
type Claim struct {
	JobID, FencingToken, LeaseToken int64
	Attempt                         int32
	Kind, Queue                     string
}

// Ownership is the database's answer to whether a claim owns its job.
type Ownership struct {
	// Owner is true while both tokens match, even if the lease has expired.
	Owner bool
	// Reason is empty for an owner with a live lease.
	Reason       string
	CurrentToken int64
	// TakenOver is true if a reaper or an operator took the job from this claim.
	TakenOver bool
}

// OwnershipOf reads the answer from the job's row, which is the zero value if the job is gone.
func (c Claim) OwnershipOf(row store.OwnersRow) Ownership {
	o := Ownership{CurrentToken: row.FencingToken, TakenOver: slices.Contains(row.TakenFrom, c.FencingToken)}
	switch {
	case row.ID == 0:
		o.Reason = JobGone
	case row.FencingToken != c.FencingToken, row.LeaseToken != 0 && row.LeaseToken != c.LeaseToken:
		o.Reason = TokenMismatch
	case row.State == job.Cancelled:
		o.Reason = Cancelled
	case row.LeaseToken == 0 && o.TakenOver:
		o.Reason = Expired
	case row.LeaseToken == 0:
		o.Reason = NotRunning
	case !row.Live:
		o.Owner, o.Reason = true, Expired
	default:
		o.Owner = true
	}
	return o
}

// CheckOwnership asks the database whether the claim still owns its job.
func (c Claim) CheckOwnership(ctx context.Context, db store.DBTX) (Ownership, error) {
	rows, err := store.On(db).Owners(ctx, []int64{c.JobID})
	return c.OwnershipOf(append(rows, store.OwnersRow{})[0]), err
}

// ReadOwners returns the rows of the leases' jobs, by id.
func ReadOwners(ctx context.Context, c *conn.Dedicated, leases []*Lease) (map[int64]store.OwnersRow, error) {
	ids := make([]int64, len(leases))
	for i, l := range leases {
		ids[i] = l.JobID
	}
	var rows []store.OwnersRow
	err := c.Read(ctx, func(q *store.Queries) (err error) {
		rows, err = q.Owners(ctx, ids)
		return err
	})
	byID := make(map[int64]store.OwnersRow, len(rows))
	for _, row := range rows {
		byID[row.ID] = row
	}
	return byID, err
}
