package worker_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// dispatchEnv has one worker, on its DB, whose handlers note the order in which jobs start.
type dispatchEnv struct {
	*harness.Env
	startLog[int]
	w *worker.Worker
}

func newDispatchEnv(t *testing.T, pool *pgxpool.Pool, cfg worker.Config) *dispatchEnv {
	t.Helper()
	e := harness.On(t, pool)
	cfg.Logger = e.Logs.Logger()
	return &dispatchEnv{Env: e, w: harness.NewWorker(t, pool, cfg)}
}

// handle registers a kind. during, if not nil, is the rest of its handler.
func (e *dispatchEnv) handle(name, queue string, during func(context.Context, worker.Job[int])) worker.Kind[int] {
	kind := worker.Kind[int]{Name: name, Queue: queue}
	worker.Handle(e.w, kind, func(ctx context.Context, job worker.Job[int]) error {
		e.noteStart(job)
		if during != nil {
			during(ctx, job)
		}
		return nil
	})
	return kind
}

// add enqueues n jobs and returns the id of the first. A handler may call it.
func (e *dispatchEnv) add(db worker.DB, kind worker.Kind[int], n int, opts ...worker.Option) int64 {
	jobs, err := kind.EnqueueMany(e.T.Context(), db, make([]int, n), opts...)
	if err != nil {
		e.T.Error(err)
		return 0
	}
	return jobs[0].ID
}

func TestJobsStartByPriorityThenTimeThenID(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 1))
			e := newDispatchEnv(t, testdb.New(t), worker.Config{Concurrency: 1})
			kinds := []worker.Kind[int]{e.handle("a", "", nil), e.handle("b", "", nil), e.handle("c", "", nil)}
			past := time.Now().Add(-time.Hour)
			for range 60 {
				at := past.Add(time.Duration(random.IntN(4)) * time.Minute)
				if random.IntN(8) == 0 {
					at = at.Add(48 * time.Hour)
				}
				e.add(e.DB, kinds[random.IntN(3)], 1, worker.RunAt(at), worker.Priority([]int{-1000, -1, 0, 7, 1000}[random.IntN(5)]))
			}
			want := testdb.Value[[]int64](t, e.DB,
				`SELECT array_agg(id ORDER BY priority DESC, run_at, id) FROM fencepost.jobs WHERE run_at <= now()`)
			harness.Drain(t, e.w)
			if got := e.startedIDs(); !slices.Equal(got, want) {
				t.Errorf("started %v\nwant    %v", got, want)
			}
		})
	}
}

func TestANewPriorityOvertakesTheBacklogAtOnce(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{Concurrency: 1})
	other := e.handle("other", "", nil)
	// Above every known priority, between two, and in one that has run dry.
	priorities := []int{10, 5, 10, 3, 7}
	follows := map[int64]int64{}
	bulk := e.handle("bulk", "", func(_ context.Context, job worker.Job[int]) {
		if len(follows) < len(priorities) {
			follows[job.ID] = e.add(e.DB, other, 1, worker.Priority(priorities[len(follows)]))
		}
	})
	e.add(e.DB, bulk, 20)
	harness.Drain(t, e.w)

	ids := e.startedIDs()
	for parent, urgent := range follows {
		if next := ids[slices.Index(ids, parent)+1]; next != urgent {
			t.Errorf("job %d started after %d, ahead of the urgent %d", next, parent, urgent)
		}
	}
	if len(follows) != len(priorities) {
		t.Errorf("%d urgent jobs were enqueued, want %d", len(follows), len(priorities))
	}
}

func TestALateCommitIsFoundWhileTheBacklogLasts(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{Concurrency: 2, PollInterval: time.Hour, PollOnly: true})
	var late atomic.Int64
	var found atomic.Bool
	var kind worker.Kind[int]
	kind = e.handle("endless", "", func(_ context.Context, job worker.Job[int]) {
		if job.ID == late.Load() {
			found.Store(true)
		} else if !found.Load() && t.Context().Err() == nil {
			_, _ = kind.Enqueue(t.Context(), e.DB, 0) // fails only as the test ends
		}
	})
	tx := e.Begin()
	late.Store(e.add(tx, kind, 1))
	e.add(e.DB, kind, 10)
	harness.Run(t, e.w)

	testdb.Eventually(t, "the cursor is past the uncommitted job", func() bool { return len(e.startedIDs()) > 30 })
	harness.Must(t, tx.Commit(t.Context()))
	testdb.Eventually(t, "the late job starts", found.Load)
}

