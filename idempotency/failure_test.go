package idempotency_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

func TestAFailedRequestStoresNothingAndItsRetryResumes(t *testing.T) {
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
	}
	for name, fail := range map[string]http.HandlerFunc{
		"500": status(500), "429": status(429), "401": status(401),
		"409 with Retry-After": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Retry-After", "1")
			w.WriteHeader(http.StatusConflict)
		},
		"panic": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "half")
			panic("broken")
		},
		"panic in a stream": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "half")
			w.(http.Flusher).Flush()
			panic("broken")
		},
		"too long to store": func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, "start")
			fmt.Fprint(w, strings.Repeat("x", 1<<20))
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			url := e.serve(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
				if _, err := step(r.Context(), "debit"); err != nil || e.runs.Load() == 1 {
					fail(w, r)
					return
				}
				refund(w, r)
			})
			if first := post(url); name == "too long to store" {
				harness.WantEqual(t, "the length", len(first.body), 5+1<<20)
			}
			post(url, body("other")).wantProblem(t, http.StatusUnprocessableEntity)
			post(url).want(t, "201 refund 2")
			e.wantSteps("debit refund")
		})
	}
}

func TestAStreamGoesOutAtOnceAndIsStoredWhole(t *testing.T) {
	e := newEnv(t)
	p := newPause()
	url := e.serve(idempotency.Config{}, func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "one ")
		_ = http.NewResponseController(w).Flush()
		p.wait()
		fmt.Fprint(w, "two")
	})
	defer p.resume()
	r, err := http.NewRequest(http.MethodPost, url, nil)
	harness.Must(t, err)
	r.Header = http.Header{"Account": {"ann"}, "Idempotency-Key": {"k1"}}
	res, err := client.Do(r)
	harness.Must(t, err)
	defer func() { _ = res.Body.Close() }()
	post(url, body("")).wantProblem(t, http.StatusConflict)
	p.resume()
	e.Await(`SELECT status = 200 FROM fencepost.requests`)
	post(url, body("")).want(t, "200 one two replayed")
}

func TestAClientHangsUp(t *testing.T) {
	for name, want := range map[string]string{"the handler finishes": "201 refund 1 replayed", "the handler gives up": "201 refund 1"} {
		t.Run(name, func(t *testing.T) {
			e := newEnv(t)
			p := newPause()
			url := e.serve(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
				if p.wait(); name == "the handler gives up" && e.runs.Load() == 1 {
					fmt.Fprint(w, "half")
					<-r.Context().Done()
					return
				}
				refund(w, r)
			})
			ctx, hangUp := context.WithCancel(t.Context())
			first := p.start(t, url, func(r *http.Request) { *r = *r.WithContext(ctx) })
			hangUp()
			harness.WantIs(t, testdb.Receive(t, first).err, context.Canceled)
			p.resume()
			e.Await(`SELECT lease_expires_at IS NULL FROM fencepost.requests`)
			post(url).want(t, want)
		})
	}
}

func TestWithoutTheDatabaseTheHandlerDoesNotRun(t *testing.T) {
	e := newEnv(t)
	pool, proxy := e.ProxiedPool()
	url := e.serveOn(pool, idempotency.Config{}, refund)
	proxy.Close()
	post(url).wantProblem(t, http.StatusServiceUnavailable)
	post(e.serveOn(testdb.Empty(t), idempotency.Config{}, refund)).wantProblem(t, http.StatusServiceUnavailable)
	e.wantRuns(0)
	testdb.Eventually(t, "the hint in the log", func() bool { return strings.Contains(e.Logs.String(), "migrate up") })
}

func TestLostRepliesCostARequestNothing(t *testing.T) {
	e := newEnv(t)
	pool, proxy := e.ProxiedPool()
	url := e.serveOn(pool, idempotency.Config{}, refund)
	claim := proxy.LoseReply(faultproxy.Contains(harness.Query("ClaimRequest")))
	end := proxy.LoseReply(faultproxy.Contains(harness.Query("EndRequest")))
	post(url).want(t, "201 refund 1")
	testdb.Receive(t, claim)
	testdb.Receive(t, end)
	post(url).want(t, "201 refund 1 replayed")
}

