package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestJobsFinishAsTheirLeasesLapse(t *testing.T) {
	t.Parallel()
	const jobs = 200
	e := harness.New(t)
	e.Exec(`CREATE TABLE moves (job_id bigint, was text, state text);
		CREATE FUNCTION note_move() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN INSERT INTO moves VALUES (NEW.id, OLD.state, NEW.state); RETURN NULL; END';
		CREATE TRIGGER note_move AFTER UPDATE OF state ON fencepost.jobs FOR EACH ROW EXECUTE FUNCTION note_move()`)
	e.EnqueueMany(jobs)
	for range 3 {
		e.Start(worker.Config{PollInterval: 10 * time.Millisecond}, func(ctx context.Context, job harness.Job) error {
			if err := harness.Charge(ctx, job); err != nil || job.Attempt > 1 {
				return err
			}
			// Of every ten jobs, one is sure to beat the reapers and one to lose to them.
			if job.Args%10 == 0 {
				return nil
			}
			_, err := e.DB.Exec(ctx, `UPDATE fencepost.jobs SET lease_expires_at = now() WHERE id = $1 AND fencing_token = 1 AND state = 'running'`, job.ID)
			time.Sleep(time.Duration(rand.New(rand.NewPCG(1, uint64(job.Args))).IntN(8)) * time.Millisecond)
			for reaped := job.Args%10 != 1; !reaped && err == nil; time.Sleep(10 * time.Millisecond) {
				err = e.DB.QueryRow(t.Context(), `SELECT history IS NOT NULL FROM fencepost.jobs WHERE id = $1`, job.ID).Scan(&reaped)
			}
			return err
		})
	}
	e.Await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)
	claims := testdb.Value[int](t, e.DB, `SELECT sum(fencing_token)::integer FROM fencepost.jobs`)
	testdb.Eventually(t, "every attempt to exit", func() bool { return len(e.Logs.Find("worker_exit")) >= claims })

	harness.WantEqual(t, "successes", len(e.Logs.Find("worker_exit", "reason", "success")), jobs)
	e.Want(fmt.Sprint(jobs, jobs), `SELECT count(*) || ' ' || count(DISTINCT job_id) FROM moves WHERE state = 'completed'`)
	e.Want("0", `SELECT count(*) FROM moves WHERE was = 'completed' OR was = state`)
	e.Want(fmt.Sprint(jobs, jobs), `SELECT count(*) || ' ' || count(DISTINCT job_id) FROM charges`)
	e.Want("true", `SELECT count(*) >= $1 FROM fencepost.jobs WHERE fencing_token > 1`, jobs/10)
}

func TestSameWorkerReclaimsItsOwnJob(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	e.Start(worker.Config{Concurrency: 2}, e.Steered)
	older := e.NextAttempt()
	e.ExpireLease(id)
	newer := e.NextAttempt()

	harness.WantIs(t, older.AwaitCause(), worker.ErrLeaseLost)
	harness.WantIs(t, older.Charge(), ledger.ErrLeaseLost)
	harness.WantEqual(t, "the older exit", older.Finish(nil), "stale")
	e.WantJob(id, "running attempt=2 token=2")

	harness.Must(t, context.Cause(newer.Ctx))
	harness.Must(t, newer.Charge())
	harness.WantEqual(t, "the newer exit", newer.Finish(nil), "success")
	e.WantCharges(id, "2")
}

func TestStaleOutcomeIsIgnored(t *testing.T) {
	t.Parallel()
	for name, outcome := range map[string]error{
		"success":   nil,
		"failure":   errors.New("late"),
		"permanent": retry.Permanent(errors.New("late")),
		"snooze":    worker.Snooze(0),
		"cancel":    worker.Cancel(nil),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			id := e.Enqueue()
			e.Start(harness.OneSlotNoPoll, e.Steered)
			stale := e.NextAttempt()
			e.Start(worker.Config{}, e.Steered)
			e.ExpireLease(id)
			e.NextAttempt()
			row := testdb.Value[string](t, e.DB, `SELECT j::text FROM fencepost.jobs j`)

			harness.WantEqual(t, "the stale exit", stale.Finish(outcome), "stale")
			e.Want(row, `SELECT j FROM fencepost.jobs j`)
		})
	}
}

// A restore brings back an older row, so the next claim is given the same number.
func TestRewoundFencingCounter(t *testing.T) {
	t.Parallel()
	for name, act := range map[string]func(*testing.T, *harness.Attempt, func() <-chan error){
		"commit": func(t *testing.T, a *harness.Attempt, commit func() <-chan error) {
			harness.WantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
			harness.WantIs(t, a.Charge(), ledger.ErrLeaseLost)
			a.Return(nil)
		},
		"completion": func(_ *testing.T, a *harness.Attempt, _ func() <-chan error) { a.Return(nil) },
		"failure":    func(_ *testing.T, a *harness.Attempt, _ func() <-chan error) { a.Return(errors.New("late")) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			id := e.Enqueue()
			e.Start(harness.OneSlotNoPoll, e.Steered)
			stale := e.NextAttempt()
			commit := stale.HoldCharge(harness.Untagged)
			e.Exec(`UPDATE fencepost.jobs SET state = 'queued', attempt = 0, fencing_token = 0,
				lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL`)
			e.Start(harness.OneSlotNoPoll, e.Steered)
			harness.WantEqual(t, "the successor's token", e.NextAttempt().FencingToken, stale.FencingToken)

			act(t, stale, commit)
			harness.WantEqual(t, "the stale exit", e.Logs.Await(t, "worker_exit").Attrs["reason"].String(), "stale")
			e.WantJob(id, "running attempt=1 token=1")
			e.WantCharges(id, "")
		})
	}
}

