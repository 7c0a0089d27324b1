package docs_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

// gateway acts once for each idempotency key, and refuses a key that comes again with another amount.
type gateway struct {
	mu       sync.Mutex
	amounts  map[string]int64
	balance  int64
	declines bool
	// charged, if set, is called after each charge, and its error takes the place of the reply.
	charged func() error
}

func (g *gateway) move(key string, cents int64) error {
	if first, seen := g.amounts[key]; seen && first != cents {
		return fmt.Errorf("the key was used for %d cents, and now for %d", first, cents)
	} else if !seen && !g.declines {
		g.balance += cents
	}
	g.amounts[key] = cents
	return nil
}

func (g *gateway) Charge(_ context.Context, key string, cents int64) (Payment, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	err := g.move(key, cents)
	if err == nil && g.charged != nil {
		err = g.charged()
	}
	return Payment{ID: key, Declined: g.declines}, err
}

func (g *gateway) Refund(_ context.Context, key, paymentID string) (string, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	return key, g.move(key, -g.amounts[paymentID])
}

// saw returns an error unless the gateway has seen so many keys, and holds so many cents.
func (g *gateway) saw(keys int, cents int64) error {
	if len(g.amounts) != keys || g.balance != cents {
		return fmt.Errorf("the gateway has %d keys and %d cents, want %d and %d", len(g.amounts), g.balance, keys, cents)
	}
	return nil
}

func setUpBiller(t *testing.T) (*pgxpool.Pool, *worker.Worker, *gateway) {
	pool, w := setUp(t)
	testdb.Exec(t, pool, billingTables)
	g := &gateway{amounts: map[string]int64{}}
	(&Biller{g}).register(w)
	return pool, w, g
}

func TestRecipeResendsTheAmountThatItFroze(t *testing.T) {
	pool, w, g := setUpBiller(t)
	testdb.Exec(t, pool, "INSERT INTO bills VALUES ('b', 1000)")
	g.charged = func() error {
		g.charged = nil
		_, err := pool.Exec(t.Context(), "UPDATE bills SET due = due + 50")
		return errors.Join(err, errors.New("the reply was lost"))
	}
	job, err := Dun.Enqueue(t.Context(), pool, "b")
	harness.Must(t, err)
	_, err = workertest.RunToEnd(t.Context(), pool, w, job.ID)
	harness.Must(t, err)
	harness.Must(t, g.saw(1, 1000))
	harness.Must(t, holds(t.Context(), pool, "SELECT due = 50 FROM bills"))
}

func TestRecipeDunsUntilTheBillIsSettled(t *testing.T) {
	const day = 24 * time.Hour
	for name, c := range map[string]struct {
		at         time.Duration // of the transfer; zero is before the job starts
		cents      int64
		tries, end int
	}{
		"paid before the first try": {0, 1000, 0, 0},
		"paid on day 4":             {4 * day, 1000, 2, 4},
		"paid in part":              {4 * day, 400, 3, 9},
	} {
		t.Run(name, func(t *testing.T) {
			pool, w, g := setUpBiller(t)
			g.declines = true
			testdb.Exec(t, pool, "INSERT INTO bills VALUES ('b', 1000)")
			deliverTwice := func(ctx context.Context) error {
				event := Transfer{EventID: "evt_1", Bill: "b", Cents: c.cents}
				return errors.Join(receiveTransfer(ctx, pool, event), receiveTransfer(ctx, pool, event))
			}
			if c.at == 0 {
				harness.Must(t, deliverTwice(t.Context()))
			}
			job, err := Dun.Enqueue(t.Context(), pool, "b")
			harness.Must(t, err)
			outcomes, err := workertest.RunWithEvents(t.Context(), pool, w, job.ID, workertest.Event{At: c.at, Do: deliverTwice})
			harness.Must(t, err)
			if got := outcomes[0]; got.State != "completed" || got.At.Round(day) != time.Duration(c.end)*day {
				t.Errorf("the job is %s after %s, want completed on day %d", got.State, got.At, c.end)
			}
			harness.Must(t, g.saw(c.tries, 0))
			harness.Must(t, holds(t.Context(), pool, `SELECT due = 1000 - $1 AND overdue = (due > 0)
				AND (SELECT count(*) FROM fencepost.jobs WHERE kind = $2) = $3 FROM bills`, c.cents, Remind.Name, c.tries))
		})
	}
}

