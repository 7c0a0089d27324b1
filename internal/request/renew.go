package request

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/store"
)

const renewEvery = Lease / 4

// renewer extends the leases of running requests. Its goroutine runs only while there
// are any. It dials a connection of its own when it first needs one, because the
// handlers may hold all of the pool's.
type renewer struct {
	env *effect.Env

	mu sync.Mutex
	// running has the attempts by lease token. stop is set while there are any.
	running map[int64]*Attempt
	stop    func()
}

func (r *renewer) add(a *Attempt) {
	r.mu.Lock()
	defer r.mu.Unlock()
	a.began = time.Now()
	r.running[a.claim.LeaseToken] = a
	if r.stop != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	var loop sync.WaitGroup
	loop.Go(func() { r.run(ctx) })
	r.stop = func() {
		cancel()
		loop.Wait()
	}
}

func (r *renewer) remove(a *Attempt) {
	r.mu.Lock()
	delete(r.running, a.claim.LeaseToken)
	stop := func() {}
	if len(r.running) == 0 && r.stop != nil {
		stop, r.stop = r.stop, nil
	}
	r.mu.Unlock()
	stop()
}

func (r *renewer) run(ctx context.Context) {
	var own *conn.Dedicated
	for pause := renewEvery; clock.Sleep(ctx, pause); {
		due := r.due()
		if len(due) == 0 {
			continue
		}
		if own == nil {
			own = conn.New("requests", r.env.Pool, r.env.Report.Logger, renewEvery)
			defer own.Close()
		}
		var lost []int64
		err := own.Write(ctx, func(q *store.Queries) (err error) {
			lost, err = q.RenewRequests(ctx, store.RenewRequestsParams{LeaseUs: Lease.Microseconds(), LeaseTokens: slices.Collect(maps.Keys(due))})
			return err
		})
		if pause = renewEvery; err != nil {
			pause = renewEvery / 10
			continue
		}
		for _, token := range lost {
			due[token].lose()
		}
	}
}

// due returns the attempts that have run long enough to need a renewal. Most never do.
func (r *renewer) due() map[int64]*Attempt {
	r.mu.Lock()
	defer r.mu.Unlock()
	due := maps.Clone(r.running)
	maps.DeleteFunc(due, func(_ int64, a *Attempt) bool {
		return time.Since(a.began) < renewEvery/2 || a.frozen != nil && a.frozen.Load()
	})
	return due
}

type freezeKey struct{}

// WithFreeze returns a context for a request whose server workertest will freeze. While
// frozen is true, the request's lease is not renewed, and so its loss goes unnoticed.
func WithFreeze(ctx context.Context, frozen *atomic.Bool) context.Context {
	return context.WithValue(ctx, freezeKey{}, frozen)
}

func freezeFrom(ctx context.Context) *atomic.Bool {
	frozen, _ := ctx.Value(freezeKey{}).(*atomic.Bool)
	return frozen
}
