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
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

// privateScene is on a server that no other test uses.
func privateScene(t *testing.T) (*scene, *devdb.Server) {
	t.Helper()
	server, err := devdb.Start(t.Context(), devdb.Options{Private: true, Fast: true})
	must(t, err)
	t.Cleanup(server.Stop)
	s := sceneAt(t, server.URL)
	must(t, migrations.Up(t.Context(), s.db))
	return s, server
}

func asRole(name, password string) func(*pgxpool.Config) {
	return func(cfg *pgxpool.Config) { cfg.ConnConfig.User, cfg.ConnConfig.Password = name, password }
}

func TestLongSilenceCancelsTheHandler(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	pool, network := s.proxied()
	n := s.startOn(pool, worker.Config{Lease: shortLease}, s.puppet)
	a := s.next()
	network.Pause()
	defer network.Resume()

	wantIs(t, a.cause(), worker.ErrLeaseLost)
	s.logs.Await(t, "lease_lost", "reason", "lease_unconfirmed")
	testdb.Eventually(t, "Health to fail", func() bool { return n.Health() != nil })
	wantError(t, n.Health(), "cannot use the database")

	network.Blackhole()
	network.Resume()
	wantEqual(t, "the exit", s.end(a, a.ctx.Err()), "stale")
	s.next().result <- nil
	s.awaitJob(id, "completed attempt=2 token=2")
	testdb.Eventually(t, "Health to recover", func() bool { return n.Health() == nil })
}

func TestShortSilenceCancelsNothing(t *testing.T) {
	t.Parallel()
	const lease = 2 * keptLease
	s := newScene(t)
	id := s.enqueue()
	pool, network := s.proxied()
	s.startOn(pool, worker.Config{Lease: lease}, s.puppet)
	a := s.next()

	// It costs a whole renewal, and the worker learns of it only from its own deadline.
	network.Blackhole()
	s.await(`SELECT now() > started_at + $1::interval + '0.5 s' FROM fencepost.jobs`, lease)
	must(t, context.Cause(a.ctx))
	s.logs.Await(t, "database_error", "connection", "renewal")
	wantEqual(t, "the exit", s.end(a, nil), "success")
	s.wantJob(id, "completed attempt=1 token=1")
}

func TestLostCommitReply(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ statement, job, charges string }{
		// Nobody ran the first claim, so it must not cost the job its only attempt.
		"claim":    {query("Claim"), "completed attempt=1 token=2", "2"},
		"ledger":   {"INSERT INTO charges", "completed attempt=1 token=1", "1"},
		"complete": {query("Complete"), "completed attempt=1 token=1", "1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			id := s.enqueue(worker.MaxAttempts(1))
			pool, network := s.proxied()
			lost := network.LoseReply(faultproxy.Commits(c.statement))
			s.startOn(pool, worker.Config{}, charge)
			testdb.Receive(t, lost)

			wantEqual(t, "the exit", s.logs.Await(t, "worker_exit").Attrs["reason"].String(), "success")
			s.wantJob(id, c.job)
			s.wantCharges(id, c.charges)
			s.wantNoLog("stale_write_blocked", "lease_lost")
		})
	}

	t.Run("fail", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		id := s.enqueue()
		pool, network := s.proxied()
		lost := network.LoseReply(faultproxy.Commits(query("Fail")))
		s.startOn(pool, worker.Config{}, s.puppet)
		wantEqual(t, "the exit", s.end(s.next(), context.Canceled), "error")
		testdb.Receive(t, lost)
		s.next().result <- nil
		s.await(`SELECT state = 'completed' FROM fencepost.jobs`)
		s.want("2 1", `SELECT attempt || ' ' || jsonb_array_length(history) FROM fencepost.jobs WHERE id = $1`, id)
	})

	t.Run("enqueue", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		pool, network := s.proxied()
		var job worker.Enqueued
		enqueue := func(tx pgx.Tx) (err error) {
			job, err = s.kind.Enqueue(t.Context(), tx, 0, worker.Unique("order 7"))
			return err
		}
		network.LoseReply(faultproxy.Commits())
		if pgx.BeginFunc(t.Context(), pool, enqueue) == nil {
			t.Fatal("the reply to COMMIT arrived")
		}
		first := job.ID
		must(t, pgx.BeginFunc(t.Context(), pool, enqueue))
		wantEqual(t, "the second try", job, worker.Enqueued{ID: first, Duplicate: true})
		s.drain(worker.Config{}, charge)
		s.want(fmt.Sprint(first), `SELECT string_agg(job_id::text, ' ') FROM charges`)
	})
}

func TestNotificationWakesAnIdleWorker(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	pool, network := s.proxied()
	s.startOn(pool, worker.Config{PollInterval: time.Hour}, succeed)

	// An idle worker polls a few more times, ever more rarely. A job that a poll
	// finds is surveyed and then claimed; one that is announced is claimed at once.
	var surveyed, announced atomic.Bool
	network.LoseReply(func(trip faultproxy.Trip) bool {
		if faultproxy.Contains(query("Survey"))(trip) {
			surveyed.Store(true)
		} else if faultproxy.Contains(query("Claim"))(trip) && !surveyed.Load() {
			announced.Store(true)
		}
		return false // only watches
	})
	for range 5 {
		since := testdb.Value[time.Time](t, s.db, `SELECT now()`)
		s.await(`SELECT now() > $1::timestamptz + interval '1 s'`, since)
		surveyed.Store(false)
		announced.Store(false)
		s.awaitJob(s.enqueue(), "completed attempt=1 token=1")
		if announced.Load() {
			return
		}
	}
	t.Fatal("every job waited for a poll")
}

