//go:build unix

package citus_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// Nothing helps here: the worker retries by itself, and Citus ends what was left prepared.
func TestP13BatchCommitsOnceThroughACrash(t *testing.T) {
	c := newServers(t, "200ms").setUp()
	kind := worker.Kind[int64]{Name: "meter", Retry: retry.Constant(50 * time.Millisecond), MaxAttempts: 10_000}
	w := harness.NewWorker(t, c.Pool(), worker.Config{Logger: c.Logs.Logger(), Lease: 3 * time.Second, PollInterval: 100 * time.Millisecond})
	worker.HandleBatch(w, kind, worker.Batch{Size: 5, Wait: 10 * time.Millisecond}, func(ctx context.Context, jobs []worker.Job[int64]) error {
		return ledger.OnceEach(ctx, "count", jobs, func(j worker.Job[int64]) string { return fmt.Sprint("event:", j.ID) },
			func(ctx context.Context, tx pgx.Tx, fresh []worker.Job[int64]) error {
				for _, j := range fresh {
					if _, err := tx.Exec(ctx, `INSERT INTO charges VALUES ($1, $2)`, j.Args, j.ID); err != nil {
						return err
					}
				}
				return nil
			})
	})
	harness.Start(t, w)

	everyCrash(func(at moment, coordinator bool, id int64) {
		held := at.hold(c.nodeOf(id).proxy)
		_, err := kind.EnqueueMany(t.Context(), c.DB, []int64{id, id, id, id, id})
		harness.Must(t, err)
		testdb.Receive(t, held)
		c.crash(c.victim(coordinator, id))
		c.Await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)
		testdb.Await(t, c.nodeOf(id).db, `SELECT count(*) = 0 FROM pg_prepared_xacts`)
		c.Want("5 rows of 5 jobs", `SELECT format('%s rows of %s jobs', count(*), count(DISTINCT token)) FROM charges WHERE job_id = $1`, id)
	})
}

func TestLedgerAlwaysCommitsInTwoPhases(t *testing.T) {
	c := newCluster(t)
	wantPrepared := func(what string, id int64, call func() error) {
		t.Helper()
		proxy := c.nodeOf(id).proxy
		before := proxy.Executed("PREPARE TRANSACTION")
		harness.Must(t, call())
		harness.WantEqual(t, "prepared transactions of "+what, proxy.Executed("PREPARE TRANSACTION")-before, 1)
		harness.WantEqual(t, "charges of "+what, c.charges(id), 1)
	}

	wrap, err := idempotency.New(c.DB, idempotency.Config{Caller: func(*http.Request) string { return "account:7" }})
	harness.Must(t, err)
	wantPrepared("a request", 1, func() (err error) {
		r := httptest.NewRequest("POST", "/refunds", nil)
		r.Header.Set("Idempotency-Key", "a")
		wrap(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			err = ledger.Once(r.Context(), "refund", charge(1))
		})).ServeHTTP(httptest.NewRecorder(), r)
		return err
	})
	wantPrepared("OnceEach outside a job", 2, func() error {
		return ledger.OnceEach(c.outside(), "count", []string{"event:1"}, func(scope string) string { return scope },
			func(ctx context.Context, tx pgx.Tx, _ []string) error { return charge(2)(ctx, tx) })
	})

	// The worker's own statements skip the write, so a tag like theirs must not spare a ledger call.
	tagged := c.Pool(func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["application_name"] = "fencepost:until:1" })
	wantPrepared("a tagged connection", 3, func() error { return chargeOnce(ledger.With(t.Context(), tagged), 3) })
}

func TestWorkflowRunsOnDistributedTables(t *testing.T) {
	c := newCluster(t)
	paid, bill := workflow.Signal[int]{Name: "paid"}, worker.Kind[int64]{Name: "bill"}
	w := c.Worker(c.Pool(), worker.Config{}, func(ctx context.Context, _ harness.Job) error {
		group, err := workflow.Spawn(ctx, "bill", bill, []int64{1, 2, 3})
		if err != nil {
			return err
		}
		if _, err := group.Wait(ctx); err != nil {
			return err
		}
		if _, err := paid.Wait(ctx, "settle", "invoice:1", 0); err != nil {
			return err
		}
		return chargeOnce(ctx, 4)
	})
	worker.Handle(w, bill, func(ctx context.Context, job worker.Job[int64]) error { return chargeOnce(ctx, job.Args) })
	harness.Start(t, w)
	id := c.Enqueue()
	c.Await(`SELECT count(*) = 3 FROM charges`)
	_, err := paid.Send(t.Context(), c.DB, "invoice:1", 0)
	harness.Must(t, err)
	c.AwaitState(id, "completed")
	c.Want("{1,2,3,4}", `SELECT array_agg(job_id ORDER BY job_id)::text FROM charges`)
}
