package worker_test

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// dispatchBed is a worker whose handlers note the order in which jobs start.
type dispatchBed struct {
	t    *testing.T
	pool *pgxpool.Pool
	w    *worker.Worker

	mu      sync.Mutex
	started []worker.Job[int]
}

func newDispatchBed(t *testing.T, pool *pgxpool.Pool, cfg worker.Config) *dispatchBed {
	t.Helper()
	cfg.Logger = cmp.Or(cfg.Logger, testdb.NewLogs(t).Logger())
	w, err := worker.New(pool, cfg)
	if err != nil {
		t.Fatal(err)
	}
	return &dispatchBed{t: t, pool: pool, w: w}
}

// handle registers a kind. during, if not nil, is the rest of its handler.
func (b *dispatchBed) handle(name, queue string, during func(context.Context, worker.Job[int])) worker.Kind[int] {
	kind := worker.Kind[int]{Name: name, Queue: queue}
	worker.Handle(b.w, kind, func(ctx context.Context, job worker.Job[int]) error {
		b.mu.Lock()
		b.started = append(b.started, job)
		b.mu.Unlock()
		if during != nil {
			during(ctx, job)
		}
		return nil
	})
	return kind
}

func (b *dispatchBed) add(db worker.DB, kind worker.Kind[int], n int, opts ...worker.Option) int64 {
	jobs, err := kind.EnqueueMany(b.t.Context(), db, make([]int, n), opts...)
	if err != nil {
		b.t.Error(err)
		return 0
	}
	return jobs[0].ID
}

func (b *dispatchBed) drain() {
	b.t.Helper()
	if err := b.w.Drain(b.t.Context()); err != nil {
		b.t.Fatal(err)
	}
}

func (b *dispatchBed) run() {
	done := make(chan error, 1)
	go func() { done <- b.w.Run(b.t.Context()) }()
	b.t.Cleanup(func() {
		if err := <-done; err != nil {
			b.t.Error(err)
		}
	})
}

func (b *dispatchBed) jobs() []worker.Job[int] {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.started)
}

func (b *dispatchBed) ids() (ids []int64) {
	for _, job := range b.jobs() {
		ids = append(ids, job.ID)
	}
	return ids
}

func TestJobsStartByPriorityThenTimeThenID(t *testing.T) {
	t.Parallel()
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(seed, 1))
			b := newDispatchBed(t, testdb.New(t), worker.Config{Concurrency: 1})
			kinds := []worker.Kind[int]{b.handle("a", "", nil), b.handle("b", "", nil), b.handle("c", "", nil)}
			past := time.Now().Add(-time.Hour)
			for range 60 {
				at := past.Add(time.Duration(random.IntN(4)) * time.Minute)
				if random.IntN(8) == 0 {
					at = at.Add(48 * time.Hour)
				}
				b.add(b.pool, kinds[random.IntN(3)], 1, worker.RunAt(at), worker.Priority([]int{-1000, -1, 0, 7, 1000}[random.IntN(5)]))
			}
			want := testdb.Value[[]int64](t, b.pool,
				`SELECT array_agg(id ORDER BY priority DESC, run_at, id) FROM fencepost.jobs WHERE run_at <= now()`)
			b.drain()
			if got := b.ids(); !slices.Equal(got, want) {
				t.Errorf("started %v\nwant    %v", got, want)
			}
		})
	}
}

