package workflow_test

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

func TestMain(m *testing.M) {
	if url := os.Getenv(doomedEnv); url != "" {
		panic(workUntilKilled(url))
	}
	testdb.Main(m)
}

var (
	paid    = workflow.Signal[int]{Name: "paid"}
	stopped = workflow.Signal[string]{Name: "stopped"}
	child   = worker.Kind[int]{Name: "child", Retry: retry.Constant(time.Millisecond)}
	errBoom = errors.New("boom")
)

// env is a database with a worker that has not started. Its parent kind is Env.Kind.
type env struct {
	*harness.Env
	w *worker.Worker

	mu    sync.Mutex
	notes []string
}

func newEnv(t *testing.T) *env {
	t.Helper()
	t.Parallel()
	e := &env{Env: harness.New(t)}
	e.Exec(`CREATE TABLE entries (id serial, note text NOT NULL)`)
	return e
}

// handle gives the env a new worker, which runs Env.Kind with fn.
func (e *env) handle(fn harness.Handler) { e.w = e.Worker(e.Pool(), worker.Config{}, fn) }

func (e *env) drain() {
	e.T.Helper()
	harness.Drain(e.T, e.w)
}

// note records something that a handler saw.
func (e *env) note(text string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.notes = append(e.notes, text)
}

func (e *env) wantNotes(want string) {
	e.T.Helper()
	e.mu.Lock()
	defer e.mu.Unlock()
	harness.WantEqual(e.T, "the handlers' notes", strings.Join(e.notes, "; "), want)
}

// write is a step that adds its key to the table entries.
func write(ctx context.Context, key string, opts ...ledger.Option) error {
	return ledger.Once(ctx, key, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO entries (note) VALUES ($1)`, key)
		return err
	}, opts...)
}

func (e *env) wantEntries(want string) {
	e.T.Helper()
	e.Want(want, `SELECT coalesce(string_agg(note, ' ' ORDER BY id), '') FROM entries`)
}

const isWaiting = `SELECT state = 'queued' AND suspended_token = fencing_token AND run_at > now() + interval '1 minute' FROM fencepost.jobs WHERE id = $1`

func (e *env) wantWaiting(id int64) {
	e.T.Helper()
	e.Want("true", isWaiting, id)
}

// skip moves every deadline, and every job that waits for one, earlier by d.
func (e *env) skip(d time.Duration) {
	e.T.Helper()
	e.Exec(`WITH w AS (UPDATE fencepost.waits SET deadline = deadline - $1::interval)
		UPDATE fencepost.jobs SET run_at = run_at - $1::interval - interval '10 seconds' WHERE state = 'queued'`, d)
}

func (e *env) send(db worker.DB, topic string, payload int, want workflow.Sent) {
	e.T.Helper()
	sent, err := paid.Send(e.T.Context(), db, topic, payload)
	harness.Must(e.T, err)
	harness.WantEqual(e.T, "sent", sent, want)
}

func (e *env) cancel(id int64) {
	e.T.Helper()
	harness.Must(e.T, admin.Cancel(e.T.Context(), e.DB, id, "by the test"))
}

func (e *env) retry(id int64) error { return admin.Retry(e.T.Context(), e.DB, id, "") }