func TestNoResponseIsStoredWithoutAnEffectThatAFailoverLost(t *testing.T) {
	e := newEnv(t)
	p := newPause()
	url := e.serve(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		refund(w, r)
		p.wait()
	})
	first := p.start(t, url)
	e.Exec(`DELETE FROM fencepost.side_effects; DELETE FROM steps`)
	p.resume()
	testdb.Receive(t, first).wantProblem(t, http.StatusServiceUnavailable)
	post(url).want(t, "201 refund 2")
}

// The transaction has no tag, so that it is the gate that refuses it and not an eviction.
func TestAServerThatLostItsRequestCanNeitherWriteNorAnswer(t *testing.T) {
	for _, flush := range []bool{false, true} {
		t.Run(fmt.Sprint("flush=", flush), func(t *testing.T) {
			e := newEnv(t)
			p, refused := newPause(), make(chan error, 2)
			stale := e.serve(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
				ctx := ledger.With(context.WithoutCancel(r.Context()), e.DB)
				_, err := step(ctx, "stale", func(tx pgx.Tx) {
					_, _ = tx.Exec(ctx, harness.Untagged)
					p.wait()
				})
				refused <- err
				_, err = step(ctx, "later", func(pgx.Tx) { t.Error("a stale request began a step") })
				refused <- err
				if fmt.Fprint(w, "stale"); flush {
					w.(http.Flusher).Flush()
				}
			})
			first := p.start(t, stale)
			e.takeOver(e.serve(idempotency.Config{}, refund)).want(t, "201 refund 2")
			p.resume()
			harness.WantIs(t, testdb.Receive(t, refused), ledger.ErrLeaseLost)
			harness.WantIs(t, testdb.Receive(t, refused), ledger.ErrLeaseLost)
			testdb.Receive(t, first).wantProblem(t, http.StatusConflict)
			post(stale).want(t, "201 refund 2 replayed")
			e.wantSteps("refund")
		})
	}
}

func TestAStaleServerIsRefusedWhileItsSuccessorRuns(t *testing.T) {
	e := newEnv(t)
	p, refused := newPause(), make(chan error, 1)
	first := p.start(t, e.serve(idempotency.Config{}, func(_ http.ResponseWriter, r *http.Request) {
		_, err := step(context.WithoutCancel(r.Context()), "stale", func(pgx.Tx) { p.wait() })
		refused <- err
	}))
	e.Exec(`UPDATE fencepost.requests SET lease_token = 1`)
	p.resume()
	harness.WantIs(t, testdb.Receive(t, refused), ledger.ErrLeaseLost)
	testdb.Receive(t, first).wantProblem(t, http.StatusConflict)
	e.wantSteps("")
}

func TestATakeoverWaitsForACommitThatHasPassedTheGate(t *testing.T) {
	e := newEnv(t)
	e.Exec(`INSERT INTO fencepost.requests (scope, fingerprint, lease_token, lease_expires_at, expires_at, retention)
		VALUES ('r', '', 7, now(), 'infinity', '1 day')`)
	commit, taker := e.Begin(), e.Begin()
	testdb.Want(t, commit, "true", `SELECT fencepost.lock_caller(1, 7)`)
	_, err := taker.Exec(t.Context(), `SET LOCAL lock_timeout = 1; SELECT fencepost.claim_request('r', '', 8, '1 minute', '1 day')`)
	harness.WantError(t, err, "55P03")
}

func TestEachStatementKnowsARequestByItsToken(t *testing.T) {
	e := newEnv(t)
	e.Exec(`INSERT INTO fencepost.requests (scope, fingerprint, lease_token, lease_expires_at, expires_at, retention)
		VALUES ('r', '', 7, 'infinity', 'infinity', '1 day')`)
	q := store.New(e.DB)
	for _, token := range []int64{8, 7} {
		owns := token == 7
		e.Want(fmt.Sprint(owns), `SELECT fencepost.enter_ledger(0, 1, $1, 1000) IS NOT NULL`, token)
		e.Want(fmt.Sprint(owns), `SELECT fencepost.caller_live(0, 1, $1, NULL)`, token)
		row, err := q.RequestOwner(t.Context(), store.RequestOwnerParams{Scope: "r", LeaseToken: token})
		harness.Must(t, err)
		harness.WantEqual(t, "owned", row.Owned, owns)
		lost, err := q.RenewRequests(t.Context(), store.RenewRequestsParams{LeaseTokens: []int64{token}})
		harness.Must(t, err)
		harness.WantEqual(t, "kept", len(lost) == 0, owns)
		e.Want(fmt.Sprint(owns), `SELECT isfinite(lease_expires_at) FROM fencepost.requests`)
	}
}

