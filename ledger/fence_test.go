package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestAStaleAttemptCannotBeginACall(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	ways := []struct {
		reason string
		lose   func(*attempt)
	}{
		{"token_mismatch", func(a *attempt) { a.takeOver() }},
		{"lease_expired", (*attempt).loseJob},
		{"lease_expired", (*attempt).expire},
		{"token_mismatch", rewind},
		{"job_gone", func(a *attempt) { e.Exec("DELETE FROM fencepost.jobs WHERE id = $1", a.claim.JobID) }},
	}
	var p provider
	for _, way := range ways {
		a := e.start()
		harness.Must(t, ledger.Once(a.ctx, "done", func(context.Context, pgx.Tx) error { return nil }))
		way.lose(a)
		// Without cancellation, so that each answer is the database's.
		handler := a.ctx
		a.ctx = context.WithoutCancel(handler)
		harness.WantIs(t, ledger.Once(a.ctx, "new", func(context.Context, pgx.Tx) error { return errBoom }), worker.ErrLeaseLost)
		harness.WantIs(t, ledger.Once(a.ctx, "done", write("stale")), ledger.ErrLeaseLost)
		harness.WantIs(t, p.send(a, "call", nil), ledger.ErrLeaseLost)
		harness.WantIs(t, context.Cause(handler), ledger.ErrLeaseLost)
		harness.WantEqual(t, way.reason+" events", len(e.Logs.Find("stale_write_blocked", "job_id", a.claim.JobID, "reason", way.reason)), 3)
	}
	harness.WantEqual(t, "calls", len(p.calls), 0)
	e.wantEntries()
}

// rewind gives the job to another owner under the same fencing token, as can happen after a restore.
func rewind(a *attempt) {
	a.env.Exec(`UPDATE fencepost.jobs SET lease_token = lease_token - 1
		WHERE id = (SELECT id FROM fencepost.jobs WHERE id = $1 FOR UPDATE)`, a.claim.JobID)
}

func TestTheGateRefusesACommitAfterATakeover(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	for _, level := range levels {
		a := e.start()
		var successor *attempt
		a.at(effect.OnceBeforeCommit, func() {
			a.renew()
			successor = a.takeOver()
		})
		harness.WantIs(t, ledger.Once(a.ctx, "k", write("stale"), ledger.Isolation(level)), ledger.ErrLeaseLost)
		e.Logs.Await(t, "stale_write_blocked", "job_id", a.claim.JobID, "stale_token", 1, "current_token", 2, "reason", "token_mismatch")
		harness.Must(t, ledger.Once(successor.ctx, "k", write("successor"), ledger.Isolation(level)))
	}
	e.wantEntries("successor", "successor", "successor")
}

func TestTheGateTellsOwnersWithOneFencingTokenApart(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	a.at(effect.OnceBeforeCommit, func() { rewind(a) })
	harness.WantIs(t, ledger.Once(a.ctx, "k", write("stale")), ledger.ErrLeaseLost)
	e.wantEntries()
}

func TestTheGateWaitsForATakeoverUnderWay(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	reaper, err := e.DB.Begin(t.Context())
	harness.Must(t, err)
	defer func() { _ = reaper.Rollback(t.Context()) }()
	_, err = maintain.TakeOver(t.Context(), reaper, a.claim)
	harness.Must(t, err)

	result := make(chan error, 1)
	go func() { result <- ledger.Once(a.ctx, "k", write("stale")) }()
	e.awaitWaiterOr(result)
	harness.Must(t, reaper.Commit(t.Context()))
	harness.WantIs(t, testdb.Receive(t, result), ledger.ErrLeaseLost)
	e.wantEntries()
}

func TestTheGateReadsNoClock(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	a.at(effect.OnceBeforeCommit, a.expire)
	harness.Must(t, ledger.Once(a.ctx, "k", write("late")))
	e.wantEntries("late")
}

func TestAnEvictedCallReportsALostLease(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	evict := func(a *attempt) {
		harness.Must(t, store.New(e.DB).EvictClaim(t.Context(), store.EvictClaimParams{ID: a.claim.JobID, LeaseToken: a.claim.LeaseToken}))
		testdb.Await(t, e.DB, `SELECT count(*) = 0 FROM pg_stat_activity
			WHERE datname = current_database() AND application_name LIKE 'fencepost:job:%'`)
	}

	a := e.start()
	harness.WantIs(t, ledger.Once(a.ctx, "in the function", func(ctx context.Context, tx pgx.Tx) error {
		a.expire()
		evict(a)
		return write("stale")(ctx, tx)
	}), ledger.ErrLeaseLost)

	b := e.start()
	b.at(effect.OnceBeforeCommit, func() {
		next := b.takeOver()
		evict(b)
		harness.Must(t, ledger.Once(next.ctx, "at commit", write("successor")))
	})
	harness.WantIs(t, ledger.Once(b.ctx, "at commit", write("stale")), ledger.ErrLeaseLost)

	// A broken connection alone is no lost lease.
	c := e.start()
	c.at(effect.OnceBeforeCommit, func() { evict(c) })
	err := ledger.Once(c.ctx, "owner", write("broken"))
	if err == nil || errors.Is(err, ledger.ErrLeaseLost) {
		t.Errorf("got %v, want the connection's error", err)
	}
	e.wantEntries("successor")
}

