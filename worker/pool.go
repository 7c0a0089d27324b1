package worker

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

// spareConns is how many connections a running worker keeps for itself.
const spareConns = 2

// checkPoolSize says whether the pool that the spare connections count against
// is large enough for so many workers.
func (c *Config) checkPoolSize(pool *pgxpool.Pool, workers int) error {
	name, need, why := "the pool", spareConns*workers+1, ", and handlers need at least one more"
	if c.DirectPool != nil {
		name, need, why, pool = "DirectPool", spareConns*workers, "", c.DirectPool
	}
	if size := int(pool.Stat().MaxConns()); size < need {
		return fmt.Errorf("fencepost: %s has MaxConns %d, and must have at least %d: %d worker(s) on it hold %d connections each%s",
			name, size, need, workers, spareConns, why)
	}
	return nil
}

// checkRoom says whether the pool has room for r beside the workers that are
// listed on it. r must have called reserve.
//
// A worker that could not say goodbye stays listed for a while. Live ones hold
// their slots or, if the pool is full, wait for them, so the pool tells them
// apart. It is read several times, since a slot that changes hands looks free.
func (r *run) checkRoom(ctx context.Context, listed int) error {
	for range 10 {
		stat, peers := r.spareFrom.Stat(), listed
		if taken := stat.AcquiredConns() + stat.ConstructingConns(); taken < stat.MaxConns() {
			peers = min(peers, int(taken)/spareConns-1)
		}
		if err := r.cfg.checkPoolSize(r.spareFrom, peers+1); err != nil || peers == listed {
			return err
		}
		sleep(ctx, 20*time.Millisecond)
	}
	return nil
}

// poolID is the same for runs that hold connections of one pool. The library
// keeps no global state, so they find each other through fencepost.workers.
func (r *run) poolID() string {
	if r.host.Rig != nil {
		return ""
	}
	return fmt.Sprintf("%s:%d:%p", r.hostname, os.Getpid(), r.spareFrom)
}

// reserve takes two of the pool's slots out of use until ctx ends, to make up
// for the worker's own connections. Those are dialled outside the pool, where a
// broken one can be replaced without queueing behind the application. If the
// pool is busy, the worker starts anyway and takes the slots when it can.
func (r *run) reserve(ctx context.Context, loops *sync.WaitGroup) {
	taken := make(chan struct{}, spareConns)
	for range spareConns {
		loops.Go(func() {
			for ctx.Err() == nil {
				slot, err := r.spareFrom.Acquire(ctx)
				if err != nil {
					sleep(ctx, time.Second)
					continue
				}
				_ = slot.Conn().Close(ctx) // the slot is what counts; the server need not keep a backend for it
				taken <- struct{}{}
				<-ctx.Done()
				slot.Release()
			}
		})
	}
	patience := time.After(time.Second)
	for range spareConns {
		select {
		case <-taken:
		case <-patience:
			return
		}
	}
}
