//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
)

// Each user of random numbers has a stream of its own, so that timing cannot change its draws.
const (
	streamPlan uint64 = iota
	streamProvider
	streamOperator
	streamBatches
	streamOrders                  // and up
	streamRows   uint64 = 1 << 62 // and up
)

// run is one chaos run.
type run struct {
	options
	rules check.Rules
	began time.Time
	abort context.CancelCauseFunc
	// log has the workers' warnings and the faults.
	log *os.File

	db          database
	provider    *provider
	providerURL string
	producer    *producer
	clients     *clients
	group       *group
	hosts       []*host
	watchers    sync.WaitGroup
	release     atomic.Int32

	// serverFault admits one fault to the server at a time.
	serverFault chan struct{}
	// answering keeps operators' answers out of the commits that a failover is about to lose. What
	// they tell the provider would not be lost with them.
	answering sync.Mutex

	mu     sync.Mutex
	notes  check.Notes
	events map[worker.EventName]int
}

func runChaos(ctx context.Context, o options) (err error) {
	r := &run{
		options: o, rules: rules(o.rate()), began: time.Now(), serverFault: make(chan struct{}, 1), events: map[worker.EventName]int{},
		notes: check.Notes{Releases: map[int]int{}, Introduced: map[string]int{}, Struck: map[string]int{}},
	}
	ctx, r.abort = context.WithCancelCause(ctx)
	defer r.abort(nil)
	if r.log, err = os.CreateTemp("", "fencepost-chaos-*.log"); err != nil {
		return err
	}
	defer func() {
		if err = errors.Join(err, r.log.Close()); err == nil {
			err = os.Remove(r.log.Name())
		} else {
			err = fmt.Errorf("seed %d: %w\nThe log of the faults and the workers is %s", o.seed, err, r.log.Name())
		}
	}()

	r.provider = newProvider(r.random(streamProvider))
	web := httptest.NewServer(r.provider)
	r.providerURL = web.URL
	defer web.Close()
	defer r.db.close()
	if r.group, err = newGroup(); err != nil {
		return err
	}
	defer r.watchers.Wait()
	defer r.group.kill()

	for _, phase := range []func(context.Context) error{r.setUp, r.storm, r.stopWorkers, r.checkRules} {
		if err := phase(ctx); err != nil || ctx.Err() != nil {
			r.abort(err)
			return context.Cause(ctx)
		}
	}
	return nil
}

func (r *run) setUp(ctx context.Context) (err error) {
	if err := r.db.start(ctx, r.rules); err != nil {
		return err
	}
	fmt.Printf("Seed %d: %d jobs and %d faults, within %s, on PostgreSQL %s\n", r.seed, r.jobs, r.faults, r.limit, r.db.primary.Source)
	if why := r.db.primary.CheckStandby(); why != nil {
		if r.kinds, err = withoutStandbys(os.Stdout, r.kinds, why); err != nil {
			return err
		}
	}
	r.producer = &producer{run: r, rng: r.random(streamBatches)}
	if r.producer.pool, r.producer.proxy, err = r.db.newPool(ctx); err != nil {
		return err
	}
	r.clients = &clients{run: r, busy: make(chan struct{}, maxClients)}
	if r.clients.pool, _, err = r.db.newPool(ctx); err != nil {
		return err
	}
	r.clients.erasing = make(chan struct{}, r.clients.pool.Config().MaxConns)
	for i := range fleetSize {
		h := &host{scarceRole: fmt.Sprintf("scarce_%d", i)}
		if err := h.listen(); err != nil {
			return err
		}
		if err := r.db.createScarceRole(ctx, h.scarceRole); err != nil {
			return err
		}
		if h.proxy, err = r.db.newProxy(); err != nil {
			return err
		}
		r.hosts = append(r.hosts, h)
		if err := r.spawn(ctx, h); err != nil {
			return err
		}
	}
	return nil
}

