package worker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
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
			e, kind := newLimitEnv(t), limited(limits)
			e.add(kind, "aaa")
			e.add(kind, "a", worker.Priority(9))
			e.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
				switch {
				case job.FencingToken > 1 || job.ID == 4:
					return nil
				case job.ID == 1:
					return retry.After(errLimitTest, 30*time.Millisecond)
				case job.ID == 2:
					return worker.Snooze(30 * time.Millisecond)
				}
				_, err := e.DB.Exec(ctx, limitExpire, job.ID)
				return errors.Join(err, e.block(ctx, job))
			}, kind)
			e.awaitOnly("completed", 1, 2, 3, 4)
			e.wantOrder(1, 1, 2, 2, 3, 3, 4)
		})
	}
}

func TestLimitOrderOfCommitsOutOfOrder(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, Ordered: true})
	late := e.Begin()
	harness.Enqueue(t, late, kind, limitArgs{Key: "a"})
	e.add(kind, "aa")
	e.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
		if job.ID == 2 && job.FencingToken == 1 {
			_ = e.block(ctx, job)
			return worker.Snooze(0)
		}
		return nil
	}, kind)
	e.awaitOnly("running", 2)
	harness.Must(t, late.Commit(t.Context()))
	e.awaitNoTurns()
	e.release(2)
	e.awaitOnly("completed", 1, 2, 3)
	e.wantOrder(2, 2, 1, 3)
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
			e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, Ordered: true})
			e.add(kind, "aa")
			e.drain(limitDies(1), kind)
			e.run(worker.Config{}, nil, kind)
			e.add(kind, "b")
			e.awaitOnly("completed", 3)
			e.awaitNoTurns()
			e.awaitOnly("queued", 2)
			harness.Must(t, c.act(t.Context(), e.DB, 1, ""))
			e.Await("SELECT state = 'completed' FROM fencepost.jobs WHERE id = 2")
			e.wantOrder(c.want...)
		})
	}
}

func TestLimitSkipDead(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, Ordered: true, SkipDead: true})
	e.add(kind, "aaa")
	e.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
		if job.ID == 2 {
			return e.block(ctx, job)
		}
		return limitDies(1)(ctx, job)
	}, kind)
	e.awaitOnly("running", 2)

	// Retried, it waits for the job that runs, and goes before the rest.
	harness.Must(t, admin.Retry(t.Context(), e.DB, 1, ""))
	e.awaitNoTurns()
	e.awaitOnly("queued", 1, 3)
	e.release(2)
	e.awaitOnly("completed", 1, 2, 3)
	e.wantOrder(1, 2, 1, 3)
}

func TestLimitOrderWaitsForJobsFromBeforeIt(t *testing.T) {
	t.Parallel()
	kind := limited(limitSet{Key: limitKey, Ordered: true})
	t.Run("queued", func(t *testing.T) {
		t.Parallel()
		e := newLimitEnv(t)
		e.add(limited(limitSet{}), "aa")
		e.add(kind, "a")
		tx := e.Begin()
		testdb.Exec(t, tx, "SELECT FROM fencepost.jobs WHERE id = 1 FOR UPDATE")
		e.run(worker.Config{PollInterval: 50 * time.Millisecond}, nil, kind, limitProbe)
		e.probe()
		harness.Must(t, tx.Rollback(t.Context()))
		e.awaitOnly("completed", 1, 2, 3)
		e.wantOrder(4, 1, 2, 3)
	})
	t.Run("running", func(t *testing.T) {
		t.Parallel()
		e := newLimitEnv(t)
		e.add(limited(limitSet{}), "a")
		e.run(worker.Config{Concurrency: 1}, e.block, limited(limitSet{}))
		e.awaitOnly("running", 1)
		e.add(kind, "a")
		e.run(worker.Config{PollInterval: 50 * time.Millisecond}, e.block, kind, limitProbe)
		e.probe()
		e.awaitOnly("running", 1)
		e.release(1)
		e.awaitOnly("running", 2)
	})
}
