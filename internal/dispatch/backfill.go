package dispatch

import (
	"context"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/batchsize"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/store"
)

// backfill gives limit keys to jobs that have none although their kind is limited,
// because they come from before the limits or from an older deploy. No claim takes
// them until then.
type backfill struct{ size batchsize.Size }

func newBackfill(timeout time.Duration) backfill { return backfill{batchsize.New(1, 200, timeout)} }

// limitKeys keys one batch of such jobs, if heads shows any, and returns how many.
func (b *backfill) limitKeys(ctx context.Context, c *conn.Dedicated, handlers map[string]*execute.Handler, heads []store.ScanHeadsRow) (keyed int64, err error) {
	i := slices.IndexFunc(heads, func(head store.ScanHeadsRow) bool {
		// A worker that lacks the key function leaves them to one that has it.
		return head.Limited && !head.Turn && (!head.Keyed || handlers[head.Kind].Keyed)
	})
	if i < 0 {
		return 0, nil
	}
	h, began := handlers[heads[i].Kind], time.Now()
	var jobs []store.UnkeyedJobsRow
	if err := c.Read(ctx, func(q *store.Queries) (err error) {
		jobs, err = q.UnkeyedJobs(ctx, store.UnkeyedJobsParams{Kind: h.Name, Batch: int32(b.size.Get())})
		return err
	}); err != nil {
		b.size.Failed(b.size.Get())
		return 0, err
	}
	b.size.Succeeded(len(jobs), time.Since(began))

	var keys store.KeyJobsParams
	for _, job := range jobs {
		key := ""
		if heads[i].Keyed {
			key = h.LimitKey(job.Args)
		}
		keys.Ids, keys.Keys = append(keys.Ids, job.ID), append(keys.Keys, key)
	}
	err = c.Write(ctx, func(q *store.Queries) (err error) {
		keyed, err = q.KeyJobs(ctx, keys)
		return err
	})
	return keyed, err
}
