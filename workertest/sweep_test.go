package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

// shop is an application under test, whose invariant is that each of the named
// effects happens once for an invoice.
type shop struct {
	pool    *pgxpool.Pool
	worker  *worker.Worker
	kind    worker.Kind[Invoice]
	invoice int64
}

func newShop(t *testing.T) *shop {
	t.Helper()
	pool := testdb.New(t, testdb.MaxConns(3))
	testdb.Exec(t, pool, "CREATE TABLE effects (invoice bigint, name text, provider_key text UNIQUE)")
	return &shop{pool: pool, worker: harness.NewWorker(t, pool, worker.Config{}), kind: Charge}
}

func (s *shop) handle(fn func(context.Context, worker.Job[Invoice]) error) {
	worker.Handle(s.worker, s.kind, fn)
}

func record(ctx context.Context, db worker.DB, inv Invoice, name string) error {
	return db.QueryRow(ctx, "INSERT INTO effects VALUES ($1, $2) RETURNING true", inv.ID, name).Scan(new(bool))
}

func book(ctx context.Context, key string, inv Invoice, name string, opts ...ledger.Option) error {
	return ledger.Once(ctx, key, func(ctx context.Context, tx pgx.Tx) error { return record(ctx, tx, inv, name) }, opts...)
}

// pay is a provider that drops a repeated key, unless that is empty.
func (s *shop) pay(ctx context.Context, inv Invoice, key string) (bool, error) {
	_, err := s.pool.Exec(ctx, "INSERT INTO effects VALUES ($1, 'paid', nullif($2, '')) ON CONFLICT DO NOTHING", inv.ID, key)
	return true, err
}

func (s *shop) scenario(want string) func(context.Context) (workertest.Scenario, error) {
	return func(ctx context.Context) (workertest.Scenario, error) {
		s.invoice++
		job, err := s.kind.Enqueue(ctx, s.pool, Invoice{ID: s.invoice})
		return workertest.Scenario{Pool: s.pool, Worker: s.worker, JobID: job.ID, Check: func(ctx context.Context, jobs []workertest.Outcome) error {
			err := s.has(ctx, want)
			for _, job := range jobs {
				if job.State != "completed" {
					err = errors.Join(err, fmt.Errorf("a job is %s: %s", job.State, job.Reason))
				}
			}
			return err
		}}, err
	}
}

// wantBroken checks that the trials that failed are both faults at exactly these points.
func wantBroken(t *testing.T, trials []workertest.Trial, points ...string) {
	t.Helper()
	var got, want []string
	for _, trial := range trials {
		if trial.Err != nil {
			got = append(got, fmt.Sprint(trial.Fault, " ", trial.Boundary.Point))
		}
	}
	for _, point := range points {
		want = append(want, "crash "+point, "takeover "+point)
	}
	if !slices.Equal(got, want) {
		t.Errorf("broken trials:\n got %q\nwant %q", got, want)
	}
}

const afterHandler = "after the handler, before completion"

func TestSweepPassesACorrectPipeline(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.handle(func(ctx context.Context, job worker.Job[Invoice]) error {
		if _, err := ledger.External(ctx, "pay", func(ctx context.Context, call ledger.Call) (bool, error) {
			return s.pay(ctx, job.Args, call.IdempotencyKey)
		}, ledger.Scope(fmt.Sprint("invoice:", job.Args.ID))); err != nil {
			return err
		}
		return ledger.Once(ctx, "book", func(ctx context.Context, tx pgx.Tx) error {
			_, err := Receipt.Enqueue(ctx, tx, job.Args, worker.Delay(time.Hour))
			return errors.Join(err, record(ctx, tx, job.Args, "booked"))
		})
	})
	worker.Handle(s.worker, Receipt, func(ctx context.Context, job worker.Job[Invoice]) error {
		if job.FencingToken == 1 {
			return worker.Snooze(time.Hour)
		}
		return book(ctx, "receipt", job.Args, "receipt")
	})
	trials, err := workertest.Sweep(t.Context(), s.scenario("booked paid receipt"))
	// Four boundaries for External, three for each Once, and one for each of three attempts.
	if err != nil || len(trials) != 2*13 || s.invoice != 2*13+1 {
		t.Fatalf("%d trials from %d set-ups: %v", len(trials), s.invoice, err)
	}
	want := workertest.Boundary{Kind: "charge", Attempt: 1, Point: "inside External, before the call", Key: "pay", Scope: "invoice:4"}
	if trials[2].Boundary != want || trials[25].Boundary.Kind != "receipt" {
		t.Errorf("got trials %v", trials)
	}
}

func TestSweepCatchesAWriteOutsideOnce(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.handle(func(ctx context.Context, job worker.Job[Invoice]) error {
		return ledger.Once(ctx, "book", func(ctx context.Context, _ pgx.Tx) error { return record(ctx, s.pool, job.Args, "booked") })
	})
	trials, err := workertest.Sweep(t.Context(), s.scenario("booked"))
	wantBroken(t, trials, "inside Once, before its commit")
	harness.WantError(t, err, `broken by a crash inside Once, before its commit (kind "charge", attempt 1, key "book"): effects: "booked booked"`)
}

