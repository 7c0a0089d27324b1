package dispatch

import (
	"context"
	"errors"
	"time"

	"github.com/fencepost-go/fencepost/internal/batchsize"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// backfill gives limit keys to jobs that have none although their kind is limited,
// because they come from before the limits or from an older deploy, or because a claim
// has dropped their key. No claim takes them until then. Jobs in a paused queue other
// than their kind's are left until it resumes.
type backfill struct {
	size batchsize.Size
	// keyFuncs calls the user's Limits.Key, which must not hold up outcomes.
	keyFuncs *report.Caller
	keys     *crypt.Keys
}

// keyPatience is how long one call of Limits.Key may take, and when a batch makes no further call.
const keyPatience = time.Second

func newBackfill(timeout time.Duration, keys *crypt.Keys) backfill {
	return backfill{batchsize.New(1, 200, timeout), &report.Caller{Name: "Limits.Key", Patience: keyPatience}, keys}
}

// CallbackHealth says whether a kind's Limits.Key, GroupBy or retry policy is blocked. Any goroutine may call it.
func (d *Dispatcher) CallbackHealth() error {
	return errors.Join(d.backfill.keyFuncs.Health(), d.batches.keyFuncs.Health(), d.cfg.Runner.Policies.Health())
}

// limitKeys keys one batch of such jobs, if heads shows any, and returns how many.
func (b *backfill) limitKeys(ctx context.Context, c *conn.Dedicated, handlers map[string]*execute.Handler, heads []store.ScanHeadsRow) (keyed int64, err error) {
	for _, head := range heads {
		lacksKeys := head.WaitsForKeys || head.Limited && !head.Turn && !head.PausedApart
		// A worker that lacks the key function leaves them to one that has it.
		if !lacksKeys || head.Keyed && !handlers[head.Kind].Keyed {
			continue
		}
		if keyed, err = b.batch(ctx, c, handlers[head.Kind], head); keyed > 0 || err != nil {
			break
		}
	}
	return keyed, err
}

func (b *backfill) batch(ctx context.Context, c *conn.Dedicated, h *execute.Handler, head store.ScanHeadsRow) (keyed int64, err error) {
	began := time.Now()
	var jobs []store.UnkeyedJobsRow
	if err := c.Read(ctx, func(q *store.Queries) (err error) {
		jobs, err = q.UnkeyedJobs(ctx, store.UnkeyedJobsParams{Kind: h.Name, Queue: head.Queue, Keyed: head.Keyed, Batch: int32(b.size.Get())})
		return err
	}); err != nil {
		b.size.Failed(b.size.Get())
		return 0, err
	}
	b.size.Succeeded(len(jobs), time.Since(began))

	var keys store.KeyJobsParams
	until := time.Now().Add(keyPatience)
	for _, job := range jobs {
		key, readable := "", true
		if head.Keyed && (time.Now().After(until) || !b.keyFuncs.Try(func() { key, readable = b.keyOf(ctx, h, job.Args) })) {
			break
		}
		if readable {
			keys.Ids, keys.Keys = append(keys.Ids, job.ID), append(keys.Keys, key)
		}
	}
	if len(keys.Ids) == 0 {
		return 0, nil
	}
	err = c.Write(ctx, func(q *store.Queries) (err error) {
		keyed, err = q.KeyJobs(ctx, keys)
		return err
	})
	return keyed, err
}

// keyOf returns the limit key of stored args, unless they must be left to a worker that can decrypt them.
func (b *backfill) keyOf(ctx context.Context, h *execute.Handler, stored []byte) (key string, readable bool) {
	args, err := b.keys.DecryptJSON(ctx, stored)
	if errors.Is(err, crypt.ErrNoKey) {
		return "", false
	}
	return h.LimitKey(args), true
}
