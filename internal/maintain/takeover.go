package maintain

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Beginner is a pool, a connection or a transaction.
type Beginner interface {
	Begin(ctx context.Context) (pgx.Tx, error)
}

// TakeOver is for test kits. It ends a claim's lease now and reaps its job, whose new state it returns.
func TakeOver(ctx context.Context, db Beginner, c lease.Claim) (state string, err error) {
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		q := store.On(tx)
		if err := q.ExpireLease(ctx, store.ExpireLeaseParams{ID: c.JobID, LeaseToken: c.LeaseToken}); err != nil {
			return err
		}
		reaped, err := q.Reap(ctx, store.ReapParams{Batch: 1, OnlyJob: c.JobID})
		if err != nil {
			return err
		}
		if len(reaped) == 0 {
			return fmt.Errorf("token %d does not own the job: %w", c.FencingToken, pgx.ErrNoRows)
		}
		state = reaped[0].State
		return nil
	})
	return state, err
}
