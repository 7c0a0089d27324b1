package telemetry

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"

	"github.com/fencepost-go/fencepost/admin"
)

// readTimeout keeps a collection within Prometheus's default of ten seconds.
const readTimeout = 5 * time.Second

// Watch reports gauges of what is in the database, for the whole fleet: each
// queue's depth and oldest wait, calls in doubt, and live workers. It needs no
// worker, and every process that calls it reports the same figures.
//
// Each collection borrows a connection for a few bounded queries. If they fail,
// or take over five seconds, the error goes to otel.Handle and fencepost.watch.up
// is 0 in place of the other gauges. Call stop before closing the pool.
func Watch(pool *pgxpool.Pool, to Config) (stop func(), err error) {
	if pool == nil {
		return nil, errors.New("fencepost: telemetry.Watch: the pool is nil")
	}
	registration, err := register(pool, to.meter())
	if err != nil {
		return nil, fmt.Errorf("fencepost: telemetry.Watch: %w", err)
	}
	return func() {
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
	}, nil
}

type gauges struct {
	pool                                                           *pgxpool.Pool
	up, depth, retrying, paused, unserved, inDoubt, workers, stuck metric.Int64ObservableGauge
	oldestWait                                                     metric.Float64ObservableGauge
}

func register(pool *pgxpool.Pool, meter metric.Meter) (metric.Registration, error) {
	oldestWait, err := meter.Float64ObservableGauge("fencepost.queue.oldest_wait", metric.WithUnit("s"),
		metric.WithDescription("How long the queue's oldest due job has been due."))
	all := []metric.Observable{oldestWait}
	gauge := func(name, description string) metric.Int64ObservableGauge {
		g, failure := meter.Int64ObservableGauge(name, metric.WithDescription(description))
		all, err = append(all, g), errors.Join(err, failure)
		return g
	}
	g := &gauges{
		pool:       pool,
		oldestWait: oldestWait,
		up:         gauge("fencepost.watch.up", "1 if the database answered this collection, and otherwise 0."),
		depth:      gauge("fencepost.queue.depth", "Jobs that are due, scheduled, waiting, running or dead. Large figures are estimates."),
		retrying:   gauge("fencepost.queue.retrying", "Of the scheduled jobs, those that have failed an attempt."),
		paused:     gauge("fencepost.queue.paused", "1 if the queue is paused, and otherwise 0."),
		unserved:   gauge("fencepost.jobs.unserved", "Due jobs that no live worker handles."),
		inDoubt:    gauge("fencepost.calls.in_doubt", "External calls whose outcome is unknown."),
		workers:    gauge("fencepost.workers", "Live workers."),
		stuck:      gauge("fencepost.slots.stuck", "Slots held by handlers that ignored their cancellation."),
	}
	if err != nil {
		return nil, err
	}
	return meter.RegisterCallback(g.collect, all...)
}

func (g *gauges) collect(ctx context.Context, o metric.Observer) error {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var inDoubt admin.Count
	overview, err := admin.Stats(ctx, g.pool)
	if err == nil {
		inDoubt, err = admin.CountInDoubt(ctx, g.pool)
	}
	if err != nil {
		// Returned, the error would keep a periodic reader from exporting any metric at all.
		otel.Handle(fmt.Errorf("telemetry.Watch: %w", err))
		o.ObserveInt64(g.up, 0)
		return nil
	}

	var unserved, stuck int64
	for _, u := range overview.Unserved {
		unserved += u.Due.N
	}
	for _, w := range overview.Workers {
		stuck += int64(w.Stuck)
	}
	o.ObserveInt64(g.up, 1)
	o.ObserveInt64(g.inDoubt, inDoubt.N)
	o.ObserveInt64(g.unserved, unserved)
	o.ObserveInt64(g.workers, int64(len(overview.Workers)))
	o.ObserveInt64(g.stuck, stuck)
	for _, q := range fold(overview.Queues) {
		g.observeQueue(o, q)
	}
	return nil
}

func (g *gauges) observeQueue(o metric.Observer, q admin.Queue) {
	queue := labelQueue.String(q.Name)
	for state, count := range map[string]admin.Count{"due": q.Due, "scheduled": q.Scheduled, "waiting": q.Waiting, "running": q.Running, "dead": q.Dead} {
		o.ObserveInt64(g.depth, count.N, metric.WithAttributes(queue, labelState.String(state)))
	}
	o.ObserveInt64(g.retrying, q.Retrying.N, metric.WithAttributes(queue))
	o.ObserveFloat64(g.oldestWait, q.OldestWait.Seconds(), metric.WithAttributes(queue))
	var paused int64
	if q.Paused {
		paused = 1
	}
	o.ObserveInt64(g.paused, paused, metric.WithAttributes(queue))
}

// fold keeps the first maxQueues queues by name, and adds up the rest as one. That
// one's wait leaves out paused queues, since it cannot say that they are paused.
func fold(queues []admin.Queue) []admin.Queue {
	if len(queues) <= maxQueues {
		return queues
	}
	kept, rest := make([]admin.Queue, 0, maxQueues+1), admin.Queue{Name: other}
	for _, q := range queues {
		if len(kept) < maxQueues && q.Name != other {
			kept = append(kept, q)
			continue
		}
		rest.Due, rest.Scheduled = rest.Due.Add(q.Due), rest.Scheduled.Add(q.Scheduled)
		rest.Retrying, rest.Waiting = rest.Retrying.Add(q.Retrying), rest.Waiting.Add(q.Waiting)
		rest.Running, rest.Dead = rest.Running.Add(q.Running), rest.Dead.Add(q.Dead)
		if !q.Paused {
			rest.OldestWait = max(rest.OldestWait, q.OldestWait)
		}
	}
	return append(kept, rest)
}
