// Package conn gives a worker connections of its own, which nothing that the
// application does with its pool can hold up, and notifications through them.
package conn

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// leastCallbackPatience keeps a busy scheduler from looking like a blocked callback.
const leastCallbackPatience = 250 * time.Millisecond

// Dedicated is one of the worker's two own connections. It is dialled on demand, so
// also after it breaks, and everything done on it has a deadline.
type Dedicated struct {
	// MakeRoom, if set before the first use, is called when the server has no connection left for a dial.
	MakeRoom func(ctx context.Context, refusal error)
	// Quiet keeps errors out of the log, while the caller returns them with their explanation.
	Quiet atomic.Bool

	name    string
	pool    *pgxpool.Config
	logger  *slog.Logger
	timeout time.Duration
	// notified is set by Listen.
	notified func(Notification)
	// callbacks calls the pool's tracer and OnNotice, and closing its BeforeClose.
	callbacks, closing report.Caller
	hooksRunning       atomic.Int32

	// turn admits one user at a time, in order of arrival, and guards the rest.
	turn     chan struct{}
	conn     *pgx.Conn
	loggedAt time.Time
	// expiresAt is when conn is due for replacement, or zero for never.
	expiresAt time.Time
	// dial is the one under way, and patience how long the next gives each host.
	dial     *dial
	patience time.Duration

	// failure is the error of the last round trip. refusal is that of a read-only
	// server, which only a write can disprove.
	failure, refusal atomic.Pointer[error]
}

// New returns a connection that is dialled with the pool's settings. Each round
// trip on it may take timeout. name tells it from others in the log.
func New(name string, pool *pgxpool.Pool, logger *slog.Logger, timeout time.Duration) *Dedicated {
	return &Dedicated{
		name: name, pool: pool.Config(), logger: logger, timeout: timeout, turn: make(chan struct{}, 1), patience: max(timeout, leastPatience),
		// A round trip makes several calls of a tracer, all within its timeout.
		callbacks: report.Caller{Name: "the pool's tracer or OnNotice, on the " + name + " connection,", Patience: max(timeout/10, leastCallbackPatience)},
		closing:   report.Caller{Name: "the pool's BeforeClose, on the " + name + " connection,", Patience: max(timeout/10, leastCallbackPatience)},
	}
}

// Write runs the steps as one READ COMMITTED transaction, in one round trip.
// After an error it is unknown whether they committed.
func (c *Dedicated) Write(ctx context.Context, steps ...store.Step) error {
	err := c.send(ctx, Transaction(ctx, c.timeout, steps...))
	if err == nil {
		c.refusal.Store(nil)
	} else if store.Code(err) == store.CodeReadOnly {
		c.refusal.Store(new(err))
	}
	return err
}

// Read runs statements that lock nothing, for which any isolation level does.
func (c *Dedicated) Read(ctx context.Context, steps ...store.Step) error {
	var p store.Pipeline
	p.Add(preamble(ctx, c.timeout))
	p.Add(steps...)
	return c.send(ctx, &p)
}

// Transaction returns what [Dedicated.Write] sends, for use on another connection.
func Transaction(ctx context.Context, timeout time.Duration, steps ...store.Step) *store.Pipeline {
	var p store.Pipeline
	p.Begin(pgx.ReadCommitted)
	p.Add(preamble(ctx, timeout))
	p.Add(steps...)
	p.Commit()
	return &p
}

func preamble(ctx context.Context, timeout time.Duration) store.Step {
	return func(q *store.Queries) error { return q.BeginControl(ctx, timeout.Milliseconds()) }
}

func (c *Dedicated) send(ctx context.Context, p *store.Pipeline) error {
	return c.Use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := p.Send(ctx, conn)
		return err
	})
}

// Use calls fn with the connection, and leaves that idle or closed.
func (c *Dedicated) Use(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := c.connect(ctx)
	if err == nil {
		limit, cancel := context.WithTimeout(ctx, c.timeout)
		defer cancel()
		if err = fn(limit, c.conn); err != nil {
			c.resetAfter(limit, err)
		}
	}
	if ctx.Err() == nil {
		c.noteResult(ctx, err)
	}
	return err
}

func (c *Dedicated) resetAfter(ctx context.Context, err error) {
	// After a failover, the connection may lead to a server that is now a standby.
	if store.Code(err) == "" || store.Code(err) == store.CodeReadOnly {
		c.drop()
	} else if c.conn.PgConn().TxStatus() != 'I' {
		if _, err := c.conn.Exec(ctx, "rollback"); err != nil {
			c.drop()
		}
	}
}

// noteResult keeps the latest result for Health, and logs an outage every few seconds.
func (c *Dedicated) noteResult(ctx context.Context, err error) {
	if err == nil {
		if c.failure.Swap(nil) != nil {
			c.logger.InfoContext(ctx, "database_recovered", "connection", c.name)
		}
		return
	}
	c.failure.Store(&err)
	if !c.Quiet.Load() && time.Since(c.loggedAt) > 5*time.Second {
		c.loggedAt = time.Now()
		c.logger.WarnContext(ctx, "database_error", "connection", c.name, "error", err.Error())
	}
}

// LastError returns the error of the last round trip.
func (c *Dedicated) LastError() error { return *cmp.Or(c.failure.Load(), new(error)) }

// ReadOnly returns the refusal of a read-only server, until a write succeeds.
func (c *Dedicated) ReadOnly() error { return *cmp.Or(c.refusal.Load(), new(error)) }

// Timeout is how long one round trip may take.
func (c *Dedicated) Timeout() time.Duration { return c.timeout }

// CallbackHealth says whether the pool's tracer or hooks are blocked, or have lately missed calls.
func (c *Dedicated) CallbackHealth() error {
	return errors.Join(c.callbacks.Health(), c.closing.Health())
}
