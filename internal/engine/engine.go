// Package engine wires the other packages into a running worker. It decides nothing about jobs itself.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/dispatch"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/ondead"
	"github.com/fencepost-go/fencepost/internal/report"
)

// Config is a worker.Config that has been checked, with its defaults filled in.
type Config struct {
	dispatch.Settings
	Pool      *pgxpool.Pool
	Budget    conn.Budget
	Lease     time.Duration
	PollOnly  bool
	Retention maintain.Retention
	Namespace string
	Keys      *crypt.Keys
	Report    *report.Reporter
	OnDead    ondead.Func
}

// Engine holds a worker's handlers and schedules, and runs them.
type Engine struct {
	cfg Config

	mu        sync.Mutex
	handlers  map[string]*execute.Handler
	schedules map[string]maintain.Schedule
	// mistakes are those of registering, kept for Run to return.
	mistakes []error
	current  *run
}

// Ref is what worker.Worker embeds. It has no exported methods, so [Of] can reach
// a worker's engine without any public API for that.
type Ref struct{ to *Engine }

func (r Ref) engine() *Engine { return r.to }

// Of returns the engine of a *worker.Worker.
func Of(w interface{ engine() *Engine }) *Engine { return w.engine() }

// New returns an engine without handlers.
func New(cfg Config) Ref {
	return Ref{&Engine{cfg: cfg, handlers: map[string]*execute.Handler{}, schedules: map[string]maintain.Schedule{}}}
}

// AddHandler registers h or, if invalid is not nil, keeps that for Run to return.
func (e *Engine) AddHandler(h *execute.Handler, invalid error) {
	e.register(invalid, func() error {
		if e.handlers[h.Name] != nil {
			return fmt.Errorf("fencepost: kind %q is registered twice; a worker has one handler for each kind", h.Name)
		}
		for _, other := range e.handlers {
			if err := h.Agrees(other.Declaration); err != nil {
				return err
			}
		}
		e.handlers[h.Name] = h
		return nil
	})
}

// AddSchedule is [Engine.AddHandler] for a schedule.
func (e *Engine) AddSchedule(s maintain.Schedule, invalid error) {
	e.register(invalid, func() error {
		if _, twice := e.schedules[s.Row.Name]; twice {
			return fmt.Errorf("fencepost: schedule %q is registered twice; give each its own Recurring.Name", s.Row.Name)
		}
		s.Row.Args = crypt.EncryptJSON(e.cfg.Keys, s.Row.Args)
		e.schedules[s.Row.Name] = s
		return nil
	})
}

func (e *Engine) register(err error, add func() error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err == nil {
		err = add()
	}
	if err != nil {
		e.mistakes = append(e.mistakes, err)
	}
	if e.current != nil {
		e.cfg.Report.Error("registered_too_late", "hint", "a running worker ignores new handlers and schedules; register them before Run")
	}
}

// registered says what is wrong with the handlers and schedules. It needs the lock.
func (e *Engine) registered() error {
	if len(e.mistakes) == 0 && len(e.handlers) == 0 && len(e.schedules) == 0 {
		return errors.New("fencepost: the worker has nothing to do; call worker.Handle or worker.Schedule before Run or Drain")
	}
	return errors.Join(e.mistakes...)
}

// Run is worker.Worker.Run.
func (e *Engine) Run(ctx context.Context) error {
	r, err := e.begin()
	if err != nil {
		return err
	}
	defer e.end(ctx, r)
	if err := r.startWithMaintenance(ctx, (*maintain.Loop).RunOnce); err != nil {
		if ctx.Err() != nil {
			return nil
		}
		return err
	}
	return r.dispatcher.Run(ctx)
}

// Drain is worker.Worker.Drain.
func (e *Engine) Drain(ctx context.Context) (err error) {
	r, err := e.begin()
	if err != nil {
		return err
	}
	defer func() {
		e.end(ctx, r)
		if err == nil && r.skippedOnDead != nil {
			err = errors.Join(r.skippedOnDead, ctx.Err())
		}
	}()
	if err := r.startWithMaintenance(ctx, (*maintain.Loop).CatchUp); err != nil {
		return err
	}
	return r.dispatcher.Drain(ctx)
}

func (e *Engine) begin() (*run, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.registered(); err != nil {
		return nil, err
	}
	if e.current != nil {
		return nil, errors.New("fencepost: the worker is already running")
	}
	e.current = newRun(e.cfg, maps.Clone(e.handlers), maps.Clone(e.schedules), defaultCallbacks())
	return e.current, nil
}

func (e *Engine) end(ctx context.Context, r *run) {
	r.stop(ctx)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.current = nil
}

// Health is worker.Worker.Health.
func (e *Engine) Health() error {
	e.mu.Lock()
	r := e.current
	e.mu.Unlock()
	if r == nil || !r.dispatcher.Serving() {
		return errors.New("fencepost: the worker is not running")
	}
	// Heartbeats keep writing on the control connection, so its refusal clears by itself.
	if err := cmp.Or(errors.Join(r.control.LastError(), r.renewer.Conn.LastError()), r.control.ReadOnly()); err != nil {
		return fmt.Errorf("fencepost: the worker cannot use the database: %w", err)
	}
	return errors.Join(r.dispatcher.AllStuck(), r.runner.Env.Borrower.Health(), e.cfg.Report.Health(),
		r.dispatcher.CallbackHealth(), r.control.CallbackHealth(), r.renewer.Conn.CallbackHealth())
}
