package admin_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// The enqueuer holds job 2 and wants job 1; the cancel holds job 1 and wants job 2.
func TestActionGivesWayToAnEnqueuer(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	enqueue(t, e.DB, task, 0, worker.Debounce("z"))
	enqueue(t, e.DB, task, 0, worker.Debounce("a"))
	selected := try(admin.SelectJobs(t.Context(), e.DB, admin.JobFilter{State: "queued"}, 0)).must(t)
	enqueuer, operator := e.Begin(), e.Begin()
	// Were the cancel to keep waiting, the enqueuer would be the one to find the deadlock.
	testdb.Exec(t, operator, `SET LOCAL deadlock_timeout = '1h'`)
	testdb.Exec(t, enqueuer, `SET LOCAL deadlock_timeout = '3s'`)
	enqueue(t, enqueuer, task, 1, worker.Debounce("a"))
	done := async(func() error { return try(admin.CancelJobs(t.Context(), operator, selected, "")).err })
	e.AwaitBlocked(enqueuer)
	_, err := task.Enqueue(t.Context(), enqueuer, 1, worker.Debounce("z"))
	harness.Must(t, errors.Join(err, enqueuer.Commit(t.Context()), testdb.Receive(t, done)))
	harness.WantEqual(t, "cancelled", testdb.Value[int](t, operator, `SELECT count(*) FROM fencepost.jobs WHERE state = 'cancelled'`), 2)
}

func TestActionsRunBesideEverythingElse(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t, testdb.MaxConns(14)), t.Context()
	start(t, pool, worker.Config{
		Concurrency: 4, Lease: 300 * time.Millisecond, PollInterval: 10 * time.Millisecond,
		Retention: worker.Retention{Completed: time.Millisecond, Cancelled: 50 * time.Millisecond},
	}, task, func(ctx context.Context, j worker.Job[int64]) error {
		if j.ID%3 == 0 {
			return try(ledger.External(ctx, "send", noReply, ledger.AtMostOnce())).err
		}
		return ledger.Once(ctx, "debit", func(context.Context, pgx.Tx) error { return nil })
	})

	enqueueKeys := func(order int) func() (int64, error) {
		return func() (int64, error) {
			items := make([]worker.Item[int64], 40)
			for i := range items {
				key := fmt.Sprint((40 + order*i) % 40)
				items[i].Options = []worker.Option{[]worker.Option{worker.Debounce(key), worker.Unique(key)}[i%2]}
			}
			return 1, try(task.EnqueueEach(ctx, pool, items)).err
		}
	}
	bulk := func(state string, act func(context.Context, admin.DB, admin.Selection, string) (admin.BulkResult, error)) func() (int64, error) {
		return func() (int64, error) {
			selected, err := admin.SelectJobs(ctx, pool, admin.JobFilter{State: state}, 0)
			done, actErr := act(ctx, pool, selected, "")
			return done.Changed, errors.Join(err, actErr)
		}
	}
	resolve := func() (int64, error) {
		page, err := admin.ListInDoubt(ctx, pool, admin.Paging{Limit: 1})
		if len(page.Items) == 0 {
			return 0, err
		}
		return 1, try(admin.Resolve(ctx, pool, page.Items[0].Scope, "send", happened("1"))).err
	}

	// Every actor goes on until each of them has changed something ten times.
	actors := []func() (int64, error){
		enqueueKeys(1), enqueueKeys(-1), resolve,
		bulk("queued", admin.CancelJobs), bulk("running", admin.CancelJobs), bulk("cancelled", admin.RetryJobs),
	}
	enough, stop := make(chan struct{}, len(actors)), make(chan struct{})
	var results []<-chan error
	for _, act := range actors {
		results = append(results, async(func() (failures error) {
			for rounds := 0; ; {
				changed, err := act()
				failures = errors.Join(failures, err)
				if changed > 0 {
					if rounds++; rounds == 10 {
						enough <- struct{}{}
					}
				}
				select {
				case <-stop:
					return failures
				case <-ctx.Done():
					return ctx.Err()
				case <-time.After(10 * time.Millisecond):
				}
			}
		}))
	}
	for range actors {
		testdb.Receive(t, enough)
	}
	close(stop)
	for _, result := range results {
		harness.Must(t, testdb.Receive(t, result))
	}
}
