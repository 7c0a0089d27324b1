package batches

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestAZeroConfigGivesFullBatches(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(1230)
	e.drain(worker.Config{}, count)
	e.wantSizes(append([]int{30}, slices.Repeat([]int{100}, 12)...)...)
	e.wantJobs("1230 completed/1")
	e.wantCounted(1230)
	e.Want("1230", `SELECT count(*) FROM fencepost.side_effects s JOIN fencepost.jobs j ON j.id = s.job_id AND s.scope = 'event:' || j.args::text`)
}

func TestABatchTakesOneSlotOfItsQueue(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(300)
	p := newPause(t)
	e.start(worker.Config{Concurrency: 5, QueueCaps: map[string]int{"default": 1}}, func(context.Context, jobs) error { p.wait(); return nil })
	p.await()
	e.wantJobs("200 queued/0, 100 running/1")
	p.resume()
	e.awaitEnded()
	e.wantSizes(100, 100, 100)
}

func TestOneJobRunsAfterWait(t *testing.T) {
	e := newEnv(t)
	e.batch.Wait = 200 * time.Millisecond
	e.start(worker.Config{PollInterval: time.Hour}, count)
	e.AwaitJob(e.Enqueue(), "completed attempt=1 token=1")
	e.Want("true", `SELECT finished_at - started_at >= interval '200 ms' FROM fencepost.jobs`)
}

func TestAWaitingBatchHoldsNoSlotAndStartsWhenFull(t *testing.T) {
	e := newEnv(t)
	e.batch = worker.Batch{Size: 3, Wait: time.Hour}
	w, plain := e.worker(e.Pool(), worker.Config{Concurrency: 1}, count), worker.Kind[int]{Name: "plain"}
	worker.Handle(w, plain, harness.Succeed)
	harness.Start(t, w)
	e.AwaitState(e.Enqueue(), "running")
	e.AwaitState(harness.Enqueue(t, e.DB, plain, 0).ID, "completed")
	e.AwaitState(e.Enqueue(), "running")
	e.Enqueue()
	e.awaitEnded()
	e.wantSizes(3)
}

func TestAJobThatIsCancelledWhileItWaitsIsLeftOut(t *testing.T) {
	e := newEnv(t)
	e.batch = worker.Batch{Size: 2, Wait: time.Hour}
	e.start(worker.Config{}, count)
	id := e.Enqueue()
	e.AwaitState(id, "running")
	e.cancel(id)
	e.Logs.Await(t, "lease_lost", "job_id", id)
	harness.Enqueue(t, e.DB, e.Kind, 7)
	e.awaitEnded()
	e.wantSizes(1)
	e.Want("7", `SELECT n FROM counted`)
}

func TestShutdownHandsBackTheJobsThatWait(t *testing.T) {
	e := newEnv(t)
	e.batch.Wait = time.Hour
	e.EnqueueMany(5)
	w := e.start(worker.Config{}, count)
	e.Await(`SELECT bool_and(state = 'running') FROM fencepost.jobs`)
	harness.Must(t, w.Stop())
	e.wantJobs("5 queued/0")
	e.wantSizes()
}

func TestShutdownGivesARunningBatchItsAttemptsBack(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(5)
	started := make(chan struct{})
	w := e.start(worker.Config{ShutdownGrace: time.Millisecond}, func(ctx context.Context, _ jobs) error {
		close(started)
		<-ctx.Done()
		return ctx.Err()
	})
	testdb.Receive(t, started)
	harness.Must(t, w.Stop())
	e.wantJobs("5 queued/0")
}

func TestGroupByKeepsKeysApartAndFillsBatches(t *testing.T) {
	e := newEnv(t)
	e.batch.Size = 20
	e.EnqueueMany(401)
	e.drain(worker.Config{Concurrency: 2}, count, worker.GroupBy(func(n int) string {
		if n == 400 {
			panic("no tenant")
		}
		return scopeOf(n % 4)
	}))
	for _, b := range e.batches() {
		if slices.ContainsFunc(b, func(n int) bool { return n%4 != b[0]%4 }) {
			t.Fatalf("a batch mixes keys: %v", b)
		}
	}
	if n := len(e.batches()); n > 25 {
		t.Fatalf("got %d batches for 20 batches' worth of jobs", n)
	}
	e.wantCounted(401)
}

func TestLargeArgsMakeSmallerBatches(t *testing.T) {
	e := newEnv(t)
	kind, sizes := worker.Kind[string]{Name: "large"}, make(chan int, 20)
	_, err := kind.EnqueueMany(t.Context(), e.DB, slices.Repeat([]string{strings.Repeat("x", 1_000_000)}, 12))
	harness.Must(t, err)
	w := harness.NewWorker(t, e.Pool(), worker.Config{Concurrency: 1})
	worker.HandleBatch(w, kind, worker.Batch{}, func(_ context.Context, batch []worker.Job[string]) error { sizes <- len(batch); return nil })
	harness.Drain(t, w)
	harness.WantEqual(t, "the first batch", <-sizes, 10)
	e.wantJobs("12 completed/1")
}

func TestLimitsCountJobs(t *testing.T) {
	e := newEnv(t)
	e.batch.Size, e.Kind.Limits.Concurrency = 10, 20
	e.EnqueueMany(60)
	e.drain(worker.Config{Concurrency: 8}, func(ctx context.Context, batch jobs) error {
		var running int
		err := e.DB.QueryRow(ctx, `SELECT count(*) FROM fencepost.jobs WHERE state = 'running'`).Scan(&running)
		if running > 20 {
			t.Errorf("%d jobs are running", running)
		}
		return err
	})
	e.wantSizes(10, 10, 10, 10, 10, 10)
}

func TestAnOrderedKeyHasOneJobInABatch(t *testing.T) {
	e := newEnv(t)
	e.Kind.Limits = worker.Limits[int]{Ordered: true, Key: func(n int) string { return scopeOf(n % 5) }}
	e.EnqueueMany(30)
	e.drain(worker.Config{Concurrency: 1}, count)
	next := [5]int{0, 1, 2, 3, 4}
	for _, b := range e.batches() {
		due := next
		for _, n := range b {
			harness.WantEqual(t, "the key's next job", n, due[n%5])
			next[n%5] += 5
		}
	}
	e.wantCounted(30)
}

func TestSuspectsOfCrashesRunByThemselves(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(20)
	e.Exec(`UPDATE fencepost.jobs SET shared_crashes = CASE id WHEN 5 THEN 9 ELSE 2 END WHERE id IN (5, 6, 7)`)
	e.drain(worker.Config{Concurrency: 1}, count)
	for _, b := range e.batches() {
		if len(b) > 1 && slices.ContainsFunc(b, func(n int) bool { return n >= 4 && n <= 6 }) {
			t.Fatalf("a suspect ran in the batch %v", b)
		}
	}
	e.wantJobs("20 completed/1")
}

func TestSettingsThatCannotWorkAreRefused(t *testing.T) {
	e := newEnv(t)
	for want, c := range map[string]struct {
		batch  worker.Batch
		limits worker.Limits[int]
	}{
		"Batch.Size is 1001": {batch: worker.Batch{Size: 1001}},
		"Batch.Wait is -1s":  {batch: worker.Batch{Wait: -time.Second}},
		"could never fill":   {limits: worker.Limits[int]{Concurrency: 2}},
		"no batch could":     {limits: worker.Limits[int]{Ordered: true}},
	} {
		e.batch, e.Kind.Limits = c.batch, c.limits
		harness.WantError(t, e.worker(e.DB, worker.Config{}, count).Drain(t.Context()), `"task"`, want)
	}
}
