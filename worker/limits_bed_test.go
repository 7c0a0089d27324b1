package worker_test

import (
	"cmp"
	"context"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

type limitArgs struct {
	Key string
	N   int
}

type (
	limitKind    = worker.Kind[limitArgs]
	limitSet     = worker.Limits[limitArgs]
	limitJob     = worker.Job[limitArgs]
	limitHandler = func(context.Context, limitJob) error
)

func limitKey(a limitArgs) string { return a.Key }

func limited(limits limitSet) limitKind { return limitKind{Name: "limited", Limits: limits} }

// limitBed is a database whose workers note every attempt that they start.
type limitBed struct {
	t    *testing.T
	pool *pgxpool.Pool

	mu      sync.Mutex
	started []limitJob
	gates   map[int64]chan struct{}
}

func newLimitBed(t *testing.T, opts ...func(*pgxpool.Config)) *limitBed {
	t.Helper()
	return &limitBed{t: t, pool: testdb.New(t, opts...), gates: map[int64]chan struct{}{}}
}

// worker returns a worker that runs then, which may be nil, for each of kinds. By
// default it does not poll, so that a test also proves the wake-ups it relies on.
func (b *limitBed) worker(cfg worker.Config, then limitHandler, kinds ...limitKind) *worker.Worker {
	b.t.Helper()
	cfg.Concurrency, cfg.PollInterval = cmp.Or(cfg.Concurrency, 8), cmp.Or(cfg.PollInterval, time.Hour)
	cfg.ShutdownGrace = time.Millisecond
	w := featureWorker(b.t, b.pool, cfg)
	for _, kind := range kinds {
		worker.Handle(w, kind, func(ctx context.Context, job limitJob) error {
			b.mu.Lock()
			b.started = append(b.started, job)
			b.mu.Unlock()
			if then == nil {
				return nil
			}
			return then(ctx, job)
		})
	}
	return w
}

// run starts a worker, and returns once it has declared its kinds.
func (b *limitBed) run(cfg worker.Config, then limitHandler, kinds ...limitKind) (stop func()) {
	b.t.Helper()
	since := b.now()
	stop = featureRun(b.t, b.worker(cfg, then, kinds...))
	testdb.Await(b.t, b.pool, "SELECT count(*) > 0 FROM fencepost.workers WHERE started_at >= $1", since)
	return stop
}

func (b *limitBed) drain(then limitHandler, kinds ...limitKind) {
	b.t.Helper()
	featureDrain(b.t, b.worker(worker.Config{}, then, kinds...))
}

// add enqueues a job for each letter of keys. In a new database, ids count from 1.
func (b *limitBed) add(kind limitKind, keys string, opts ...worker.Option) {
	b.t.Helper()
	var args []limitArgs
	for _, key := range keys {
		args = append(args, limitArgs{Key: string(key)})
	}
	if _, err := kind.EnqueueMany(b.t.Context(), b.pool, args, opts...); err != nil {
		b.t.Fatal(err)
	}
}

func (b *limitBed) gate(id int64) chan struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.gates[id] == nil {
		b.gates[id] = make(chan struct{})
	}
	return b.gates[id]
}

// block is a handler that runs until its job is released.
func (b *limitBed) block(ctx context.Context, job limitJob) error {
	select {
	case <-b.gate(job.ID):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (b *limitBed) release(ids ...int64) {
	for _, id := range ids {
		close(b.gate(id))
	}
}

// through returns another pool to the database, whose connections are wrapped.
func (b *limitBed) through(wrap func(net.Conn) net.Conn) *pgxpool.Pool {
	b.t.Helper()
	return testdb.Connect(b.t, testdb.URLOf(b.pool), func(cfg *pgxpool.Config) {
		dial := cfg.ConnConfig.DialFunc
		cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := dial(ctx, network, addr)
			if err != nil {
				return nil, err
			}
			return wrap(conn), nil
		}
	})
}

func (b *limitBed) now() time.Time {
	b.t.Helper()
	return testdb.Value[time.Time](b.t, b.pool, "SELECT clock_timestamp()")
}

// starts returns the attempts so far, in the order in which their handlers began.
func (b *limitBed) starts() []limitJob {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Clone(b.started)
}

func (b *limitBed) expectOrder(want ...int64) {
	b.t.Helper()
	var got []int64
	for _, job := range b.starts() {
		got = append(got, job.ID)
	}
	if !slices.Equal(got, want) {
		b.t.Errorf("jobs started in the order %v, want %v", got, want)
	}
}

const limitIDsIn = "SELECT coalesce(array_agg(id ORDER BY id), '{}') FROM fencepost.jobs WHERE state = $1"

// await waits until these jobs are in state, and checks that no others are.
func (b *limitBed) await(state string, ids ...int64) {
	b.t.Helper()
	testdb.Await(b.t, b.pool, "SELECT ("+limitIDsIn+") @> $2", state, append([]int64{}, ids...))
	if got := testdb.Value[[]int64](b.t, b.pool, limitIDsIn, state); !slices.Equal(got, ids) {
		b.t.Fatalf("the %s jobs are %v, want %v", state, got, ids)
	}
}

// awaitNoTurns waits until the workers have looked at every key and found nothing to start.
func (b *limitBed) awaitNoTurns() {
	b.t.Helper()
	testdb.Await(b.t, b.pool, "SELECT NOT EXISTS (SELECT FROM fencepost.turns WHERE due_at < now() + interval '1 minute')")
}

// probe has a worker claim a job of the kind "probe", in a claim that also tries
// its limited kinds, and then removes the job.
func (b *limitBed) probe() {
	b.t.Helper()
	id := featureEnqueue(b.t, b.pool, limitProbe, limitArgs{}).ID
	b.release(id)
	testdb.Await(b.t, b.pool, "SELECT state = 'completed' FROM fencepost.jobs WHERE id = $1", id)
	testdb.Exec(b.t, b.pool, "DELETE FROM fencepost.jobs WHERE id = $1", id)
}

var limitProbe = limitKind{Name: "probe", Queue: "probes"}

const limitExpire = "UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 second' WHERE id = $1 AND state = 'running'"

// limitAuditRate checks every span between two starts against the rate.
func limitAuditRate(t *testing.T, rate worker.Rate, jobs []limitJob) {
	t.Helper()
	jobs = slices.SortedFunc(slices.Values(jobs), func(a, b limitJob) int { return a.StartedAt.Compare(b.StartedAt) })
	per := cmp.Or(rate.Per, time.Second)
	for i, first := range jobs {
		for n, last := range jobs[i:] {
			span := last.StartedAt.Sub(first.StartedAt)
			if allowed := max(rate.Burst, 1) + int(int64(span)*int64(rate.Limit)/int64(per)); n+1 > allowed {
				t.Errorf("%d starts in %s, from job %d to job %d; %+v allows %d", n+1, span, first.ID, last.ID, rate, allowed)
				return
			}
		}
	}
}

func limitByKey(jobs []limitJob) map[string][]limitJob {
	byKey := map[string][]limitJob{}
	for _, job := range jobs {
		byKey[job.Args.Key] = append(byKey[job.Args.Key], job)
	}
	return byKey
}
