package e2e_test

import (
	"context"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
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
		harness.WantError(t, err, want)
	}
	_, err := worker.New(pool, worker.Config{Concurrency: -1, Lease: -1})
	harness.WantError(t, err, "Concurrency", "Lease")
	_, err = worker.New(nil, worker.Config{})
	harness.WantError(t, err, "pool is nil")
}

func TestBadRegistrationStopsTheStart(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	for want, register := range map[string]func(*worker.Worker){
		"nothing to do": func(*worker.Worker) {},
		`kind "task" is registered twice`: func(w *worker.Worker) {
			worker.Handle(w, e.Kind, harness.Succeed)
			worker.Handle(w, worker.Kind[string]{Name: "task"}, func(context.Context, worker.Job[string]) error { return nil })
		},
		"the handler is nil": func(w *worker.Worker) { worker.Handle(w, e.Kind, nil) },
		`kind name ""`:       func(w *worker.Worker) { worker.Handle(w, worker.Kind[int]{}, harness.Succeed) },
		"Timeout is -1s": func(w *worker.Worker) {
			worker.Handle(w, worker.Kind[int]{Name: "task", Timeout: -time.Second}, harness.Succeed)
		},
	} {
		w, err := worker.New(e.DB, worker.Config{})
		harness.Must(t, err)
		register(w)
		harness.WantError(t, harness.Launch(t, w, w.Run).Wait(), want)
		harness.WantError(t, harness.Launch(t, w, w.Drain).Wait(), want)
	}
	e.WantJob(id, "queued attempt=0 token=0")
}

func TestWorkerChecksTheSchemaAndRunsNoDDL(t *testing.T) {
	t.Parallel()
	t.Run("missing", func(t *testing.T) {
		t.Parallel()
		e := harness.On(t, testdb.Empty(t))
		w := e.Worker(e.Pool(), worker.Config{}, harness.Succeed)
		harness.WantError(t, harness.Launch(t, w, w.Run).Wait(), "no fencepost schema", "migrations.Up", "fencepost migrate up")
		e.Want("NULL", `SELECT to_regnamespace('fencepost')`)
	})
	t.Run("outdated", func(t *testing.T) {
		t.Parallel()
		e := harness.New(t)
		e.Exec(`UPDATE fencepost.schema_version SET version = 0`)
		w := e.Worker(e.Pool(), worker.Config{}, harness.Succeed)
		harness.WantError(t, harness.Launch(t, w, w.Run).Wait(), "at version 0", "migrations.Up")
	})
	t.Run("newer", func(t *testing.T) {
		t.Parallel()
		e := harness.New(t)
		e.Exec(`ALTER TABLE fencepost.jobs ADD novelty text; UPDATE fencepost.schema_version SET version = version + 1`)
		id := e.Enqueue()
		e.Drain(worker.Config{}, harness.Charge)
		e.WantCharges(id, "1")
	})
}

func TestHealthFollowsTheRun(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	w := e.Worker(e.Pool(), worker.Config{}, harness.Succeed)
	harness.WantError(t, w.Health(), "not running")
	n := harness.Start(t, w)
	harness.Must(t, w.Health())
	harness.WantError(t, w.Run(t.Context()), "already running")
	harness.Must(t, w.Health())
	harness.Must(t, n.Stop())
	harness.WantError(t, w.Health(), "not running")
}

// The application's settings reach the worker's own connections too.
func TestWorkerIgnoresTheDatabasesDefaults(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Exec(`CREATE TABLE jobs (trap integer)`)
	database := testdb.Value[string](t, e.DB, `SELECT quote_ident(current_database())`)
	for _, setting := range []string{"default_transaction_isolation = serializable", "timezone = 'Pacific/Chatham'", "datestyle = German"} {
		e.Exec(`ALTER DATABASE ` + database + ` SET ` + setting)
	}
	e.EnqueueMany(200)
	e.Start(worker.Config{}, harness.Charge)
	e.Drain(worker.Config{}, harness.Charge)
	e.Want("200 1", `SELECT count(*) || ' ' || max(token) FROM charges`)
	e.WantNoLog("database_error")
}

func TestCoreLinksNoHeavyDependency(t *testing.T) {
	t.Parallel()
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "../../worker", "../../ledger", "../../retry").Output()
	harness.Must(t, err)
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
