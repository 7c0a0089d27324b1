package batches

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func (e *env) cancel(id int64) {
	e.T.Helper()
	harness.Must(e.T, admin.Cancel(e.T.Context(), e.DB, id, "test"))
}

// unaware is a worker that learns of a lost job only when the database refuses a write.
var unaware = worker.Config{Concurrency: 1, PollInterval: time.Hour, PollOnly: true}

// forms are the ways in which a batch handler can write, with a pause before the commit.
func forms(p *pause) map[string]handler {
	write := func(ctx context.Context, tx pgx.Tx, ns []int) error {
		_, err := tx.Exec(ctx, harness.Untagged)
		defer p.wait()
		return errors.Join(err, insert(ctx, tx, ns))
	}
	return map[string]handler{
		"jobs": func(ctx context.Context, batch jobs) error {
			return ledger.OnceEach(ctx, "count", batch, jobScope, func(ctx context.Context, tx pgx.Tx, fresh jobs) error { return write(ctx, tx, argsOf(fresh)) })
		},
		"other items": func(ctx context.Context, batch jobs) error {
			return ledger.OnceEach(ctx, "count", argsOf(batch), scopeOf, write)
		},
		"Once": func(ctx context.Context, batch jobs) error {
			return ledger.Once(ctx, "count", func(ctx context.Context, tx pgx.Tx) error { return write(ctx, tx, argsOf(batch)) }, ledger.Scope("all"))
		},
	}
}

func TestP13NothingOfALostMemberCommits(t *testing.T) {
	t.Parallel()
	for form := range forms(nil) {
		for loss, sql := range map[string]string{
			"cancelled":     "",
			"fencing token": `UPDATE fencepost.jobs SET fencing_token = 2 WHERE id = 4`,
			"lease token":   `UPDATE fencepost.jobs SET lease_token = 1 WHERE id = 4`,
		} {
			t.Run(form+"/"+loss, func(t *testing.T) {
				e, p := newEnv(t), newPause(t)
				e.EnqueueMany(10)
				e.start(unaware, forms(p)[form])
				p.await()
				if sql == "" {
					e.cancel(4)
				} else {
					e.Exec(sql)
				}
				p.resume()
				e.Await(`SELECT count(*) = 9 FROM fencepost.jobs WHERE state = 'completed' AND attempt = 1 AND history IS NULL`)
				e.Want("0 1 2 4 5 6 7 8 9", `SELECT string_agg(n::text, ' ' ORDER BY n) FROM counted`)
				e.wantSizes(9, 10)
			})
		}
	}
}

func TestACommitWaitsForTheTakeoverOfAnyMember(t *testing.T) {
	e, p := newEnv(t), newPause(t)
	e.EnqueueMany(3)
	e.start(unaware, forms(p)["other items"])
	p.await()
	takeover := e.Begin()
	testdb.Exec(t, takeover, `SELECT FROM fencepost.jobs WHERE id = 3 FOR UPDATE; UPDATE fencepost.jobs SET fencing_token = 2 WHERE id = 3`)
	p.resume()
	testdb.Eventually(t, "the commit to wait or pass", func() bool {
		return testdb.Value[bool](t, e.DB, `SELECT EXISTS (SELECT FROM counted) OR EXISTS (SELECT FROM pg_stat_activity WHERE $1 = ANY (pg_blocking_pids(pid)))`,
			int(takeover.Conn().PgConn().PID()))
	})
	harness.Must(t, takeover.Commit(t.Context()))
	e.AwaitState(1, "completed")
	e.wantCounted(2)
}

func TestTheLossOfAMemberInterruptsTheTransaction(t *testing.T) {
	e, p := newEnv(t), newPause(t)
	e.EnqueueMany(3)
	p.resume()
	e.start(worker.Config{}, func(ctx context.Context, batch jobs) error {
		return ledger.OnceEach(ctx, "count", batch, jobScope, func(ctx context.Context, tx pgx.Tx, fresh jobs) error {
			if p.wait(); len(fresh) == 3 {
				<-ctx.Done()
			}
			return insertJobs(ctx, tx, fresh)
		})
	})
	p.await()
	e.cancel(3)
	e.awaitEnded()
	e.wantJobs("1 cancelled/1, 2 completed/1")
}

func TestP13AFrozenBatchIsEvictedAndItsJobsRegroup(t *testing.T) {
	e, p := newEnv(t), newPause(t)
	e.EnqueueMany(10)
	e.start(unaware, func(ctx context.Context, batch jobs) error {
		if err := count(ctx, batch[:5]); err != nil {
			return err
		}
		return ledger.OnceEach(ctx, "count", batch, jobScope, func(ctx context.Context, tx pgx.Tx, fresh jobs) error {
			defer p.wait()
			return insertJobs(ctx, tx, fresh)
		})
	})
	p.await()
	e.Exec(`UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 ms'`)
	e.batch.Size = 3
	e.start(worker.Config{}, count)
	e.awaitEnded()
	e.Logs.Await(t, "transaction_evicted")
	p.resume()
	e.Logs.Await(t, "worker_exit", "job_id", int64(10), "reason", "stale")
	e.wantJobs("10 completed/2")
	e.wantCounted(10)
}

func TestEveryJobThatReliesOnARowKeepsItFromThePruner(t *testing.T) {
	e := newEnv(t)
	for _, n := range []int{1, 1, 2} {
		harness.Enqueue(t, e.DB, e.Kind, n)
	}
	harness.Must(t, ledger.OnceEach(ledger.With(t.Context(), e.DB), "count", []int{2}, scopeOf, insert))
	e.drain(worker.Config{}, func(ctx context.Context, batch jobs) error {
		return errors.Join(count(ctx, batch), ledger.OnceEach(ctx, "count", []int{9}, scopeOf, insert))
	})
	e.wantCounted(3)
	e.Want("event:1=2 event:2=3 event:9=1 event:9=2 event:9=3", `SELECT string_agg(scope || '=' || job_id, ' ' ORDER BY scope, job_id) FROM fencepost.effect_users`)
}

func TestAJobWhoseEffectWasLostDoesNotComplete(t *testing.T) {
	e, p := newEnv(t), newPause(t)
	e.EnqueueMany(3)
	e.start(worker.Config{}, func(ctx context.Context, batch jobs) error {
		defer p.wait()
		return count(ctx, batch)
	})
	p.await()
	e.Exec(`DELETE FROM fencepost.side_effects WHERE scope = 'event:1'; DELETE FROM counted WHERE n = 1`)
	p.resume()
	e.awaitEnded()
	e.wantJobs("2 completed/1, 1 completed/2")
	e.wantCounted(3)
}
