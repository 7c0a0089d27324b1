// Package fencepost_test checks the promises of docs/guarantees.md, with real
// workers on a real PostgreSQL.
package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestP1JobExistsExactlyWhenItsTransactionCommits(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.start(worker.Config{}, charge)
	enqueueIn := func(tx pgx.Tx) int64 {
		job, err := s.kind.Enqueue(t.Context(), tx, 0)
		must(t, err)
		return job.ID
	}
	slow, undone, broken := s.begin(), s.begin(), s.begin()
	late := enqueueIn(slow)
	enqueueIn(undone)
	enqueueIn(broken)

	// The worker moves past all three while they are uncommitted.
	s.awaitJob(s.enqueue(), "completed attempt=1 token=1")
	s.want("1", `SELECT count(*) FROM fencepost.jobs`)

	must(t, undone.Rollback(t.Context()))
	must(t, broken.Conn().Close(t.Context()))
	must(t, slow.Commit(t.Context()))
	s.awaitJob(late, "completed attempt=1 token=1")
	s.want("2 2", `SELECT count(*) || ' ' || (SELECT count(*) FROM charges) FROM fencepost.jobs`)
}

func TestP2OneOwnerUntilTheLeaseEnds(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	held := s.enqueue()
	s.start(deaf, s.puppet)
	owner := s.next()

	var runs [500]atomic.Int32
	for range 4 {
		s.start(worker.Config{Concurrency: 7}, func(_ context.Context, job intJob) error {
			runs[job.Args].Add(1)
			return nil
		})
	}
	// A reaper that has recovered this job has passed over the held one.
	orphan := s.enqueue(worker.MaxAttempts(1), worker.Delay(time.Hour))
	s.orphan(orphan, 0)
	s.enqueueMany(len(runs))
	s.await(`SELECT count(*) = $1 FROM fencepost.jobs WHERE state = 'completed'`, len(runs))
	s.awaitJob(orphan, "dead attempt=1 token=1")

	for i := range runs {
		wantEqual(t, fmt.Sprint("runs of job ", i), runs[i].Load(), 1)
	}
	s.want("1", `SELECT max(fencing_token) FROM fencepost.jobs`)
	s.wantJob(held, "running attempt=1 token=1")
	wantEqual(t, "the owner's exit", s.end(owner, nil), "success")
}

func TestP3StaleWorkerChangesNothing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *scene, *attempt){
		"wakes after the takeover":    staleAfterTakeover,
		"wakes inside Once":           staleInsideOnce,
		"commits during the takeover": commitDuringTakeover,
		"takeover during the commit":  takeoverDuringCommit,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			s.enqueue()
			s.start(deaf, s.puppet)
			test(t, s, s.next())
		})
	}
}

func staleAfterTakeover(t *testing.T, s *scene, stale *attempt) {
	s.start(deaf, s.puppet)
	s.expire(stale.ID)
	successor := s.next()

	wantIs(t, stale.charge(), ledger.ErrLeaseLost)
	wantEqual(t, "the stale exit", s.end(stale, nil), "stale")
	s.wantJob(stale.ID, "running attempt=2 token=2")
	s.want("0", `SELECT count(*) FROM fencepost.side_effects`)

	must(t, successor.charge())
	wantEqual(t, "the successor's exit", s.end(successor, nil), "success")
	s.wantCharges(stale.ID, "2")
}

func staleInsideOnce(t *testing.T, s *scene, stale *attempt) {
	commit := stale.hold(untagged)
	s.start(deaf, s.puppet)
	s.expire(stale.ID)
	successor := s.next()

	wantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
	s.wantCharges(stale.ID, "")
	s.want("0", `SELECT count(*) FROM fencepost.side_effects`)
	s.wantNoLog("transaction_evicted")

	must(t, successor.charge())
	s.wantCharges(stale.ID, "2")
}

// The gate has to wait for a takeover that has not committed, and then refuse.
func commitDuringTakeover(t *testing.T, s *scene, stale *attempt) {
	commit := stale.hold(untagged)
	takeover := s.begin()
	testdb.Exec(t, takeover, `UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 ms'`)
	reaped, err := store.New(takeover).Reap(t.Context(), 1)
	must(t, err)
	wantEqual(t, "jobs reaped", len(reaped), 1)

	result := commit()
	testdb.Eventually(t, "the commit to wait or end", func() bool {
		return len(result) > 0 || testdb.Value[bool](t, s.db, `SELECT EXISTS (
			SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'untagged' AND wait_event_type = 'Lock')`)
	})
	must(t, takeover.Commit(t.Context()))
	wantIs(t, testdb.Receive(t, result), ledger.ErrLeaseLost)
	s.wantCharges(stale.ID, "")
}

