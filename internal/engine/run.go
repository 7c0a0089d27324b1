package engine

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/dispatch"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/ondead"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// run is the parts of one call of Run, Drain or RunOne.
type run struct {
	cfg        Config
	control    *conn.Dedicated
	inbox      *dispatch.Inbox
	dispatcher *dispatch.Dispatcher
	renewer    *lease.Renewer
	heartbeat  *maintain.Heartbeat
	runner     *execute.Runner
	activity   maintain.Activity
	onDead     *ondead.Runner

	// stopLoops ends the loops, which outlive the caller's context to see the last jobs through.
	stopLoops []context.CancelFunc
	loops     sync.WaitGroup
	// releasePool is set once the pool's slots are reserved, and joined once the worker may be listed.
	releasePool func()
	joined      bool
	// skippedOnDead is set by stop.
	skippedOnDead error
}

// callbacks are the points at which RunOne's wiring differs.
type callbacks struct {
	boundary  func(context.Context, effect.Boundary)
	leaseLost func(*lease.Lease, string)
	end       func(*execute.Attempt)
}

func defaultCallbacks() callbacks {
	return callbacks{leaseLost: (*lease.Lease).Lose, end: func(*execute.Attempt) {}}
}

func newRun(cfg Config, handlers map[string]*execute.Handler, schedules map[string]maintain.Schedule, on callbacks) *run {
	hostname, _ := os.Hostname() // only a label
	hostname = input.Message(hostname)
	// The trigger keep_encrypted_queued knows a worker of the first release by its last part, which has eight characters.
	id := fmt.Sprintf("%s:%d:%s", hostname, os.Getpid(), strings.ToLower(rand.Text()[:9]))
	roundTrip := min(max(cfg.Lease, 3*time.Second), 10*time.Second)

	r := &run{
		cfg: cfg, control: conn.New("control", cfg.Budget.Pool, cfg.Report.Logger, roundTrip),
		inbox: dispatch.NewInbox(), onDead: ondead.New(cfg.OnDead, cfg.Report.Logger, cfg.Keys),
	}
	runner := &execute.Runner{
		Env:    &effect.Env{Pool: cfg.Pool, Report: cfg.Report, Namespace: cfg.Namespace, Keys: cfg.Keys, AtBoundary: on.boundary},
		Leases: lease.NewSet(cfg.Lease, cfg.Report), Concurrency: cfg.Concurrency, OnUpdate: r.inbox.Post,
		Policies: report.Caller{Name: "Kind.Retry", Patience: 250 * time.Millisecond},
	}
	r.runner = runner
	runner.Env.Borrower.Logger = cfg.Report.Logger
	r.dispatcher = dispatch.New(dispatch.Config{
		Settings: cfg.Settings, WorkerID: id, Handlers: handlers, Conn: r.control, Pool: cfg.Pool, Runner: runner, Inbox: r.inbox,
		OnEnd: func(a *execute.Attempt) { r.ended(a); on.end(a) },
	})
	r.renewer = &lease.Renewer{
		Leases: runner.Leases, CheckEvery: cfg.PollInterval, OnLost: on.leaseLost,
		// A third of the lease, so that a silent socket is replaced in time for another try.
		Conn: conn.New("renewal", cfg.Budget.Pool, cfg.Report.Logger, min(cfg.Lease/3, roundTrip)),
	}
	makeRoom := func(ctx context.Context, refusal error) { runner.Env.Borrower.MakeRoom(ctx, cfg.Pool, refusal) }
	r.control.MakeRoom, r.renewer.Conn.MakeRoom = makeRoom, makeRoom
	if !cfg.PollOnly {
		r.renewer.Conn.Listen(func(n conn.Notification) {
			if n.CheckLeases {
				r.renewer.CheckNow()
			}
			if n.Kind == "" {
				r.inbox.Wake()
			} else if handlers[n.Kind] != nil {
				r.inbox.Announce(n.Kind)
			}
		})
	}
	r.heartbeat = &maintain.Heartbeat{
		Conn: r.control, Every: min(max(cfg.Lease/3, time.Second), 10*time.Second),
		WorkerID: id, Host: hostname, Queues: cfg.Queues, Concurrency: cfg.Concurrency, Schedules: schedules, Activity: &r.activity,
		Namespace: cfg.Namespace, Retention: cfg.Retention,
		Slots: func() (int, int) { return r.dispatcher.Running(), runner.Stuck() },
	}
	for _, h := range handlers {
		r.heartbeat.Kinds = append(r.heartbeat.Kinds, h.Declaration)
	}
	return r
}

