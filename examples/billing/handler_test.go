package main

import (
	"log/slog"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/examples/billing/standin"
	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) {
	fleet.WorkIfChild(work)
	testdb.Main(m)
}

// shop is the handler with one invoice, run an attempt at a time.
type shop struct {
	*testing.T
	pool     *pgxpool.Pool
	provider *standin.Server
	worker   *worker.Worker
}

func newShop(t *testing.T, inv Invoice, script func(request int) standin.Fault) shop {
	s := shop{T: t, pool: testdb.New(t)}
	s.provider = standin.Start(standin.Options{Script: func(_ string, n int) standin.Fault { return script(n) }})
	t.Cleanup(s.provider.Close)
	testdb.Exec(t, s.pool, schema)
	var err error
	if s.worker, err = worker.New(s.pool, worker.Config{Logger: slog.New(slog.DiscardHandler)}); err != nil {
		t.Fatal(err)
	}
	biller, charge := Biller{Stripe: standin.Client(s.provider.URL)}, Charge
	charge.Retry = retry.Constant(time.Hour)
	worker.Handle(s.worker, charge, biller.Charge)
	worker.Handle(s.worker, Receipt, biller.Receipt)
	if err := issue(t.Context(), s.pool, inv); err != nil {
		t.Fatal(err)
	}
	return s
}

func first(fault standin.Fault) func(int) standin.Fault {
	return func(request int) standin.Fault {
		if request == 1 {
			return fault
		}
		return standin.None
	}
}

func always(fault standin.Fault) func(int) standin.Fault {
	return func(int) standin.Fault { return fault }
}

// attempt runs what is queued, and checks the latest charge job's state and its call's.
func (s shop) attempt(want string) {
	s.Helper()
	testdb.Exec(s, s.pool, "UPDATE fencepost.jobs SET run_at = now() WHERE state = 'queued'")
	if err := s.worker.Drain(s.Context()); err != nil {
		s.Fatal(err)
	}
	if got := testdb.Value[string](s, s.pool, `SELECT j.state || ', call ' || e.state FROM fencepost.jobs j, fencepost.side_effects e
		WHERE j.kind = 'charge' AND e.key LIKE 'charge%' ORDER BY j.id DESC, e.key DESC LIMIT 1`); got != want {
		s.Fatalf("the job is %s; want %s", got, want)
	}
}

func (s shop) balances(charges int) {
	s.Helper()
	f, err := audit(s.Context(), s.pool, s.provider.Intents())
	if err != nil || f.err() != nil || f.charges != charges {
		s.Fatalf("%d charges, want %d; audit: %v, %v", f.charges, charges, err, f.err())
	}
}

func TestAskingTheProviderSettlesACallInDoubt(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		invoice, charges int
		script           func(int) standin.Fault
	}{
		"dropped reply":   {1, 1, always(standin.DropReply)},
		"dropped decline": {40, 0, always(standin.DropReply)},
		"stored 500":      {1, 1, first(standin.FailAfterCharge)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newShop(t, sampleInvoice(c.invoice), c.script)
			s.attempt("queued, call unknown")
			s.attempt("completed, call done")
			s.balances(c.charges)
		})
	}
}

func TestADroppedReplyAndThenAForgottenKey(t *testing.T) {
	t.Parallel()
	s := newShop(t, sampleInvoice(1), first(standin.DropReply))
	s.attempt("queued, call unknown")
	key := testdb.Value[string](t, s.pool, "SELECT idempotency_key FROM fencepost.side_effects")
	before := s.provider.Stats()

	s.provider.Advance(25 * time.Hour)
	testdb.Exec(t, s.pool, "UPDATE fencepost.side_effects SET first_try_at = first_try_at - interval '25 hours'")
	s.attempt("dead, call unknown")
	if after := s.provider.Stats(); after.Requests != before.Requests {
		t.Errorf("the late retry sent %d requests", after.Requests-before.Requests)
	}
	if intents := s.provider.Intents(); len(intents) != 1 || intents[0].Metadata["idempotency_key"] != key {
		t.Errorf("the provider has %+v; want one charge under %s", intents, key)
	}

	s.operate()
	s.attempt("completed, call done")
	s.balances(1)
}