func TestQueuesTakeTurnsForOneSlot(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{Concurrency: 1})
	// Neither age nor priority counts between queues.
	e.add(e.DB, e.handle("a", "first", nil), 30, worker.Priority(9))
	e.add(e.DB, e.handle("b", "second", nil), 10)
	e.add(e.DB, e.handle("c", "third", nil), 10)
	harness.Drain(t, e.w)

	for round := range slices.Chunk(e.starts()[:30], 3) {
		if round[0].Queue == round[1].Queue || round[1].Queue == round[2].Queue || round[0].Queue == round[2].Queue {
			t.Fatalf("three starts in a row went to %s, %s and %s", round[0].Queue, round[1].Queue, round[2].Queue)
		}
	}
}

func TestSlotsAreSharedEvenlyWithinCaps(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{Concurrency: 12, QueueCaps: map[string]int{"capped": 2}})
	release := make(chan struct{})
	hold := func(context.Context, worker.Job[int]) { <-release }
	for _, queue := range []string{"capped", "one", "two"} {
		// Two kinds, so that a cap must hold across them.
		e.add(e.DB, e.handle(queue+"-x", queue, hold), 20)
		e.add(e.DB, e.handle(queue+"-y", queue, hold), 20)
	}
	harness.Run(t, e.w)
	defer close(release)

	testdb.Eventually(t, "every slot is taken", func() bool { return len(e.startedIDs()) >= 12 })
	got := testdb.Value[string](t, e.DB, `SELECT string_agg(queue || '=' || n, ' ' ORDER BY queue)
		FROM (SELECT queue, count(*) AS n FROM fencepost.jobs WHERE state = 'running' GROUP BY queue) q`)
	if want := "capped=2 one=5 two=5"; got != want {
		t.Errorf("running: %s, want %s", got, want)
	}
}

func TestAWorkerServesItsKindsInAnyQueueUnlessRestricted(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	restricted := newDispatchEnv(t, pool, worker.Config{Queues: []string{"urgent"}})
	kind := restricted.handle("mail", "", nil)
	usual := restricted.add(pool, kind, 1)
	urgent := restricted.add(pool, kind, 1, worker.InQueue("urgent"))
	odd := restricted.add(pool, kind, 1, worker.InQueue("odd"))
	harness.Drain(t, restricted.w)
	if got := restricted.startedIDs(); !slices.Equal(got, []int64{urgent}) {
		t.Errorf("the restricted worker ran %v, want only %d", got, urgent)
	}

	open := newDispatchEnv(t, pool, worker.Config{})
	open.handle("mail", "", nil)
	harness.Drain(t, open.w)
	if got := slices.Sorted(slices.Values(open.startedIDs())); !slices.Equal(got, []int64{usual, odd}) {
		t.Errorf("the unrestricted worker ran %v, want %d and %d", got, usual, odd)
	}
}

func TestADelayedJobStartsWhenDueWithoutAPoll(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{PollInterval: time.Hour})
	kind := e.handle("later", "", nil)
	harness.Run(t, e.w)
	e.add(e.DB, kind, 1, worker.Delay(700*time.Millisecond))
	testdb.Eventually(t, "the job starts", func() bool { return len(e.startedIDs()) == 1 })
	if job := e.starts()[0]; job.StartedAt.Sub(job.CreatedAt) < 700*time.Millisecond {
		t.Errorf("the job started %s after it was enqueued", job.StartedAt.Sub(job.CreatedAt))
	}
}

func TestALockedJobHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{Concurrency: 1})
	first, second := e.handle("first", "", nil), e.handle("second", "", nil)
	locked := e.add(e.DB, first, 1)
	e.add(e.DB, second, 5)
	if err := pgx.BeginFunc(t.Context(), e.DB, func(tx pgx.Tx) error {
		testdb.Exec(t, tx, `SELECT FROM fencepost.jobs WHERE id = $1 FOR UPDATE`, locked)
		harness.Run(t, e.w)
		testdb.Eventually(t, "the other jobs start", func() bool { return len(e.startedIDs()) == 5 })
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	testdb.Eventually(t, "the unlocked job starts", func() bool { return slices.Contains(e.startedIDs(), locked) })
}

func TestShortJobsCompleteOnceWhateverBecomesOfThePool(t *testing.T) {
	t.Parallel()
	t.Run("replies are lost", func(t *testing.T) {
		t.Parallel()
		direct, e, proxy := newBacklog(t, nil)
		completes, claims := faultproxy.Contains(harness.Query("Complete")), faultproxy.Contains(harness.Query("Claim"))
		// A worker need not send completions apart from claims. If it does, those replies are lost too.
		proxy.LoseReplies(3, func(trip faultproxy.Trip) bool { return completes(trip) && !claims(trip) })
		var lostClaims atomic.Int64
		lost := proxy.LoseReplies(3, func(trip faultproxy.Trip) bool {
			if completes(trip) && claims(trip) {
				lostClaims.Add(1)
			}
			return completes(trip)
		})
		harness.Drain(t, e.w)

		harness.WantEqual(t, "lost replies to completions", len(lost), 3)
		// Only the jobs of a lost claim are claimed again.
		e.wantBacklogRanOnce(direct, lostClaims.Load()*backlogSlots)
	})
	t.Run("no connection is free", func(t *testing.T) {
		t.Parallel()
		var pool *pgxpool.Pool
		isFull := func() bool { return pool.Stat().AcquiredConns() == pool.Stat().MaxConns() }
		filled, markFilled := context.WithCancel(t.Context())
		defer markFilled()
		var ranWhileFull atomic.Int64
		direct, e, _ := newBacklog(t, func(context.Context, worker.Job[int]) {
			<-filled.Done()
			if isFull() {
				ranWhileFull.Add(1)
			}
		})
		pool = e.DB
		conn, err := pool.Acquire(t.Context())
		harness.Must(t, err)
		defer conn.Release()

		// The worker takes the other two connections in the background, so the first jobs wait for that.
		draining := harness.Launch(t, e.w, e.w.Drain)
		testdb.Eventually(t, "the pool to be full", isFull)
		markFilled()
		harness.Must(t, draining.Wait())

		harness.WantEqual(t, "jobs that ran while the pool was full", ranWhileFull.Load(), backlogJobs)
		e.wantBacklogRanOnce(direct, 0)
	})
}

const backlogJobs, backlogSlots = 1500, 8

// newBacklog enqueues many short jobs for a worker whose pool of three passes through a proxy.
func newBacklog(t *testing.T, during func(context.Context, worker.Job[int])) (direct *harness.Env, e *dispatchEnv, proxy *faultproxy.Proxy) {
	t.Helper()
	direct = harness.New(t)
	pool, proxy := direct.ProxiedPool(testdb.MaxConns(3))
	e = newDispatchEnv(t, pool, worker.Config{Concurrency: backlogSlots})
	e.add(direct.DB, e.handle("short", "", during), backlogJobs)
	return direct, e, proxy
}

// wantBacklogRanOnce checks that each job started, completed and was reported once, and that there
// were at most extraClaims more claims than jobs.
func (e *dispatchEnv) wantBacklogRanOnce(direct *harness.Env, extraClaims int64) {
	e.T.Helper()
	harness.WantEqual(e.T, "jobs started", len(e.starts()), backlogJobs)
	harness.WantEqual(e.T, "successes reported", len(e.Logs.Find("worker_exit", "reason", "success")), backlogJobs)
	direct.Want(fmt.Sprint(backlogJobs), `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed' AND attempt = 1`)
	direct.Want("true", `SELECT sum(fencing_token - 1) <= $1::bigint FROM fencepost.jobs`, extraClaims)
}
