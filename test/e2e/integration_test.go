// Package e2e_test checks the promises of docs/guarantees.md, with real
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
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestP1JobExistsExactlyWhenItsTransactionCommits(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Start(worker.Config{}, harness.Charge)
	enqueueIn := func(tx pgx.Tx) int64 {
		job, err := e.Kind.Enqueue(t.Context(), tx, 0)
		harness.Must(t, err)
		return job.ID
	}
	slow, undone, broken := e.Begin(), e.Begin(), e.Begin()
	late := enqueueIn(slow)
	enqueueIn(undone)
	enqueueIn(broken)

	// The worker moves past all three while they are uncommitted.
	e.AwaitJob(e.Enqueue(), "completed attempt=1 token=1")
	e.Want("1", `SELECT count(*) FROM fencepost.jobs`)

	harness.Must(t, undone.Rollback(t.Context()))
	harness.Must(t, broken.Conn().Close(t.Context()))
	harness.Must(t, slow.Commit(t.Context()))
	e.AwaitJob(late, "completed attempt=1 token=1")
	e.Want("2 2", `SELECT count(*) || ' ' || (SELECT count(*) FROM charges) FROM fencepost.jobs`)
}

func TestP2OneOwnerUntilTheLeaseEnds(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	held := e.Enqueue()
	e.Start(harness.OneSlotNoPoll, e.Steered)
	owner := e.NextAttempt()

	var runs [500]atomic.Int32
	for range 4 {
		e.Start(worker.Config{Concurrency: 7}, func(_ context.Context, job harness.Job) error {
			runs[job.Args].Add(1)
			return nil
		})
	}
	// A reaper that has recovered this job has passed over the held one.
	abandoned := e.Enqueue(worker.MaxAttempts(1), worker.Delay(time.Hour))
	e.LeaseToDeadWorker(abandoned, 0)
	e.EnqueueMany(len(runs))
	e.Await(`SELECT count(*) = $1 FROM fencepost.jobs WHERE state = 'completed'`, len(runs))
	e.AwaitJob(abandoned, "dead attempt=1 token=1")

	for i := range runs {
		harness.WantEqual(t, fmt.Sprint("runs of job ", i), runs[i].Load(), 1)
	}
	e.Want("1", `SELECT max(fencing_token) FROM fencepost.jobs`)
	e.WantJob(held, "running attempt=1 token=1")
	harness.WantEqual(t, "the owner's exit", owner.Finish(nil), "success")
}

func TestP3StaleWorkerChangesNothing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(*testing.T, *harness.Env, *harness.Attempt){
		"wakes after the takeover":    staleAfterTakeover,
		"wakes inside Once":           staleInsideOnce,
		"commits during the takeover": commitDuringTakeover,
		"takeover during the commit":  takeoverDuringCommit,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			e.Enqueue()
			e.Start(harness.OneSlotNoPoll, e.Steered)
			test(t, e, e.NextAttempt())
		})
	}
}

func staleAfterTakeover(t *testing.T, e *harness.Env, stale *harness.Attempt) {
	e.Start(harness.OneSlotNoPoll, e.Steered)
	e.ExpireLease(stale.ID)
	successor := e.NextAttempt()

	harness.WantIs(t, stale.Charge(), ledger.ErrLeaseLost)
	harness.WantEqual(t, "the stale exit", stale.Finish(nil), "stale")
	e.WantJob(stale.ID, "running attempt=2 token=2")
	e.Want("0", `SELECT count(*) FROM fencepost.side_effects`)

	harness.Must(t, successor.Charge())
	harness.WantEqual(t, "the successor's exit", successor.Finish(nil), "success")
	e.WantCharges(stale.ID, "2")
}

func staleInsideOnce(t *testing.T, e *harness.Env, stale *harness.Attempt) {
	commit := stale.HoldCharge(harness.Untagged)
	e.Start(harness.OneSlotNoPoll, e.Steered)
	e.ExpireLease(stale.ID)
	successor := e.NextAttempt()

	harness.WantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
	e.WantCharges(stale.ID, "")
	e.Want("0", `SELECT count(*) FROM fencepost.side_effects`)
	e.WantNoLog("transaction_evicted")

	harness.Must(t, successor.Charge())
	e.WantCharges(stale.ID, "2")
}

