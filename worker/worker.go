package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/engine"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
)

// Worker runs jobs. Any number of workers, in any number of processes, can share
// a database; none of them is a leader.
type Worker struct {
	engineRef
	keys            *crypt.Keys
	middleware      []Middleware
	batchMiddleware []BatchMiddleware
}

// engineRef keeps the embedded field unexported.
type engineRef = engine.Ref

// New returns a worker that takes its jobs from pool. It checks cfg and does not
// touch the database. The pool needs at least three connections, since a running
// worker holds two.
func New(pool *pgxpool.Pool, cfg Config) (*Worker, error) {
	if pool == nil {
		return nil, errors.New("fencepost: worker.New: the pool is nil")
	}
	cfg, err := cfg.resolved(pool)
	if err != nil {
		return nil, err
	}
	return &Worker{engineRef: engine.New(cfg.forEngine(pool)), keys: crypt.Of(pool), middleware: cfg.Middleware, batchMiddleware: cfg.BatchMiddleware}, nil
}

// Handle makes w run the jobs of a kind with fn. Call it before Run or Drain,
// which return the error if the kind is invalid or was registered twice.
//
// A job is completed when fn returns nil. After an error or a panic it is retried,
// until its attempts are spent and it is dead; see also [Snooze], [Cancel] and
// retry.Permanent. Args that do not decode fail the attempt without a call to fn.
// A number that is decoded into an interface is a json.Number.
func Handle[T any](w *Worker, kind Kind[T], fn func(ctx context.Context, job Job[T]) error) {
	kind, err := kind.resolved()
	if err == nil && fn == nil {
		err = fmt.Errorf("fencepost: kind %q: the handler is nil", kind.Name)
	}
	if err != nil {
		engine.Of(w).AddHandler(nil, err)
		return
	}
	work := HandlerFunc(func(ctx context.Context, raw Job[json.RawMessage]) error {
		// Not permanent: during a rolling deploy, a newer worker may understand them.
		args, err := input.Decode[T](raw.Args)
		if err != nil {
			return fmt.Errorf("fencepost: decode args: %w", err)
		}
		return fn(ctx, withArgs(raw, args))
	})
	for _, wrap := range slices.Backward(w.middleware) {
		work = wrap(work)
	}
	engine.Of(w).AddHandler(&execute.Handler{
		Declaration: kind.declaration(), Rules: job.Rules{Timeout: kind.Timeout, Retry: kind.Retry}, LimitKey: kind.Limits.keyOfStored,
		Work: func(ctx context.Context, attempts []*execute.Attempt) error {
			raw, err := decryptedJob(ctx, attempts[0])
			if err != nil {
				return err
			}
			return work(ctx, raw)
		},
	}, nil)
}

// Run works jobs until ctx ends. Then it stops claiming, lets running jobs go on
// for Config.ShutdownGrace, cancels and hands back the rest, and returns nil.
// Handlers' contexts carry the values of ctx, but do not end with it.
//
// Run returns an error if it cannot start, as when the schema is missing, or if
// it stops with outcomes that it could not store. In between it outlasts any
// outage. A worker can run again after it has stopped, but not twice at once.
func (w *Worker) Run(ctx context.Context) error {
	return engine.Of(w).Run(ctx)
}

// Drain works jobs until none that w handles is due now or running, here or on
// another worker. It waits for limits and for a dead worker's jobs, but not for
// later retries or paused queues. If ctx ends first, it stops as Run does and
// returns ctx's error. It also waits for the calls of Config.OnDead, and returns
// an error if any was skipped.
func (w *Worker) Drain(ctx context.Context) error {
	return engine.Of(w).Drain(ctx)
}

// Health returns nil if the worker is running and able to work, and otherwise
// says why not: it is starting or stopping, its last round trip to the database
// failed, the database is read-only or refuses new connections, every slot is held
// by a handler that ignores its cancellation, or a callback such as the logger or
// the observer is blocked or has just missed calls. It runs no query, so a probe
// may call it as often as it likes.
func (w *Worker) Health() error {
	return engine.Of(w).Health()
}
