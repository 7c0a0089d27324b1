package tenants_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

func TestP14ABatchsItemsAreErasedOneByOne(t *testing.T) {
	e := newEnv(t)
	send := func(ctx context.Context, items ...string) []ledger.Outcome[string] {
		outcomes, _ := ledger.ExternalEach(ctx, "mail", items, strings.Clone, func(_ context.Context, pending []ledger.Pending[string, string]) error {
			for _, p := range pending {
				e.calls.Add(1)
				p.Done(p.Item + " sent")
			}
			return nil
		})
		return outcomes
	}
	send(e.outside(ledger.Tag(ada)), "a")
	e.erase()
	outcomes := send(e.outside(), "a", "b")
	harness.WantIs(t, outcomes[0].Err, ledger.ErrErased)
	harness.WantEqual(t, "the other item", outcomes[1], ledger.Outcome[string]{Result: "b sent"})
	harness.WantEqual(t, "calls", e.calls.Load(), 2)
}

func TestP14ARowThatABatchSharesIsErasedForAnyOfItsJobs(t *testing.T) {
	e := newEnv(t)
	for _, tag := range []string{bob, ada, "customer:3"} {
		harness.Enqueue(t, e.DB, order, tag, worker.Tag(tag))
	}
	w := e.newWorker()
	worker.HandleBatch(w, order, worker.Batch{Size: 3, Wait: time.Minute}, func(ctx context.Context, jobs []worker.Job[string]) error {
		_, once := remember(ctx, "report", secret, ledger.Scope("day"))
		_, call := e.charge(ctx, "day", secret, nil)
		// The last item is no job, so it belongs to the whole batch.
		items := slices.Concat(jobs, []worker.Job[string]{{Args: "summary"}})
		_, each := ledger.ExternalEach(ctx, "mail", items, func(j worker.Job[string]) string { return j.Args },
			func(_ context.Context, pending []ledger.Pending[worker.Job[string], string]) error {
				for _, p := range pending {
					p.Done("sent")
				}
				return nil
			})
		return errors.Join(once, call, each)
	})
	harness.Run(t, w)
	e.Await(`SELECT bool_and(state = 'completed') FROM fencepost.jobs`)

	e.erase()
	e.Want(bob+" customer:3", `SELECT string_agg(scope, ' ' ORDER BY scope) FROM fencepost.side_effects WHERE result IS NOT NULL`)
}

func TestP14AnotherJobsCopiesAreErasedToo(t *testing.T) {
	e := newEnv(t)
	ctx, parent := t.Context(), e.Enqueue()
	seen := make(chan []error, 10)
	w := e.Worker(e.Pool(), worker.Config{}, func(ctx context.Context, _ harness.Job) error {
		g, err := workflow.Spawn(ctx, "parts", part, []string{secret, secret}, worker.Tag(ada))
		_, early := paid.Wait(ctx, "early", "early", 0)
		_, late := paid.Wait(ctx, "late", "late", 0)
		if _, err2 := paid.Wait(ctx, "go", "go", 0); err != nil || err2 != nil {
			return errors.Join(err, err2)
		}
		_, fresh := paid.Wait(ctx, "fresh", "late", 0)
		errs := []error{early, late, fresh}
		for _, err := range workflow.Results[string](ctx, g) {
			errs = append(errs, err)
		}
		seen <- errs
		return nil
	})
	worker.Handle(w, part, func(ctx context.Context, job worker.Job[string]) error { return worker.SetResult(ctx, job.Args) })
	send := func(topic string) workflow.Sent {
		sent, err := paid.Send(ctx, e.DB, topic, secret, workflow.Tag(ada))
		harness.Must(t, err)
		return sent
	}
	send("early")
	harness.Run(t, w)
	e.Await(`SELECT count(state) = 2 FROM fencepost.children`)
	e.Await(`SELECT count(*) = 2 FROM fencepost.subscriptions`)
	send("late")
	e.prune(2)
	e.Exec(`DELETE FROM fencepost.signals WHERE topic = 'early'`)

	e.erase()
	harness.WantEqual(t, "the same signal again", send("late").Duplicate, true)
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
	_, err := paid.Send(ctx, e.DB, "go", "")
	harness.Must(t, err)
	errs := testdb.Receive(t, seen)
	harness.WantEqual(t, "errors", len(errs), 5)
	for _, err := range errs {
		harness.WantIs(t, err, ledger.ErrErased)
	}
	e.AwaitState(parent, "completed")
}

func TestP14ARowKeepsTheTagsOfEachWriter(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue(worker.Tag(ada))
	e.Drain(worker.Config{}, func(ctx context.Context, _ harness.Job) error {
		_, err := e.charge(ctx, "tried first", "", errors.New("timeout"))
		_, _ = e.charge(ctx, "locked", secret, nil)
		return retry.Permanent(err)
	})
	_, err := e.charge(e.outside(), "tried first", secret, nil)
	harness.Must(t, err)
	_, _ = e.charge(e.outside(), "tried second", "", errors.New("timeout"))
	_, err = e.charge(e.outside(ledger.Tag(ada)), "tried second", secret, nil)
	harness.Must(t, err)
	_, err = e.charge(e.outside(ledger.Tag(bob)), "shared", "rate", nil)
	harness.Must(t, err)
	_, err = e.charge(e.outside(ledger.Tag(ada)), "shared", "", nil)
	harness.Must(t, err)

	// The job stays while a row that needs its tags is locked.
	tx := e.Begin()
	testdb.Exec(t, tx, `SELECT FROM fencepost.side_effects WHERE scope = 'locked' FOR UPDATE`)
	e.prune(id)
	harness.Must(t, tx.Rollback(t.Context()))
	e.wantTags(id, ada)
	e.prune(id)
	e.Want("0", `SELECT count(*) FROM fencepost.job_tags`)

	e.erase()
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
	e.Want(`"rate"`, `SELECT result::text FROM fencepost.side_effects WHERE scope = 'shared'`)
}
