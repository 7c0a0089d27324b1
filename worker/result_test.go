package worker_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestAwaitReturnsTheCompletingAttemptsResultOrWhyThereIsNone(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(4)
	e.Start(worker.Config{}, func(ctx context.Context, job harness.Job) error {
		if job.Attempt > 1 {
			return nil
		}
		return errors.Join(worker.SetResult(ctx, "early"), worker.SetResult(ctx, "\x00 kept"),
			[]error{nil, errors.New("try again"), retry.Permanent(errors.New("declined")), worker.Cancel(errors.New("closed"))}[job.Args])
	})
	for id, want := range map[int64]string{1: "\x00 kept", 2: ""} {
		got, err := worker.Await[string](t.Context(), e.DB, id)
		harness.Must(t, err)
		harness.WantEqual(t, "result", got, want)
	}
	for id, want := range map[int64]struct {
		err  error
		text string
	}{3: {worker.ErrJobDead, "declined"}, 4: {worker.ErrJobCancelled, "closed"}, 5: {worker.ErrJobNotFound, "job 5"}} {
		_, err := worker.Await[string](t.Context(), e.DB, id)
		harness.WantIs(t, err, want.err)
		harness.WantError(t, err, want.text)
	}
	_, err := worker.Await[int](t.Context(), e.DB, 1)
	harness.WantError(t, err, "does not fit the type int")
	e.Want("1", `SELECT count(result) FROM fencepost.jobs`)
}

func TestAThousandWaitersShareOneConnection(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(1000)
	pool := e.Pool()
	var waiters sync.WaitGroup
	for i := range 1000 {
		waiters.Go(func() {
			if got, err := worker.Await[int](t.Context(), pool, int64(i+1)); got != -i || err != nil {
				t.Errorf("job %d has the result %d, %v", i+1, got, err)
			}
		})
	}
	e.Drain(worker.Config{}, func(ctx context.Context, job harness.Job) error { return worker.SetResult(ctx, -job.Args) })
	waiters.Wait()
	harness.WantEqual(t, "connections opened", pool.Stat().NewConnsCount(), 1)
}

func TestAwaitOutlastsAnOutageButNotItsContextOrItsPool(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	pool, network := e.ProxiedPool()
	await := func(ctx context.Context) <-chan error {
		done := make(chan error, 1)
		go func() {
			_, err := worker.Await[int](ctx, pool, id)
			done <- err
		}()
		return done
	}
	impatient, cancel := context.WithCancel(t.Context())
	gaveUp, done := await(impatient), await(t.Context())
	testdb.Eventually(t, "a query", func() bool { return network.Executed(harness.Query("JobEndings")) > 0 })
	network.Reset()
	cancel()
	harness.WantIs(t, testdb.Receive(t, gaveUp), context.Canceled)
	e.Drain(worker.Config{}, harness.Succeed)
	harness.Must(t, testdb.Receive(t, done))
	pool.Close()
	harness.WantError(t, testdb.Receive(t, await(t.Context())), "closed pool")
}

func TestSetResultRefusesWhatItCannotStore(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Enqueue()
	e.Start(worker.Config{}, e.Steered)
	ctx := e.NextAttempt().Ctx
	harness.WantError(t, worker.SetResult(t.Context(), 1), "SetResult needs the context")
	harness.WantError(t, worker.SetResult(ctx, strings.Repeat("x", 1<<20)), "the limit is 1048576")
	harness.WantError(t, worker.SetResult(ctx, make(chan int)), "unsupported type")
}

func TestProgressIsStoredWhileTheJobRunsAndOnlyForItsOwner(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	pool, network := e.ProxiedPool()
	e.StartOn(pool, harness.OneSlotNoPoll, e.Steered)
	stale := e.NextAttempt()
	progress := func() worker.Progress {
		p, err := worker.GetProgress(t.Context(), e.DB, id)
		harness.Must(t, err)
		return p
	}
	harness.WantEqual(t, "progress before a report", progress(), worker.Progress{})
	for done := range int64(1001) {
		harness.Must(t, worker.SetProgress(stale.Ctx, worker.Progress{Done: done, Total: 2000, Message: "rows"}))
	}
	testdb.Eventually(t, "the last report", func() bool { return progress() == worker.Progress{Done: 1000, Total: 2000, Message: "rows"} })

	e.ExpireLease(id)
	e.Start(harness.OneSlotNoPoll, e.Steered)
	owner := e.NextAttempt()
	harness.Must(t, worker.SetProgress(stale.Ctx, worker.Progress{Message: "stale"}))
	stores := network.Executed(harness.Query("StoreProgress"))
	testdb.Eventually(t, "the stale report to be sent", func() bool { return network.Executed(harness.Query("StoreProgress")) > stores+1 })
	harness.WantEqual(t, "message after a stale report", progress().Message, "rows")

	harness.Must(t, worker.SetProgress(owner.Ctx, worker.Progress{Message: "paused"}))
	owner.Finish(worker.Snooze(time.Hour))
	harness.WantEqual(t, "message stored with the outcome", progress().Message, "paused")
	_, err := worker.GetProgress(t.Context(), e.DB, id+1)
	harness.WantIs(t, err, worker.ErrJobNotFound)
}
