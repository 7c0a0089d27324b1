package idempotency_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

// child, if a test file sets it, runs in place of the tests in a process that has childEnv.
var child func(args []string) error

const childEnv = "FENCEPOST_TEST_CHILD"

func TestMain(m *testing.M) {
	if os.Getenv(childEnv) != "" {
		log.Fatal(child(os.Args[1:]))
	}
	testdb.Main(m)
}

// env is a database with a table of the steps that have committed.
type env struct {
	*harness.Env
	// runs counts the calls of the handlers behind serve.
	runs atomic.Int32
}

func newEnv(t *testing.T) *env {
	t.Helper()
	t.Parallel()
	e := &env{Env: harness.New(t)}
	e.Exec(`CREATE TABLE steps (id serial, name text)`)
	return e
}

func account(r *http.Request) string { return r.Header.Get("Account") }

// serve starts a server on a pool of its own, and returns its URL.
func (e *env) serve(cfg idempotency.Config, h http.HandlerFunc) string {
	return e.serveOn(e.Pool(), cfg, h)
}

func (e *env) serveOn(pool *pgxpool.Pool, cfg idempotency.Config, h http.HandlerFunc) string {
	cfg.Caller, cfg.Logger = account, e.Logs.Logger()
	wrap, err := idempotency.New(pool, cfg)
	harness.Must(e.T, err)
	server := httptest.NewUnstartedServer(wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		e.runs.Add(1)
		h(w, r)
	})))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.Start()
	e.T.Cleanup(server.Close)
	return server.URL
}

func (e *env) wantSteps(want string) {
	e.T.Helper()
	e.Want(want, `SELECT coalesce(string_agg(name, ' ' ORDER BY id), '') FROM steps`)
}

func (e *env) wantRuns(want int32) {
	e.T.Helper()
	harness.WantEqual(e.T, "runs of the handler", e.runs.Load(), want)
}

const lapse = `UPDATE fencepost.requests SET lease_expires_at = now() WHERE lease_expires_at IS NOT NULL`

// takeOver retries, and makes the lease run out until that is not refused.
func (e *env) takeOver(url string) (got reply) {
	e.T.Helper()
	testdb.Eventually(e.T, "a takeover", func() bool {
		e.Exec(lapse)
		got = post(url)
		return got.status != http.StatusConflict
	})
	return got
}

// step commits a row once, and calls inside before the commit.
func step(ctx context.Context, name string, inside ...func(pgx.Tx)) (int, error) {
	return ledger.OnceValue(ctx, name, func(ctx context.Context, tx pgx.Tx) (id int, err error) {
		err = tx.QueryRow(ctx, `INSERT INTO steps (name) VALUES ($1) RETURNING id`, name).Scan(&id)
		for _, f := range inside {
			f(tx)
		}
		return id, err
	})
}

func refund(w http.ResponseWriter, r *http.Request) {
	id, err := step(r.Context(), "refund")
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprint(w, "refund ", id)
}

// pause holds a handler whatever becomes of its context.
type pause struct {
	reached, release chan struct{}
	resume           func()
}

func newPause() *pause {
	p := &pause{reached: make(chan struct{}, 100), release: make(chan struct{})}
	p.resume = sync.OnceFunc(func() { close(p.release) })
	return p
}

func (p *pause) wait() {
	p.reached <- struct{}{}
	<-p.release
}

// start posts, and returns once the handler waits.
func (p *pause) start(t testing.TB, url string, opts ...option) <-chan reply {
	t.Helper()
	t.Cleanup(p.resume)
	done := postLater(url, opts...)
	testdb.Receive(t, p.reached)
	return done
}

type option func(*http.Request)

func header(name string, values ...string) option {
	return func(r *http.Request) { r.Header[name] = values }
}

func key(values ...string) option { return header("Idempotency-Key", values...) }

func method(m string) option { return func(r *http.Request) { r.Method = m } }

// body sends s without declaring its length.
func body(s string) option {
	return func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(strings.NewReader(s)), -1 }
}

type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

// On a connection that was used before, net/http would resend a failed request by itself.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

func post(url string, opts ...option) reply {
	r, err := http.NewRequest(http.MethodPost, url, strings.NewReader(`{"cents":5}`))
	if err != nil {
		return reply{err: err}
	}
	r.Header = http.Header{"Account": {"ann"}, "Idempotency-Key": {"k1"}}
	for _, opt := range opts {
		opt(r)
	}
	res, err := client.Do(r)
	if err != nil {
		return reply{err: err}
	}
	data, err := io.ReadAll(res.Body)
	return reply{res.StatusCode, res.Header, string(data), errors.Join(err, res.Body.Close())}
}

func postLater(url string, opts ...option) <-chan reply {
	done := make(chan reply, 1)
	go func() { done <- post(url, opts...) }()
	return done
}

// want checks the reply as in "201 refund 1", with " replayed" after a replay.
func (r reply) want(t testing.TB, want string) {
	t.Helper()
	harness.Must(t, r.err)
	got := fmt.Sprint(r.status, " ", strings.TrimSpace(r.body))
	if r.header.Get("Idempotent-Replayed") == "true" {
		got += " replayed"
	}
	harness.WantEqual(t, "the reply", got, want)
}

func (r reply) wantProblem(t testing.TB, status int) {
	t.Helper()
	harness.Must(t, r.err)
	retry := status == http.StatusConflict || status == http.StatusServiceUnavailable
	if r.status != status || r.header.Get("Content-Type") != "application/problem+json" ||
		!strings.Contains(r.body, fmt.Sprintf(`"status":%d`, status)) || retry != (r.header.Get("Retry-After") != "") {
		t.Fatalf("got %+v, want a problem with the status %d", r, status)
	}
}
