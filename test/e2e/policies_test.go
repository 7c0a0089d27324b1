package e2e_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// fullPipe stands for a logger that blocks whoever writes to it, until it is drained.
func fullPipe() (write, drain func()) {
	drained := make(chan struct{})
	return func() { <-drained }, sync.OnceFunc(func() { close(drained) })
}

func TestP9BlockedRetryPolicyHoldsUpNoTimeout(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	write, drain := fullPipe()
	defer drain()
	kind := worker.Kind[int]{Name: "logs", MaxAttempts: 1, Timeout: 10 * time.Millisecond, Retry: retry.Func(func(int) time.Duration {
		write()
		return time.Hour
	})}
	_, err := kind.EnqueueMany(t.Context(), e.DB, []int{1, 2})
	harness.Must(t, err)
	w := harness.NewWorker(t, e.DB, worker.Config{Concurrency: 3})
	worker.Handle(w, kind, func(context.Context, worker.Job[int]) error { return errors.New("boom") })
	harness.Start(t, w)

	e.Await(`SELECT count(*) = 2 FROM fencepost.jobs WHERE state = 'dead' AND history -> -1 ->> 'event' = 'timeout'`)
	harness.WantError(t, w.Health(), "Kind.Retry")
}

func TestP9BlockedLimitKeyHoldsUpNoOtherKind(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	write, drain := fullPipe()
	defer drain()
	// Stored before its kind had limits, so the worker must ask Key for its key.
	unkeyed := harness.Enqueue(t, e.DB, worker.Kind[int]{Name: "keyed"}, 1).ID
	asked := make(chan struct{}, 1)
	keyed := worker.Kind[int]{Name: "keyed", Limits: worker.Limits[int]{KeyConcurrency: 1, Key: func(int) string {
		select {
		case asked <- struct{}{}:
		default:
		}
		write()
		return "a"
	}}}
	plain := worker.Kind[int]{Name: "plain"}
	w := harness.NewWorker(t, e.DB, worker.Config{Lease: 3 * time.Second})
	worker.Handle(w, keyed, harness.Succeed)
	worker.Handle(w, plain, harness.Succeed)
	harness.Start(t, w)
	testdb.Receive(t, asked)

	e.AwaitState(harness.Enqueue(t, e.DB, plain, 1).ID, "completed")
	harness.WantError(t, w.Health(), "Limits.Key")
	drain()
	e.AwaitState(unkeyed, "completed")
}
