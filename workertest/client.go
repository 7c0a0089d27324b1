package workertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/request"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// mostTries is how many attempts in a row may fail before a client gives up.
	mostTries = 5
	// haltPatience is how long a fault waits for an attempt's other ledger calls to reach a boundary.
	haltPatience = 5 * time.Second
)

// client is one run of work outside a job, which it retries as an HTTP client or a broker does.
// R is the result of one attempt.
type client[R any] struct {
	strikeAt
	pool *pgxpool.Pool
	// values, unless nil, is the context that attempts take their values from.
	values context.Context
	send   func(context.Context) R
	failed func(R) bool
	check  func(context.Context, R) error
	// end is the boundary after send.
	end effect.Point

	attempts int
	mu       sync.Mutex
	passed   []Boundary
}

// try is one attempt, which runs on a goroutine of its own.
type try[R any] struct {
	number               int
	halted, resume, done chan struct{}
	cancel               context.CancelFunc
	// struck is set when the fault strikes. moving counts the ledger calls that are between two boundaries.
	struck atomic.Bool
	moving atomic.Int32

	// result is known after done, unless aborted says why there is none.
	result  R
	aborted error
}

func (c *client[R]) play(ctx context.Context) (played, error) {
	last, err := c.retry(ctx, false)
	c.mu.Lock()
	run := played{boundaries: slices.Clone(c.passed)}
	c.mu.Unlock()
	if err = cmp.Or(err, ctx.Err(), c.missed(len(run.boundaries))); err != nil {
		return run, err
	}
	if run.broken = last.aborted; run.broken == nil {
		run.broken = c.check(ctx, last.result)
	}
	// Such a sweep would pass without having tested anything.
	if c.at == 0 && !slices.ContainsFunc(run.boundaries, func(b Boundary) bool { return b.Point != string(c.end) }) {
		return run, errors.New("no ledger call was seen; the calls must use a context that derives from the request's, or from the one given to Call")
	}
	return run, nil
}

// retry makes attempts until one succeeds or too many have failed, and returns the last that
// no fault struck.
func (c *client[R]) retry(ctx context.Context, afterFault bool) (t *try[R], err error) {
	for range mostTries {
		// Each time, since a renewal may have been on its way when the fault struck.
		if afterFault {
			if err := store.On(c.pool).ExpireCallers(ctx); err != nil {
				return nil, fmt.Errorf("end the attempt's time: %w", err)
			}
		}
		t = c.start(ctx)
		select {
		case <-t.halted:
			return c.strike(ctx, t)
		case <-t.done:
		}
		if t.aborted == nil && !c.failed(t.result) {
			break
		}
	}
	return t, nil
}

func (c *client[R]) start(ctx context.Context) *try[R] {
	c.attempts++
	t := &try[R]{number: c.attempts, halted: make(chan struct{}), resume: make(chan struct{}), done: make(chan struct{})}
	own, cancel := context.WithCancel(cmp.Or(c.values, ctx))
	stop := context.AfterFunc(ctx, cancel)
	own = effect.WithBoundaries(request.WithFreeze(own, &t.struck), func(_ context.Context, b effect.Boundary) { c.pass(t, b) })
	t.cancel, t.aborted = cancel, errors.New("the attempt ended its goroutine")
	go func() {
		defer close(t.done)
		defer cancel()
		defer stop()
		defer func() {
			if p := recover(); p != nil {
				t.aborted = fmt.Errorf("the attempt panicked: %v\n%s", p, debug.Stack())
			}
		}()
		t.result, t.aborted = c.send(own), nil
		c.pass(t, effect.Boundary{Point: c.end})
	}()
	return t
}

// pass notes a boundary. Once the fault has struck an attempt, each of its goroutines stops at its next one.
func (c *client[R]) pass(t *try[R], b effect.Boundary) {
	c.mu.Lock()
	c.passed = append(c.passed, Boundary{Attempt: t.number, Point: string(b.Point), Key: b.Key, Scope: b.Scope})
	here := len(c.passed) == c.at
	struck := here || t.struck.Load()
	t.struck.Store(struck)
	inCall := b.Key != ""
	if inCall && b.Point != effect.OnceBefore && b.Point != effect.ExternalBefore {
		t.moving.Add(-1)
	}
	if inCall && b.Point != effect.OnceAfter && b.Point != effect.ExternalAfter && !struck {
		t.moving.Add(1)
	}
	c.mu.Unlock()

	if here {
		close(t.halted)
	}
	if struck {
		<-t.resume
		if c.fault == Crash {
			runtime.Goexit()
		}
	}
}

// strike ends or freezes an attempt that stands at a boundary, and retries its work.
func (c *client[R]) strike(ctx context.Context, victim *try[R]) (*try[R], error) {
	wake := sync.OnceFunc(func() {
		close(victim.resume)
		<-victim.done
	})
	defer wake()
	// A call that is still moving could take a key after the eviction, and then stop with it.
	// It may also be waiting for a lock that only an eviction frees.
	for until := time.Now().Add(haltPatience); ; {
		still := victim.moving.Load() == 0 || time.Now().After(until)
		if err := store.On(c.pool).EvictCallers(ctx); err != nil {
			return nil, fmt.Errorf("end the attempt's transactions: %w", err)
		}
		if still || !clock.Sleep(ctx, 20*time.Millisecond) {
			break
		}
	}
	if c.fault == Crash {
		victim.cancel()
		wake()
	}
	return c.retry(ctx, true)
}
