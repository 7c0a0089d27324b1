// Package await waits for jobs to end. All the waiters of a pool share one query at a time.
package await

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/puddle/v2"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/store"
)

// The pause between two queries doubles from firstPause, with which a new waiter starts it again.
const (
	firstPause, longestPause = 5 * time.Millisecond, 200 * time.Millisecond
	queryTimeout             = 10 * time.Second
)

// Ending is how a job ended. State is empty if the job does not exist.
type Ending = store.JobEndingsRow

// waiter is one call of [Job].
type waiter struct {
	id    int64
	reply chan reply
}

type reply struct {
	Ending
	err error
}

// poller queries for one pool's waiters, from the first one's arrival until the last has left.
type poller struct {
	stop context.CancelFunc
	done chan struct{}
	// arrived has a value when there is a new waiter.
	arrived chan struct{}

	// The lock of pollers guards these. failure is the last query's error.
	waiters map[*waiter]struct{}
	failure error
}

var pollers = struct {
	sync.Mutex
	byPool map[*pgxpool.Pool]*poller
}{byPool: map[*pgxpool.Pool]*poller{}}

// Job returns once the job has ended or turns out not to exist. It outlasts an outage, until ctx ends.
func Job(ctx context.Context, pool *pgxpool.Pool, id int64) (Ending, error) {
	if err := store.SchemaOf(pool).Err(); err != nil {
		return Ending{}, err
	}
	w := &waiter{id: id, reply: make(chan reply, 1)}
	p := join(pool, w)
	defer p.leave(pool, w)
	select {
	case r := <-w.reply:
		return r.Ending, r.err
	case <-ctx.Done():
		pollers.Lock()
		defer pollers.Unlock()
		return Ending{}, errors.Join(ctx.Err(), p.failure)
	}
}

func join(pool *pgxpool.Pool, w *waiter) *poller {
	pollers.Lock()
	defer pollers.Unlock()
	p := pollers.byPool[pool]
	if p == nil {
		ctx, stop := context.WithCancel(context.Background())
		p = &poller{stop: stop, done: make(chan struct{}), arrived: make(chan struct{}, 1), waiters: map[*waiter]struct{}{}}
		pollers.byPool[pool] = p
		go p.run(ctx, pool)
	}
	p.waiters[w] = struct{}{}
	select {
	case p.arrived <- struct{}{}:
	default:
	}
	return p
}

func (p *poller) leave(pool *pgxpool.Pool, w *waiter) {
	pollers.Lock()
	delete(p.waiters, w)
	last := len(p.waiters) == 0
	if last {
		delete(pollers.byPool, pool)
	}
	pollers.Unlock()
	if last {
		p.stop()
		<-p.done
	}
}

func (p *poller) run(ctx context.Context, pool *pgxpool.Pool) {
	defer close(p.done)
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		select {
		case <-p.arrived:
			pause = firstPause
		case <-time.After(pause):
		case <-ctx.Done():
			return
		}
		p.poll(ctx, pool)
		// However many waiters arrive, the queries stay apart.
		if !clock.Sleep(ctx, firstPause) {
			return
		}
	}
}

func (p *poller) poll(ctx context.Context, pool *pgxpool.Pool) {
	// Only these are answered: a later waiter's job may be newer than the query's snapshot.
	pollers.Lock()
	asking := map[int64][]*waiter{}
	for w := range p.waiters {
		asking[w.id] = append(asking[w.id], w)
	}
	pollers.Unlock()

	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	endings, err := store.On(pool).JobEndings(ctx, slices.Collect(maps.Keys(asking)))
	pollers.Lock()
	p.failure = err
	pollers.Unlock()

	for _, ending := range endings {
		answer(asking[ending.ID], reply{Ending: ending})
	}
	// Class 42 is a missing right, table or column, which waiting does not mend.
	if errors.Is(err, puddle.ErrClosedPool) || store.SchemaMissing(err) || strings.HasPrefix(store.Code(err), "42") {
		for _, waiters := range asking {
			answer(waiters, reply{err: err})
		}
	}
}

func answer(waiters []*waiter, r reply) {
	for _, w := range waiters {
		select {
		case w.reply <- r:
		default: // answered by the last query, and about to leave
		}
	}
}
