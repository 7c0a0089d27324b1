package worker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

var uniqueKind = worker.Kind[int]{Name: "unique"}

// uniqueMove puts a job in a state, as a worker or an operator would.
func uniqueMove(t *testing.T, db testdb.DB, id int64, state string) {
	t.Helper()
	testdb.Exec(t, db, `UPDATE fencepost.jobs SET state = $2::text, fencing_token = fencing_token + ($2 = 'running')::int,
		lease_token = CASE $2 WHEN 'running' THEN 1 END, lease_owner = CASE $2 WHEN 'running' THEN 'w' END,
		lease_expires_at = CASE $2 WHEN 'running' THEN now() + interval '1 hour' END,
		finished_at = CASE WHEN $2 NOT IN ('queued', 'running') THEN now() END WHERE id = $1`, id, state)
}

func TestUniqueWaitsForAnOpenTwin(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(pgx.Tx, context.Context) error{"rollback": pgx.Tx.Rollback, "commit": pgx.Tx.Commit} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			a, b := testdb.Begin(t, pool), testdb.Begin(t, pool)
			first := harness.Enqueue(t, a, uniqueKind, 1, worker.Unique("k"))
			result := make(chan worker.Enqueued, 1)
			go func() {
				job, err := uniqueKind.Enqueue(t.Context(), b, 2, worker.Unique("k"))
				if err = errors.Join(err, b.Commit(t.Context())); err != nil {
					t.Error(err)
				}
				result <- job
			}()
			testdb.Await(t, pool, "SELECT true FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'")
			harness.Must(t, end(a, t.Context()))
			second := testdb.Receive(t, result)
			if committed := name == "commit"; second.Duplicate != committed || (second.ID == first.ID) != committed {
				t.Errorf("first = %+v, second = %+v", first, second)
			}
			testdb.Want(t, pool, fmt.Sprint(second.ID), "SELECT id FROM fencepost.jobs")
		})
	}
}

func TestUniqueUnderFiftyRacingEnqueues(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	var all sync.WaitGroup
	results := make([][]worker.Enqueued, 50)
	for i := range results {
		all.Go(func() {
			var err error
			if results[i], err = uniqueKind.EnqueueMany(t.Context(), pool, []int{i, i}, worker.Unique("k")); err != nil {
				t.Error(err)
			}
		})
	}
	all.Wait()
	id, counts := testdb.Value[int64](t, pool, "SELECT (SELECT id FROM fencepost.jobs)"), map[worker.Enqueued]int{}
	for _, job := range slices.Concat(results...) {
		counts[job]++
	}
	if counts[worker.Enqueued{ID: id}] != 1 || counts[worker.Enqueued{ID: id, Duplicate: true}] != 99 {
		t.Errorf("results = %v", counts)
	}
}

func TestUniqueUnderRepeatableRead(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	seen := harness.Enqueue(t, pool, uniqueKind, 1, worker.Unique("before"))
	tx := testdb.Begin(t, pool)
	testdb.Exec(t, tx, "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")
	harness.Enqueue(t, pool, uniqueKind, 1, worker.Unique("after"))

	if job := harness.Enqueue(t, tx, uniqueKind, 2, worker.Unique("before")); job.ID != seen.ID || !job.Duplicate {
		t.Errorf("a twin in the snapshot gave %+v", job)
	}
	_, err := uniqueKind.Enqueue(t.Context(), tx, 2, worker.Unique("after"))
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != "40001" {
		t.Errorf("a twin newer than the snapshot gave %v, want a serialization failure", err)
	}
}

// uniqueModel is what the documentation says of one job.
type uniqueModel struct {
	id                       int64
	key, state               string
	args                     int
	held, debounced, started bool
}

func (m *uniqueModel) holdsKey() bool {
	if m.state == "completed" {
		return m.held
	}
	return (m.state == "queued" || m.state == "running") && (!m.debounced || !m.started)
}

func (m *uniqueModel) waitsFor(older *uniqueModel) bool {
	return older.key == m.key && older.debounced && older.started && (older.state == "queued" || older.state == "running")
}

// Any mix of the three options on one key follows the rules, and never leaves a
// job unable to change state, which would fail a worker's whole batch.
func TestUniqueFollowsItsRules(t *testing.T) {
	t.Parallel()
	pool, random := testdb.New(t), rand.New(rand.NewPCG(4, 4))
	var jobs []*uniqueModel
	for step := range 600 {
		key, mode := fmt.Sprint(step/40), random.IntN(7)
		if mode > 2 && len(jobs) > 0 {
			m := jobs[len(jobs)-1-random.IntN(min(len(jobs), 3))]
			switch m.state {
			case "queued":
				if m.debounced && !m.started && slices.ContainsFunc(jobs, m.waitsFor) {
					continue
				}
				m.state, m.started = "running", true
			case "running":
				m.state = []string{"queued", "completed", "completed", "dead", "cancelled"}[random.IntN(5)]
			default:
				m.held = false
				testdb.Exec(t, pool, "UPDATE fencepost.jobs SET finished_at = finished_at - interval '2 hours' WHERE id = $1", m.id)
				continue
			}
			uniqueMove(t, pool, m.id, m.state)
			continue
		}
		held, debounce := mode%3 == 1, mode%3 == 2
		got := harness.Enqueue(t, pool, uniqueKind, step,
			[]worker.Option{worker.Unique(key), worker.UniqueFor(key, time.Hour), worker.Debounce(key)}[mode%3])
		i := slices.IndexFunc(jobs, func(m *uniqueModel) bool { return m.key == key && m.holdsKey() })
		switch {
		case got.Duplicate != (i >= 0) || i >= 0 && got.ID != jobs[i].id:
			t.Fatalf("step %d: got %+v, and the twin is at index %d", step, got, i)
		case i < 0:
			jobs = append(jobs, &uniqueModel{id: got.ID, key: key, state: "queued", args: step, held: held, debounced: debounce})
		case debounce && !jobs[i].started:
			jobs[i].args, jobs[i].debounced = step, !jobs[i].held
		}
	}
	for _, m := range jobs {
		testdb.Want(t, pool, fmt.Sprint(m.args), "SELECT args FROM fencepost.jobs WHERE id = $1", m.id)
	}
}

