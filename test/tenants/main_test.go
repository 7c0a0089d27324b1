// Package tenants_test follows a tag through every package, from the enqueue to its erasure.
package tenants_test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const (
	ada, bob = "customer:1", "customer:2"
	secret   = "s3cr3t-of-customer-1"
)

type env struct {
	*harness.Env
	// calls counts the external calls that were made.
	calls atomic.Int32
}

func newEnv(t *testing.T) *env {
	t.Helper()
	t.Parallel()
	return &env{Env: harness.New(t)}
}

func (e *env) wantTags(id int64, want string) {
	e.T.Helper()
	e.Want(want, `SELECT coalesce(array_to_string(tags, ' '), '') FROM fencepost.jobs WHERE id = $1`, id)
	e.Want(want, `SELECT coalesce(string_agg(tag, ' ' ORDER BY tag), '') FROM fencepost.job_tags WHERE job_id = $1`, id)
}

// charge is an external call in a named scope, which ends as told.
func (e *env) charge(ctx context.Context, scope, result string, err error) (string, error) {
	return ledger.External(ctx, "charge", func(context.Context, ledger.Call) (string, error) {
		e.calls.Add(1)
		return result, err
	}, ledger.Scope(scope))
}

func (e *env) outside(opts ...ledger.WithOption) context.Context {
	return ledger.With(e.T.Context(), e.DB, opts...)
}

// erase erases ada's data, and checks the reasons for what was left.
func (e *env) erase(wantLeft ...string) admin.Erasure {
	e.T.Helper()
	done, err := admin.Erase(e.T.Context(), e.DB, ada)
	harness.Must(e.T, err)
	var left []string
	for _, l := range done.Left {
		left = append(left, l.Reason)
	}
	harness.WantEqual(e.T, "left", fmt.Sprint(left, done.Complete), fmt.Sprint(wantLeft, len(wantLeft) == 0))
	return done
}

// prune deletes a job and its own ledger rows in one statement, as the pruner of every release does.
func (e *env) prune(id int64) {
	e.T.Helper()
	e.Exec(`WITH deleted AS (DELETE FROM fencepost.jobs WHERE id = $1 RETURNING id)
		DELETE FROM fencepost.side_effects WHERE scope = ANY (ARRAY(SELECT 'fencepost.job:' || id FROM deleted))`, id)
}

// newWorker returns a worker without handlers.
func (e *env) newWorker() *worker.Worker {
	return harness.NewWorker(e.T, e.Pool(), worker.Config{PollInterval: 50 * time.Millisecond})
}

// tablesWith names the tables whose part of a pg_dump holds text, as it is or as bytea.
func (e *env) tablesWith(text string) string {
	e.T.Helper()
	var dir string
	_ = e.DB.QueryRow(e.T.Context(), "SELECT setting FROM pg_config WHERE name = 'BINDIR'").Scan(&dir) // for superusers only
	var dump []byte
	var err error
	for _, program := range []string{filepath.Join(dir, "pg_dump"), "pg_dump"} {
		if dump, err = exec.CommandContext(e.T.Context(), program, "--data-only", "--no-sync", "--dbname", e.URL).Output(); err == nil {
			break
		}
	}
	if err != nil {
		e.T.Skipf("NOT RUN: this test needs a pg_dump on PATH that is as new as the server: %v", err)
	}
	var tables []string
	for _, part := range strings.Split(string(dump), "\nCOPY ")[1:] {
		if strings.Contains(part, text) || strings.Contains(part, fmt.Sprintf("%x", text)) {
			tables = append(tables, strings.TrimPrefix(strings.Fields(part)[0], "fencepost."))
		}
	}
	return strings.Join(tables, " ")
}
