package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestJobsFinishAsTheirLeasesLapse(t *testing.T) {
	t.Parallel()
	const jobs = 200
	s := newScene(t)
	s.exec(`CREATE TABLE moves (job_id bigint, was text, state text);
		CREATE FUNCTION note_move() RETURNS trigger LANGUAGE plpgsql
			AS 'BEGIN INSERT INTO moves VALUES (NEW.id, OLD.state, NEW.state); RETURN NULL; END';
		CREATE TRIGGER note_move AFTER UPDATE OF state ON fencepost.jobs FOR EACH ROW EXECUTE FUNCTION note_move()`)
	s.enqueueMany(jobs)
	for range 3 {
		s.start(worker.Config{PollInterval: 10 * time.Millisecond}, func(ctx context.Context, job intJob) error {
			if err := charge(ctx, job); err != nil || job.Attempt > 1 {
				return err
			}
			// Of every ten jobs, one is sure to beat the reapers and one to lose to them.
			if job.Args%10 == 0 {
				return nil
			}
			_, err := s.db.Exec(ctx, `UPDATE fencepost.jobs SET lease_expires_at = now() WHERE id = $1 AND fencing_token = 1 AND state = 'running'`, job.ID)
			time.Sleep(time.Duration(rand.New(rand.NewPCG(1, uint64(job.Args))).IntN(8)) * time.Millisecond)
			for reaped := job.Args%10 != 1; !reaped && err == nil; time.Sleep(10 * time.Millisecond) {
				err = s.db.QueryRow(t.Context(), `SELECT history IS NOT NULL FROM fencepost.jobs WHERE id = $1`, job.ID).Scan(&reaped)
			}
			return err
		})
	}
	s.await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)
	claims := testdb.Value[int](t, s.db, `SELECT sum(fencing_token)::integer FROM fencepost.jobs`)
	testdb.Eventually(t, "every attempt to exit", func() bool { return len(s.logs.Find("worker_exit")) >= claims })

	wantEqual(t, "successes", len(s.logs.Find("worker_exit", "reason", "success")), jobs)
	s.want(fmt.Sprint(jobs, jobs), `SELECT count(*) || ' ' || count(DISTINCT job_id) FROM moves WHERE state = 'completed'`)
	s.want("0", `SELECT count(*) FROM moves WHERE was = 'completed' OR was = state`)
	s.want(fmt.Sprint(jobs, jobs), `SELECT count(*) || ' ' || count(DISTINCT job_id) FROM charges`)
	s.want("true", `SELECT count(*) >= $1 FROM fencepost.jobs WHERE fencing_token > 1`, jobs/10)
}

func TestSameWorkerReclaimsItsOwnJob(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	s.start(worker.Config{Concurrency: 2}, s.puppet)
	older := s.next()
	s.expire(id)
	newer := s.next()

	wantIs(t, older.cause(), worker.ErrLeaseLost)
	wantIs(t, older.charge(), ledger.ErrLeaseLost)
	wantEqual(t, "the older exit", s.end(older, nil), "stale")
	s.wantJob(id, "running attempt=2 token=2")

	must(t, context.Cause(newer.ctx))
	must(t, newer.charge())
	wantEqual(t, "the newer exit", s.end(newer, nil), "success")
	s.wantCharges(id, "2")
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
			s := newScene(t)
			id := s.enqueue()
			s.start(deaf, s.puppet)
			stale := s.next()
			s.start(worker.Config{}, s.puppet)
			s.expire(id)
			s.next()
			row := testdb.Value[string](t, s.db, `SELECT j::text FROM fencepost.jobs j`)

			wantEqual(t, "the stale exit", s.end(stale, outcome), "stale")
			s.want(row, `SELECT j FROM fencepost.jobs j`)
		})
	}
}

// A restore brings back an older row, so the next claim is given the same number.
func TestRewoundFencingCounter(t *testing.T) {
	t.Parallel()
	for name, act := range map[string]func(*testing.T, *attempt, func() <-chan error){
		"commit": func(t *testing.T, a *attempt, commit func() <-chan error) {
			wantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
			wantIs(t, a.charge(), ledger.ErrLeaseLost)
			a.result <- nil
		},
		"completion": func(_ *testing.T, a *attempt, _ func() <-chan error) { a.result <- nil },
		"failure":    func(_ *testing.T, a *attempt, _ func() <-chan error) { a.result <- errors.New("late") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			id := s.enqueue()
			s.start(deaf, s.puppet)
			stale := s.next()
			commit := stale.hold(untagged)
			s.exec(`UPDATE fencepost.jobs SET state = 'queued', attempt = 0, fencing_token = 0,
				lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL`)
			s.start(deaf, s.puppet)
			wantEqual(t, "the successor's token", s.next().FencingToken, stale.FencingToken)

			act(t, stale, commit)
			wantEqual(t, "the stale exit", s.logs.Await(t, "worker_exit").Attrs["reason"].String(), "stale")
			s.wantJob(id, "running attempt=1 token=1")
			s.wantCharges(id, "")
		})
	}
}

