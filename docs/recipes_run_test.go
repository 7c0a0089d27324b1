package docs_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// setUp returns a database with the recipes' tables and 2,500 empty accounts, and a worker on it.
func setUp(t *testing.T) (*pgxpool.Pool, *worker.Worker) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `
		CREATE TABLE payments (invoice text, charge text);
		CREATE TABLE invoices (id text, reminder_job bigint, paid boolean);
		CREATE TABLE accounts (id bigint PRIMARY KEY, cents bigint DEFAULT 0);
		INSERT INTO accounts SELECT generate_series(1, 2500)`)
	return pool, harness.NewWorker(t, pool, worker.Config{Logger: slog.New(slog.DiscardHandler)})
}

// holds returns an error unless the query selects true.
func holds(ctx context.Context, pool *pgxpool.Pool, query string, args ...any) error {
	var ok bool
	if err := pool.QueryRow(ctx, query, args...).Scan(&ok); err != nil || ok {
		return err
	}
	return fmt.Errorf("false: %s %v", query, args)
}

// sweep runs the crash sweep. start prepares one run, and returns its job and its invariant.
func sweep(t *testing.T, pool *pgxpool.Pool, w *worker.Worker, start func() (worker.Enqueued, func(context.Context) error)) {
	t.Helper()
	trials, err := workertest.Sweep(t.Context(), func(context.Context) (workertest.Scenario, error) {
		job, invariant := start()
		return workertest.Scenario{Pool: pool, Worker: w, JobID: job.ID,
			Check: func(ctx context.Context, _ []workertest.Outcome) error { return invariant(ctx) }}, nil
	})
	harness.Must(t, err)
	if len(trials) == 0 {
		t.Error("the sweep tried no fault")
	}
}

// provider acts once for each idempotency key, and has an export ready at the third inquiry.
type provider struct {
	mu        sync.Mutex
	keys      map[string]bool
	requests  int
	inquiries int
}

func (p *provider) StartExport(_ context.Context, key string) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keys[key] = true
	p.requests++
	return "id-" + key, nil
}

func (p *provider) Charge(ctx context.Context, key string, _ int64) (string, error) {
	return p.StartExport(ctx, key)
}

func (p *provider) ExportReady(context.Context, string) (bool, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.inquiries++
	return p.inquiries >= 3, nil
}

func TestRecipeChargesRecordsAndEnqueuesOnce(t *testing.T) {
	pool, w := setUp(t)
	p := &provider{keys: map[string]bool{}}
	worker.Handle(w, Charge, (&App{provider: p}).charge)
	invoices := 0
	sweep(t, pool, w, func() (worker.Enqueued, func(context.Context) error) {
		invoices++
		job, err := Charge.Enqueue(t.Context(), pool, Invoice{ID: fmt.Sprint(invoices), Cents: 1999})
		harness.Must(t, err)
		return job, func(ctx context.Context) error {
			return holds(ctx, pool, `SELECT $1::int = $2::int AND (SELECT count(*) FROM payments) = $1
				AND (SELECT count(*) FROM fencepost.jobs WHERE kind = 'receipt') = $1`, invoices, len(p.keys))
		}
	})
	if p.requests <= invoices {
		t.Errorf("%d requests for %d invoices: no fault made the handler resend", p.requests, invoices)
	}
}

func TestRecipeAppliesARedeliveredEventOnce(t *testing.T) {
	pool, w := setUp(t)
	worker.Handle(w, ApplyDeposit, applyDeposit)
	event := Deposit{EventID: "evt_1", Account: 7, Cents: 100}
	for range 2 {
		harness.Must(t, acceptDeposit(t.Context(), pool, event))
		harness.Must(t, acceptDeposit(t.Context(), pool, event))
		harness.Must(t, w.Drain(t.Context()))
	}
	harness.Must(t, holds(t.Context(), pool, "SELECT count(*) = 2 FROM fencepost.jobs WHERE state = 'completed'"))
	harness.Must(t, holds(t.Context(), pool, "SELECT cents = 100 FROM accounts WHERE id = 7"))
}

