package worker_test

import (
	"context"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func ExampleLimits() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()

	type Event struct{ Customer, What string }
	billing := worker.Kind[Event]{
		Name: "billing",
		Limits: worker.Limits[Event]{
			Key:         func(e Event) string { return e.Customer },
			Ordered:     true,
			Concurrency: 20,
			Rate:        worker.Rate{Limit: 100, Burst: 10, Name: "provider"},
		},
	}

	events := []Event{{"cus_42", "subscribe"}, {"cus_42", "upgrade"}, {"cus_42", "cancel"}}
	if _, err := billing.EnqueueMany(ctx, pool, events); err != nil {
		panic(err)
	}
	w, err := worker.New(pool, worker.Config{})
	if err != nil {
		panic(err)
	}
	worker.Handle(w, billing, func(ctx context.Context, job worker.Job[Event]) error {
		fmt.Println(job.Args.Customer, job.Args.What)
		return nil
	})
	if err := w.Drain(ctx); err != nil {
		panic(err)
	}
	// Output:
	// cus_42 subscribe
	// cus_42 upgrade
	// cus_42 cancel
}

func ExampleHoldRate() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()

	// The provider answers its first request with a 429.
	var requests []time.Time
	send := func(job worker.Job[string]) (retryAfter time.Duration) {
		if requests = append(requests, job.StartedAt); len(requests) == 1 {
			return 300 * time.Millisecond
		}
		return 0
	}

	sms := worker.Kind[string]{Name: "sms", Limits: worker.Limits[string]{Rate: worker.Rate{Limit: 100}}}
	if _, err := sms.Enqueue(ctx, pool, "your invoice is ready"); err != nil {
		panic(err)
	}
	w, err := worker.New(pool, worker.Config{})
	if err != nil {
		panic(err)
	}
	worker.Handle(w, sms, func(ctx context.Context, job worker.Job[string]) error {
		if retryAfter := send(job); retryAfter > 0 {
			if err := worker.HoldRate(ctx, retryAfter); err != nil {
				return err
			}
			return worker.Snooze(0) // the job waits for the rate, like all others
		}
		return nil
	})
	if err := w.Drain(ctx); err != nil {
		panic(err)
	}
	fmt.Println(len(requests), "requests; the second waited:", requests[1].Sub(requests[0]) >= 300*time.Millisecond)
	// Output: 2 requests; the second waited: true
}
