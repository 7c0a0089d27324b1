package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

var Charge = worker.Kind[string]{Name: "charge", Queue: "billing"}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// work enqueues a charge for each invoice, and runs all that are due.
func work(pool *pgxpool.Pool, fn func(context.Context, worker.Job[string]) error, invoices ...string) {
	ctx := context.Background()
	_, err := Charge.EnqueueMany(ctx, pool, invoices)
	check(err)
	w, err := worker.New(pool, worker.Config{Logger: slog.New(slog.DiscardHandler)})
	check(err)
	worker.Handle(w, Charge, fn)
	check(w.Drain(ctx))
}

func misconfigured(context.Context, worker.Job[string]) error {
	return retry.Permanent(errors.New("the API key is wrong"))
}

// chargeCard asks a provider that never replies.
func chargeCard(ctx context.Context, job worker.Job[string]) error {
	id, err := ledger.External(ctx, "charge", func(context.Context, ledger.Call) (string, error) {
		return "", errors.New("no reply")
	}, ledger.Scope("invoice:"+job.Args), ledger.AtMostOnce())
	if err == nil {
		fmt.Println("booked", id)
	}
	return err
}

func ExampleCancel() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	job, err := Charge.Enqueue(ctx, pool, "42")
	check(err)

	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// Void the invoice here: both changes commit, or neither does.
		return admin.Cancel(ctx, tx, job.ID, "the invoice was voided")
	})
	fmt.Println(err)

	err = admin.Cancel(ctx, pool, job.ID, "")
	fmt.Println(errors.Is(err, admin.ErrWrongState), err)
	// Output:
	// <nil>
	// true fencepost: job 1 is cancelled; only a queued, running or dead job can be cancelled
}

func ExampleCancelJobs() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	_, err := Charge.EnqueueMany(ctx, pool, []string{"42", "43"})
	check(err)

	selection, err := admin.SelectJobs(ctx, pool, admin.JobFilter{State: admin.StateQueued, Queue: "billing"}, 0)
	check(err)
	_, err = Charge.Enqueue(ctx, pool, "44") // after the count, so it is spared
	check(err)
	result, err := admin.CancelJobs(ctx, pool, selection, "imported twice")
	check(err)
	fmt.Println(result.Changed, "cancelled")
	// Output: 2 cancelled
}

func ExampleRetry() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	work(pool, misconfigured, "42")

	check(admin.Retry(ctx, pool, 1, "the key is fixed"))

	job, err := admin.GetJob(ctx, pool, 1)
	check(err)
	for _, e := range job.History {
		fmt.Printf("%s: %s\n", e.Name, e.Message)
	}
	fmt.Println(job.State)
	// Output:
	// error: the API key is wrong
	// retried: the key is fixed
	// queued
}

func ExampleRetryJobs() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	work(pool, misconfigured, "42", "43")

	selection, err := admin.SelectJobs(ctx, pool, admin.JobFilter{State: admin.StateDead, Kind: "charge"}, 0)
	check(err)
	fmt.Printf("Retry %d jobs?\n", selection.Count)
	result, err := admin.RetryJobs(ctx, pool, selection, "the key is fixed")
	check(err)
	fmt.Println(result.Changed, "retried,", len(result.Refused), "refused")
	// Output:
	// Retry 2 jobs?
	// 2 retried, 0 refused
}

func ExamplePause() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()

	check(admin.Pause(ctx, pool, "billing", time.Now().Add(time.Hour)))
	work(pool, chargeCard, "42")

	stats, err := admin.Stats(ctx, pool)
	check(err)
	for _, q := range stats.Queues {
		fmt.Println(q.Name, "paused:", q.Paused, "due:", q.Due)
	}
	// Output: billing paused: true due: 1
}

func ExampleResume() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	check(admin.Pause(ctx, pool, "billing", time.Time{})) // until further notice

	wasPaused, err := admin.Resume(ctx, pool, "billing")
	check(err)
	fmt.Println(wasPaused)
	// Output: true
}

func ExampleRemoveSchedule() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	w, err := worker.New(pool, worker.Config{})
	check(err)
	worker.Handle(w, Charge, chargeCard)
	worker.Schedule(w, Charge, worker.Recurring{Name: "leap-day", Spec: "0 0 29 2 *"}, "all")
	check(w.Drain(ctx))

	schedules, err := admin.ListSchedules(ctx, pool)
	check(err)
	fmt.Println(schedules[0].Name, schedules[0].Spec, string(schedules[0].Args))
	fmt.Println(admin.RemoveSchedule(ctx, pool, "leap-day"))
	fmt.Println(admin.RemoveSchedule(ctx, pool, "leap-day"))
	// Output:
	// leap-day 0 0 29 2 * "all"
	// <nil>
	// fencepost: there is no schedule "leap-day"
}

func ExampleResolve() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	work(pool, chargeCard, "42")

	page, err := admin.ListInDoubt(ctx, pool, admin.Paging{})
	check(err)
	call := page.Items[0]
	_, err = admin.Resolve(ctx, pool, call.Scope, call.Key, admin.Answer{
		Outcome:     admin.Happened,
		Result:      json.RawMessage(`"ch_123"`),
		Note:        "found in the provider's log",
		IfUpdatedAt: call.UpdatedAt,
	})
	check(err)

	work(pool, chargeCard)
	// Output: booked ch_123
}

func ExampleResolveByIdempotencyKey() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	work(pool, chargeCard, "42")
	call, err := admin.GetEffect(ctx, pool, "invoice:42", "charge")
	check(err)

	// The provider delivers its webhook twice.
	for range 2 {
		done, err := admin.ResolveByIdempotencyKey(ctx, pool, call.IdempotencyKey,
			admin.Answer{Outcome: admin.Happened, Result: json.RawMessage(`"ch_123"`), Note: "webhook"})
		check(err)
		fmt.Println(done.Changed, done.Resumed)
	}
	// Output:
	// true [1]
	// false []
}

func ExampleDoctor() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	work(pool, chargeCard, "42")

	findings, err := admin.Doctor(ctx, pool)
	check(err)
	for _, f := range findings {
		if f.Check == "in_doubt" {
			fmt.Printf("%s: %s\n", f.Severity, f.Message)
		}
	}
	// Output: warning: calls in doubt: 1
}

// A handler can snooze or cancel its own job, and a hook hears of those that die.
func Example_fromAHandler() {
	ctx := context.Background()
	pool, stop := testdb.Example()
	defer stop()
	_, err := Charge.EnqueueMany(ctx, pool, []string{"draft", "void", "corrupt"})
	check(err)

	w, err := worker.New(pool, worker.Config{
		Logger: slog.New(slog.DiscardHandler),
		OnDead: func(ctx context.Context, job worker.Job[json.RawMessage], cause error) {
			fmt.Printf("job %d died: %v\n", job.ID, cause)
		},
	})
	check(err)
	worker.Handle(w, Charge, func(ctx context.Context, job worker.Job[string]) error {
		switch job.Args {
		case "draft":
			return worker.Snooze(time.Hour)
		case "void":
			return worker.Cancel(errors.New("the invoice is void"))
		}
		return retry.Permanent(errors.New("the invoice is corrupt"))
	})
	check(w.Drain(ctx))

	page, err := admin.ListJobs(ctx, pool, admin.JobFilter{}, admin.Paging{})
	check(err)
	for _, job := range page.Items {
		fmt.Println(string(job.Args), job.State, job.Attempt)
	}
	// Output:
	// job 3 died: the invoice is corrupt
	// "corrupt" dead 1
	// "void" cancelled 1
	// "draft" queued 0
}
