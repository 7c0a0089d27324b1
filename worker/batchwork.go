package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
)

// middlewarePatience is how long a batch waits for one more job to pass its middleware,
// which may be waiting for the others to finish, as a semaphore does.
const middlewarePatience = 250 * time.Millisecond

var errBatchEnded = errors.New("fencepost: the job's batch has ended")

// batchWork takes a batch through middleware and decoding to its handler.
type batchWork[T any] struct {
	fn              func(context.Context, []Job[T]) error
	middleware      []Middleware
	batchMiddleware []BatchMiddleware
}

// run returns an error for each attempt. A job that cannot be decrypted gets its own, and goes no further.
func (w batchWork[T]) run(ctx context.Context, attempts []*execute.Attempt) []error {
	each := make([]error, len(attempts))
	readable, raws := make([]*execute.Attempt, 0, len(attempts)), make([]Job[json.RawMessage], 0, len(attempts))
	for i, a := range attempts {
		var raw Job[json.RawMessage]
		if raw, each[i] = decryptedJob(ctx, a); each[i] == nil {
			readable, raws = append(readable, a), append(raws, raw)
		}
	}
	if len(readable) == 0 {
		return each
	}
	results := w.runReadable(ctx, readable, raws)
	for i := range each {
		if each[i] == nil {
			each[i], results = results[0], results[1:]
		}
	}
	return each
}

func (w batchWork[T]) runReadable(ctx context.Context, attempts []*execute.Attempt, raws []Job[json.RawMessage]) []error {
	if len(w.middleware) == 0 {
		return w.call(ctx, attempts, raws, nil)
	}
	return w.throughMiddleware(ctx, attempts, raws)
}

// call makes one call of the handler, and returns an error for each job.
func (w batchWork[T]) call(ctx context.Context, attempts []*execute.Attempt, raws []Job[json.RawMessage], values map[int64]context.Context) []error {
	work := BatchFunc(func(ctx context.Context, passed []Job[json.RawMessage]) error {
		if !slices.EqualFunc(passed, attempts, func(j Job[json.RawMessage], a *execute.Attempt) bool { return j.ID == a.JobID }) {
			return errors.New("fencepost: BatchMiddleware passed on other jobs than it was given")
		}
		jobs := make([]Job[T], 0, len(passed))
		for _, raw := range passed {
			// Not permanent: during a rolling deploy, a newer worker may understand them.
			if args, err := input.Decode[T](raw.Args); err != nil {
				SetOutcome(ctx, raw, fmt.Errorf("fencepost: decode args: %w", err))
			} else {
				jobs = append(jobs, withArgs(raw, args))
			}
		}
		if len(jobs) == 0 {
			return nil
		}
		return w.fn(ctx, jobs)
	})
	for _, wrap := range slices.Backward(w.batchMiddleware) {
		work = wrap(work)
	}
	return execute.CallBatch(ctx, attempts, values, func(ctx context.Context) error { return work(ctx, raws) })
}

// arrival is a job that has passed its middleware, or whose middleware has returned err.
type arrival struct {
	index int
	ctx   context.Context
	job   Job[json.RawMessage]
	// reply is nil once the middleware has returned.
	reply chan error
	err   error
}

// throughMiddleware runs each job's middleware on a goroutine, and calls the handler for the jobs that come through.
func (w batchWork[T]) throughMiddleware(ctx context.Context, attempts []*execute.Attempt, raws []Job[json.RawMessage]) []error {
	arrivals, ended := make(chan arrival), make(chan struct{})
	defer close(ended)
	for i, a := range attempts {
		go w.runMiddleware(effect.WithOwner(ctx, a), i, raws[i], arrivals, ended)
	}

	each := make([]error, len(attempts))
	var waiting []arrival
	for left := len(attempts); left > 0 || len(waiting) > 0; {
		var patience <-chan time.Time
		if len(waiting) > 0 {
			patience = time.After(middlewarePatience)
		}
		if len(waiting) < left {
			select {
			case in := <-arrivals:
				if in.reply != nil {
					waiting = append(waiting, in)
				} else if left--; !execute.IsRegroup(each[in.index]) { // which middleware must not turn into a success
					each[in.index] = in.err
				}
				continue
			case <-patience:
			}
		}
		slices.SortFunc(waiting, func(a, b arrival) int { return a.index - b.index })
		some, jobs, values := []*execute.Attempt(nil), []Job[json.RawMessage](nil), map[int64]context.Context{}
		for _, in := range waiting {
			some, jobs, values[in.job.ID] = append(some, attempts[in.index]), append(jobs, in.job), in.ctx
		}
		for i, err := range w.call(ctx, some, jobs, values) {
			each[waiting[i].index] = err
			waiting[i].reply <- err
		}
		waiting = nil
	}
	return each
}

func (w batchWork[T]) runMiddleware(ctx context.Context, index int, raw Job[json.RawMessage], arrivals chan<- arrival, ended <-chan struct{}) {
	send := func(in arrival) {
		select {
		case arrivals <- in:
		case <-ended:
		}
	}
	err := error(job.PanicError{Text: "the middleware called runtime.Goexit"})
	defer func() {
		if p := recover(); p != nil {
			err = job.Panicked(p)
		}
		send(arrival{index: index, err: err})
	}()
	work := HandlerFunc(func(ctx context.Context, j Job[json.RawMessage]) error {
		reply := make(chan error, 1)
		send(arrival{index: index, ctx: ctx, job: j, reply: reply})
		select {
		case err := <-reply:
			return err
		case <-ended:
			return errBatchEnded
		}
	})
	for _, wrap := range slices.Backward(w.middleware) {
		work = wrap(work)
	}
	err = work(ctx, raw)
}
