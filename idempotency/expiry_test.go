package idempotency_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

const expire = `UPDATE fencepost.requests SET expires_at = now()`

// prune does what a worker's pruner does, with no retention for named scopes.
func (e *env) prune() {
	e.T.Helper()
	_, err := store.New(e.DB).Tidy(e.T.Context(), 100)
	harness.Must(e.T, err)
	_, err = store.New(e.DB).PruneScoped(e.T.Context(), store.PruneScopedParams{Batch: 100, AfterTime: time.Unix(0, 0)})
	harness.Must(e.T, err)
}

func TestRecordsExpireWithoutAWorker(t *testing.T) {
	e := newEnv(t)
	url := e.serve(idempotency.Config{}, refund)
	post(url).want(t, "201 refund 1")
	post(url, key("k2")).want(t, "201 refund 2")
	e.Want("2", `SELECT count(*) FROM fencepost.requests WHERE expires_at - created_at BETWEEN '24 hours' AND '25 hours'`)
	e.Exec(expire)

	post(e.serve(idempotency.Config{Retention: time.Hour}, refund), body("another payload")).want(t, "201 refund 3")
	e.Want("01:00:00", `SELECT string_agg(retention::text, ' ') FROM fencepost.requests`)
	e.Want("1", `SELECT count(*) FROM fencepost.side_effects`)
	e.Exec(expire)
	e.prune()
	e.Want("0", `SELECT (SELECT count(*) FROM fencepost.requests) + (SELECT count(*) FROM fencepost.side_effects)`)
}

func TestARunningRequestIsNotPruned(t *testing.T) {
	e := newEnv(t)
	p := newPause()
	url := e.serve(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		_, _ = step(r.Context(), "refund")
		p.wait()
		refund(w, r)
	})
	first := p.start(t, url)
	e.Exec(expire)
	post(url).wantProblem(t, http.StatusConflict)
	e.prune()
	p.resume()
	testdb.Receive(t, first).want(t, "201 refund 1")
	e.wantSteps("refund")
}

func TestANamedRowOutlastsTheRequestsThatUseIt(t *testing.T) {
	e := newEnv(t)
	once := func(ctx context.Context, name string) error {
		return ledger.Once(ctx, name, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `INSERT INTO steps (name) VALUES ($1)`, name)
			return err
		}, ledger.Scope("order:1"))
	}
	harness.Must(t, once(ledger.With(t.Context(), e.DB), "replayed"))
	url := e.serve(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		if errors.Join(once(r.Context(), "replayed"), once(r.Context(), "written")) != nil || e.runs.Load() == 1 {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	post(url).want(t, "500 ")
	e.prune()
	post(url).want(t, "200 ")
	e.wantSteps("replayed written")
	e.prune()
	e.Want("0", `SELECT count(*) FROM fencepost.side_effects`)
}

func TestACallInDoubtKeepsItsRequest(t *testing.T) {
	for name, scope := range map[string]ledger.Option{"own scope": nil, "named scope": ledger.Scope("order:1")} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			url := e.serve(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
				_, _ = step(r.Context(), "debit")
				if _, err := ledger.External(r.Context(), "send", func(context.Context, ledger.Call) (string, error) {
					return "", errors.New("timeout")
				}, ledger.AtMostOnce(), scope); err != nil {
					w.WriteHeader(http.StatusBadGateway)
					return
				}
				refund(w, r)
			})
			post(url).want(t, "502 ")
			e.Exec(expire)
			e.prune()
			e.Exec(expire)
			post(url).want(t, "502 ")

			e.Exec(expire)
			e.answer(e.inDoubt()[0])
			e.prune()
			post(url).want(t, "201 refund 2")
			e.wantSteps("debit refund")
		})
	}
}

func (e *env) inDoubt() []admin.Effect {
	e.T.Helper()
	page, err := admin.ListInDoubt(e.T.Context(), e.DB, admin.Paging{})
	harness.Must(e.T, err)
	return page.Items
}

func (e *env) answer(call admin.Effect) {
	e.T.Helper()
	_, err := admin.Resolve(e.T.Context(), e.DB, call.Scope, call.Key, admin.Answer{Outcome: admin.Happened, Result: json.RawMessage(`"sent"`)})
	harness.Must(e.T, err)
}
