package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/workertest"
)

// refund is the endpoint under test. Its body is the number of an invoice.
var refund = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	var invoice int64
	if _, err := fmt.Fscan(r.Body, &invoice); err != nil {
		http.Error(w, "the body must be a number", http.StatusBadRequest)
		return
	}
	if err := credit(r.Context(), invoice); err != nil {
		http.Error(w, "try again", http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
})

// consume is the consumer under test.
func consume(ctx context.Context, pool *pgxpool.Pool, invoice int64) error {
	return credit(ledger.With(ctx, pool), invoice, ledger.Scope(fmt.Sprint("invoice:", invoice)))
}

func credit(ctx context.Context, invoice int64, opts ...ledger.Option) error {
	return ledger.Once(ctx, "credit", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO credits VALUES ($1)", invoice)
		return err
	}, opts...)
}

func creditedOnce(ctx context.Context, pool *pgxpool.Pool, invoice int64) error {
	var n int
	err := pool.QueryRow(ctx, "SELECT count(*) FROM credits WHERE invoice = $1", invoice).Scan(&n)
	if err == nil && n != 1 {
		err = fmt.Errorf("%d credits, want 1", n)
	}
	return err
}

func newMiddleware(pool *pgxpool.Pool) func(http.Handler) http.Handler {
	return must(idempotency.New(pool, idempotency.Config{
		Caller: func(*http.Request) string { return "shop" },
		Logger: slog.New(slog.DiscardHandler),
	}))
}

func ExampleSweepRequest() {
	ctx := context.Background()
	pool, drop := testdb.Example()
	defer drop()
	must(pool.Exec(ctx, "CREATE TABLE credits (invoice bigint)"))
	idempotent := newMiddleware(pool)

	var invoice int64
	trials, err := workertest.SweepRequest(ctx, func(context.Context) (workertest.RequestScenario, error) {
		invoice++ // each run gets an invoice and a key of its own
		r := httptest.NewRequest("POST", "/refunds", strings.NewReader(fmt.Sprint(invoice)))
		r.Header.Set("Idempotency-Key", fmt.Sprint("refund-", invoice))
		return workertest.RequestScenario{
			Pool: pool, Handler: idempotent(refund), Request: r,
			Check: func(ctx context.Context, response *httptest.ResponseRecorder) error {
				if response.Code != http.StatusCreated {
					return fmt.Errorf("status %d: %s", response.Code, response.Body)
				}
				return creditedOnce(ctx, pool, invoice)
			},
		}, nil
	})

	for _, trial := range trials {
		fmt.Println(trial)
	}
	fmt.Println("error:", err)
	// Output:
	// crash before Once (attempt 1, key "credit")
	// takeover before Once (attempt 1, key "credit")
	// crash inside Once, before its commit (attempt 1, key "credit")
	// takeover inside Once, before its commit (attempt 1, key "credit")
	// crash after Once (attempt 1, key "credit")
	// takeover after Once (attempt 1, key "credit")
	// crash after the handler, before completion (attempt 1)
	// takeover after the handler, before completion (attempt 1)
	// crash after the response, before the client has it (attempt 1)
	// takeover after the response, before the client has it (attempt 1)
	// error: <nil>
}

func ExampleSweepCaller() {
	ctx := context.Background()
	pool, drop := testdb.Example()
	defer drop()
	must(pool.Exec(ctx, "CREATE TABLE credits (invoice bigint)"))

	var invoice int64
	trials, err := workertest.SweepCaller(ctx, func(context.Context) (workertest.CallerScenario, error) {
		invoice++
		return workertest.CallerScenario{
			Pool: pool,
			Call: func(ctx context.Context) error { return consume(ctx, pool, invoice) },
			Check: func(ctx context.Context, callErr error) error {
				return errors.Join(callErr, creditedOnce(ctx, pool, invoice))
			},
		}, nil
	})

	fmt.Println(len(trials), "trials, error:", err)
	// Output: 8 trials, error: <nil>
}
