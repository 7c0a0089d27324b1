package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/retry"
)

// Worker runs jobs. Any number of workers, in any number of processes, can share
// a database; none of them is a leader.
type Worker struct {
	pool *pgxpool.Pool
	cfg  Config

	mu        sync.Mutex
	handlers  map[string]*handler
	schedules map[string]*schedule
	// mistakes are those of Handle and Schedule, kept for Run to return.
	mistakes []error
	current  *run
	// id is that of the first run. Later ones take it over, with any row that it
	// left in fencepost.workers, so that a worker never counts itself as a peer.
	id string
}

// handler is a kind and its function, without their type parameter.
type handler struct {
	declaration
	timeout time.Duration
	retry   retry.Policy
	work    HandlerFunc
	// keyOf returns the limit key of stored args, or "" if they have none.
	keyOf func(args []byte) string
}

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
	return &Worker{pool: pool, cfg: cfg, handlers: map[string]*handler{}, schedules: map[string]*schedule{}}, nil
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
		w.register(func() error { return err })
		return
	}
	h := &handler{declaration: kind.declaration(), timeout: kind.Timeout, retry: kind.Retry, keyOf: kind.Limits.keyOfStored}
	h.work = func(ctx context.Context, job Job[json.RawMessage]) error {
		// Not permanent: during a rolling deploy, a newer worker may understand them.
		args, err := input.Decode[T](job.Args)
		if err != nil {
			return fmt.Errorf("fencepost: decode args: %w", err)
		}
		return fn(ctx, withArgs(job, args))
	}
	for _, wrap := range slices.Backward(w.cfg.Middleware) {
		h.work = wrap(h.work)
	}
	w.register(func() error {
		if w.handlers[h.Name] != nil {
			return fmt.Errorf("fencepost: kind %q is registered twice; a worker has one handler for each kind", h.Name)
		}
		for _, other := range w.handlers {
			if err := h.agrees(other.declaration); err != nil {
				return err
			}
		}
		w.handlers[h.Name] = h
		return nil
	})
}

// register runs add under the lock, and keeps its error for Run.
func (w *Worker) register(add func() error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	err := add()
	if err != nil {
		w.mistakes = append(w.mistakes, err)
	}
	if w.current != nil {
		w.cfg.Logger.Error("registered_too_late", "hint", "a running worker ignores new handlers and schedules; register them before Run")
	}
}

// Run works jobs until ctx ends. Then it stops claiming, lets running jobs go on
// for Config.ShutdownGrace, cancels and hands back the rest, and returns nil.
// Handlers' contexts carry the values of ctx, but do not end with it.
//
// Run returns an error if it cannot start, as when the schema is missing, or if
// it stops with outcomes that it could not store. In between it outlasts any
// outage. A worker can run again after it has stopped, but not twice at once.
func (w *Worker) Run(ctx context.Context) error {
	return w.work(ctx, false)
}

// Drain works jobs until none that w handles is due now or running, here or on
// another worker. It waits for limits and for a dead worker's jobs, but not for
// later retries or paused queues. If ctx ends first, it stops as Run does and
// returns ctx's error.
func (w *Worker) Drain(ctx context.Context) error {
	return w.work(ctx, true)
}

func (w *Worker) work(ctx context.Context, drain bool) error {
	r, err := w.begin(claim.RigFrom(ctx))
	if err != nil {
		return err
	}
	defer w.end(r)
	return r.work(ctx, drain)
}

func (w *Worker) begin(rig *claim.Rig) (*run, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case len(w.mistakes) > 0:
		return nil, errors.Join(w.mistakes...)
	case len(w.handlers) == 0 && len(w.schedules) == 0:
		return nil, errors.New("fencepost: the worker has nothing to do; call worker.Handle or worker.Schedule before Run or Drain")
	case w.current != nil && rig == nil:
		return nil, errors.New("fencepost: the worker is already running")
	}
	r := newRun(w.pool, w.cfg, maps.Clone(w.handlers), rig)
	if rig == nil {
		r.schedules = maps.Clone(w.schedules)
		w.id = cmp.Or(w.id, r.id)
		r.id, w.current = w.id, r
	}
	return r, nil
}

func (w *Worker) end(r *run) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.current == r {
		w.current = nil
	}
}