// The gate has to wait for a takeover that has not committed, and then refuse.
func commitDuringTakeover(t *testing.T, e *harness.Env, stale *harness.Attempt) {
	commit := stale.HoldCharge(harness.Untagged)
	takeover := e.Begin()
	testdb.Exec(t, takeover, `UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 ms'`)
	reaped, err := store.New(takeover).Reap(t.Context(), store.ReapParams{Batch: 1})
	harness.Must(t, err)
	harness.WantEqual(t, "jobs reaped", len(reaped), 1)

	result := commit()
	testdb.Eventually(t, "the commit to wait or end", func() bool {
		return len(result) > 0 || testdb.Value[bool](t, e.DB, `SELECT EXISTS (
			SELECT FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'untagged' AND wait_event_type = 'Lock')`)
	})
	harness.Must(t, takeover.Commit(t.Context()))
	harness.WantIs(t, testdb.Receive(t, result), ledger.ErrLeaseLost)
	e.WantCharges(stale.ID, "")
}

// A commit that has passed the gate keeps the job until it is done.
func takeoverDuringCommit(t *testing.T, e *harness.Env, owner *harness.Attempt) {
	finish := stallAfterGate(e, owner)
	e.ExpireLease(owner.ID)
	reaped, err := store.New(e.DB).Reap(t.Context(), store.ReapParams{Batch: 1})
	harness.Must(t, err)
	harness.WantEqual(t, "jobs reaped during the commit", len(reaped), 0)
	e.WantJob(owner.ID, "running attempt=1 token=1")

	harness.Must(t, finish())
	e.Drain(worker.Config{}, harness.Charge)
	e.WantJob(owner.ID, "completed attempt=2 token=2")
	e.WantCharges(owner.ID, "1")
}

// stallAfterGate charges, and stops the COMMIT in a deferred trigger that runs
// after the gate. finish lets it go on, and returns what Once did.
func stallAfterGate(e *harness.Env, a *harness.Attempt) (finish func() error) {
	e.T.Helper()
	e.Exec(`CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
		CREATE CONSTRAINT TRIGGER stall AFTER INSERT ON charges DEFERRABLE INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION stall()`)
	barrier := e.Begin()
	testdb.Exec(e.T, barrier, `SELECT pg_advisory_xact_lock(1)`)
	result := a.HoldCharge(harness.Untagged)()
	e.AwaitBlocked(barrier)
	return func() error {
		harness.Must(e.T, barrier.Rollback(e.T.Context()))
		return testdb.Receive(e.T, result)
	}
}

