package main

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/migrate"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// restored is a database as some release left it.
type restored struct {
	*testing.T
	pool *pgxpool.Pool
}

func restore(t *testing.T, version int) restored {
	r := restored{t, testdb.Empty(t)}
	r.must(migrate.With(r.pool, migrations.FS, func(p *goose.Provider) error {
		_, err := p.UpTo(t.Context(), int64(version))
		return err
	}))
	rows, err := os.ReadFile(fmt.Sprintf("testdata/v%d.sql", version))
	r.must(err)
	testdb.Exec(t, r.pool, tables+";"+string(rows))
	testdb.Exec(t, r.pool, `UPDATE fencepost.jobs SET lease_expires_at = least(lease_expires_at, now()) WHERE state = 'running'`)
	if version >= shopsSince {
		testdb.Exec(t, r.pool, `UPDATE fencepost.requests SET expires_at = now() + retention`)
	}
	r.want("cancelled completed dead queued running", `SELECT string_agg(DISTINCT state, ' ') FROM fencepost.jobs`)
	r.want("external calling, external done, external not_applied, external unknown, once done",
		`SELECT string_agg(DISTINCT (method || ' ' || state) COLLATE "C", ', ') FROM fencepost.side_effects`)
	return r
}

func (r restored) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r restored) want(want, sql string) {
	r.Helper()
	if got := testdb.Value[string](r, r.pool, "SELECT coalesce(("+sql+")::text, '')"); got != want {
		r.Errorf("%s\n got %s\nwant %s", sql, got, want)
	}
}

// run starts a worker, and returns the function that stops it.
func (r restored) run() (stop func()) {
	w, err := app{pool: r.pool}.worker(testdb.NewLogs(r).Logger(), retry.Constant(time.Millisecond))
	r.must(err)
	ctx, cancel := context.WithCancel(r.Context())
	done := make(chan error, 1)
	go func() { done <- w.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		r.must(<-done)
	})
	r.Cleanup(stop)
	return stop
}

// resume lets a queue go on, and waits until nothing in it is left to do.
func (r restored) resume(queue string) {
	if paused, err := admin.Resume(r.Context(), r.pool, queue); err != nil || !paused {
		r.Fatalf("queue %s: paused %t, %v", queue, paused, err)
	}
	r.must(workertest.MakeDue(r.Context(), r.pool))
	testdb.Await(r, r.pool, `SELECT count(*) = 0 FROM fencepost.jobs WHERE queue = $1 AND state IN ('queued', 'running')`, queue)
}

// outsideShops leaves out the jobs that finishShops answers for.
const outsideShops = `queue NOT IN ('plain', 'secret')`

// mend does what is left for an operator, and checks that every invoice was billed once.
func (r restored) mend() {
	ctx := r.Context()
	doubts, err := admin.ListInDoubt(ctx, r.pool, admin.Paging{})
	r.must(err)
	for _, call := range doubts.Items {
		_, err := admin.Resolve(ctx, r.pool, call.Scope, call.Key, admin.Answer{Outcome: admin.Happened, Result: []byte(`"answered"`)})
		r.must(err)
	}
	for _, id := range testdb.Value[[]int64](r, r.pool, `SELECT ARRAY(SELECT id FROM fencepost.jobs WHERE `+outsideShops+` AND state IN ('dead', 'cancelled'))`) {
		if job, err := admin.GetJob(ctx, r.pool, id); err != nil || len(job.History) != 1 || job.History[0].Message == "" {
			r.Errorf("the history of job %d: %+v, %v", id, job.History, err)
		}
		r.must(admin.Retry(ctx, r.pool, id, ""))
	}
	testdb.Await(r, r.pool, `SELECT bool_and(state = 'completed') FROM fencepost.jobs WHERE `+outsideShops)

	r.want(`calling: sent, 2 sends, 1 keys, 1 in doubt
cancelled: sent, 1 sends, 1 keys, 0 in doubt
completed: sent, 1 sends, 1 keys, 0 in doubt
dead: sent, 1 sends, 1 keys, 0 in doubt
delayed: sent, 1 sends, 1 keys, 0 in doubt
did not happen: sent, 2 sends, 2 keys, 0 in doubt
first posting: sent, 1 sends, 1 keys, 0 in doubt
happened: answered, 1 sends, 1 keys, 0 in doubt
parked: answered, 1 sends, 1 keys, 0 in doubt
refused: sent, 2 sends, 1 keys, 0 in doubt
result lost: answered, 1 sends, 1 keys, 0 in doubt
second posting: sent, 1 sends, 1 keys, 0 in doubt
unknown: sent, 2 sends, 1 keys, 1 in doubt
waiting: sent, 1 sends, 1 keys, 0 in doubt`,
		`SELECT string_agg(format('%s: %s, %s sends, %s keys, %s in doubt', name, receipt, sends, keys, doubts), E'\n' ORDER BY name COLLATE "C")
		FROM books FULL JOIN invoices USING (name, number) FULL JOIN (
			SELECT name, count(*) AS sends, count(DISTINCT key) AS keys, count(*) FILTER (WHERE in_doubt) AS doubts FROM sends GROUP BY name
		) provider USING (name)`)
	r.want("first posting, second posting", `SELECT string_agg(name, ', ' ORDER BY number) FROM books WHERE name LIKE '% posting'`)
	r.want(`"yearly"`, `SELECT DISTINCT args FROM fencepost.jobs WHERE kind = 'report'`)
}

