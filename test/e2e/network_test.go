package e2e_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

// onPrivateServer returns an Env on a server that no other test uses.
func onPrivateServer(t *testing.T) (*harness.Env, *devdb.Server) {
	t.Helper()
	server, err := devdb.Start(t.Context(), devdb.Options{Private: true, Fast: true})
	harness.Must(t, err)
	t.Cleanup(server.Stop)
	e := harness.On(t, testdb.Connect(t, server.URL))
	e.CreateCharges()
	harness.Must(t, migrations.Up(t.Context(), e.DB))
	return e, server
}

func asRole(name, password string) func(*pgxpool.Config) {
	return func(cfg *pgxpool.Config) { cfg.ConnConfig.User, cfg.ConnConfig.Password = name, password }
}

func TestLongSilenceCancelsTheHandler(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	pool, network := e.ProxiedPool()
	n := e.StartOn(pool, worker.Config{Lease: shortLease}, e.Steered)
	a := e.NextAttempt()
	network.Pause()
	defer network.Resume()

	harness.WantIs(t, a.AwaitCause(), worker.ErrLeaseLost)
	e.Logs.Await(t, "lease_lost", "reason", "lease_unconfirmed")
	testdb.Eventually(t, "Health to fail", func() bool { return n.Health() != nil })
	harness.WantError(t, n.Health(), "cannot use the database")

	network.Blackhole()
	network.Resume()
	harness.WantEqual(t, "the exit", a.Finish(a.Ctx.Err()), "stale")
	e.NextAttempt().Return(nil)
	e.AwaitJob(id, "completed attempt=2 token=2")
	testdb.Eventually(t, "Health to recover", func() bool { return n.Health() == nil })
}

func TestShortSilenceCancelsNothing(t *testing.T) {
	t.Parallel()
	const lease = 2 * keptLease
	e := harness.New(t)
	id := e.Enqueue()
	pool, network := e.ProxiedPool()
	e.StartOn(pool, worker.Config{Lease: lease}, e.Steered)
	a := e.NextAttempt()

	// It costs a whole renewal, and the worker learns of it only from its own deadline.
	network.Blackhole()
	e.Await(`SELECT now() > started_at + $1::interval + '0.5 s' FROM fencepost.jobs`, lease)
	harness.Must(t, context.Cause(a.Ctx))
	e.Logs.Await(t, "database_error", "connection", "renewal")
	harness.WantEqual(t, "the exit", a.Finish(nil), "success")
	e.WantJob(id, "completed attempt=1 token=1")
}

func TestLostCommitReply(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ statement, job, charges string }{
		// Nobody ran the first claim, so it must not cost the job its only attempt.
		"claim":    {harness.Query("Claim"), "completed attempt=1 token=2", "2"},
		"ledger":   {"INSERT INTO charges", "completed attempt=1 token=1", "1"},
		"complete": {harness.Query("Complete"), "completed attempt=1 token=1", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			id := e.Enqueue(worker.MaxAttempts(1))
			pool, network := e.ProxiedPool()
			lost := network.LoseReply(faultproxy.Commits(c.statement))
			e.StartOn(pool, worker.Config{}, harness.Charge)
			testdb.Receive(t, lost)

			harness.WantEqual(t, "the exit", e.Logs.Await(t, "worker_exit").Attrs["reason"].String(), "success")
			e.WantJob(id, c.job)
			e.WantCharges(id, c.charges)
			e.WantNoLog("stale_write_blocked", "lease_lost")
		})
	}

	t.Run("fail", func(t *testing.T) {
		t.Parallel()
		e := harness.New(t)
		id := e.Enqueue()
		pool, network := e.ProxiedPool()
		lost := network.LoseReply(faultproxy.Commits(harness.Query("Fail")))
		e.StartOn(pool, worker.Config{}, e.Steered)
		harness.WantEqual(t, "the exit", e.NextAttempt().Finish(context.Canceled), "error")
		testdb.Receive(t, lost)
		e.NextAttempt().Return(nil)
		e.Await(`SELECT state = 'completed' FROM fencepost.jobs`)
		e.Want("2 1", `SELECT attempt || ' ' || jsonb_array_length(history) FROM fencepost.jobs WHERE id = $1`, id)
	})

	t.Run("enqueue", func(t *testing.T) {
		t.Parallel()
		e := harness.New(t)
		pool, network := e.ProxiedPool()
		var job worker.Enqueued
		enqueue := func(tx pgx.Tx) (err error) {
			job, err = e.Kind.Enqueue(t.Context(), tx, 0, worker.Unique("order 7"))
			return err
		}
		network.LoseReply(faultproxy.Commits())
		if pgx.BeginFunc(t.Context(), pool, enqueue) == nil {
			t.Fatal("the reply to COMMIT arrived")
		}
		first := job.ID
		harness.Must(t, pgx.BeginFunc(t.Context(), pool, enqueue))
		harness.WantEqual(t, "the second try", job, worker.Enqueued{ID: first, Duplicate: true})
		e.Drain(worker.Config{}, harness.Charge)
		e.Want(fmt.Sprint(first), `SELECT string_agg(job_id::text, ' ') FROM charges`)
	})
}