func TestAnEvictedIntentIsNotMistakenForItsSuccessors(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	proxy := e.proxied()
	stale := e.start()
	var staleCalls, calls provider
	opened, result := proxy.FreezeReply(faultproxy.Contains("OpenEffect")), make(chan error, 1)
	go func() { result <- staleCalls.send(stale, "call", nil) }()
	testdb.Receive(t, opened)
	testdb.Await(t, e.DB, `SELECT true FROM pg_stat_activity
		WHERE datname = current_database() AND application_name LIKE 'fencepost:job:%' AND state = 'idle in transaction'`)

	next := stale.takeOver()
	harness.Must(t, store.New(e.DB).EvictClaim(t.Context(), store.EvictClaimParams{ID: stale.claim.JobID, LeaseToken: stale.claim.LeaseToken}))
	// The stale attempt wakes to find a first try of its own job under way.
	next.at(effect.ExternalBeforeCall, func() {
		proxy.Thaw()
		harness.WantIs(t, testdb.Receive(t, result), ledger.ErrLeaseLost)
	})
	harness.Must(t, calls.send(next, "call", nil))
	harness.WantEqual(t, "calls by the stale attempt", len(staleCalls.calls), 0)
}

func TestOnceSettlesALostReplyToItsCommit(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	proxy := e.proxied()
	a := e.start()
	lost := proxy.LoseReply(faultproxy.Commits("OpenEffect"))
	v, err := ledger.OnceValue(a.ctx, "k", yield("first", 7))
	testdb.Receive(t, lost)
	harness.Must(t, err)
	harness.WantEqual(t, "value", v, 7)
	e.wantEntries("first")
}

func TestACallGetsPastConnectionsThatWentStaleInThePool(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	proxy := e.proxied()
	a := e.start()
	lost := proxy.LoseReplies(3, faultproxy.Contains("OpenEffect"))
	harness.Must(t, ledger.Once(a.ctx, "k", write("kept")))
	harness.WantEqual(t, "connections lost", len(lost), 3)
	e.wantEntries("kept")
}

func TestADumpIsRestoredPastTheGate(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	harness.Must(t, ledger.Once(a.ctx, "once", write("kept")))
	harness.WantIs(t, p.send(a, "call", errBoom), errBoom)
	a.finish(errBoom) // no row's lease is live any more

	restores := map[string]func() string{
		"--no-owner": func() string { return testdb.URLOf(testdb.Empty(t)) },
		"--data-only": func() string {
			db := testdb.New(t)
			testdb.Exec(t, db, "CREATE TABLE entries (note text); DELETE FROM fencepost.schema_version; DELETE FROM fencepost_migrations")
			return testdb.URLOf(db)
		},
	}
	major := testdb.Value[int](t, e.DB, "SELECT current_setting('server_version_num')::int / 10000")
	for flag, target := range restores {
		dump, url := filepath.Join(t.TempDir(), "dump"), target()
		client(t, e, major, "pg_dump", flag, "--format=custom", "--no-sync", "--file", dump, "--dbname", testdb.URLOf(e.DB))
		client(t, e, major, "pg_restore", "--single-transaction", "--no-owner", "--dbname", url, dump)

		db := testdb.Connect(t, url)
		restored := &env{Env: harness.On(t, db), pool: db, cfg: e.cfg}
		b := restored.resume(a.claim.JobID)
		harness.Must(t, ledger.Once(b.ctx, "once", write("duplicate")))
		harness.Must(t, p.send(b, "call", nil))
		harness.WantEqual(t, "in doubt", p.last().InDoubt, true)
		harness.WantEqual(t, "idempotency key", p.last().IdempotencyKey, p.calls[0].IdempotencyKey)
		b.at(effect.OnceBeforeCommit, b.loseJob)
		harness.WantIs(t, ledger.Once(b.ctx, "new", write("stale")), ledger.ErrLeaseLost)
		restored.wantEntries("kept")
	}
}

// client runs one of PostgreSQL's programs: the server's own if it is on this
// machine, since they must be of its version, and else the one on PATH.
func client(t *testing.T, e *env, major int, name string, args ...string) {
	t.Helper()
	var dir string
	_ = e.DB.QueryRow(t.Context(), "SELECT setting FROM pg_config WHERE name = 'BINDIR'").Scan(&dir) // for superusers only
	for _, program := range []string{filepath.Join(dir, name), name} {
		version, err := exec.CommandContext(t.Context(), program, "--version").Output()
		if err != nil || !strings.Contains(string(version), fmt.Sprintf(") %d", major)) {
			continue
		}
		if out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", name, err, out)
		}
		return
	}
	t.Skipf("this test needs %s of PostgreSQL %d on PATH", name, major)
}
