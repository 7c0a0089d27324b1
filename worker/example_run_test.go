package worker_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func ExampleWorker_Run() {
	pool, done := testdb.Example()
	defer done()

	welcome := worker.Kind[string]{
		Name:        "welcome",
		Queue:       "email",
		MaxAttempts: 10,
		Timeout:     time.Minute,
		Retry:       retry.Exponential{Initial: 5 * time.Second, Max: 10 * time.Minute},
	}

	// The library catches no signals; the program does.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	w, err := worker.New(pool, worker.Config{QueueCaps: map[string]int{"email": 4}})
	if err != nil {
		log.Panic(err)
	}
	worker.Handle(w, welcome, func(_ context.Context, job worker.Job[string]) error {
		fmt.Println("welcome,", job.Args)
		stop()
		return nil
	})
	if _, err := welcome.Enqueue(ctx, pool, "customer 42"); err != nil {
		log.Panic(err)
	}
	if err := w.Run(ctx); err != nil {
		log.Panic(err)
	}
	// Output: welcome, customer 42
}
