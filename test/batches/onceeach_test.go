package batches

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestOnceEachSharesItsKeysWithEveryOtherForm(t *testing.T) {
	e := newEnv(t)
	ctx, db := ledger.With(t.Context(), e.DB), stdlib.OpenDBFromPool(e.Pool())
	defer func() { _ = db.Close() }()
	once := func(n int) error {
		return ledger.Once(ctx, "count", func(ctx context.Context, tx pgx.Tx) error { return insert(ctx, tx, []int{n}) }, ledger.Scope(scopeOf(n)))
	}
	harness.Must(t, once(2))
	harness.Must(t, ledger.OnceEach(ctx, "count", []int{3, 2, 1, 3}, scopeOf, func(ctx context.Context, tx pgx.Tx, fresh []int) error {
		harness.WantEqual(t, "fresh", fmt.Sprint(fresh), "[3 1]")
		return insert(ctx, tx, fresh)
	}))
	harness.Must(t, once(1))
	harness.Must(t, ledger.OnceEachSQL(ctx, db, "count", []int{1, 4}, scopeOf, func(ctx context.Context, tx *sql.Tx, fresh []int) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO counted SELECT unnest($1::integer[])`, fresh)
		return err
	}))
	for _, none := range [][]int{nil, {1, 4}} {
		harness.Must(t, ledger.OnceEach(ctx, "count", none, scopeOf, func(context.Context, pgx.Tx, []int) error { return errBoom }))
	}
	id := e.Enqueue()
	e.Drain(worker.Config{}, func(ctx context.Context, _ harness.Job) error {
		return ledger.OnceEach(ctx, "count", []int{4, 5}, scopeOf, insert)
	})
	e.WantJob(id, "completed attempt=1 token=1")
	e.wantCounted(5)
}

func TestOnceEachInAStaleJobIsRefused(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue()
	e.Start(unaware, e.Steered)
	stale := e.NextAttempt()
	harness.WantIs(t, ledger.OnceEach(stale.Ctx, "count", []int{1, 2}, scopeOf, func(ctx context.Context, tx pgx.Tx, fresh []int) error {
		_, err := tx.Exec(ctx, harness.Untagged)
		e.cancel(id)
		return errors.Join(err, insert(ctx, tx, fresh))
	}), ledger.ErrLeaseLost)
	e.wantCounted(0)
}

func TestOnceEachRefusesWhatItCannotKeep(t *testing.T) {
	e := newEnv(t)
	ctx, one := ledger.With(t.Context(), e.DB), []int{1}
	_, err := ledger.External(ctx, "count", func(context.Context, ledger.Call) (int, error) { return 0, nil }, ledger.Scope("event:7"))
	harness.Must(t, err)
	for want, err := range map[string]error{
		"item 0: scope is empty": ledger.OnceEach(ctx, "count", one, func(int) string { return "" }, insert),
		"reserved":               ledger.OnceEach(ctx, "count", one, func(int) string { return "fencepost.job:1" }, insert),
		"scope function is nil":  ledger.OnceEach(ctx, "count", one, nil, insert),
		"does not apply":         ledger.OnceEach(ctx, "count", one, scopeOf, insert, ledger.Scope("all")),
		"Fingerprint":            ledger.OnceEach(ctx, "count", one, scopeOf, insert, ledger.Fingerprint(one)),
		"the limit is 10000":     ledger.OnceEach(ctx, "count", make([]int, 10_001), scopeOf, insert),
		`scope "event:7"`:        ledger.OnceEach(ctx, "count", []int{1, 7}, scopeOf, insert),
		"do not nest": ledger.OnceEach(ctx, "count", one, scopeOf, func(ctx context.Context, _ pgx.Tx, _ []int) error {
			return ledger.OnceEach(ctx, "inner", one, scopeOf, insert)
		}),
		"COMMIT": ledger.OnceEach(ctx, "count", one, scopeOf, func(ctx context.Context, tx pgx.Tx, _ []int) error {
			_, err := tx.Exec(ctx, `INSERT INTO counted VALUES (1); COMMIT`)
			return err
		}),
	} {
		harness.WantError(t, err, want)
		harness.WantEqual(t, want+" is permanent", retry.IsPermanent(err), true)
	}
	e.wantCounted(0)
}

func TestOppositeOrdersTakeTheirKeysInOneOrder(t *testing.T) {
	e := newEnv(t)
	ctx, holder := ledger.With(t.Context(), e.DB), e.Begin()
	testdb.Exec(t, holder, `INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state)
		VALUES (0, 0, 0, 'event:2', 'count', 'once', 'done')`)
	var group errgroup.Group
	for _, items := range [][]int{{1, 2, 3}, {3, 2, 1}} {
		group.Go(func() error { return ledger.OnceEach(ctx, "count", items, scopeOf, insert) })
	}
	const waiting = `FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'`
	e.Await(`SELECT count(*) = 2 ` + waiting)
	// The second waits for the first at their first key, so it holds none that the first will need.
	e.Want("1", `SELECT count(*) `+waiting+` AND $1 = ANY (pg_blocking_pids(pid))`, int(holder.Conn().PgConn().PID()))
	harness.Must(t, holder.Rollback(t.Context()))
	harness.Must(t, group.Wait())
	e.wantCounted(3)
}

func TestADeadlockOnTheFunctionsRowsDoesNotReachTheCaller(t *testing.T) {
	e := newEnv(t)
	ctx := ledger.With(t.Context(), e.DB, ledger.Logger(e.Logs.Logger()))
	var calls atomic.Int32
	pauses := []*pause{newPause(t), newPause(t)}
	var group errgroup.Group
	for n, p := range pauses {
		group.Go(func() error {
			return ledger.OnceEach(ctx, "count", []int{n}, scopeOf, func(ctx context.Context, tx pgx.Tx, fresh []int) error {
				calls.Add(1)
				for _, lock := range []int{n, 1 - n} {
					if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock($1)`, lock); err != nil {
						return err
					}
					p.wait()
				}
				return insert(ctx, tx, fresh)
			})
		})
		p.await()
	}
	pauses[0].resume()
	pauses[1].resume()
	harness.Must(t, group.Wait())
	harness.WantEqual(t, "a transaction ran again", calls.Load() > 2, true)
	harness.WantEqual(t, "warnings", len(e.Logs.Find("batch_deadlocked")), int(calls.Load())-2)
	e.wantCounted(2)
}

func TestALostReplyToTheCommitIsNoError(t *testing.T) {
	e := newEnv(t)
	pool, proxy := e.ProxiedPool()
	lost := proxy.LoseReply(faultproxy.Commits(harness.Query("SealLedger")))
	harness.Must(t, ledger.OnceEach(ledger.With(t.Context(), pool), "count", []int{1, 2}, scopeOf, insert))
	testdb.Receive(t, lost)
	e.wantCounted(2)
}

func TestP13EachItemCountsOnceHoweverRetriesRegroupThem(t *testing.T) {
	e := newEnv(t)
	random := rand.New(rand.NewPCG(13, 1))
	events := make([]int, 400)
	for i := range events {
		events[i] = random.IntN(250)
	}
	_, err := e.Kind.EnqueueMany(t.Context(), e.DB, events)
	harness.Must(t, err)
	for _, e.batch.Size = range []int{7, 30} {
		e.start(worker.Config{Concurrency: 2}, func(ctx context.Context, batch jobs) error {
			err := count(ctx, batch)
			for _, j := range batch {
				// Failures after the commit, for single jobs and for whole batches.
				switch rand.New(rand.NewPCG(uint64(j.ID), uint64(j.Attempt))).IntN(20) {
				case 0:
					err = errBoom
				case 1, 2:
					worker.SetOutcome(ctx, j, errBoom)
				}
			}
			return err
		})
	}
	e.awaitEnded()
	e.Want("400 true", `SELECT count(*) || ' ' || (max(attempt) > 1) FROM fencepost.jobs WHERE state = 'completed'`)
	e.wantCounted(len(slices.Compact(slices.Sorted(slices.Values(events)))))
}