func TestANewPriorityOvertakesTheBacklogAtOnce(t *testing.T) {
	t.Parallel()
	b := newDispatchBed(t, testdb.New(t), worker.Config{Concurrency: 1})
	other := b.handle("other", "", nil)
	// Above every known priority, between two, and in one that has run dry.
	priorities := []int{10, 5, 10, 3, 7}
	follows := map[int64]int64{}
	bulk := b.handle("bulk", "", func(_ context.Context, job worker.Job[int]) {
		if len(follows) < len(priorities) {
			follows[job.ID] = b.add(b.pool, other, 1, worker.Priority(priorities[len(follows)]))
		}
	})
	b.add(b.pool, bulk, 20)
	b.drain()

	ids := b.ids()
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
	b := newDispatchBed(t, testdb.New(t), worker.Config{Concurrency: 2, PollInterval: time.Hour, PollOnly: true})
	var late atomic.Int64
	var found atomic.Bool
	var kind worker.Kind[int]
	kind = b.handle("endless", "", func(_ context.Context, job worker.Job[int]) {
		if job.ID == late.Load() {
			found.Store(true)
		} else if !found.Load() && t.Context().Err() == nil {
			_, _ = kind.Enqueue(t.Context(), b.pool, 0) // fails only as the test ends
		}
	})
	tx, err := b.pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	late.Store(b.add(tx, kind, 1))
	b.add(b.pool, kind, 10)
	b.run()

	testdb.Eventually(t, "the cursor is past the uncommitted job", func() bool { return len(b.ids()) > 30 })
	if err := tx.Commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	testdb.Eventually(t, "the late job starts", found.Load)
}

func TestQueuesTakeTurnsForOneSlot(t *testing.T) {
	t.Parallel()
	b := newDispatchBed(t, testdb.New(t), worker.Config{Concurrency: 1})
	// Neither age nor priority counts between queues.
	b.add(b.pool, b.handle("a", "first", nil), 30, worker.Priority(9))
	b.add(b.pool, b.handle("b", "second", nil), 10)
	b.add(b.pool, b.handle("c", "third", nil), 10)
	b.drain()

	for round := range slices.Chunk(b.jobs()[:30], 3) {
		if round[0].Queue == round[1].Queue || round[1].Queue == round[2].Queue || round[0].Queue == round[2].Queue {
			t.Fatalf("three starts in a row went to %s, %s and %s", round[0].Queue, round[1].Queue, round[2].Queue)
		}
	}
}

func TestSlotsAreSharedEvenlyWithinCaps(t *testing.T) {
	t.Parallel()
	b := newDispatchBed(t, testdb.New(t), worker.Config{Concurrency: 12, QueueCaps: map[string]int{"capped": 2}})
	release := make(chan struct{})
	hold := func(context.Context, worker.Job[int]) { <-release }
	for _, queue := range []string{"capped", "one", "two"} {
		// Two kinds, so that a cap must hold across them.
		b.add(b.pool, b.handle(queue+"-x", queue, hold), 20)
		b.add(b.pool, b.handle(queue+"-y", queue, hold), 20)
	}
	b.run()
	defer close(release)

	testdb.Eventually(t, "every slot is taken", func() bool { return len(b.ids()) >= 12 })
	got := testdb.Value[string](t, b.pool, `SELECT string_agg(queue || '=' || n, ' ' ORDER BY queue)
		FROM (SELECT queue, count(*) AS n FROM fencepost.jobs WHERE state = 'running' GROUP BY queue) q`)
	if want := "capped=2 one=5 two=5"; got != want {
		t.Errorf("running: %s, want %s", got, want)
	}
}

func TestAWorkerServesItsKindsInAnyQueueUnlessRestricted(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	restricted := newDispatchBed(t, pool, worker.Config{Queues: []string{"urgent"}})
	kind := restricted.handle("mail", "", nil)
	usual := restricted.add(pool, kind, 1)
	urgent := restricted.add(pool, kind, 1, worker.InQueue("urgent"))
	odd := restricted.add(pool, kind, 1, worker.InQueue("odd"))
	restricted.drain()
	if got := restricted.ids(); !slices.Equal(got, []int64{urgent}) {
		t.Errorf("the restricted worker ran %v, want only %d", got, urgent)
	}

	open := newDispatchBed(t, pool, worker.Config{})
	open.handle("mail", "", nil)
	open.drain()
	if got := slices.Sorted(slices.Values(open.ids())); !slices.Equal(got, []int64{usual, odd}) {
		t.Errorf("the unrestricted worker ran %v, want %d and %d", got, usual, odd)
	}
}

