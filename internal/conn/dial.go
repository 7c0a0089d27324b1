package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Unless connect_timeout says otherwise, these are how long one host has to answer.
const (
	// firstPatience is the pool's own default, since a suspended server may have to resume.
	firstPatience = 2 * time.Minute
	// A redial is impatient, since leases depend on it. Each one that times out doubles the next one's time.
	leastPatience, mostPatience = 3 * time.Second, 30 * time.Second
)

// mostStuckHooks bounds the goroutines that are left in hooks that ignore their context.
const mostStuckHooks = 8

// dial is one try at a connection. It goes on when a caller stops waiting for it,
// so that no caller's deadline keeps it from reaching the last host.
type dial struct {
	cancel context.CancelFunc
	// done is closed once conn and err are set.
	done chan struct{}
	conn *pgx.Conn
	err  error
}

// StartDial begins the first dial, which is as patient as the pool's. It must come before any use of c.
func (c *Dedicated) StartDial(ctx context.Context) { c.startDial(ctx, firstPatience) }

// AwaitDial returns when the dial of StartDial has ended, or ctx has. The first use of c gets its result.
func (c *Dedicated) AwaitDial(ctx context.Context) {
	select {
	case <-c.dial.done:
	case <-ctx.Done():
	}
}

func (c *Dedicated) startDial(ctx context.Context, patience time.Duration) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	d, urgent := &dial{cancel: cancel, done: make(chan struct{})}, !c.connected()
	c.dial = d
	go func() {
		defer close(d.done)
		defer cancel()
		d.conn, d.err = c.open(ctx, patience)
		if refusal := d.err; urgent && full(refusal) && c.MakeRoom != nil {
			_ = c.hook(ctx, patience, func(ctx context.Context) error { c.MakeRoom(ctx, refusal); return nil })
			d.conn, d.err = c.open(ctx, patience)
		}
	}()
}

// connect makes sure of a connection. One that has reached the pool's
// MaxConnLifetime stays in use until its replacement is ready.
func (c *Dedicated) connect(ctx context.Context) error {
	if !c.connected() {
		c.drop()
	} else if c.expiresAt.IsZero() || time.Now().Before(c.expiresAt) {
		return nil
	}
	if c.dial == nil {
		c.startDial(ctx, c.patience)
	}
	select {
	case <-c.dial.done:
		return c.finishDial(ctx)
	default:
		if c.connected() {
			return nil
		}
	}
	wait := max(c.timeout, leastPatience)
	select {
	case <-c.dial.done:
		return c.finishDial(ctx)
	case <-time.After(wait):
		return fmt.Errorf("still connecting after %s: %w", wait, context.DeadlineExceeded)
	case <-ctx.Done():
		return ctx.Err()
	}
}

// finishDial takes the result of a dial that has ended.
func (c *Dedicated) finishDial(ctx context.Context) error {
	d := c.dial
	c.dial = nil
	if errors.Is(d.err, context.DeadlineExceeded) || pgconn.Timeout(d.err) {
		c.patience = min(2*c.patience, mostPatience)
	}
	if d.err != nil && c.connected() {
		c.logger.WarnContext(ctx, "connection_not_replaced", "connection", c.name, "error", d.err.Error())
		c.expiresAt = time.Now().Add(min(c.pool.MaxConnLifetime, time.Minute))
		return nil
	}
	if d.err != nil {
		return d.err
	}
	c.drop()
	c.conn, c.patience = d.conn, max(c.timeout, leastPatience)
	if lifetime := c.pool.MaxConnLifetime; lifetime > 0 {
		c.expiresAt = time.Now().Add(lifetime).Add(rand.N(max(c.pool.MaxConnLifetimeJitter, 1)))
	}
	if c.notified == nil {
		return nil
	}
	// Not part of the dial, because notified must run on the goroutine that uses c.
	ctx, cancel := context.WithTimeout(ctx, c.patience)
	defer cancel()
	err := store.On(c.conn).Listen(ctx)
	if c.notified(Notification{}); err != nil {
		c.drop()
	}
	return err
}