func TestALongRequestKeepsItsKeyAlthoughThePoolIsFull(t *testing.T) {
	e := newEnv(t)
	p, cause := newPause(), make(chan error, 1)
	first := p.start(t, e.serveOn(e.Pool(testdb.MaxConns(1)), idempotency.Config{}, func(_ http.ResponseWriter, r *http.Request) {
		_, _ = step(r.Context(), "slow", func(pgx.Tx) {
			p.wait()
			<-r.Context().Done()
		})
		cause <- context.Cause(r.Context())
	}))
	defer p.resume()
	e.Exec(lapse)
	e.Await(`SELECT lease_expires_at > clock_timestamp() FROM fencepost.requests`)
	post(e.serve(idempotency.Config{}, refund)).wantProblem(t, http.StatusConflict)

	// The same renewal tells a handler that it has lost the request.
	e.Exec(`UPDATE fencepost.requests SET lease_token = 1`)
	p.resume()
	harness.WantIs(t, testdb.Receive(t, cause), ledger.ErrLeaseLost)
	testdb.Receive(t, first).wantProblem(t, http.StatusConflict)
}

func TestOnceSQLWorksOutsideJobsBehindTheSameFence(t *testing.T) {
	e := newEnv(t)
	db := stdlib.OpenDB(*e.DB.Config().ConnConfig)
	t.Cleanup(func() { _ = db.Close() })
	once := func(ctx context.Context, name string, inside func(), opts ...ledger.Option) error {
		return ledger.OnceSQL(ctx, db, name, func(ctx context.Context, tx *sql.Tx) error {
			defer inside()
			_, err := tx.ExecContext(ctx, `INSERT INTO steps (name) VALUES ($1)`, name)
			return err
		}, opts...)
	}
	for range 2 {
		harness.Must(t, once(ledger.With(t.Context(), e.DB), "caller", func() {}, ledger.Scope("order:1")))
	}
	p, refused := newPause(), make(chan error, 1)
	first := p.start(t, e.serve(idempotency.Config{}, func(_ http.ResponseWriter, r *http.Request) {
		ctx := context.WithoutCancel(r.Context())
		refused <- errors.Join(once(ctx, "request", func() {}), once(ctx, "stale", p.wait))
	}))
	e.takeOver(e.serve(idempotency.Config{}, refund)).want(t, "201 refund 4")
	p.resume()
	harness.WantIs(t, testdb.Receive(t, refused), ledger.ErrLeaseLost)
	testdb.Receive(t, first).wantProblem(t, http.StatusConflict)
	e.wantSteps("caller request refund")
}

func TestARequestsContextIsFencedOnceItHasEnded(t *testing.T) {
	e := newEnv(t)
	leaked := make(chan context.Context, 1)
	post(e.serve(idempotency.Config{}, func(_ http.ResponseWriter, r *http.Request) { leaked <- context.WithoutCancel(r.Context()) })).want(t, "200 ")
	_, err := step(ledger.With(<-leaked, e.DB), "late")
	harness.WantIs(t, err, ledger.ErrLeaseLost)
}

func TestAnAnswerAboutACallInDoubtIsNotStored(t *testing.T) {
	e := newEnv(t)
	url := e.serve(idempotency.Config{}, func(w http.ResponseWriter, r *http.Request) {
		_, err := ledger.External(r.Context(), "send", func(context.Context, ledger.Call) (string, error) {
			return "", errors.New("timeout")
		}, ledger.AtMostOnce())
		w.WriteHeader(http.StatusAccepted)
		fmt.Fprint(w, errors.Is(err, ledger.ErrInDoubt))
	})
	post(url).want(t, "202 true")
	post(url).want(t, "202 true")
}
