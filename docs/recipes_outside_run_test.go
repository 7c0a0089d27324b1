package docs_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

const event7 = `{"EventID":"evt_1","Account":7,"Cents":100}`

// newAPI returns the recipes' routes. A request's Sender header is both its account and its signature.
func newAPI(t *testing.T, pool *pgxpool.Pool, p Provider) *http.ServeMux {
	mux := http.NewServeMux()
	api := &API{
		pool: pool, provider: p,
		account: func(r *http.Request) string { return r.Header.Get("Sender") },
		signed:  func(h http.Header, _ []byte) bool { return h.Get("Sender") == "provider" },
	}
	harness.Must(t, api.routes(mux))
	return mux
}

func post(h http.Handler, path, sender, body string) *httptest.ResponseRecorder {
	w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, path, strings.NewReader(body))
	r.Header = http.Header{"Sender": {sender}, "Idempotency-Key": {"k1"}}
	h.ServeHTTP(w, r)
	return w
}

// whileBroken calls fn while writes to the table fail.
func whileBroken(t *testing.T, pool *pgxpool.Pool, table string, fn func()) {
	testdb.Exec(t, pool, "ALTER TABLE "+table+" ADD CONSTRAINT broken CHECK (false) NOT VALID")
	fn()
	testdb.Exec(t, pool, "ALTER TABLE "+table+" DROP CONSTRAINT broken")
}

func TestRecipeDebitsOnceThroughDatabaseSQL(t *testing.T) {
	pool, _ := setUp(t)
	db := stdlib.OpenDBFromPool(pool)
	defer func() { harness.Must(t, db.Close()) }()
	for range 2 {
		harness.Must(t, debit(ledger.With(t.Context(), pool), db, Invoice{ID: "1", Cents: 100}, 7))
	}
	testdb.Want(t, pool, "-100", "SELECT cents FROM accounts WHERE id = 7")
}

func TestRecipeResumesAndThenReplaysAPayment(t *testing.T) {
	pool, _ := setUp(t)
	p := &provider{keys: map[string]bool{}}
	api := newAPI(t, pool, p)
	const invoice = `{"ID":"1","Cents":1999}`
	whileBroken(t, pool, "payments", func() {
		harness.WantEqual(t, "the first status", post(api, "/payments", "a", invoice).Code, http.StatusInternalServerError)
	})
	want := `201 {"charge":"id-` + testdb.Value[string](t, pool, "SELECT idempotency_key FROM fencepost.side_effects") + "\"}\n"
	for _, replayed := range []string{"", "true"} {
		got := post(api, "/payments", "a", invoice)
		harness.WantEqual(t, "the answer", fmt.Sprint(got.Code, " ", got.Body, got.Header().Get("Idempotent-Replayed")), want+replayed)
	}
	harness.WantEqual(t, "the status for no invoice", post(api, "/payments", "b", "{}").Code, http.StatusBadRequest)
	harness.WantEqual(t, "charges", p.requests, 1)
	testdb.Want(t, pool, "1", "SELECT count(*) FROM payments")
}

func TestRecipeAppliesRacingDeliveriesAndAJobOnce(t *testing.T) {
	pool, w := setUp(t)
	api := newAPI(t, pool, nil)
	deliver := func(sender, body string, want int) {
		if got := post(api, "/webhooks", sender, body).Code; got != want {
			t.Errorf("%s from %s got %d, want %d", body, sender, got, want)
		}
	}
	deliver("a stranger", event7, http.StatusForbidden)
	deliver("provider", `{"Account":7,"Cents":100}`, http.StatusBadRequest)
	whileBroken(t, pool, "accounts", func() { deliver("provider", event7, http.StatusInternalServerError) })
	var deliveries sync.WaitGroup
	for range 5 {
		deliveries.Go(func() { deliver("provider", event7, http.StatusNoContent) })
	}
	deliveries.Wait()

	worker.Handle(w, ApplyDeposit, applyDeposit)
	harness.Must(t, acceptDeposit(t.Context(), pool, Deposit{EventID: "evt_1", Account: 7, Cents: 100}))
	harness.Must(t, w.Drain(t.Context()))
	testdb.Want(t, pool, "completed 100", "SELECT state || ' ' || cents FROM fencepost.jobs, accounts WHERE accounts.id = 7")
}

// delivery is a Message whose every answer is lost on its way to the broker, and comes back as an error.
type delivery string

func (d delivery) Body() []byte         { return []byte(d) }
func (delivery) Ack() error             { return errors.New("ack") }
func (delivery) Redeliver(error) error  { return errors.New("redeliver") }
func (delivery) DeadLetter(error) error { return errors.New("dead letter") }

func TestRecipeConsumesARedeliveredMessageOnce(t *testing.T) {
	pool, _ := setUp(t)
	deliver := func(ctx context.Context, d delivery, want string) {
		t.Helper()
		harness.WantEqual(t, "the answer to "+string(d), fmt.Sprint(consume(ctx, pool, d)), want)
	}
	shutDown, cancel := context.WithCancel(t.Context())
	cancel()
	deliver(shutDown, event7, "redeliver")
	whileBroken(t, pool, "accounts", func() { deliver(t.Context(), event7, "redeliver") })
	deliver(t.Context(), event7, "ack")
	deliver(t.Context(), event7, "ack")
	deliver(t.Context(), `{"EventID":"evt_1","Account":7,"Cents":999}`, "dead letter")
	deliver(t.Context(), "not JSON", "dead letter")
	testdb.Want(t, pool, "100", "SELECT cents FROM accounts WHERE id = 7")
}