func TestAStored500WithNoChargeWaitsForAnOperator(t *testing.T) {
	t.Parallel()
	s := newShop(t, sampleInvoice(1), first(standin.FailBeforeCharge))
	s.attempt("queued, call unknown")
	s.attempt("dead, call unknown")
	if stats := s.provider.Stats(); stats.Replays != 1 || len(s.provider.Intents()) != 0 {
		t.Errorf("want the 500 replayed under the same key, and no charge: %+v", stats)
	}
	s.operate()
	s.attempt("completed, call done")
	s.balances(1)
}

func (s shop) operate() {
	s.Helper()
	d := &demo{pool: s.pool, provider: s.provider, out: s.Output(), began: time.Now()}
	if n, err := d.operate(s.Context()); n != 1 || err != nil {
		s.Fatalf("resolved %d calls, with error %v", n, err)
	}
}

func TestRetryAfterSetsTheDelay(t *testing.T) {
	t.Parallel()
	// Later requests are refused as well, in case Drain is slow enough to reach the retry.
	s := newShop(t, sampleInvoice(1), always(standin.RateLimit))
	s.attempt("queued, call unknown")
	if !testdb.Value[bool](t, s.pool, "SELECT run_at BETWEEN started_at + interval '1 second' AND now() + interval '1 second' FROM fencepost.jobs") {
		t.Error("the retry is not due one second after the 429")
	}
}

func TestADeclineIsAResult(t *testing.T) {
	t.Parallel()
	s := newShop(t, sampleInvoice(40), always(standin.None))
	s.attempt("completed, call done")
	s.balances(0)
	if code := testdb.Value[string](t, s.pool, "SELECT decline_code FROM invoices"); code != "insufficient_funds" {
		t.Errorf("the decline code is %q", code)
	}
}

func TestAnInvalidRequestIsPermanentAndNotInDoubt(t *testing.T) {
	t.Parallel()
	inv := sampleInvoice(1)
	inv.PaymentMethod = "pm_missing"
	newShop(t, inv, always(standin.None)).attempt("dead, call not_applied")
}

func TestAStored400CanBeRetriedOnceItsCauseIsFixed(t *testing.T) {
	t.Parallel()
	// Each retry first meets the replay of the last refusal. The fifth request charges.
	faults := map[int]standin.Fault{1: standin.Refuse, 3: standin.Refuse, 5: standin.FailAfterCharge}
	s := newShop(t, sampleInvoice(1), func(request int) standin.Fault { return faults[request] })
	job := testdb.Value[int64](t, s.pool, "SELECT id FROM fencepost.jobs")
	for range 2 {
		s.attempt("dead, call not_applied")
		if err := admin.Retry(t.Context(), s.pool, job, ""); err != nil {
			t.Fatal(err)
		}
	}
	s.attempt("queued, call unknown")
	s.attempt("completed, call done")
	s.balances(1)

	// The ledger remembers which keys are spent after the provider has forgotten them.
	s.provider.Advance(25 * time.Hour)
	if _, err := Charge.Enqueue(t.Context(), s.pool, sampleInvoice(1)); err != nil {
		t.Fatal(err)
	}
	s.attempt("completed, call done")
	s.balances(1)
}

func TestASecondJobForAnInvoiceChargesNothing(t *testing.T) {
	t.Parallel()
	inv := sampleInvoice(1)
	s := newShop(t, inv, always(standin.None))
	s.attempt("completed, call done")
	s.provider.Advance(25 * time.Hour)

	changed := inv
	changed.Cents++
	for i, again := range []Invoice{inv, changed} {
		if _, err := Charge.Enqueue(t.Context(), s.pool, again); err != nil {
			t.Fatal(err)
		}
		s.attempt([]string{"completed, call done", "dead, call done"}[i])
		s.balances(1)
	}
}