func TestNotificationWakesAnIdleWorker(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	pool, network := e.ProxiedPool()
	e.StartOn(pool, worker.Config{PollInterval: time.Hour}, harness.Succeed)

	// An idle worker polls a few more times, ever more rarely. A job that a poll
	// finds is scanned and then claimed; one that is announced is claimed at once.
	var scanned, announced atomic.Bool
	network.LoseReply(func(trip faultproxy.Trip) bool {
		if faultproxy.Contains(harness.Query("ScanHeads"))(trip) {
			scanned.Store(true)
		} else if faultproxy.Contains(harness.Query("Claim"))(trip) && !scanned.Load() {
			announced.Store(true)
		}
		return false // only watches
	})
	for range 5 {
		since := testdb.Value[time.Time](t, e.DB, `SELECT now()`)
		e.Await(`SELECT now() > $1::timestamptz + interval '1 s'`, since)
		scanned.Store(false)
		announced.Store(false)
		e.AwaitJob(e.Enqueue(), "completed attempt=1 token=1")
		if announced.Load() {
			return
		}
	}
	t.Fatal("every job waited for a poll")
}

func TestSilentListenSocket(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	pool, network := e.ProxiedPool()
	e.StartOn(pool, worker.Config{}, harness.Succeed)
	testdb.Eventually(t, "LISTEN", func() bool { return network.Blackhole("LISTEN") > 0 })
	e.AwaitJob(e.Enqueue(), "completed attempt=1 token=1")
	harness.WantEqual(t, "LISTENs, so polling found the job", network.Executed("LISTEN"), 1)
}

func TestSilentListenSocketIsReplaced(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	pool, network := e.ProxiedPool()
	e.StartOn(pool, worker.Config{Lease: shortLease}, harness.Succeed)
	testdb.Eventually(t, "LISTEN", func() bool { return network.Blackhole("LISTEN") > 0 })
	before := network.Executed("LISTEN")
	testdb.Eventually(t, "another LISTEN", func() bool { return network.Executed("LISTEN") > before })
}

func TestEveryLoopResumesAfterAHungQuery(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Claim", "Complete", "ScanHeads", "Reap", "Heartbeat"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			pool, network := e.ProxiedPool()
			n := e.StartOn(pool, worker.Config{Lease: shortLease}, harness.Charge)
			hung := network.FreezeReply(faultproxy.Contains(harness.Query(name)))
			e.Enqueue()
			e.LeaseToDeadWorker(e.Enqueue(worker.Delay(time.Hour)), 0)
			testdb.Receive(t, hung)

			hungAt := testdb.Value[time.Time](t, e.DB, `SELECT now()`)
			e.Enqueue()
			e.Await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)
			e.Await(`SELECT seen_at > $1 FROM fencepost.workers`, hungAt)
			e.Want("3 3", `SELECT count(*) || ' ' || count(DISTINCT job_id) FROM charges`)
			e.Logs.Await(t, "database_error", "connection", "control")
			harness.Must(t, n.Stop())
		})
	}
}

