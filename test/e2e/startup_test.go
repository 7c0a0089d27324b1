package e2e_test

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestBadConfigNamesTheValueAndTheRule(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	for want, cfg := range map[string]worker.Config{
		"Concurrency is -1; it must be from 1 to 100000": {Concurrency: -1},
		"Concurrency is 100001":                          {Concurrency: 100_001},
		"Lease is 30ns; it must be from 100ms to 24h":    {Lease: 30},
		"Lease is 25h": {Lease: 25 * time.Hour},
		"PollInterval is -1s; it must be from 10ms":      {PollInterval: -time.Second},
		"ShutdownGrace is -1s":                           {ShutdownGrace: -time.Second},
		`queue in Queues "" must be 1 to 128 bytes`:      {Queues: []string{""}},
		`QueueCaps["mail"] is 0`:                         {QueueCaps: map[string]int{"mail": 0}},
		`QueueCaps names "mail", which is not in Queues`: {Queues: []string{"sms"}, QueueCaps: map[string]int{"mail": 1}},
		`Namespace "a\x00"`:                              {Namespace: "a\x00"},
		"Middleware holds a nil function":                {Middleware: []worker.Middleware{nil}},
	} {
		_, err := worker.New(pool, cfg)
		wantError(t, err, want)
	}
	_, err := worker.New(pool, worker.Config{Concurrency: -1, Lease: -1})
	wantError(t, err, "Concurrency", "Lease")
	_, err = worker.New(nil, worker.Config{})
	wantError(t, err, "pool is nil")
}

func TestBadRegistrationStopsTheStart(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	for want, register := range map[string]func(*worker.Worker){
		"nothing to do": func(*worker.Worker) {},
		`kind "task" is registered twice`: func(w *worker.Worker) {
			worker.Handle(w, s.kind, succeed)
			worker.Handle(w, worker.Kind[string]{Name: "task"}, func(context.Context, worker.Job[string]) error { return nil })
		},
		"the handler is nil": func(w *worker.Worker) { worker.Handle(w, s.kind, nil) },
		`kind name ""`:       func(w *worker.Worker) { worker.Handle(w, worker.Kind[int]{}, succeed) },
		"Timeout is -1s": func(w *worker.Worker) {
			worker.Handle(w, worker.Kind[int]{Name: "task", Timeout: -time.Second}, succeed)
		},
	} {
		w, err := worker.New(s.db, worker.Config{})
		must(t, err)
		register(w)
		wantError(t, launch(t, w, w.Run).wait(), want)
		wantError(t, launch(t, w, w.Drain).wait(), want)
	}
	s.wantJob(id, "queued attempt=0 token=0")
}

func TestWorkerChecksTheSchemaAndRunsNoDDL(t *testing.T) {
	t.Parallel()
	t.Run("missing", func(t *testing.T) {
		t.Parallel()
		s := sceneAt(t, testdb.URLOf(testdb.Empty(t)))
		w := s.worker(s.pool(), worker.Config{}, succeed)
		wantError(t, launch(t, w, w.Run).wait(), "no fencepost schema", "migrations.Up", "-table public.fencepost_migrations")
		s.want("", `SELECT to_regnamespace('fencepost')`)
	})
	t.Run("outdated", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		s.exec(`UPDATE fencepost.schema_version SET version = 0`)
		w := s.worker(s.pool(), worker.Config{}, succeed)
		wantError(t, launch(t, w, w.Run).wait(), "at version 0", "migrations.Up")
	})
	t.Run("newer", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		s.exec(`ALTER TABLE fencepost.jobs ADD novelty text; UPDATE fencepost.schema_version SET version = version + 1`)
		id := s.enqueue()
		s.drain(worker.Config{}, charge)
		s.wantCharges(id, "1")
	})
}

func TestHealthFollowsTheRun(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w := s.worker(s.pool(), worker.Config{}, succeed)
	wantError(t, w.Health(), "not running")
	n := serve(t, w)
	must(t, w.Health())
	wantError(t, w.Run(t.Context()), "already running")
	must(t, w.Health())
	must(t, n.stop())
	wantError(t, w.Health(), "not running")
}

// The application's settings reach the worker's own connections too.
func TestWorkerIgnoresTheDatabasesDefaults(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.exec(`CREATE TABLE jobs (trap integer)`)
	database := testdb.Value[string](t, s.db, `SELECT quote_ident(current_database())`)
	for _, setting := range []string{"default_transaction_isolation = serializable", "timezone = 'Pacific/Chatham'", "datestyle = German"} {
		s.exec(`ALTER DATABASE ` + database + ` SET ` + setting)
	}
	s.enqueueMany(200)
	s.start(worker.Config{}, charge)
	s.drain(worker.Config{}, charge)
	s.want("200 1", `SELECT count(*) || ' ' || max(token) FROM charges`)
	s.wantNoLog("database_error")
}

func TestCoreLinksNoHeavyDependency(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "./worker", "./ledger", "./retry").Output()
	must(t, err)
	if !strings.Contains(string(out), "github.com/jackc/pgx/v5\n") {
		t.Fatalf("go list printed no dependencies: %s", out)
	}
	for line := range strings.Lines(string(out)) {
		for _, heavy := range []string{"goose", "testcontainers", "opentelemetry", "stripe", "embedded-postgres", "prometheus"} {
			if strings.Contains(line, heavy) {
				t.Errorf("the core links %s", line)
			}
		}
	}
}