// storm runs the load through the faults, and then lets it drain.
func (r *run) storm(ctx context.Context) error {
	for _, action := range operatorActions {
		r.note(func(n *check.Notes) { n.Struck[action] = 0 })
	}
	defer start(ctx, r.mendJobs)()
	defer r.clients.running.Wait()
	stopProducer, stopCancelling := start(ctx, r.producer.loop), start(ctx, r.cancelJobs)
	r.injectFaults(ctx)
	until(ctx, r.limit, func() bool { return r.producer.enqueued.Load() >= int64(r.jobs) })
	// A short run may not have given operators the occasion for everything yet.
	until(ctx, patience, func() (done bool) {
		r.note(func(n *check.Notes) {
			done = !slices.ContainsFunc(operatorActions, func(action string) bool { return n.Struck[action] == 0 })
		})
		return done
	})
	stopProducer()
	stopCancelling()

	calm := time.Now()
	r.note(func(n *check.Notes) { n.Calm = calm })
	r.tracef("calm")
	until(ctx, brief, func() bool {
		return r.db.holds(ctx, `EXISTS (SELECT FROM fencepost.jobs WHERE tick_at >= $1)`, calm)
	})
	// The pool may still hold connections to a server that has crashed.
	r.db.probe.Reset()
	if err := admin.RemoveSchedule(ctx, r.db.probe, check.Tick); err != nil {
		return err
	}
	r.drain(ctx)
	return nil
}

// start runs a loop, and returns the function that stops it and waits for it.
func start(ctx context.Context, loop func(context.Context, <-chan struct{})) func() {
	var running sync.WaitGroup
	stop := make(chan struct{})
	running.Go(func() { loop(ctx, stop) })
	return func() {
		close(stop)
		running.Wait()
	}
}

// drain waits for as long as jobs keep completing. The checker reports any that are left.
func (r *run) drain(ctx context.Context) {
	const left = `SELECT count(*) FROM fencepost.jobs WHERE state <> 'completed' AND kind <> '` + check.Poison + `'
		AND (finished_at IS NULL OR NOT ` + forGood + `)`
	for last := int64(-1); last != 0; {
		if !until(ctx, 2*jobTimeout, func() bool {
			before := last
			return sleep(ctx, beat) && r.db.probe.QueryRow(ctx, left).Scan(&last) == nil && last != before
		}) {
			return
		}
	}
}

func (r *run) stopWorkers(ctx context.Context) error {
	for _, h := range r.hosts {
		if err := r.end(ctx, h, syscall.SIGTERM, func() {}); err != nil {
			return err
		}
	}
	return nil
}

func (r *run) checkRules(ctx context.Context) error {
	e := check.Evidence{Rules: r.rules}
	r.note(func(n *check.Notes) { e.Notes = *n })
	e.Sends, e.Voided = r.provider.records()
	if err := r.db.probe.AcquireFunc(ctx, func(conn *pgxpool.Conn) (err error) {
		e.Tables, err = check.Load(ctx, conn.Conn())
		return err
	}); err != nil {
		return err
	}
	verdict := check.Check(&e)
	r.summarize(os.Stdout, &e, verdict)
	if len(verdict.Violations) > 0 {
		return errViolated
	}
	return nil
}

func (r *run) random(stream uint64) *rand.Rand { return rand.New(rand.NewPCG(r.seed, stream)) }

func (r *run) note(write func(*check.Notes)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	write(&r.notes)
}

func (r *run) struck(name string) { r.note(func(n *check.Notes) { n.Struck[name]++ }) }

func (r *run) tracef(format string, args ...any) {
	line := fmt.Sprintf("%s %s\n", time.Now().UTC().Format("15:04:05.000"), fmt.Sprintf(format, args...))
	fmt.Fprint(r.log, line)
	if r.verbose {
		fmt.Print(line)
	}
}

// tolerate logs an error that a fault or a race can explain. A deadlock, a broken constraint or
// faulty SQL ends the run.
func (r *run) tolerate(what string, err error) {
	if err == nil {
		return
	}
	fmt.Fprintf(r.log, "%s %s: %v\n", time.Now().UTC().Format("15:04:05.000"), what, err)
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if ok && slices.ContainsFunc([]string{"40P01", "22", "23", "42"}, func(class string) bool { return strings.HasPrefix(pgErr.Code, class) }) {
		r.abort(fmt.Errorf("%s: %w", what, err))
	}
}
