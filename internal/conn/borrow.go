package conn

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/job"
)

const (
	// redialAfter is how long ledger calls make do with the pool's open connections after a refusal.
	redialAfter = 250 * time.Millisecond
	// shortageLasts is how long after the last refusal calls still queue, and Health tells.
	shortageLasts = 2 * time.Second
	// idleCheckEvery is how often the pool is asked for an idle connection. It cannot
	// be made to wait for one: with a slot free, it would dial.
	idleCheckEvery = 2 * time.Millisecond
)

// Borrower takes connections from the application's pool for ledger calls. While the
// server refuses new connections, the calls queue for those that the pool has. The zero value is ready.
type Borrower struct {
	// Logger, if set, is told of a shortage once a minute.
	Logger *slog.Logger

	mu sync.Mutex
	// turn admits the first call in the queue.
	turn                chan struct{}
	refusal             error
	refusedAt, loggedAt time.Time
	// yieldUntil is how long no call may take a connection, so that the worker can have it.
	yieldUntil time.Time
}

// Acquire returns a connection of the pool. If the server has none to give, it waits
// for half of the time that ctx has left, so that the caller keeps enough to use one.
// Then it returns an error that wraps a [job.SnoozeError].
func (b *Borrower) Acquire(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	if b.Health() == nil {
		c, err := pool.Acquire(ctx)
		if refused(err) {
			b.noteRefusal(err)
		} else if err == nil || ctx.Err() == nil || b.Health() == nil {
			return c, err
		}
	}
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	c, err := b.queue(ctx, pool)
	// A dial can meet the deadline a moment before ctx does.
	if err != nil && (errors.Is(err, context.DeadlineExceeded) || errors.Is(ctx.Err(), context.DeadlineExceeded)) {
		b.mu.Lock()
		defer b.mu.Unlock()
		return nil, waitError{b.refusal, job.SnoozeError{Delay: time.Second + rand.N(time.Second)}}
	}
	return c, err
}

// waitError is a wait for a connection that ran out of time.
type waitError struct {
	refusal error
	snooze  job.SnoozeError
}

func (e waitError) Error() string {
	return "gave up waiting for a connection: " + e.refusal.Error()
}
func (e waitError) Unwrap() error        { return e.snooze }
func (e waitError) Is(target error) bool { return target == context.DeadlineExceeded }

func (b *Borrower) queue(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	select {
	case b.turn <- struct{}{}: // made by the refusal that led here
		defer func() { <-b.turn }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	for ; ctx.Err() == nil; clock.Sleep(ctx, idleCheckEvery) {
		if !b.worthTrying(pool) {
			continue
		}
		c, err := pool.Acquire(ctx)
		if !refused(err) {
			return c, err
		}
		b.noteRefusal(err)
	}
	return nil, ctx.Err()
}

func (b *Borrower) worthTrying(pool *pgxpool.Pool) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Now().After(b.yieldUntil) && (time.Since(b.refusedAt) >= redialAfter || pool.Stat().IdleConns() > 0)
}

func (b *Borrower) noteRefusal(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.turn == nil {
		b.turn = make(chan struct{}, 1)
	}
	b.refusal, b.refusedAt = err, time.Now()
	if b.Logger != nil && time.Since(b.loggedAt) > time.Minute {
		b.loggedAt = time.Now()
		b.Logger.Warn("connections_refused", "error", err.Error(),
			"hint", "ledger calls wait meanwhile; keep the sum of all pools' MaxConns under the server's limit")
	}
}

// Health returns the server's refusal while calls have to wait.
func (b *Borrower) Health() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refusal == nil || time.Since(b.refusedAt) > shortageLasts {
		return nil
	}
	return fmt.Errorf("fencepost: ledger calls wait, because the server refuses new connections: %w", b.refusal)
}

// MakeRoom closes one of the pool's connections, because the server has refused one
// of the worker's own. Ledger calls take none meanwhile, and dial none for a moment after.
func (b *Borrower) MakeRoom(ctx context.Context, pool *pgxpool.Pool, refusal error) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	for ; ctx.Err() == nil; clock.Sleep(ctx, idleCheckEvery) {
		b.noteRefusal(refusal)
		b.mu.Lock()
		b.yieldUntil = time.Now().Add(redialAfter)
		b.mu.Unlock()
		if idle := pool.AcquireAllIdle(ctx); len(idle) > 0 {
			_ = idle[0].Conn().Close(ctx) // the socket is closed either way
			for _, c := range idle {
				c.Release()
			}
			clock.Sleep(ctx, redialAfter/5) // its backend counts until it has exited
			return
		}
	}
}
