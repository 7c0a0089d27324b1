package worker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/claim"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// run is one call of Run or Drain. It has four loops: the dispatcher claims
// jobs and stores outcomes, the keeper renews leases and listens, watch keeps
// the local deadlines, and upkeep does everything that can wait a second.
type run struct {
	cfg       Config
	host      claim.Host
	handlers  map[string]*handler
	kinds     []string // sorted
	schedules map[string]*schedule
	// id is the lease owner's name, which only the same Worker's later runs use again.
	id       string
	hostname string
	// spareFrom is the pool that the two own connections count against.
	spareFrom *pgxpool.Pool

	control  *spare
	keeper   *keeper
	inbox    *inbox
	activity activity
	deaths   *mourner

	serving atomic.Bool
	// running counts the slots in use, and stuck those among them that were given up on.
	running, stuck atomic.Int32
}

func newRun(pool *pgxpool.Pool, cfg Config, handlers map[string]*handler, rig *claim.Rig) *run {
	hostname, _ := os.Hostname() // only a label
	r := &run{
		cfg: cfg, handlers: handlers, kinds: append([]string{}, slices.Sorted(maps.Keys(handlers))...), // nil would be NULL
		hostname: input.Message(hostname), spareFrom: cmp.Or(cfg.DirectPool, pool), inbox: newInbox(),
	}
	r.id = fmt.Sprintf("%s:%d:%s", r.hostname, os.Getpid(), strings.ToLower(rand.Text()[:8]))
	r.host = claim.Host{
		Pool: pool, Logger: cfg.Logger, Namespace: cfg.Namespace, Rig: rig, Trace: cfg.Observer.LedgerCall,
		Blocked: func(ctx context.Context, c *claim.Claim, reason string) {
			cfg.Observer.Observe(ctx, Event{Name: EventStaleWriteBlocked, Kind: c.Kind, Queue: c.Queue, Reason: reason})
		},
	}
	r.control = newSpare("control", r.spareFrom, &r.cfg, r.cfg.controlTimeout())
	r.keeper = newKeeper(r)
	r.deaths = newMourner(&r.cfg)
	return r
}

func (r *run) work(ctx context.Context, drain bool) error {
	// The loops outlive ctx, to see the last jobs through.
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	var loops sync.WaitGroup
	joined := false
	defer func() {
		stop()
		loops.Wait()
		if joined {
			r.leave(context.WithoutCancel(ctx))
		}
		r.control.close()
		r.keeper.conn.close()
		r.deaths.wait()
	}()

	err := r.checkSchema(ctx)
	if err == nil {
		if r.host.Rig == nil {
			r.reserve(background, &loops)
		}
		joined = true
		err = r.join(ctx)
	}
	if err == nil {
		err = r.storeSchedules(ctx)
	}
	if err == nil && r.host.Rig == nil {
		u := newUpkeep(r)
		// Before the first claim, so that Drain sees what is overdue.
		wait := u.step(background)
		loops.Go(func() { u.loop(background, wait) })
	}
	if err != nil {
		if ctx.Err() != nil && !drain {
			return nil
		}
		return err
	}
	loops.Go(func() { r.keeper.loop(background) })
	loops.Go(func() { r.watch(background) })
	return newDispatcher(background, r, drain).loop(ctx)
}

func (r *run) checkSchema(ctx context.Context) error {
	var version int32
	err := r.control.read(ctx, func(q *store.Queries) (err error) {
		version, err = q.SchemaVersion(ctx)
		return err
	})
	switch {
	case store.SchemaMissing(err):
		return errors.New("fencepost: the database has no fencepost schema; " + store.MigrateHint)
	case err != nil:
		return fmt.Errorf("fencepost: check the schema: %w", err)
	case version < store.Version:
		return fmt.Errorf("fencepost: the schema is at version %d, and this worker needs %d; %s", version, store.Version, store.MigrateHint)
	}
	return nil
}