// readOnlyWhile makes the connections that are dialled while demoted is set read-only for good.
func readOnlyWhile(demoted *atomic.Bool) func(*pgxpool.Config) {
	return func(cfg *pgxpool.Config) {
		cfg.BeforeConnect = func(_ context.Context, conn *pgx.ConnConfig) error {
			conn.RuntimeParams["default_transaction_read_only"] = fmt.Sprint(demoted.Load())
			return nil
		}
	}
}

func TestReadOnlyServerIsUnhealthyAlthoughReadsSucceed(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	var demoted atomic.Bool
	pool, network := e.ProxiedPool(readOnlyWhile(&demoted))
	n := e.StartOn(pool, worker.Config{Lease: shortLease}, harness.Succeed)
	demoted.Store(true)
	network.Reset()
	testdb.Eventually(t, "Health to name the cause", func() bool { return strings.Contains(fmt.Sprint(n.Health()), "25006") })
	reads := network.Executed(harness.Query("DueMaintenance"))
	testdb.Eventually(t, "more reads", func() bool {
		harness.WantError(t, n.Health(), "cannot use the database")
		return network.Executed(harness.Query("DueMaintenance")) > reads+10
	})
	demoted.Store(false)
	testdb.Eventually(t, "Health to recover", func() bool { return n.Health() == nil })
}

func TestReadOnlyConnectionsAreReplaced(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	var demoted atomic.Bool
	pool, network := e.ProxiedPool(readOnlyWhile(&demoted))
	id := e.Enqueue()
	n := e.StartOn(pool, worker.Config{Lease: 10 * shortLease}, e.Steered)
	a := e.NextAttempt()

	demoted.Store(true)
	began, dialled := time.Now(), network.Stats().Connections
	network.Reset()
	harness.Must(t, pool.Ping(t.Context())) // leaves a read-only connection for Once to find
	waiting := e.Enqueue()
	testdb.Eventually(t, "Health to name the cause", func() bool { return strings.Contains(fmt.Sprint(n.Health()), "25006") })
	testdb.Eventually(t, "several tries", func() bool { return network.Stats().Connections > dialled+15 })
	if dials, most := network.Stats().Connections-dialled, 10+int(50*time.Since(began).Seconds()); dials > most {
		t.Fatalf("%d dials in %s is a busy loop", dials, time.Since(began))
	}

	// Connections that are open by now stay read-only.
	demoted.Store(false)
	harness.Must(t, a.Charge())
	harness.WantEqual(t, "the exit", a.Finish(nil), "success")
	e.WantJob(id, "completed attempt=1 token=1")
	e.NextAttempt().Return(nil)
	e.AwaitJob(waiting, "completed attempt=1 token=1")
	testdb.Eventually(t, "Health to recover", func() bool { return n.Health() == nil })
}

func TestWorkerOutlastsARestartAndACrash(t *testing.T) {
	t.Parallel()
	e, server := onPrivateServer(t)
	pool := e.Pool()
	n := e.StartOn(pool, worker.Config{}, e.Steered)

	for _, down := range []func(context.Context) error{server.Shutdown, server.Crash} {
		e.EnqueueMany(2)
		finished, interrupted := e.NextAttempt(), e.NextAttempt()
		harness.Must(t, finished.Charge())
		commit := interrupted.HoldCharge()
		harness.Must(t, down(t.Context()))
		finished.Return(nil)
		testdb.Eventually(t, "Health to fail", func() bool { return n.Health() != nil })
		if testdb.Receive(t, commit()) == nil {
			t.Fatal("Once returned nil although the server was down")
		}

		harness.Must(t, server.Resume(t.Context()))
		e.DB.Reset()
		e.AwaitJob(finished.ID, "completed attempt=1 token=1")
		harness.Must(t, interrupted.Charge())
		harness.WantEqual(t, "the exit", interrupted.Finish(nil), "success")
		e.WantCharges(finished.ID, "1")
		e.WantCharges(interrupted.ID, "1")
		testdb.Eventually(t, "Health to recover", func() bool { return n.Health() == nil })
	}
	e.Logs.Await(t, "database_error")
	if password := pool.Config().ConnConfig.Password; password == "" || strings.Contains(e.Logs.String(), password) {
		t.Fatal("the server has no password, or the log holds it")
	}
}