func TestRecipeObeysRetryAfterAndKeepsItsKey(t *testing.T) {
	pool, w := setUp(t)
	keys := make(chan string, 2)
	var refused atomic.Bool
	receiver := httptest.NewServer(http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		keys <- r.Header.Get("Idempotency-Key")
		if !refused.Swap(true) {
			rw.Header().Set("Retry-After", "7200")
			rw.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer receiver.Close()
	worker.Handle(w, Notify, (&App{client: receiver.Client(), webhookURL: receiver.URL}).notify)
	job, err := Notify.Enqueue(t.Context(), pool, "paid")
	harness.Must(t, err)

	_, err = workertest.Run(t.Context(), w, job.ID)
	harness.Must(t, err)
	harness.Must(t, holds(t.Context(), pool, "SELECT state = 'queued' AND run_at > now() + '1 hour' FROM fencepost.jobs"))
	outcome, err := workertest.Run(t.Context(), w, job.ID)
	harness.Must(t, err)
	first, second := testdb.Receive(t, keys), testdb.Receive(t, keys)
	if outcome.State != "completed" || first == "" || first != second {
		t.Errorf("the job is %s after requests with the keys %q and %q", outcome.State, first, second)
	}
}

func TestRecipeStartsOneExportAndWaitsUpToADay(t *testing.T) {
	pool, w := setUp(t)
	p := &provider{keys: map[string]bool{}}
	worker.Handle(w, Export, (&App{provider: p}).export)
	job, err := Export.Enqueue(t.Context(), pool, struct{}{}, worker.MaxAttempts(1))
	harness.Must(t, err)
	outcomes, err := workertest.RunToEnd(t.Context(), pool, w, job.ID)
	harness.Must(t, err)
	if outcomes[0].State != "completed" || p.requests != 1 || p.inquiries != 3 {
		t.Errorf("the job is %s after %d starts and %d inquiries", outcomes[0].State, p.requests, p.inquiries)
	}

	p.inquiries = 0
	job, err = Export.Enqueue(t.Context(), pool, struct{}{})
	harness.Must(t, err)
	testdb.Exec(t, pool, "UPDATE fencepost.jobs SET created_at = now() - interval '25 hours'")
	outcome, err := workertest.Run(t.Context(), w, job.ID)
	harness.Must(t, err)
	if outcome.State != "dead" {
		t.Errorf("after 25 hours the job is %s, want dead", outcome.State)
	}
}

func TestRecipeEnqueuesAStatementForEachAccount(t *testing.T) {
	pool, w := setUp(t)
	registerStatements(w)
	harness.Must(t, w.Drain(t.Context()))
	harness.Must(t, workertest.MakeDue(t.Context(), pool))
	harness.Must(t, w.Drain(t.Context()))
	jobs, err := workertest.Enqueued(t.Context(), pool, SendStatement)
	harness.Must(t, err)
	if len(jobs) != 2500 {
		t.Fatalf("%d statements, want 2500", len(jobs))
	}
	if until := jobs[0].Args.Until.UTC(); until.IsZero() || until.Day() != 1 || until.Hour() != 0 {
		t.Errorf("a statement runs until %s, want the start of a month", until)
	}
}

func TestRecipeUpdatesEveryRowOfEveryChunkOnce(t *testing.T) {
	pool, w := setUp(t)
	testdb.Exec(t, pool, "DELETE FROM accounts WHERE id > 1001")
	worker.Handle(w, GrantBonus, grantBonus)
	sweep(t, pool, w, func() (worker.Enqueued, func(context.Context) error) {
		testdb.Exec(t, pool, "UPDATE accounts SET cents = 0")
		job, err := GrantBonus.Enqueue(t.Context(), pool, Chunk{})
		harness.Must(t, err)
		return job, func(ctx context.Context) error {
			return holds(ctx, pool, "SELECT bool_and(cents = 500) FROM accounts")
		}
	})
}

func TestRecipeMakesOneJobOfABurstOfChanges(t *testing.T) {
	pool, _ := setUp(t)
	for _, id := range []string{"a", "b", "a", "a"} {
		harness.Must(t, documentChanged(t.Context(), pool, id))
	}
	workertest.AssertEnqueued(t, pool, Reindex, "a", "b")
}

func TestRecipeCancelsOnlyAReminderThatIsStillToCome(t *testing.T) {
	pool, w := setUp(t)
	worker.Handle(w, Remind, harness.Succeed)
	inTx := func(step func(context.Context, pgx.Tx, string) error, ids ...string) {
		for _, id := range ids {
			harness.Must(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error { return step(t.Context(), tx, id) }))
		}
	}
	inTx(issueInvoice, "early", "late", "pruned", "unpaid")
	_, err := workertest.Run(t.Context(), w, testdb.Value[int64](t, pool, "SELECT reminder_job FROM invoices WHERE id = 'late'"))
	harness.Must(t, err)
	testdb.Exec(t, pool, `DELETE FROM fencepost.jobs WHERE args = '"pruned"'`)

	inTx(markPaid, "early", "late", "pruned")
	workertest.AssertEnqueued(t, pool, Remind, "unpaid")
	harness.Must(t, holds(t.Context(), pool, "SELECT count(*) = 3 FROM invoices WHERE paid"))
}
