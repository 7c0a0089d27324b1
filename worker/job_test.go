package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestSnoozeAndCancelFromAHandler(t *testing.T) {
	t.Parallel()
	pool, kind := testdb.New(t), worker.Kind[string]{Name: "k", MaxAttempts: 1}
	w := harness.NewWorker(t, pool, worker.Config{OnDead: func(_ context.Context, job worker.Job[json.RawMessage], _ error) {
		t.Errorf("job %s died", job.Args)
	}})
	worker.Handle(w, kind, func(_ context.Context, job worker.Job[string]) error {
		switch {
		case job.Args == "thrice" && job.FencingToken <= 3:
			return fmt.Errorf("not yet: %w", worker.Snooze(-time.Second))
		case job.Args == "long":
			return worker.Snooze(worker.Forever)
		case job.Args == "reason":
			return fmt.Errorf("wrapped: %w", worker.Cancel(errors.New("account closed")))
		case job.Args == "none":
			return worker.Cancel(nil)
		}
		return nil
	})
	for _, args := range []string{"thrice", "long", "reason", "none"} {
		harness.Enqueue(t, pool, kind, args)
	}
	harness.Drain(t, w)
	for args, want := range map[string]string{
		"thrice": "completed 1 4 0", "long": "queued 0 1 7",
		"reason": "cancelled 1 1 0 wrapped: account closed", "none": "cancelled 1 1 0 cancelled by its handler",
	} {
		testdb.Want(t, pool, want, `SELECT concat_ws(' ', state, attempt, fencing_token, extract(day FROM run_at - created_at),
			history -> -1 ->> 'message') FROM fencepost.jobs WHERE args #>> '{}' = $1`, args)
	}
}

func TestHandlerMiddlewareWrapsInOrder(t *testing.T) {
	t.Parallel()
	pool, calls := testdb.New(t), make(chan string, 10)
	wrap := func(name string) worker.Middleware {
		return func(next worker.HandlerFunc) worker.HandlerFunc {
			return func(ctx context.Context, job worker.Job[json.RawMessage]) error {
				calls <- name + " " + string(job.Args)
				job.Args = append(slices.Clone(job.Args), '0')
				return fmt.Errorf("%s: %w", name, next(ctx, job))
			}
		}
	}
	kind := worker.Kind[int]{Name: "k", MaxAttempts: 1}
	w := harness.NewWorker(t, pool, worker.Config{Middleware: []worker.Middleware{wrap("outer"), wrap("inner")}})
	worker.Handle(w, kind, func(_ context.Context, job worker.Job[int]) error { return fmt.Errorf("got %d", job.Args) })
	harness.Enqueue(t, pool, kind, 1)
	harness.Drain(t, w)
	if got := testdb.Receive(t, calls) + ", " + testdb.Receive(t, calls); got != "outer 1, inner 10" {
		t.Errorf("calls = %s", got)
	}
	testdb.Want(t, pool, "outer: inner: got 100", "SELECT history -> -1 ->> 'message' FROM fencepost.jobs")
}

func TestOnDeadHearsOfEveryDeathOnce(t *testing.T) {
	t.Parallel()
	pool, deaths := testdb.New(t), make(chan string, 10)
	kind := worker.Kind[string]{Name: "k", MaxAttempts: 2, Retry: retry.Constant(time.Millisecond)}
	w := harness.NewWorker(t, pool, worker.Config{OnDead: func(ctx context.Context, job worker.Job[json.RawMessage], cause error) {
		var state string
		if err := pool.QueryRow(ctx, "SELECT state FROM fencepost.jobs WHERE id = $1", job.ID).Scan(&state); err != nil {
			t.Error(err)
		}
		deaths <- fmt.Sprintf("%s %s after %d: %.20s", job.Args, state, job.Attempt, cause)
		panic("the hook's own bug")
	}})
	worker.Handle(w, kind, func(_ context.Context, job worker.Job[string]) error {
		if job.Args == "permanent" {
			return retry.Permanent(errors.New("no such user"))
		}
		return errors.New("still down")
	})
	harness.Enqueue(t, pool, kind, "permanent")
	harness.Enqueue(t, pool, kind, "spent")
	testdb.Exec(t, pool, `INSERT INTO fencepost.jobs (kind, args, state, attempt, max_attempts, lease_token, lease_owner, lease_expires_at)
		VALUES ('handled elsewhere', '"reaped"', 'running', 1, 1, 1, 'crashed', now())`)
	running := harness.Run(t, w)
	got := []string{testdb.Receive(t, deaths), testdb.Receive(t, deaths), testdb.Receive(t, deaths)}
	harness.Must(t, running.Stop())
	want := []string{`"permanent" dead after 1: no such user`, `"reaped" dead after 1: fencepost: the lease`, `"spent" dead after 2: still down`}
	if slices.Sort(got); !slices.Equal(got, want) || len(deaths) > 0 {
		t.Errorf("deaths = %q and %d more, want %q", got, len(deaths), want)
	}
}
