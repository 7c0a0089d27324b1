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

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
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

// limitEnv is a database whose workers note every attempt that they start.
type limitEnv struct {
	*harness.Env
	startLog[limitArgs]
	// releases maps a job's id to the channel that release closes.
	releases sync.Map
}

func newLimitEnv(t *testing.T, opts ...func(*pgxpool.Config)) *limitEnv {
	t.Helper()
	return &limitEnv{Env: harness.New(t, opts...)}
}

// worker returns a worker that runs then, which may be nil, for each of kinds. By
// default it does not poll, so that a test also proves the wake-ups it relies on.
func (e *limitEnv) worker(cfg worker.Config, then limitHandler, kinds ...limitKind) *worker.Worker {
	e.T.Helper()
	cfg.Concurrency, cfg.PollInterval = cmp.Or(cfg.Concurrency, 8), cmp.Or(cfg.PollInterval, time.Hour)
	cfg.ShutdownGrace = time.Millisecond
	w := harness.NewWorker(e.T, e.DB, cfg)
	for _, kind := range kinds {
		worker.Handle(w, kind, func(ctx context.Context, job limitJob) error {
			e.noteStart(job)
			if then == nil {
				return nil
			}
			return then(ctx, job)
		})
	}
	return w
}

// run starts a worker, and returns once it has declared its kinds.
func (e *limitEnv) run(cfg worker.Config, then limitHandler, kinds ...limitKind) *harness.Running {
	e.T.Helper()
	since := e.Now()
	running := harness.Run(e.T, e.worker(cfg, then, kinds...))
	e.Await("SELECT count(*) > 0 FROM fencepost.workers WHERE started_at >= $1", since)
	return running
}

func (e *limitEnv) drain(then limitHandler, kinds ...limitKind) {
	e.T.Helper()
	harness.Drain(e.T, e.worker(worker.Config{}, then, kinds...))
}

// add enqueues a job for each letter of keys. In a new database, ids count from 1.
func (e *limitEnv) add(kind limitKind, keys string, opts ...worker.Option) {
	e.T.Helper()
	var args []limitArgs
	for _, key := range keys {
		args = append(args, limitArgs{Key: string(key)})
	}
	_, err := kind.EnqueueMany(e.T.Context(), e.DB, args, opts...)
	harness.Must(e.T, err)
}

func (e *limitEnv) released(id int64) chan struct{} {
	ch, _ := e.releases.LoadOrStore(id, make(chan struct{}))
	return ch.(chan struct{})
}

// block is a handler that runs until its job is released.
func (e *limitEnv) block(ctx context.Context, job limitJob) error {
	select {
	case <-e.released(job.ID):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *limitEnv) release(ids ...int64) {
	for _, id := range ids {
		close(e.released(id))
	}
}

// wrappedPool returns another pool to the database, whose connections are wrapped.
func (e *limitEnv) wrappedPool(wrap func(net.Conn) net.Conn) *pgxpool.Pool {
	e.T.Helper()
	return e.Pool(func(cfg *pgxpool.Config) {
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

func (e *limitEnv) wantOrder(want ...int64) {
	e.T.Helper()
	if got := e.startedIDs(); !slices.Equal(got, want) {
		e.T.Errorf("jobs started in the order %v, want %v", got, want)
	}
}

const limitIDsIn = "SELECT coalesce(array_agg(id ORDER BY id), '{}') FROM fencepost.jobs WHERE state = $1"

// awaitOnly waits until these jobs are in state, and checks that no others are.
func (e *limitEnv) awaitOnly(state string, ids ...int64) {
	e.T.Helper()
	e.Await("SELECT ("+limitIDsIn+") @> $2", state, append([]int64{}, ids...))
	if got := testdb.Value[[]int64](e.T, e.DB, limitIDsIn, state); !slices.Equal(got, ids) {
		e.T.Fatalf("the %s jobs are %v, want %v", state, got, ids)
	}
}

// awaitNoTurns waits until the workers have looked at every key and found nothing to start.
func (e *limitEnv) awaitNoTurns() {
	e.T.Helper()
	e.Await("SELECT NOT EXISTS (SELECT FROM fencepost.turns WHERE due_at < now() + interval '1 minute')")
}

// probe has a worker claim a job of the kind "probe", in a claim that also tries
// its limited kinds, and then removes the job.
func (e *limitEnv) probe() {
	e.T.Helper()
	id := harness.Enqueue(e.T, e.DB, limitProbe, limitArgs{}).ID
	e.release(id)
	e.AwaitState(id, "completed")
	e.Exec("DELETE FROM fencepost.jobs WHERE id = $1", id)
}

var limitProbe = limitKind{Name: "probe", Queue: "probes"}

// limitExpire is Env.ExpireLease for a handler, which must not end the test.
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