func TestRenewalNeedsBothTokensAndALiveLease(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	params := store.RenewParams{LeaseUs: time.Hour.Microseconds()}
	add := func(fencing, lease int64, left time.Duration) int64 {
		id := s.enqueue()
		s.orphan(id, left)
		params.Ids, params.FencingTokens = append(params.Ids, id), append(params.FencingTokens, fencing)
		params.LeaseTokens = append(params.LeaseTokens, lease)
		return id
	}
	add(2, 1, 10*time.Minute)
	add(1, 2, 10*time.Minute)
	add(1, 1, -time.Millisecond)
	locked, gated := add(1, 1, 10*time.Minute), add(1, 1, 10*time.Minute)
	plain := add(1, 1, 10*time.Minute)
	tx := s.begin()
	testdb.Exec(t, tx, `SELECT FROM fencepost.jobs WHERE id = $1 FOR UPDATE`, locked)
	testdb.Exec(t, tx, `SELECT FROM fencepost.jobs WHERE id = $1 FOR KEY SHARE`, gated)

	renewed, err := store.New(s.db).Renew(t.Context(), params)
	must(t, err)
	wantEqual(t, "leases renewed", len(renewed), 2)
	s.want(fmt.Sprint(gated, plain), `SELECT string_agg(id::text, ' ' ORDER BY id) FROM fencepost.jobs WHERE lease_expires_at > now() + interval '30 minutes'`)
	s.want("true", `SELECT bool_and(fencing_token = 1 AND lease_token = 1) FROM fencepost.jobs`)
}

func TestLockedRowIsNotALostLease(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	locked, other := s.enqueue(), s.enqueue()
	s.start(worker.Config{Lease: 2 * keptLease}, s.puppet)
	attempts := []*attempt{s.next(), s.next()}
	const expiry = `SELECT lease_expires_at FROM fencepost.jobs WHERE id = $1`
	tx := s.begin()
	before := testdb.Value[time.Time](t, tx, expiry+` FOR UPDATE`, locked)

	s.await(`SELECT (`+expiry+`) > $2`, other, before.Add(time.Second))
	must(t, tx.Rollback(t.Context()))
	s.await(`SELECT (`+expiry+`) > $2`, locked, before)
	for _, a := range attempts {
		must(t, context.Cause(a.ctx))
		wantEqual(t, "the exit", s.end(a, nil), "success")
	}
}

func TestRefusedRenewalCancelsTheHandler(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	s.start(worker.Config{Lease: shortLease, PollInterval: time.Hour}, s.puppet)
	a := s.next()
	testdb.Exec(t, s.begin(), `SELECT FROM fencepost.jobs FOR KEY SHARE`) // keeps reapers off
	s.expire(id)

	wantIs(t, a.cause(), worker.ErrLeaseLost)
	wantEqual(t, "why", s.logs.Await(t, "lease_lost").Attrs["reason"].String(), "lease_expired")
}

func TestLockedExpiredJobsHideNoOrphan(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.enqueueMany(1200) // a reaper takes 500 at a time
	s.exec(`UPDATE fencepost.jobs SET state = 'running', attempt = 1, fencing_token = 1, lease_token = 1,
		lease_owner = 'gone', lease_expires_at = now() - interval '1 hour'`)
	tx := s.begin()
	testdb.Exec(t, tx, `SELECT FROM fencepost.jobs FOR UPDATE`)
	orphan := s.enqueue()
	s.orphan(orphan, 0)

	s.start(worker.Config{Concurrency: 200}, succeed)
	s.awaitJob(orphan, "completed attempt=2 token=2")
	s.want("1200", `SELECT count(*) FROM fencepost.jobs WHERE lease_owner = 'gone'`)
	must(t, tx.Rollback(t.Context()))
	s.await(`SELECT bool_and(state = 'completed' AND attempt = 2) FROM fencepost.jobs`)
}

func TestReaperDelayStaysWithinSeconds(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.enqueueMany(100, worker.MaxAttempts(100_000))
	s.exec(`UPDATE fencepost.jobs SET state = 'running', attempt = 1 + args::integer * 1000, fencing_token = 1, lease_token = 1,
		lease_owner = 'gone', lease_expires_at = now()`)
	_, err := store.New(s.db).Reap(t.Context(), 100)
	must(t, err)
	s.want("100", `SELECT count(*) FROM fencepost.jobs WHERE state = 'queued' AND fencing_token = 1 AND last_owner = 'gone'
		AND run_at - (history -> 0 ->> 'at')::timestamptz BETWEEN '0.75 s' AND '3 s'`)
}
