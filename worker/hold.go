package worker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// HoldRate stops all workers from starting jobs under the Limits.Rate of this
// job's kind, and of every kind that shares it, for d, at most 7 days. Call it
// from a handler that a provider has told to slow down. Starts then resume at
// the rate, without a burst. A hold never shortens an earlier one.
func HoldRate(ctx context.Context, d time.Duration) error {
	return holdRate(ctx, "Rate", d)
}

// HoldKeyRate is [HoldRate] for the Limits.KeyRate of this job's key.
func HoldKeyRate(ctx context.Context, d time.Duration) error {
	return holdRate(ctx, "KeyRate", d)
}

func holdRate(ctx context.Context, field string, d time.Duration) error {
	owner := effect.OwnerFrom(ctx)
	if owner == nil {
		return fmt.Errorf("fencepost: Hold%s needs the context of a running job", field)
	}
	if _, batch := owner.(*effect.BatchOwner); batch && field == "KeyRate" {
		return errors.New("fencepost: the jobs of a batch may have different keys, so HoldKeyRate needs the context from worker.ForJob")
	}
	if owner.Lost() {
		return ErrLeaseLost
	}
	c := owner.Writer()
	var got store.HoldRateRow
	// At a stricter default level, any claim that touched the bucket meanwhile would fail the hold.
	err := pgx.BeginTxFunc(ctx, owner.Env().Pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) (err error) {
		got, err = store.On(tx).HoldRate(ctx, store.HoldRateParams{
			JobID: c.JobID, FencingToken: c.FencingToken, LeaseToken: c.LeaseToken,
			PerKey: field == "KeyRate", HoldUs: min(max(d, 0), retry.MaxDelay).Microseconds(),
		})
		return err
	})
	switch {
	case err != nil && owner.Lost(): // losing the lease ended ctx under the query
		return ErrLeaseLost
	case err != nil:
		return fmt.Errorf("fencepost: hold the rate of kind %q: %w", c.Kind, err)
	case !got.Owned:
		return ErrLeaseLost
	case !got.Held:
		return fmt.Errorf("fencepost: kind %q has no Limits.%s to hold", c.Kind, field)
	}
	return nil
}
