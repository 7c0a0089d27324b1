package conn

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/report"
)

// PerWorker is how many dedicated connections a running worker has.
const PerWorker = 2

// Budget is the pool that dedicated connections count against.
type Budget struct {
	Pool *pgxpool.Pool
	// Direct is true for Config.DirectPool, which handlers do not use.
	Direct bool
}

// Check says whether the pool is large enough for so many workers.
func (b Budget) Check(workers int) error {
	name, need, why := "the pool", PerWorker*workers+1, ", and handlers need at least one more"
	if b.Direct {
		name, need, why = "DirectPool", PerWorker*workers, ""
	}
	if size := int(b.Pool.Stat().MaxConns()); size < need {
		return fmt.Errorf("fencepost: %s has MaxConns %d, and must have at least %d: %d worker(s) on it hold %d connections each%s",
			name, size, need, workers, PerWorker, why)
	}
	return nil
}

// running counts the workers of this process by their pool.
var running = struct {
	sync.Mutex
	workers map[*pgxpool.Pool]int
}{workers: map[*pgxpool.Pool]int{}}

// count adds delta to the pool's workers, unless there is no room for more.
func (b Budget) count(delta int) error {
	running.Lock()
	defer running.Unlock()
	workers := running.workers[b.Pool] + delta
	if err := b.Check(workers); err != nil && delta > 0 {
		return err
	}
	if running.workers[b.Pool] = workers; workers == 0 {
		delete(running.workers, b.Pool)
	}
	return nil
}

// Reserve takes two of the pool's slots out of use until release is called, to
// make up for one worker's dedicated connections. Those are dialled outside the
// pool, where a broken one can be replaced without queueing behind the application.
// If the pool is busy, Reserve returns anyway and takes the slots when it can.
func (b Budget) Reserve(ctx context.Context) (release func(), err error) {
	if err := b.count(1); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	var holders sync.WaitGroup
	taken := make(chan struct{}, PerWorker)
	for range PerWorker {
		holders.Go(func() { b.holdSlot(ctx, taken) })
	}
	patience, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	for range PerWorker {
		select {
		case <-taken:
		case <-patience.Done():
		}
	}
	return func() {
		cancel()
		// Taking and returning a slot runs the pool's hooks and tracer, which may be blocked.
		(&report.Caller{Patience: 5 * time.Second}).Do(holders.Wait)
		_ = b.count(-1) // only adding can fail
	}, nil
}

func (b Budget) holdSlot(ctx context.Context, taken chan<- struct{}) {
	for ctx.Err() == nil {
		slot, err := b.Pool.Acquire(ctx)
		if err != nil {
			clock.Sleep(ctx, time.Second)
			continue
		}
		_ = slot.Conn().Close(ctx) // the slot is what counts; the server need not keep a backend for it
		taken <- struct{}{}
		<-ctx.Done()
		slot.Release()
	}
}