func TestRecipeChargesABalanceOnceThroughCrashes(t *testing.T) {
	pool, w, g := setUpBiller(t)
	bills := 0
	sweep(t, pool, w, func() (worker.Enqueued, func(context.Context) error) {
		bills++
		testdb.Exec(t, pool, "INSERT INTO bills VALUES ($1, 1000)", fmt.Sprint(bills))
		job, err := Dun.Enqueue(t.Context(), pool, fmt.Sprint(bills))
		harness.Must(t, err)
		return job, func(ctx context.Context) error {
			return errors.Join(g.saw(bills, int64(bills)*1000), holds(ctx, pool, "SELECT bool_and(due = 0) FROM bills"))
		}
	})
}

func TestRecipeBillsAMonthOnceDespiteAnExtraRun(t *testing.T) {
	pool, w, g := setUpBiller(t)
	testdb.Exec(t, pool, "INSERT INTO subscribers VALUES (1, 1000), (2, 2000); INSERT INTO unbilled VALUES (1, 7), (3, 30)")
	for _, tick := range []string{"2030-03-01 00:00Z", "2030-03-31 12:00Z"} {
		job, err := BillMonth.Enqueue(t.Context(), pool, struct{}{})
		harness.Must(t, err)
		testdb.Exec(t, pool, "UPDATE fencepost.jobs SET tick_at = $1::text::timestamptz WHERE id = $2", tick, job.ID)
		_, err = workertest.RunToEnd(t.Context(), pool, w, job.ID)
		harness.Must(t, err)
	}
	harness.Must(t, g.saw(3, 3037))
	harness.Must(t, holds(t.Context(), pool, `SELECT count(*) = 3 AND bool_and(id LIKE '2030-02/_' AND due = 0 AND month = '2030-02' AND unfinished = 0)
		AND NOT EXISTS (SELECT FROM unbilled) AND (SELECT bool_and(state = 'completed') FROM fencepost.jobs) FROM bills, months`))
}

func TestRecipeMetersEachEventOnce(t *testing.T) {
	pool, w, _ := setUpBiller(t)
	run := 0
	sweep(t, pool, w, func() (worker.Enqueued, func(context.Context) error) {
		run++
		testdb.Exec(t, pool, "DELETE FROM unbilled")
		a, b, c := fmt.Sprint("a", run), fmt.Sprint("b", run), fmt.Sprint("c", run)
		jobs, err := Meter.EnqueueMany(t.Context(), pool, []Usage{{a, 2, 1}, {b, 1, 10}, {a, 2, 1}, {c, 2, 100}})
		harness.Must(t, err)
		return jobs[0], func(ctx context.Context) error {
			return holds(ctx, pool, "SELECT array_agg(cents ORDER BY subscriber) = '{10,101}' FROM unbilled")
		}
	})
}

func TestRecipeRefundsAnOrderThatIsSoldOut(t *testing.T) {
	pool, w, g := setUpBiller(t)
	sweep(t, pool, w, func() (worker.Enqueued, func(context.Context) error) {
		*g = gateway{amounts: map[string]int64{}}
		job, err := PlaceOrder.Enqueue(t.Context(), pool, Order{"lamp", 500})
		harness.Must(t, err)
		return job, func(context.Context) error { return g.saw(2, 0) }
	})
	workertest.AssertEnqueued(t, pool, Ship)
}

func TestRecipeDoesNotRefundAnOrderThatHasShipped(t *testing.T) {
	pool, _, g := setUpBiller(t)
	testdb.Exec(t, pool, "INSERT INTO stock VALUES ('lamp', 1)")
	b, w := &Biller{g}, harness.NewWorker(t, pool, worker.Config{})
	worker.Handle(w, RefundOrder, b.refundOrder)
	worker.Handle(w, PlaceOrder, func(ctx context.Context, job worker.Job[Order]) error {
		return errors.Join(b.placeOrder(ctx, job), admin.Cancel(ctx, pool, job.ID, "too late"))
	})
	_, err := PlaceOrder.Enqueue(t.Context(), pool, Order{"lamp", 500})
	harness.Must(t, err)
	harness.Must(t, w.Drain(t.Context()))
	harness.Must(t, holds(t.Context(), pool, "SELECT state = 'completed' FROM fencepost.jobs WHERE kind = $1", RefundOrder.Name))
	harness.Must(t, g.saw(1, 500))
	workertest.AssertEnqueued(t, pool, Ship, Order{"lamp", 500})
}
