package worker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

var errLimitTest = errors.New("failed on purpose")

// limitDies returns a handler under which one job dies, the first time it runs.
func limitDies(id int64) limitHandler {
	return func(_ context.Context, job limitJob) error {
		if job.ID == id && job.FencingToken == 1 {
			return retry.Permanent(errLimitTest)
		}
		return nil
	}
}

func TestLimitOrderThroughRetriesSnoozesAndTakeovers(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]limitSet{"kind": {Ordered: true}, "key": {Key: limitKey, Ordered: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, kind := newLimitBed(t), limited(limits)
			b.add(kind, "aaa")
			b.add(kind, "a", worker.Priority(9))
			b.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
				switch {
				case job.FencingToken > 1 || job.ID == 4:
					return nil
				case job.ID == 1:
					return retry.After(errLimitTest, 30*time.Millisecond)
				case job.ID == 2:
					return worker.Snooze(30 * time.Millisecond)
				}
				_, err := b.pool.Exec(ctx, limitExpire, job.ID)
				return errors.Join(err, b.block(ctx, job))
			}, kind)
			b.await("completed", 1, 2, 3, 4)
			b.expectOrder(1, 1, 2, 2, 3, 3, 4)
		})
	}
}

func TestLimitOrderOfCommitsOutOfOrder(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, Ordered: true})
	late := featureBegin(t, b.pool)
	featureEnqueue(t, late, kind, limitArgs{Key: "a"})
	b.add(kind, "aa")
	b.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
		if job.ID == 2 && job.FencingToken == 1 {
			_ = b.block(ctx, job)
			return worker.Snooze(0)
		}
		return nil
	}, kind)
	b.await("running", 2)
	if err := late.Commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	b.awaitNoTurns()
	b.release(2)
	b.await("completed", 1, 2, 3)
	b.expectOrder(2, 2, 1, 3)
}

func TestLimitDeadJobBlocksItsKey(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		act  func(context.Context, admin.DB, int64, string) error
		want []int64
	}{
		"retried":   {admin.Retry, []int64{1, 3, 1, 2}},
		"cancelled": {admin.Cancel, []int64{1, 3, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, Ordered: true})
			b.add(kind, "aa")
			b.drain(limitDies(1), kind)
			b.run(worker.Config{}, nil, kind)
			b.add(kind, "b")
			b.await("completed", 3)
			b.awaitNoTurns()
			b.await("queued", 2)
			if err := c.act(t.Context(), b.pool, 1, ""); err != nil {
				t.Fatal(err)
			}
			testdb.Await(t, b.pool, "SELECT state = 'completed' FROM fencepost.jobs WHERE id = 2")
			b.expectOrder(c.want...)
		})
	}
}

func TestLimitSkipDead(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, Ordered: true, SkipDead: true})
	b.add(kind, "aaa")
	b.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
		if job.ID == 2 {
			return b.block(ctx, job)
		}
		return limitDies(1)(ctx, job)
	}, kind)
	b.await("running", 2)

	// Retried, it waits for the job that runs, and goes before the rest.
	if err := admin.Retry(t.Context(), b.pool, 1, ""); err != nil {
		t.Fatal(err)
	}
	b.awaitNoTurns()
	b.await("queued", 1, 3)
	b.release(2)
	b.await("completed", 1, 2, 3)
	b.expectOrder(1, 2, 1, 3)
}

func TestLimitOrderWaitsForJobsFromBeforeIt(t *testing.T) {
	t.Parallel()
	kind := limited(limitSet{Key: limitKey, Ordered: true})
	t.Run("queued", func(t *testing.T) {
		t.Parallel()
		b := newLimitBed(t)
		b.add(limited(limitSet{}), "aa")
		b.add(kind, "a")
		tx := featureBegin(t, b.pool)
		testdb.Exec(t, tx, "SELECT FROM fencepost.jobs WHERE id = 1 FOR UPDATE")
		b.run(worker.Config{PollInterval: 50 * time.Millisecond}, nil, kind, limitProbe)
		b.probe()
		if err := tx.Rollback(t.Context()); err != nil {
			t.Fatal(err)
		}
		b.await("completed", 1, 2, 3)
		b.expectOrder(4, 1, 2, 3)
	})
	t.Run("running", func(t *testing.T) {
		t.Parallel()
		b := newLimitBed(t)
		b.add(limited(limitSet{}), "a")
		b.run(worker.Config{Concurrency: 1}, b.block, limited(limitSet{}))
		b.await("running", 1)
		b.add(kind, "a")
		b.run(worker.Config{PollInterval: 50 * time.Millisecond}, b.block, kind, limitProbe)
		b.probe()
		b.await("running", 1)
		b.release(1)
		b.await("running", 2)
	})
}