func TestDebounceMovesItsTwinInTime(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	tenant := worker.Kind[string]{Name: "tenant", Limits: worker.Limits[string]{Key: func(s string) string { return s }, Ordered: true}}
	ran := make(chan string, 3)
	w := harness.NewWorker(t, pool, worker.Config{})
	worker.Handle(w, tenant, func(_ context.Context, job worker.Job[string]) error {
		ran <- job.Args + job.Metadata["v"]
		return nil
	})
	harness.Enqueue(t, pool, tenant, "a", worker.Debounce("k"), worker.Delay(time.Hour), worker.Metadata(map[string]string{"v": "1"}))
	harness.Enqueue(t, pool, tenant, "a")
	harness.Drain(t, w)
	testdb.Want(t, pool, "2", "SELECT count(*) FROM fencepost.jobs WHERE state = 'queued'")

	// The twin leaves its key, which frees the job that waited behind it.
	harness.Enqueue(t, pool, tenant, "b", worker.Debounce("k"), worker.Metadata(map[string]string{"v": "2"}))
	harness.Run(t, w)
	got := []string{testdb.Receive(t, ran), testdb.Receive(t, ran)}
	if slices.Sort(got); !slices.Equal(got, []string{"a", "b2"}) {
		t.Errorf("ran %q", got)
	}
}

// uniqueChurn enqueues the same keys again and again, and cancels some.
func uniqueChurn(ctx context.Context, pool *pgxpool.Pool, reverse bool) error {
	items := make([]worker.Item[int], 30)
	for i := range items {
		key := fmt.Sprint(i)
		items[i] = worker.Item[int]{Args: i, Options: []worker.Option{
			[]worker.Option{worker.Unique(key), worker.UniqueFor(key, time.Millisecond), worker.Debounce(key)}[i%3]}}
	}
	if reverse {
		slices.Reverse(items)
	}
	jobs, err := uniqueKind.EnqueueEach(ctx, pool, items)
	if err != nil {
		return err
	}
	if reverse {
		err = admin.Cancel(ctx, pool, jobs[0].ID, "")
	} else {
		// Gives the reapers something to do.
		_, err = pool.Exec(ctx, `UPDATE fencepost.jobs SET lease_expires_at = now()
			WHERE id = (SELECT id FROM fencepost.jobs WHERE state = 'running' LIMIT 1 FOR UPDATE SKIP LOCKED)`)
	}
	if errors.Is(err, admin.ErrWrongState) || errors.Is(err, admin.ErrNotFound) {
		return nil
	}
	return err
}

func TestPruneReapRenewCancelAndBulkEnqueuesDoNotDeadlock(t *testing.T) {
	t.Parallel()
	pool, logs := testdb.New(t), testdb.NewLogs(t)
	var ran atomic.Int32
	for range 2 {
		w := harness.NewWorker(t, testdb.Connect(t, testdb.URLOf(pool), testdb.MaxConns(3)), worker.Config{
			Concurrency: 10, Lease: 300 * time.Millisecond, PollInterval: 20 * time.Millisecond, ShutdownGrace: time.Millisecond,
			Logger: logs.Logger(), Retention: worker.Retention{Completed: 1, Cancelled: 1, Dead: 1},
		})
		worker.Handle(w, uniqueKind, func(ctx context.Context, job worker.Job[int]) error {
			if ran.Add(1)%20 == 0 {
				select { // long enough to be renewed
				case <-ctx.Done():
				case <-time.After(150 * time.Millisecond):
				}
			}
			return nil
		})
		harness.Run(t, w)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var all sync.WaitGroup
	for i := range 4 {
		all.Go(func() {
			for n := 0; n < 40 || ran.Load() < 300 || len(logs.Find("lease_reaped")) == 0; n++ {
				if err := uniqueChurn(ctx, pool, i%2 == 0); err != nil {
					pgErr, _ := errors.AsType[*pgconn.PgError](err)
					t.Errorf("%v\n%#v", err, pgErr)
					return
				}
			}
		})
	}
	all.Wait()
	testdb.Await(t, pool, "SELECT count(*) = 0 FROM fencepost.jobs WHERE finished_at IS NOT NULL")
	for _, record := range logs.Find("database_error") {
		if text := record.String(); strings.Contains(text, "40P01") || strings.Contains(text, "23505") {
			t.Error(text)
		}
	}
}
