package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
	"github.com/fencepost-go/fencepost/workflow"
)

const day = 24 * time.Hour

var (
	Dun  = worker.Kind[Invoice]{Name: "dun"}
	Paid = workflow.Signal[int]{Name: "paid"}
)

// dun sends a reminder every ten days, until the invoice is paid or 30 days have passed.
func dun(ctx context.Context, job worker.Job[Invoice]) error {
	for n := 1; n <= 3; n++ {
		if _, err := ledger.External(ctx, fmt.Sprint("remind-", n), func(context.Context, ledger.Call) (int, error) {
			return fmt.Println("reminder", n)
		}); err != nil {
			return err
		}
		_, err := Paid.Wait(ctx, fmt.Sprint("grace-", n), fmt.Sprint("invoice:", job.Args.ID), 10*day)
		if !errors.Is(err, workflow.ErrTimeout) {
			return err
		}
	}
	return worker.Cancel(errors.New("never paid"))
}

func ExampleRunWithEvents() {
	ctx := context.Background()
	pool, drop := testdb.Example()
	defer drop()
	w := newWorker(pool)

	worker.Handle(w, Dun, dun)
	job := must(Dun.Enqueue(ctx, pool, Invoice{ID: 42}))

	outcomes := must(workertest.RunWithEvents(ctx, pool, w, job.ID, workertest.Event{
		At: 13 * day,
		Do: func(ctx context.Context) error {
			_, err := Paid.Send(ctx, pool, "invoice:42", 1999)
			return err
		},
	}))
	fmt.Println(outcomes[0].State, "on day", int(outcomes[0].At/day))

	unpaid := must(Dun.Enqueue(ctx, pool, Invoice{ID: 43}))
	outcomes = must(workertest.RunToEnd(ctx, pool, w, unpaid.ID))
	fmt.Println(outcomes[0].State, "on day", int(outcomes[0].At/day))
	// Output:
	// reminder 1
	// reminder 2
	// completed on day 13
	// reminder 1
	// reminder 2
	// reminder 3
	// cancelled on day 30
}
