package worker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/dispatch"
	"github.com/fencepost-go/fencepost/internal/engine"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

const maxConcurrency = 100_000

// Config adjusts a [Worker]. The zero value is ready for use.
type Config struct {
	// Concurrency is how many jobs run at once, at most 100,000; a batch counts as one. The default is
	// the pool's MaxConns less the two connections that the worker holds. Set it
	// higher for handlers that mostly wait on something other than the database.
	Concurrency int
	// Lease is how long a job stays with a worker that has gone silent, from
	// 100 ms to 24 hours. The default is 30 seconds. It does not limit a
	// handler's time: the worker renews it every third.
	Lease time.Duration
	// Logger receives the worker's events. The default passes warnings and
	// errors to slog.Default(). The worker does not wait for it: up to 10,000
	// records queue, in order, and further ones are dropped, which Health reports.
	// Run and Drain deliver the queue before they return, unless the logger is stuck.
	Logger *slog.Logger

	// Queues restricts the worker to these queues. By default it runs its kinds
	// in whatever queue they are. Slots are shared evenly among queues with work.
	Queues []string
	// QueueCaps limits how many of this worker's slots a queue may take.
	QueueCaps map[string]int

	// PollInterval is how often an idle worker looks for work that no
	// notification announced, from 10 ms to an hour. The default is a second.
	PollInterval time.Duration
	// PollOnly turns LISTEN off. Set it behind a transaction-mode pooler, unless
	// there is a DirectPool.
	PollOnly bool
	// DirectPool supplies the worker's two own connections in place of the main
	// pool, to the same database, so that they can bypass a pooler.
	DirectPool *pgxpool.Pool

	// ShutdownGrace is how long running jobs may go on once Run's context has
	// ended, at most 24 hours. The default is 20 seconds. Jobs that outlast it are
	// cancelled and handed back without spending an attempt.
	ShutdownGrace time.Duration
	// Retention says how long finished work is kept.
	Retention Retention
	// Namespace goes into the idempotency keys of calls with a named scope. Give
	// each environment that shares a provider account its own, and never change it.
	Namespace string

	// Middleware wraps every handler, outermost first. In a batch it runs for
	// each job; see [HandleBatch].
	Middleware []Middleware
	// BatchMiddleware wraps each call of a batch handler, inside Middleware.
	BatchMiddleware []BatchMiddleware
	// OnDead is called after a job's death has committed, by the worker that ran
	// its last attempt or that reaped it, whether or not it handles the kind. Its
	// context ends after 10 seconds. Eight calls run at once. A crash, a backlog of
	// 10,000 calls, or one that outlasts ShutdownGrace can skip a call, so use it for
	// alerts, and Kind.FollowUp for bookkeeping.
	OnDead func(ctx context.Context, job Job[json.RawMessage], cause error)
	// Observer receives what metrics and traces need; see package telemetry.
	Observer Observer
}

// resolved returns the config with its defaults filled in, or what is wrong with it.
func (c Config) resolved(pool *pgxpool.Pool) (Config, error) {
	forJobs := int(pool.Stat().MaxConns())
	if c.DirectPool == pool {
		c.DirectPool = nil
	}
	if c.DirectPool == nil {
		forJobs -= conn.PerWorker
	}
	if err := c.budget(pool).Check(1); err != nil {
		return c, err
	}
	c.Concurrency = cmp.Or(c.Concurrency, min(forJobs, maxConcurrency))
	c.Lease = cmp.Or(c.Lease, 30*time.Second)
	c.PollInterval = cmp.Or(c.PollInterval, time.Second)
	c.ShutdownGrace = cmp.Or(c.ShutdownGrace, 20*time.Second)
	c.Queues = append([]string{}, c.Queues...) // not nil, which SQL would take for NULL
	c.QueueCaps = maps.Clone(c.QueueCaps)
	c.Middleware, c.BatchMiddleware = slices.Clone(c.Middleware), slices.Clone(c.BatchMiddleware)

	var retentionErr error
	c.Retention, retentionErr = c.Retention.resolved()
	errs := []error{
		between("Concurrency", c.Concurrency, 1, maxConcurrency),
		between("Lease", c.Lease, 100*time.Millisecond, 24*time.Hour),
		between("PollInterval", c.PollInterval, 10*time.Millisecond, time.Hour),
		between("ShutdownGrace", c.ShutdownGrace, time.Nanosecond, 24*time.Hour),
		retentionErr, checkSchemas(pool, c.DirectPool),
	}
	if c.Namespace != "" {
		errs = append(errs, input.Label("Namespace", c.Namespace))
	}
	if slices.ContainsFunc(c.Middleware, func(m Middleware) bool { return m == nil }) {
		errs = append(errs, errors.New("Middleware holds a nil function"))
	}
	if slices.ContainsFunc(c.BatchMiddleware, func(m BatchMiddleware) bool { return m == nil }) {
		errs = append(errs, errors.New("BatchMiddleware holds a nil function"))
	}
	for _, queue := range c.Queues {
		errs = append(errs, input.Label("queue in Queues", queue))
	}
	for queue, limit := range c.QueueCaps {
		errs = append(errs, input.Label("queue in QueueCaps", queue), between(fmt.Sprintf("QueueCaps[%q]", queue), limit, 1, maxConcurrency))
		if !c.dispatching().Serves(queue) {
			errs = append(errs, fmt.Errorf("QueueCaps names %q, which is not in Queues", queue))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return c, fmt.Errorf("fencepost: worker config: %w", err)
	}
	return c, nil
}

// forEngine returns a resolved config as the engine takes it.
func (c Config) forEngine(pool *pgxpool.Pool) engine.Config {
	var events report.Observer
	if c.Observer != nil {
		events = observer{c.Observer}
	}
	cfg := engine.Config{
		Settings: c.dispatching(), Pool: pool, Budget: c.budget(pool), Lease: c.Lease, PollOnly: c.PollOnly,
		Retention: maintain.Retention(c.Retention), Namespace: c.Namespace, Report: report.New(c.Logger, events), Keys: crypt.Of(pool),
	}
	if c.OnDead != nil {
		cfg.OnDead = func(ctx context.Context, row *store.ClaimRow, cause error) {
			c.OnDead(ctx, shownJob(ctx, cfg.Keys, row), cause)
		}
	}
	return cfg
}

func (c Config) dispatching() dispatch.Settings {
	return dispatch.Settings{
		Concurrency: c.Concurrency, Queues: c.Queues, QueueCaps: c.QueueCaps, PollInterval: c.PollInterval, ShutdownGrace: c.ShutdownGrace,
	}
}

func (c Config) budget(pool *pgxpool.Pool) conn.Budget {
	return conn.Budget{Pool: cmp.Or(c.DirectPool, pool), Direct: c.DirectPool != nil}
}