func TestRenewalNeedsBothTokensAndALiveLease(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	params := store.RenewParams{LeaseUs: time.Hour.Microseconds()}
	add := func(fencing, lease int64, left time.Duration) int64 {
		id := e.Enqueue()
		e.LeaseToDeadWorker(id, left)
		params.Ids, params.FencingTokens = append(params.Ids, id), append(params.FencingTokens, fencing)
		params.LeaseTokens = append(params.LeaseTokens, lease)
		return id
	}
	add(2, 1, 10*time.Minute)
	add(1, 2, 10*time.Minute)
	add(1, 1, -time.Millisecond)
	locked, gated := add(1, 1, 10*time.Minute), add(1, 1, 10*time.Minute)
	plain := add(1, 1, 10*time.Minute)
	tx := e.Begin()
	testdb.Exec(t, tx, `SELECT FROM fencepost.jobs WHERE id = $1 FOR UPDATE`, locked)
	testdb.Exec(t, tx, `SELECT FROM fencepost.jobs WHERE id = $1 FOR KEY SHARE`, gated)

	renewed, err := store.New(e.DB).Renew(t.Context(), params)
	harness.Must(t, err)
	harness.WantEqual(t, "leases renewed", len(renewed), 2)
	e.Want(fmt.Sprint(gated, plain), `SELECT string_agg(id::text, ' ' ORDER BY id) FROM fencepost.jobs WHERE lease_expires_at > now() + interval '30 minutes'`)
	e.Want("true", `SELECT bool_and(fencing_token = 1 AND lease_token = 1) FROM fencepost.jobs`)
}

func TestLockedRowIsNotALostLease(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	locked, other := e.Enqueue(), e.Enqueue()
	e.Start(worker.Config{Lease: 2 * keptLease}, e.Steered)
	attempts := []*harness.Attempt{e.NextAttempt(), e.NextAttempt()}
	const expiry = `SELECT lease_expires_at FROM fencepost.jobs WHERE id = $1`
	tx := e.Begin()
	before := testdb.Value[time.Time](t, tx, expiry+` FOR UPDATE`, locked)

	e.Await(`SELECT (`+expiry+`) > $2`, other, before.Add(time.Second))
	harness.Must(t, tx.Rollback(t.Context()))
	e.Await(`SELECT (`+expiry+`) > $2`, locked, before)
	for _, a := range attempts {
		harness.Must(t, context.Cause(a.Ctx))
		harness.WantEqual(t, "the exit", a.Finish(nil), "success")
	}
}

func TestRefusedRenewalCancelsTheHandler(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	e.Start(worker.Config{Lease: shortLease, PollInterval: time.Hour}, e.Steered)
	a := e.NextAttempt()
	testdb.Exec(t, e.Begin(), `SELECT FROM fencepost.jobs FOR KEY SHARE`) // keeps reapers off
	e.ExpireLease(id)

	harness.WantIs(t, a.AwaitCause(), worker.ErrLeaseLost)
	harness.WantEqual(t, "why", e.Logs.Await(t, "lease_lost").Attrs["reason"].String(), "lease_expired")
}

func TestLockedExpiredJobsHideNoOthers(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(1200) // a reaper takes 500 at a time
	e.Exec(`UPDATE fencepost.jobs SET state = 'running', attempt = 1, fencing_token = 1, lease_token = 1,
		lease_owner = 'gone', lease_expires_at = now() - interval '1 hour'`)
	tx := e.Begin()
	testdb.Exec(t, tx, `SELECT FROM fencepost.jobs FOR UPDATE`)
	abandoned := e.Enqueue()
	e.LeaseToDeadWorker(abandoned, 0)

	e.Start(worker.Config{Concurrency: 200}, harness.Succeed)
	e.AwaitJob(abandoned, "completed attempt=2 token=2")
	e.Want("1200", `SELECT count(*) FROM fencepost.jobs WHERE lease_owner = 'gone'`)
	harness.Must(t, tx.Rollback(t.Context()))
	e.Await(`SELECT bool_and(state = 'completed' AND attempt = 2) FROM fencepost.jobs`)
}

func TestReaperDelayStaysWithinSeconds(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(100, worker.MaxAttempts(100_000))
	e.Exec(`UPDATE fencepost.jobs SET state = 'running', attempt = 1 + args::integer * 1000, fencing_token = 1, lease_token = 1,
		lease_owner = 'gone', lease_expires_at = now()`)
	_, err := store.New(e.DB).Reap(t.Context(), store.ReapParams{Batch: 100})
	harness.Must(t, err)
	e.Want("100", `SELECT count(*) FROM fencepost.jobs WHERE state = 'queued' AND fencing_token = 1 AND last_owner = 'gone'
		AND run_at - (history -> 0 ->> 'at')::timestamptz BETWEEN '0.75 s' AND '3 s'`)
}
