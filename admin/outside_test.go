package admin_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

// provider is an external call. Its result is a receipt.
type provider = func(context.Context, ledger.Call) (any, error)

// outsideJobs has the ways to make a call without a job. Each returns the receipt, or the error's text.
var outsideJobs = []struct {
	name, requestKey string
	call             func(*testing.T, *pgxpool.Pool, provider) string
}{
	{"caller", "", func(t *testing.T, pool *pgxpool.Pool, fn provider) string {
		return pay(ledger.With(t.Context(), pool, ledger.Logger(slog.New(slog.DiscardHandler))), fn, ledger.Scope("invoice:1"))
	}},
	{"request", "order:7", func(t *testing.T, pool *pgxpool.Pool, fn provider) string { return post(t, pool, fn, nil) }},
	{"request with a scope", "order:7", func(t *testing.T, pool *pgxpool.Pool, fn provider) string {
		return post(t, pool, fn, ledger.Scope("invoice:1"))
	}},
}

func pay(ctx context.Context, fn provider, scope ledger.Option) string {
	receipt, err := ledger.External(ctx, "pay", fn, scope, ledger.AtMostOnce())
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(receipt)
}

// post answers 200 even to an error, so only the middleware can keep that response from being stored.
func post(t *testing.T, pool *pgxpool.Pool, fn provider, scope ledger.Option) string {
	wrap := try(idempotency.New(pool, idempotency.Config{Caller: func(*http.Request) string { return "shop" }})).must(t)
	w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "POST", "/", nil)
	r.Header.Set("Idempotency-Key", "order:7")
	wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, pay(r.Context(), fn, scope)) })).ServeHTTP(w, r)
	return w.Body.String()
}

func TestAnAnswerReachesTheRetryOfACallOutsideAJob(t *testing.T) {
	t.Parallel()
	happened := admin.Answer{Outcome: admin.Happened, Result: []byte(`"found"`)}
	for _, way := range outsideJobs {
		t.Run(way.name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			for _, c := range []struct {
				result any
				err    error
				answer admin.Answer
				want   string
			}{
				{nil, errors.New("timeout"), happened, "found"},
				{nil, errors.New("timeout"), admin.Answer{Outcome: admin.DidNotHappen}, "called again"},
				{make(chan int), nil, happened, "found"}, // a result that cannot be stored
			} {
				testdb.Exec(t, pool, `DELETE FROM fencepost.requests; DELETE FROM fencepost.effect_users; DELETE FROM fencepost.side_effects`)
				way.call(t, pool, func(_ context.Context, call ledger.Call) (any, error) {
					_, err := admin.ResolveByIdempotencyKey(t.Context(), pool, call.IdempotencyKey, c.answer)
					harness.WantError(t, err, strings.Fields(way.name)[0], "is making the call")
					return c.result, c.err
				})
				listed := try(admin.ListInDoubt(t.Context(), pool, admin.Paging{})).must(t).Items
				if len(listed) != 1 || listed[0].JobID != 0 || listed[0].RequestKey != way.requestKey || len(listed[0].ParkedJobs) > 0 {
					t.Fatalf("the calls in doubt are %+v", listed)
				}
				f := finding(t, pool, "in_doubt", admin.SeverityWarning, "sent again")
				harness.WantEqual(t, "doctor", f.Message, "calls in doubt: 1; made outside a job: 1")

				resolved := try(admin.Resolve(t.Context(), pool, listed[0].Scope, listed[0].Key, c.answer)).must(t)
				if !resolved.Changed || len(resolved.Resumed)+len(resolved.Refused) > 0 {
					t.Errorf("the answer did %+v", resolved)
				}
				got := way.call(t, pool, func(_ context.Context, call ledger.Call) (any, error) {
					harness.WantEqual(t, "the key is new", call.IdempotencyKey != listed[0].IdempotencyKey, true)
					return "called again", nil
				})
				harness.WantEqual(t, "the retry", got, c.want)
				finding(t, pool, "in_doubt", admin.SeverityOK, "")
			}
		})
	}
}

func TestARequestWithoutAKeyShowsNone(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	wrap := try(idempotency.New(pool, idempotency.Config{Caller: func(*http.Request) string { return "shop" }})).must(t)
	wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		pay(r.Context(), func(context.Context, ledger.Call) (any, error) { return 1, nil }, nil)
	})).ServeHTTP(httptest.NewRecorder(), httptest.NewRequest("POST", "/", nil))
	listed := try(admin.ListEffects(t.Context(), pool, admin.EffectFilter{}, admin.Paging{})).must(t).Items
	if len(listed) != 1 || listed[0].RequestKey != "" || listed[0].FencingToken != 1 {
		t.Errorf("the ledger has %+v", listed)
	}
}

func TestDoctorNamesARoleWhoseGrantsWereNotRepeated(t *testing.T) {
	t.Parallel()
	// The roles are never committed, so nothing is left on the server.
	tx := testdb.Begin(t, testdb.New(t))
	role := "doctor_" + strings.ToLower(rand.Text())
	testdb.Exec(t, tx, strings.ReplaceAll(`CREATE ROLE app; CREATE ROLE app_enqueuer;
		GRANT USAGE ON SCHEMA fencepost TO app, app_enqueuer;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA fencepost TO app;
		GRANT USAGE ON ALL SEQUENCES IN SCHEMA fencepost TO app;
		GRANT SELECT, INSERT, UPDATE ON fencepost.jobs TO app_enqueuer`, "app", role))
	finding(t, tx, "grants", admin.SeverityOK, "")

	testdb.Exec(t, tx, `REVOKE ALL ON fencepost.requests FROM `+role+`; REVOKE DELETE ON fencepost.effect_users FROM `+role)
	const tables = "tables that an upgrade added: fencepost.effect_users, fencepost.requests"
	testdb.Exec(t, tx, `SET LOCAL SESSION AUTHORIZATION `+role)
	finding(t, tx, "grants", admin.SeverityError, tables)
	testdb.Exec(t, tx, `RESET SESSION AUTHORIZATION`)
	_, grant, _ := strings.Cut(finding(t, tx, "grants", admin.SeverityWarning, "role "+role+" lacks grants on "+tables).Remedy, ": ")

	testdb.Exec(t, tx, grant)
	finding(t, tx, "grants", admin.SeverityOK, "")
}