// open connects the way the pool would. Each host, and each hook, has its own deadline.
func (c *Dedicated) open(ctx context.Context, patience time.Duration) (*pgx.Conn, error) {
	cfg := c.pool.ConnConfig.Copy()
	cfg.ConnectTimeout = cmp.Or(max(cfg.ConnectTimeout, 0), patience)
	patience = max(patience, cfg.ConnectTimeout)
	if before := c.pool.BeforeConnect; before != nil {
		if err := c.hook(ctx, patience, func(ctx context.Context) error { return before(ctx, cfg) }); err != nil {
			return nil, fmt.Errorf("BeforeConnect: %w", err)
		}
	}
	c.adjust(cfg, patience)
	conn, err := pgx.ConnectConfig(ctx, cfg)
	if err != nil {
		return nil, err
	}
	socket := conn.PgConn().Conn()
	if err := c.hook(ctx, patience, func(ctx context.Context) error { return c.prepare(ctx, conn) }); err != nil {
		_ = socket.Close() // not conn, which a stuck hook may still use
		return nil, err
	}
	return conn, nil
}

// adjust keeps the application's callbacks in cfg from holding the connection up.
func (c *Dedicated) adjust(cfg *pgx.ConnConfig, patience time.Duration) {
	// A deadline must end a wait at once and on this side, whatever the application prefers.
	cfg.BuildContextWatcherHandler = func(pg *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: pg.Conn()}
	}
	channel := store.SchemaIn(&c.pool.ConnConfig.Config).Channel()
	cfg.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) {
		if c.notified != nil && n.Channel == channel {
			c.notified(parseNotification(n.Payload))
		}
	}
	if cfg.Tracer != nil {
		cfg.Tracer = tracer{cfg.Tracer, &c.callbacks}
	}
	if onNotice := cfg.OnNotice; onNotice != nil {
		cfg.OnNotice = func(pg *pgconn.PgConn, n *pgconn.Notice) { c.callbacks.Try(func() { onNotice(pg, n) }) }
	}
	if after := cfg.AfterConnect; after != nil {
		cfg.AfterConnect = func(ctx context.Context, pg *pgconn.PgConn) error {
			return c.hook(ctx, patience, func(ctx context.Context) error { return after(ctx, pg) })
		}
	}
}

// prepare runs the hooks that the pool would before it first lent conn out.
func (c *Dedicated) prepare(ctx context.Context, conn *pgx.Conn) (err error) {
	if c.pool.AfterConnect != nil {
		if err := c.pool.AfterConnect(ctx, conn); err != nil {
			_ = conn.Close(ctx) // the socket is closed either way
			return fmt.Errorf("AfterConnect: %w", err)
		}
	}
	accepted := true
	if c.pool.PrepareConn != nil {
		accepted, err = c.pool.PrepareConn(ctx, conn)
	} else if before := c.pool.BeforeAcquire; before != nil { //nolint:staticcheck // the pool still calls it
		accepted = before(ctx, conn)
	}
	if accepted && err == nil {
		return nil
	}
	c.close(conn)
	return fmt.Errorf("PrepareConn: %w", cmp.Or(err, errors.New("it turned down a new connection")))
}

// hook runs the application's code, and leaves it behind if it ignores the end of its context.
func (c *Dedicated) hook(ctx context.Context, patience time.Duration, fn func(context.Context) error) error {
	if c.hooksRunning.Load() >= mostStuckHooks {
		return fmt.Errorf("%d calls of the pool's hooks have not returned", mostStuckHooks)
	}
	c.hooksRunning.Add(1)
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	result := make(chan error, 1)
	go func() {
		defer c.hooksRunning.Add(-1)
		defer func() {
			if p := recover(); p != nil {
				result <- job.Panicked(p)
			}
		}()
		result <- fn(ctx)
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(time.Second):
		return fmt.Errorf("a hook of the pool has not returned: %w", ctx.Err())
	}
}

func (c *Dedicated) connected() bool { return c.conn != nil && !c.conn.IsClosed() }

// Close needs that nobody else uses c any more.
func (c *Dedicated) Close() {
	if d := c.dial; d != nil {
		d.cancel()
		<-d.done
		c.close(d.conn)
		c.dial = nil
	}
	c.drop()
}

// drop closes the current connection, and needs the turn.
func (c *Dedicated) drop() {
	c.close(c.conn)
	c.conn = nil
}

func (c *Dedicated) close(conn *pgx.Conn) {
	if conn == nil {
		return
	}
	socket := conn.PgConn().Conn()
	if before := c.pool.BeforeClose; before != nil && !c.closing.Try(func() { before(conn) }) {
		_ = socket.Close() // not conn, which a stuck hook may still use
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = conn.Close(ctx) // the socket is closed either way
}