func (r *run) ended(a *execute.Attempt) {
	switch {
	case a.Outcome.State == job.Completed:
		r.activity.Completed(a.Queue)
	case a.Outcome.Failed():
		r.activity.Failed(a.Queue)
	}
	if a.Outcome.State == job.Dead {
		r.onDead.Call(a.Context(), &a.Job, a.Outcome.Err)
	}
}

// start registers the worker, and begins to keep leases.
func (r *run) start(ctx context.Context) error {
	if k, _ := crypt.From(ctx); k != nil && r.cfg.Keys == nil {
		return errors.New("fencepost: the context has encryption keys, but the worker's pool has none, " +
			"so the worker would store plain text; pass the pool's configuration to Keys.Configure")
	}
	r.joined = true
	if err := r.heartbeat.Join(ctx); err != nil {
		return err
	}
	r.control.Quiet.Store(false)
	r.goLoop(ctx, r.renewer.Run)
	r.goLoop(ctx, lease.Watchdog{Leases: r.renewer.Leases, OnLost: r.renewer.OnLost}.Run)
	return nil
}

// startWithMaintenance starts everything but the dispatcher. first makes the passes that come before any claim.
func (r *run) startWithMaintenance(ctx context.Context, first func(*maintain.Loop, context.Context) time.Time) (err error) {
	if err := r.checkSchema(ctx); err != nil {
		return err
	}
	if r.releasePool, err = r.cfg.Budget.Reserve(ctx); err != nil {
		return err
	}
	if err := r.start(ctx); err != nil {
		return err
	}
	maintenance := r.maintenance()
	// Before the first claim, so that Drain sees what is overdue.
	nextAt := first(maintenance, ctx)
	r.goLoop(ctx, func(ctx context.Context) { maintenance.Run(ctx, nextAt) })
	return nil
}

func (r *run) goLoop(ctx context.Context, loop func(context.Context)) {
	ctx, stop := context.WithCancel(context.WithoutCancel(ctx))
	r.stopLoops = append(r.stopLoops, stop)
	r.loops.Go(func() { loop(ctx) })
}

// stop ends whatever was started.
func (r *run) stop(ctx context.Context) {
	for _, stop := range r.stopLoops {
		stop()
	}
	r.loops.Wait()
	if r.joined {
		r.heartbeat.Leave(ctx)
	}
	r.control.Close()
	r.renewer.Conn.Close()
	if r.releasePool != nil {
		r.releasePool()
	}
	r.skippedOnDead = r.onDead.Wait(ctx, r.cfg.ShutdownGrace)
	r.cfg.Report.Flush()
}

// checkSchema is the first thing that a run does with the database.
func (r *run) checkSchema(ctx context.Context) error {
	// Both connections come before any job, whose lease would not outlast a slow dial.
	r.control.StartDial(ctx)
	r.renewer.Conn.StartDial(ctx)
	r.control.AwaitDial(ctx)
	r.renewer.Conn.AwaitDial(ctx)
	r.control.Quiet.Store(true)

	var version int32
	var named string
	err := r.control.Read(ctx, func(q *store.Queries) (err error) {
		named, err = q.SchemaOnServer(ctx)
		return err
	}, func(q *store.Queries) (err error) {
		version, err = q.SchemaVersion(ctx)
		return err
	})
	switch schema := store.SchemaOf(r.cfg.Pool); {
	case named != "" && !store.SchemaNamed(named).IsDefault():
		return fmt.Errorf("fencepost: the server sets %s to %q, but the pool does not; put it in the URL, or call worker.UseSchema", store.SchemaSetting, named)
	case store.SchemaMissing(err):
		return fmt.Errorf("fencepost: the database has no %s schema; %s", schema.Name(), schema.Hint(store.MigrateHint))
	case err != nil:
		return fmt.Errorf("fencepost: check the schema: %w", err)
	case version < store.Version:
		return fmt.Errorf("fencepost: the schema is at version %d, and this worker needs %d; %s", version, store.Version, schema.Hint(store.MigrateHint))
	}
	return nil
}