// A commit that has passed the gate keeps the job until it is done.
func takeoverDuringCommit(t *testing.T, s *scene, owner *attempt) {
	finish := s.stallAfterGate(owner)
	s.expire(owner.ID)
	reaped, err := store.New(s.db).Reap(t.Context(), 1)
	must(t, err)
	wantEqual(t, "jobs reaped during the commit", len(reaped), 0)
	s.wantJob(owner.ID, "running attempt=1 token=1")

	must(t, finish())
	s.drain(worker.Config{}, charge)
	s.wantJob(owner.ID, "completed attempt=2 token=2")
	s.wantCharges(owner.ID, "1")
}

// stallAfterGate charges, and stops the COMMIT in a deferred trigger that runs
// after the gate. finish lets it go on, and returns what Once did.
func (s *scene) stallAfterGate(a *attempt) (finish func() error) {
	s.t.Helper()
	s.exec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON charges DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()`)
	barrier := s.begin()
	testdb.Exec(s.t, barrier, `SELECT pg_advisory_xact_lock(1)`)
	result := a.hold(untagged)()
	s.awaitBlocked(barrier)
	return func() error {
		must(s.t, barrier.Rollback(s.t.Context()))
		return testdb.Receive(s.t, result)
	}
}

func TestP4OnceCommitsOnceAcrossCrashesRetriesAndTakeovers(t *testing.T) {
	t.Parallel()
	const jobs, faultyAttempts = 60, 2
	s := newScene(t)
	s.enqueueMany(jobs)
	expire := func(job intJob) error {
		_, err := s.db.Exec(t.Context(), `UPDATE fencepost.jobs SET lease_expires_at = now() WHERE id = $1 AND fencing_token = $2 AND state = 'running'`,
			job.ID, job.FencingToken)
		return err
	}
	errStaged := errors.New("staged")
	// Each fault strikes inside Once or after it.
	faults := []func(context.Context, intJob, pgx.Tx) error{
		func(context.Context, intJob, pgx.Tx) error { return errStaged },
		func(context.Context, intJob, pgx.Tx) error { panic(errStaged) },
		func(ctx context.Context, job intJob, _ pgx.Tx) error {
			if err := expire(job); err != nil {
				return err
			}
			<-ctx.Done()
			return ctx.Err()
		},
		func(ctx context.Context, _ intJob, tx pgx.Tx) error {
			if tx != nil {
				return errors.Join(errStaged, tx.Conn().Close(ctx))
			}
			return errStaged
		},
	}
	var struck [4][2]atomic.Int32
	var acknowledged [jobs]atomic.Int64 // the token of the first call that returned nil

	handle := func(ctx context.Context, job intJob) error {
		random := rand.New(rand.NewPCG(uint64(job.Args), uint64(job.Attempt)))
		fault, when := random.IntN(len(faults)), random.IntN(2)
		strike := func(now int, tx pgx.Tx) error {
			if job.Attempt > faultyAttempts || when != now {
				return nil
			}
			struck[fault][when].Add(1)
			return faults[fault](ctx, job, tx)
		}
		if err := ledger.Once(ctx, "charge", func(ctx context.Context, tx pgx.Tx) error {
			return errors.Join(insertCharge(job)(ctx, tx), strike(0, tx))
		}); err != nil {
			return err
		}
		acknowledged[job.Args].CompareAndSwap(0, job.FencingToken)
		return strike(1, nil)
	}
	s.start(worker.Config{}, handle)
	s.start(worker.Config{}, handle)
	s.await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)

	for i := range acknowledged {
		s.want(fmt.Sprint(acknowledged[i].Load()), `SELECT string_agg(c.token::text, ' ')
			FROM charges c JOIN fencepost.jobs j ON j.id = c.job_id WHERE j.args = to_jsonb($1::integer)`, i)
	}
	for i := range struck {
		if struck[i][0].Load() == 0 || struck[i][1].Load() == 0 {
			t.Errorf("fault %d did not strike both inside and after Once", i)
		}
	}
}

func TestP5FrozenWorkerDelaysAJobByOneLease(t *testing.T) {
	t.Parallel()
	const debit = `UPDATE accounts SET balance = balance + 1`
	for name, locks := range map[string][]string{
		"holding an application row": {debit},
		"holding its own job too":    {debit, `SELECT FROM fencepost.jobs FOR UPDATE`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			id := s.enqueue()
			pool, network := s.proxied()
			s.startOn(pool, worker.Config{Lease: shortLease, Concurrency: 1}, s.puppet)
			commit := s.next().hold(locks...)
			network.Pause()
			defer network.Resume()

			// The job's timeout is five minutes, so only an eviction frees the locks in time.
			s.start(worker.Config{}, func(ctx context.Context, job intJob) error {
				return ledger.Once(ctx, "charge", func(ctx context.Context, tx pgx.Tx) error {
					_, err := tx.Exec(ctx, debit)
					return errors.Join(err, insertCharge(job)(ctx, tx))
				})
			})
			s.awaitJob(id, "completed attempt=2 token=2")
			s.logs.Await(t, "transaction_evicted")
			s.want("true", `SELECT run_at - (history -> 0 ->> 'at')::timestamptz <= interval '3 s' FROM fencepost.jobs`)

			network.Resume()
			wantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
			s.wantCharges(id, "2")
			s.want("1", `SELECT balance FROM accounts`)
		})
	}
}

func TestP6LeasesOutlastABusyPool(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	pool, network := s.proxied(testdb.MaxConns(4))
	const lease = 2 * keptLease // with room for a dial that times out, and another
	s.startOn(pool, worker.Config{Lease: lease}, s.puppet)
	for range 2 {
		conn, err := pool.Acquire(t.Context())
		must(t, err)
		defer conn.Release()
	}
	wantEqual(t, "connections in use", pool.Stat().AcquiredConns(), 4)
	waiter := make(chan error, 1)
	go func() { waiter <- pool.Ping(t.Context()) }()

	id := s.enqueue()
	a := s.next()
	// The worker's own connections must be replaced without the pool's help.
	network.Reset()
	s.await(`SELECT state <> 'running' OR now() > started_at + 1.25 * $1::interval FROM fencepost.jobs`, lease)

	must(t, context.Cause(a.ctx))
	wantEqual(t, "the exit", s.end(a, nil), "success")
	s.wantJob(id, "completed attempt=1 token=1")
	wantEqual(t, "callers that got past the full pool", len(waiter), 0)
}

func TestP7OnlyTheDatabaseClockDecides(t *testing.T) {
	t.Parallel()
	t.Run("expired there, an hour left here", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		id := s.enqueue()
		s.start(deaf, s.puppet)
		a := s.next()
		// The lock keeps reapers off, so the expiry alone has to refuse the call.
		testdb.Exec(t, s.begin(), `SELECT FROM fencepost.jobs FOR KEY SHARE`)
		s.expire(id)

		wantIs(t, a.charge(), ledger.ErrLeaseLost)
		s.logs.Await(t, "stale_write_blocked", "reason", "lease_expired")
		s.wantJob(id, "running attempt=1 token=1")
		s.wantCharges(id, "")
	})
	t.Run("expired here, an hour left there", func(t *testing.T) {
		t.Parallel()
		s := newScene(t)
		id := s.enqueue()
		pool, network := s.proxied()
		s.startOn(pool, worker.Config{Lease: shortLease, Concurrency: 1}, s.puppet)
		a := s.next()
		s.start(worker.Config{}, charge)
		network.Pause()
		defer network.Resume()
		// Moved again if a renewal was under way.
		testdb.Eventually(t, "the worker's own timer", func() bool {
			s.exec(`UPDATE fencepost.jobs SET lease_expires_at = now() + interval '1 hour'
				WHERE state = 'running' AND lease_expires_at < now() + interval '1 minute'`)
			return a.ctx.Err() != nil
		})
		wantIs(t, a.cause(), worker.ErrLeaseLost)
		s.wantJob(id, "running attempt=1 token=1")

		network.Resume()
		wantEqual(t, "the exit", s.end(a, nil), "success")
		s.wantJob(id, "completed attempt=1 token=1")
	})
}