func TestSweepCatchesAKeyBuiltFromTheAttempt(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.handle(func(ctx context.Context, job worker.Job[Invoice]) error {
		return book(ctx, fmt.Sprint("book-", job.Attempt), job.Args, "booked")
	})
	trials, err := workertest.Sweep(t.Context(), s.scenario("booked"))
	wantBroken(t, trials, "after Once", afterHandler)
	harness.WantError(t, err, `takeover after Once (kind "charge", attempt 1, key "book-1")`)
}

func TestSweepCatchesACallThatIgnoresItsKey(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.handle(func(ctx context.Context, job worker.Job[Invoice]) error {
		_, err := ledger.External(ctx, "pay", func(ctx context.Context, _ ledger.Call) (bool, error) { return s.pay(ctx, job.Args, "") })
		return err
	})
	_, err := workertest.Sweep(t.Context(), s.scenario("paid"))
	harness.WantError(t, err, "takeover inside External, before the call", "crash inside External, after the call", `"paid paid"`)
}

// A check and then a write: no crash breaks that, but a woken attempt does.
func TestAWokenAttemptGoesOnUnaware(t *testing.T) {
	t.Parallel()
	s, logs := newShop(t), testdb.NewLogs(t)
	s.worker = harness.NewWorker(t, s.pool, worker.Config{Logger: logs.Logger(), PollInterval: 10 * time.Millisecond})
	const takeoverAfterOnce = 7 // the invoice of that trial
	s.handle(func(ctx context.Context, job worker.Job[Invoice]) error {
		if job.Args.ID == takeoverAfterOnce && job.Attempt == 2 {
			logs.Await(t, "lease_lost", "job_id", job.ID) // the frozen attempt's worker has noticed
		}
		var done bool
		if err := s.pool.QueryRow(ctx, "SELECT count(*) > 0 FROM effects WHERE invoice = $1", job.Args.ID).Scan(&done); err != nil || done {
			return err
		}
		if err := ledger.Once(ctx, "other", func(context.Context, pgx.Tx) error { return nil }); err != nil {
			return err
		}
		return record(ctx, s.pool, job.Args, "booked")
	})
	_, err := workertest.Sweep(t.Context(), s.scenario("booked"))
	want := `workertest: broken by a takeover after Once (kind "charge", attempt 1, key "other"): effects: "booked booked"`
	if fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestAFaultSpendsAnAttempt(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.kind.MaxAttempts = 1
	s.handle(harness.Succeed)
	trials, err := workertest.Sweep(t.Context(), s.scenario(""))
	wantBroken(t, trials, afterHandler)
	harness.WantError(t, err, "a job is dead: lease_expired")
}

func TestSweepCopesWithLedgerCallsOnSeveralGoroutines(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.handle(func(ctx context.Context, job worker.Job[Invoice]) error {
		var calls sync.WaitGroup
		var errs [2]error
		for i, name := range []string{"a", "b"} {
			calls.Go(func() { errs[i] = book(ctx, name, job.Args, name) })
		}
		calls.Wait()
		return errors.Join(errs[:]...)
	})
	if trials, err := workertest.Sweep(t.Context(), s.scenario("a b")); err != nil || len(trials) != 2*7 {
		t.Errorf("%d trials: %v", len(trials), err)
	}
}

func TestSweepSaysWhyItCannotGoOn(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.handle(func(ctx context.Context, job worker.Job[Invoice]) error {
		return book(ctx, "book", job.Args, "booked", ledger.Scope("the same every time"))
	})
	var opened, closed atomic.Int32
	sweep := func(change func(*workertest.Scenario) error) error {
		_, err := workertest.Sweep(t.Context(), func(ctx context.Context) (workertest.Scenario, error) {
			scenario := must(s.scenario("never")(ctx))
			opened.Add(1)
			scenario.Close = func() { closed.Add(1) }
			err := change(&scenario)
			return scenario, err
		})
		return err
	}
	harness.WantError(t, sweep(func(c *workertest.Scenario) error {
		c.Check = func(context.Context, []workertest.Outcome) error { return nil }
		return nil
	}), "could not finish the run", "must start afresh")
	harness.WantError(t, sweep(func(*workertest.Scenario) error { return nil }), "without any fault: effects:")
	harness.WantError(t, sweep(func(*workertest.Scenario) error { return errBoom }), "set up: boom")
	harness.WantError(t, sweep(func(c *workertest.Scenario) error { c.Check = nil; return nil }), "no Check")
	harness.WantError(t, sweep(func(c *workertest.Scenario) error { c.Worker = nil; return nil }), "nil")
	harness.WantError(t, sweep(func(c *workertest.Scenario) error { c.JobID = 0; return nil }), "job 0 is not a queued job")
	if opened.Load() != closed.Load() {
		t.Errorf("%d set-ups and %d calls of Close", opened.Load(), closed.Load())
	}
	_, err := workertest.Sweep(t.Context(), nil)
	harness.WantError(t, err, "nil")
}