func TestADelayedJobStartsWhenDueWithoutAPoll(t *testing.T) {
	t.Parallel()
	b := newDispatchBed(t, testdb.New(t), worker.Config{PollInterval: time.Hour})
	kind := b.handle("later", "", nil)
	b.run()
	b.add(b.pool, kind, 1, worker.Delay(700*time.Millisecond))
	testdb.Eventually(t, "the job starts", func() bool { return len(b.ids()) == 1 })
	if job := b.jobs()[0]; job.StartedAt.Sub(job.CreatedAt) < 700*time.Millisecond {
		t.Errorf("the job started %s after it was enqueued", job.StartedAt.Sub(job.CreatedAt))
	}
}

func TestALockedJobHoldsUpNoOther(t *testing.T) {
	t.Parallel()
	b := newDispatchBed(t, testdb.New(t), worker.Config{Concurrency: 1})
	first, second := b.handle("first", "", nil), b.handle("second", "", nil)
	locked := b.add(b.pool, first, 1)
	b.add(b.pool, second, 5)
	if err := pgx.BeginFunc(t.Context(), b.pool, func(tx pgx.Tx) error {
		testdb.Exec(t, tx, `SELECT FROM fencepost.jobs WHERE id = $1 FOR UPDATE`, locked)
		b.run()
		testdb.Eventually(t, "the other jobs start", func() bool { return len(b.ids()) == 5 })
		return nil
	}); err != nil {
		t.Fatal(err)
	}
	testdb.Eventually(t, "the unlocked job starts", func() bool { return slices.Contains(b.ids(), locked) })
}

func TestShortJobsCompleteOnceWhateverBecomesOfThePool(t *testing.T) {
	t.Parallel()
	const jobs = 1500
	// A batch that was set aside is the only completion without a claim beside it.
	setAside := func(trip faultproxy.Trip) bool {
		return faultproxy.Contains("name: Complete")(trip) && !faultproxy.Contains("name: Claim")(trip)
	}
	for name, disturb := range map[string]func(*testing.T, *faultproxy.Proxy, *pgxpool.Pool) (struck func() bool){
		"replies are lost": func(_ *testing.T, proxy *faultproxy.Proxy, _ *pgxpool.Pool) func() bool {
			lost := proxy.LoseReplies(3, setAside)
			return func() bool { return len(lost) == 3 }
		},
		"no connection is free": func(t *testing.T, _ *faultproxy.Proxy, pool *pgxpool.Pool) func() bool {
			conn, err := pool.Acquire(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(conn.Release)
			return func() bool { return true }
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			direct := testdb.New(t)
			proxy := proxyTo(t, direct)
			logs := testdb.NewLogs(t)
			b := newDispatchBed(t, testdb.Connect(t, proxy.URL(), testdb.MaxConns(3)), worker.Config{Concurrency: 8, Logger: logs.Logger()})
			b.add(direct, b.handle("short", "", nil), jobs)
			struck := disturb(t, proxy, b.pool)
			b.drain()

			completed := testdb.Value[int](t, direct, `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed' AND fencing_token = 1`)
			if exits := len(logs.Find("worker_exit", "reason", "success")); completed != jobs || exits != jobs || len(b.ids()) != jobs || !struck() {
				t.Errorf("of %d jobs, %d started, %d completed and %d were reported; the fault struck: %t", jobs, len(b.ids()), completed, exits, struck())
			}
		})
	}
}

// proxyTo starts a proxy to the pool's database, which lasts until the test ends.
func proxyTo(t *testing.T, pool *pgxpool.Pool) *faultproxy.Proxy {
	t.Helper()
	proxy, err := faultproxy.Start(testdb.URLOf(pool))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(proxy.Close)
	return proxy
}