func TestP4OnceCommitsOnceAcrossCrashesRetriesAndTakeovers(t *testing.T) {
	t.Parallel()
	const jobs, faultyAttempts = 60, 2
	e := harness.New(t)
	e.EnqueueMany(jobs)
	expire := func(job harness.Job) error {
		_, err := e.DB.Exec(t.Context(), `UPDATE fencepost.jobs SET lease_expires_at = now() WHERE id = $1 AND fencing_token = $2 AND state = 'running'`,
			job.ID, job.FencingToken)
		return err
	}
	errStaged := errors.New("staged")
	// Each fault strikes inside Once or after it.
	faults := []func(context.Context, harness.Job, pgx.Tx) error{
		func(context.Context, harness.Job, pgx.Tx) error { return errStaged },
		func(context.Context, harness.Job, pgx.Tx) error { panic(errStaged) },
		func(ctx context.Context, job harness.Job, _ pgx.Tx) error {
			if err := expire(job); err != nil {
				return err
			}
			<-ctx.Done()
			return ctx.Err()
		},
		func(ctx context.Context, _ harness.Job, tx pgx.Tx) error {
			if tx != nil {
				return errors.Join(errStaged, tx.Conn().Close(ctx))
			}
			return errStaged
		},
	}
	var struck [4][2]atomic.Int32
	var acknowledged [jobs]atomic.Int64 // the token of the first call that returned nil

	handle := func(ctx context.Context, job harness.Job) error {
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
			return errors.Join(harness.InsertCharge(job)(ctx, tx), strike(0, tx))
		}); err != nil {
			return err
		}
		acknowledged[job.Args].CompareAndSwap(0, job.FencingToken)
		return strike(1, nil)
	}
	e.Start(worker.Config{}, handle)
	e.Start(worker.Config{}, handle)
	e.Await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)

	for i := range acknowledged {
		e.Want(fmt.Sprint(acknowledged[i].Load()), `SELECT string_agg(c.token::text, ' ')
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
			e := harness.New(t)
			e.Exec(`CREATE TABLE accounts (balance integer NOT NULL); INSERT INTO accounts VALUES (0)`)
			id := e.Enqueue()
			pool, network := e.ProxiedPool()
			e.StartOn(pool, worker.Config{Lease: shortLease, Concurrency: 1}, e.Steered)
			commit := e.NextAttempt().HoldCharge(locks...)
			network.Pause()
			defer network.Resume()

			// The job's timeout is five minutes, so only an eviction frees the locks in time.
			e.Start(worker.Config{}, func(ctx context.Context, job harness.Job) error {
				return ledger.Once(ctx, "charge", func(ctx context.Context, tx pgx.Tx) error {
					_, err := tx.Exec(ctx, debit)
					return errors.Join(err, harness.InsertCharge(job)(ctx, tx))
				})
			})
			e.AwaitJob(id, "completed attempt=2 token=2")
			e.Logs.Await(t, "transaction_evicted")
			e.Want("true", `SELECT run_at - (history -> 0 ->> 'at')::timestamptz <= interval '3 s' FROM fencepost.jobs`)

			network.Resume()
			harness.WantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
			e.WantCharges(id, "2")
			e.Want("1", `SELECT balance FROM accounts`)
		})
	}
}

func TestP6LeasesOutlastABusyPool(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	pool, network := e.ProxiedPool(testdb.MaxConns(4))
	e.StartOn(pool, worker.Config{Lease: keptLease}, e.Steered)
	for range 2 {
		conn, err := pool.Acquire(t.Context())
		harness.Must(t, err)
		defer conn.Release()
	}
	harness.WantEqual(t, "connections in use", pool.Stat().AcquiredConns(), 4)
	waiter := make(chan error, 1)
	go func() { waiter <- pool.Ping(t.Context()) }()

	id := e.Enqueue()
	a := e.NextAttempt()
	// The worker's own connections must be replaced without the pool's help.
	network.Reset()
	e.Await(`SELECT state <> 'running' OR now() > started_at + 1.5 * $1::interval FROM fencepost.jobs`, keptLease)

	harness.Must(t, context.Cause(a.Ctx))
	harness.WantEqual(t, "the exit", a.Finish(nil), "success")
	e.WantJob(id, "completed attempt=1 token=1")
	harness.WantEqual(t, "callers that got past the full pool", len(waiter), 0)
}

func TestP7OnlyTheDatabaseClockDecides(t *testing.T) {
	t.Parallel()
	t.Run("expired there, an hour left here", func(t *testing.T) {
		t.Parallel()
		e := harness.New(t)
		id := e.Enqueue()
		e.Start(harness.OneSlotNoPoll, e.Steered)
		a := e.NextAttempt()
		// The lock keeps reapers off, so the expiry alone has to refuse the call.
		testdb.Exec(t, e.Begin(), `SELECT FROM fencepost.jobs FOR KEY SHARE`)
		e.ExpireLease(id)

		harness.WantIs(t, a.Charge(), ledger.ErrLeaseLost)
		e.Logs.Await(t, "stale_write_blocked", "reason", "lease_expired")
		e.WantJob(id, "running attempt=1 token=1")
		e.WantCharges(id, "")
	})
	t.Run("expired here, an hour left there", func(t *testing.T) {
		t.Parallel()
		e := harness.New(t)
		id := e.Enqueue()
		pool, network := e.ProxiedPool()
		e.StartOn(pool, worker.Config{Lease: shortLease, Concurrency: 1}, e.Steered)
		a := e.NextAttempt()
		e.Start(worker.Config{}, harness.Charge)
		network.Pause()
		defer network.Resume()
		// Moved again if a renewal was under way.
		testdb.Eventually(t, "the worker's own timer", func() bool {
			e.Exec(`UPDATE fencepost.jobs SET lease_expires_at = now() + interval '1 hour'
				WHERE state = 'running' AND lease_expires_at < now() + interval '1 minute'`)
			return a.Ctx.Err() != nil
		})
		harness.WantIs(t, a.AwaitCause(), worker.ErrLeaseLost)
		e.WantJob(id, "running attempt=1 token=1")

		network.Resume()
		harness.WantEqual(t, "the exit", a.Finish(nil), "success")
		e.WantJob(id, "completed attempt=1 token=1")
	})
}