func TestSilentListenSocket(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	pool, network := s.proxied()
	s.startOn(pool, worker.Config{}, succeed)
	testdb.Eventually(t, "LISTEN", func() bool { return network.Blackhole("LISTEN") > 0 })
	s.awaitJob(s.enqueue(), "completed attempt=1 token=1")
	wantEqual(t, "LISTENs, so polling found the job", network.Executed("LISTEN"), 1)
}

func TestSilentListenSocketIsReplaced(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	pool, network := s.proxied()
	s.startOn(pool, worker.Config{Lease: shortLease}, succeed)
	testdb.Eventually(t, "LISTEN", func() bool { return network.Blackhole("LISTEN") > 0 })
	before := network.Executed("LISTEN")
	testdb.Eventually(t, "another LISTEN", func() bool { return network.Executed("LISTEN") > before })
}

func TestEveryLoopResumesAfterAHungQuery(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Claim", "Complete", "Survey", "Reap", "Heartbeat"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			pool, network := s.proxied()
			n := s.startOn(pool, worker.Config{Lease: shortLease}, charge)
			hung := network.FreezeReply(faultproxy.Contains(query(name)))
			s.enqueue()
			s.orphan(s.enqueue(worker.Delay(time.Hour)), 0)
			testdb.Receive(t, hung)

			hungAt := testdb.Value[time.Time](t, s.db, `SELECT now()`)
			s.enqueue()
			s.await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)
			s.await(`SELECT seen_at > $1 FROM fencepost.workers`, hungAt)
			s.want("3 3", `SELECT count(*) || ' ' || count(DISTINCT job_id) FROM charges`)
			s.logs.Await(t, "database_error", "connection", "control")
			must(t, n.stop())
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
	s := newScene(t)
	var demoted atomic.Bool
	pool, network := s.proxied(readOnlyWhile(&demoted))
	n := s.startOn(pool, worker.Config{Lease: shortLease}, succeed)
	demoted.Store(true)
	network.Reset()
	testdb.Eventually(t, "Health to name the cause", func() bool { return strings.Contains(fmt.Sprint(n.Health()), "25006") })
	reads := network.Executed(query("Chores"))
	testdb.Eventually(t, "more reads", func() bool {
		wantError(t, n.Health(), "cannot use the database")
		return network.Executed(query("Chores")) > reads+10
	})
	demoted.Store(false)
	testdb.Eventually(t, "Health to recover", func() bool { return n.Health() == nil })
}

func TestReadOnlyConnectionsAreReplaced(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	var demoted atomic.Bool
	pool, network := s.proxied(readOnlyWhile(&demoted))
	id := s.enqueue()
	n := s.startOn(pool, worker.Config{Lease: 10 * shortLease}, s.puppet)
	a := s.next()

	demoted.Store(true)
	began, dialled := time.Now(), network.Stats().Connections
	network.Reset()
	must(t, pool.Ping(t.Context())) // leaves a read-only connection for Once to find
	waiting := s.enqueue()
	testdb.Eventually(t, "Health to name the cause", func() bool { return strings.Contains(fmt.Sprint(n.Health()), "25006") })
	testdb.Eventually(t, "several tries", func() bool { return network.Stats().Connections > dialled+15 })
	if dials, most := network.Stats().Connections-dialled, 10+int(50*time.Since(began).Seconds()); dials > most {
		t.Fatalf("%d dials in %s is a busy loop", dials, time.Since(began))
	}

	// Connections that are open by now stay read-only.
	demoted.Store(false)
	must(t, a.charge())
	wantEqual(t, "the exit", s.end(a, nil), "success")
	s.wantJob(id, "completed attempt=1 token=1")
	s.next().result <- nil
	s.awaitJob(waiting, "completed attempt=1 token=1")
	testdb.Eventually(t, "Health to recover", func() bool { return n.Health() == nil })
}

func TestWorkerOutlastsARestartAndACrash(t *testing.T) {
	t.Parallel()
	s, server := privateScene(t)
	pool := s.pool()
	n := s.startOn(pool, worker.Config{}, s.puppet)

	for _, down := range []func(context.Context) error{server.Shutdown, server.Crash} {
		s.enqueueMany(2)
		finished, interrupted := s.next(), s.next()
		must(t, finished.charge())
		commit := interrupted.hold()
		must(t, down(t.Context()))
		finished.result <- nil
		testdb.Eventually(t, "Health to fail", func() bool { return n.Health() != nil })
		if testdb.Receive(t, commit()) == nil {
			t.Fatal("Once returned nil although the server was down")
		}

		must(t, server.Resume(t.Context()))
		s.db.Reset()
		s.awaitJob(finished.ID, "completed attempt=1 token=1")
		must(t, interrupted.charge())
		wantEqual(t, "the exit", s.end(interrupted, nil), "success")
		s.wantCharges(finished.ID, "1")
		s.wantCharges(interrupted.ID, "1")
		testdb.Eventually(t, "Health to recover", func() bool { return n.Health() == nil })
	}
	s.logs.Await(t, "database_error")
	if password := pool.Config().ConnConfig.Password; password == "" || strings.Contains(s.logs.String(), password) {
		t.Fatal("the server has no password, or the log holds it")
	}
}
