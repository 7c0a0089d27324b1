package idempotency_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

func ExampleNew() {
	pool, done := testdb.Example()
	defer done()
	if _, err := pool.Exec(context.Background(), `CREATE TABLE refunds (id serial)`); err != nil {
		log.Panic(err)
	}

	wrap, err := idempotency.New(pool, idempotency.Config{
		Caller: func(*http.Request) string { return "account:7" }, // whoever has been authenticated
	})
	if err != nil {
		log.Panic(err)
	}
	mux := http.NewServeMux()
	mux.Handle("POST /refunds", wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		id, err := ledger.OnceValue(r.Context(), "refund", func(ctx context.Context, tx pgx.Tx) (id int, err error) {
			err = tx.QueryRow(ctx, `INSERT INTO refunds DEFAULT VALUES RETURNING id`).Scan(&id)
			return id, err
		})
		if err != nil {
			http.Error(w, "try again", http.StatusInternalServerError)
			return
		}
		fmt.Fprint(w, "refund ", id)
	})))

	for range 2 {
		w, r := httptest.NewRecorder(), httptest.NewRequest("POST", "/refunds", strings.NewReader(`{"cents":500}`))
		r.Header.Set("Idempotency-Key", "8e03978e")
		mux.ServeHTTP(w, r)
		fmt.Println(w.Body, w.Header().Values("Idempotent-Replayed"))
	}
	// Output:
	// refund 1 []
	// refund 1 [true]
}
