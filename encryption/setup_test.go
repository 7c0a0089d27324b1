package encryption_test

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/encryption"
	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var (
	oldKey   = strings.Repeat("01", 32)
	newKey   = strings.Repeat("02", 32)
	wrongKey = strings.Repeat("03", 32)
)

const secret = "4242-PLANTED"

type card struct{ Number string }

var (
	planted = card{secret}
	pay     = worker.Kind[card]{Name: "pay", MaxAttempts: 1}
)

func keysOf(t testing.TB, keys ...string) *encryption.Keys {
	t.Helper()
	ring, err := encryption.ParseKeyring(strings.Join(keys, ","))
	harness.Must(t, err)
	k, err := encryption.New(t.Context(), ring)
	harness.Must(t, err)
	return k
}

// pool opens a pool as another process would, with a data key of its own. Without keys it is a plain one.
func pool(e *harness.Env, keys ...string) *pgxpool.Pool {
	e.T.Helper()
	if len(keys) == 0 {
		return e.Pool()
	}
	return e.Pool(func(cfg *pgxpool.Config) { keysOf(e.T, keys...).Configure(cfg.ConnConfig) })
}

// drain runs the due jobs of one kind on db.
func drain[T any](e *harness.Env, db *pgxpool.Pool, kind worker.Kind[T], fn func(context.Context, worker.Job[T]) error) {
	e.T.Helper()
	w := harness.NewWorker(e.T, db, worker.Config{Logger: e.Logs.Logger()})
	worker.Handle(w, kind, fn)
	harness.Drain(e.T, w)
}

// wantPlanted is a handler that fails unless it gets the secret.
func wantPlanted(_ context.Context, job worker.Job[card]) error {
	if job.Args != planted {
		return errors.New("the handler got other args")
	}
	return nil
}

func makeDue(e *harness.Env) {
	e.T.Helper()
	e.Exec(`UPDATE fencepost.jobs SET run_at = now() WHERE state = 'queued'`)
}

// remember stores v under a scope, or replays what is there.
func remember(ctx context.Context, scope string, v card) (card, error) {
	return ledger.OnceValue(ctx, "remember", func(context.Context, pgx.Tx) (card, error) { return v, nil },
		ledger.Scope(scope), ledger.Fingerprint(v))
}

// post sends a request with an idempotency key to a handler behind the middleware.
func post(ctx context.Context, e *harness.Env, db *pgxpool.Pool, key, body string, handler http.HandlerFunc) *httptest.ResponseRecorder {
	e.T.Helper()
	wrap, err := idempotency.New(db, idempotency.Config{Caller: func(*http.Request) string { return "shop" }, Logger: e.Logs.Logger()})
	harness.Must(e.T, err)
	r := httptest.NewRequestWithContext(ctx, http.MethodPost, "/cards", strings.NewReader(body))
	r.Header.Set("Idempotency-Key", key)
	w := httptest.NewRecorder()
	wrap(handler).ServeHTTP(w, r)
	return w
}

func answerWithSecret(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Location", "/cards/"+secret)
	_, _ = w.Write([]byte(secret))
}

// dump returns the database as pg_dump prints it. Without the server's pg_dump, it says so and returns every row as text.
func dump(e *harness.Env) string {
	e.T.Helper()
	var bin string
	_ = e.DB.QueryRow(e.T.Context(), `SELECT setting FROM pg_config WHERE name = 'BINDIR'`).Scan(&bin)
	out, err := exec.CommandContext(e.T.Context(), filepath.Join(bin, "pg_dump"), "--data-only", "--dbname", e.URL).Output()
	if err == nil {
		return string(out)
	}
	e.T.Logf("pg_dump was NOT RUN, so the tables are read with SQL: %v", err)
	return testdb.Value[string](e.T, e.DB, `SELECT string_agg(query_to_xml(format('SELECT t::text FROM fencepost.%I t', tablename), false, false, '')::text, '')
		FROM pg_tables WHERE schemaname = 'fencepost'`)
}

// leaks returns the lines of a dump or a log that hold text, as it is, in hex, or in base64 at any offset.
func leaks(in, text string) (lines []string) {
	forms := []string{text, hex.EncodeToString([]byte(text))}
	for skip := range 3 {
		whole := (len(text) - skip) / 3 * 3
		forms = append(forms, base64.StdEncoding.EncodeToString([]byte(text[skip:skip+whole])))
	}
	for line := range strings.Lines(in) {
		for _, form := range forms {
			if strings.Contains(line, form) {
				lines = append(lines, line)
				break
			}
		}
	}
	return lines
}