func TestEveryReleasedDumpIsMigratedAndFinished(t *testing.T) {
	t.Parallel()
	const stable = `SELECT (SELECT array_agg((id, queue, kind, args, state, priority, run_at, attempt, max_attempts, fencing_token,
			lease_owner, lease_expires_at) ORDER BY id) FROM fencepost.jobs)::text
		|| (SELECT array_agg((job_id, fencing_token, scope, key, result) ORDER BY scope, key) FROM fencepost.side_effects)::text`
	for version := range releasedDumps {
		t.Run(fmt.Sprint("version ", version), func(t *testing.T) {
			t.Parallel()
			r := restore(t, version)
			before := testdb.Value[string](t, r.pool, stable)
			r.must(migrations.Up(t.Context(), r.pool))
			r.want(before, stable)
			for _, key := range []string{"completed", "waiting", "delayed"} {
				if job, err := bill.Enqueue(t.Context(), r.pool, "twin", worker.Unique(key)); err != nil || !job.Duplicate {
					t.Errorf("the unique key %q was not held: %v", key, err)
				}
			}
			if version >= shopsSince {
				r.finishShops()
			}
			r.run()
			r.resume("default")
			r.resume(pausedQueue)
			r.mend()
		})
	}
}

// migrateAsTheNextRelease gives every table a column, in a migration of its own, and adds a table.
func (r restored) migrateAsTheNextRelease() {
	files := fstest.MapFS{}
	names, err := fs.Glob(migrations.FS, "*.sql")
	r.must(err)
	for _, name := range names {
		data, err := migrations.FS.ReadFile(name)
		r.must(err)
		files[name] = &fstest.MapFile{Data: data}
	}
	for i, change := range testdb.Value[[]string](r, r.pool, `SELECT ARRAY(
		SELECT format('ALTER TABLE fencepost.%I ADD novelty integer NOT NULL DEFAULT 1', tablename) FROM pg_tables WHERE schemaname = 'fencepost'
		UNION ALL VALUES ('CREATE TABLE fencepost.novelties (id integer)'), ('UPDATE fencepost.schema_version SET version = version + 100'))`) {
		files[fmt.Sprintf("%05d_next.sql", store.Version+1+i)] = &fstest.MapFile{Data: []byte("-- +goose Up\n" + change + ";\n")}
	}
	testdb.Eventually(r, "the migrations to get their locks", func() bool {
		err = migrate.With(r.pool, files, func(p *goose.Provider) error {
			_, err := p.Up(r.Context())
			return err
		})
		return store.Code(err) != store.CodeLockTimeout
	})
	r.must(err)
}

func TestAWorkerOutlastsTheNextReleasesMigrationsAndRestartsAfterThem(t *testing.T) {
	t.Parallel()
	r := restore(t, 1)
	r.must(migrations.Up(t.Context(), r.pool))
	stop := r.run()
	r.resume("default")
	r.migrateAsTheNextRelease()
	r.resume(pausedQueue)
	stop()

	r.must(migrations.Up(t.Context(), r.pool))
	r.run()
	r.mend()
	r.want(fmt.Sprint(store.Version+100), `SELECT version FROM fencepost.schema_version`)
}
