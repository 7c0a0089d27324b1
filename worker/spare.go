package worker

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
)

// spare is one of the worker's two own connections. It is dialled on demand, so
// also after it breaks, and everything done on it has a deadline.
type spare struct {
	name    string
	pool    *pgxpool.Config
	logger  *slog.Logger
	timeout time.Duration
	// notified, if set, makes the connection LISTEN. It gets "" after each dial,
	// when notifications may have been missed.
	notified func(topic string)

	// turn admits one user at a time, in order of arrival, and guards the rest.
	turn     chan struct{}
	conn     *pgx.Conn
	loggedAt time.Time

	// failure is the error of the last round trip. refusal is that of a read-only
	// server, which only a write can disprove.
	failure, refusal atomic.Pointer[error]
}

func newSpare(name string, pool *pgxpool.Pool, cfg *Config, timeout time.Duration) *spare {
	return &spare{name: name, pool: pool.Config(), logger: cfg.Logger, timeout: timeout, turn: make(chan struct{}, 1)}
}

// write runs the steps as one READ COMMITTED transaction, in one round trip.
// After an error it is unknown whether they committed.
func (s *spare) write(ctx context.Context, steps ...store.Step) error {
	var p store.Pipeline
	p.Begin(pgx.ReadCommitted)
	p.Add(s.preamble(ctx))
	p.Add(steps...)
	p.Commit()
	err := s.send(ctx, &p)
	if err == nil {
		s.refusal.Store(nil)
	} else if store.Code(err) == store.CodeReadOnly {
		s.refusal.Store(new(err))
	}
	return err
}

// read runs one statement that locks nothing, for which any isolation level does.
func (s *spare) read(ctx context.Context, step store.Step) error {
	var p store.Pipeline
	p.Add(s.preamble(ctx), step)
	return s.send(ctx, &p)
}

func (s *spare) preamble(ctx context.Context) store.Step {
	return func(q *store.Queries) error { return q.BeginControl(ctx, s.timeout.Milliseconds()) }
}

func (s *spare) send(ctx context.Context, p *store.Pipeline) error {
	return s.use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		_, err := p.Send(ctx, conn)
		return err
	})
}

// use calls fn with the connection, and leaves that idle or closed.
func (s *spare) use(ctx context.Context, fn func(context.Context, *pgx.Conn) error) error {
	select {
	case s.turn <- struct{}{}:
		defer func() { <-s.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	err := s.connect(ctx)
	if err == nil {
		limit, cancel := context.WithTimeout(ctx, s.timeout)
		defer cancel()
		if err = fn(limit, s.conn); err != nil {
			s.recover(limit, err)
		}
	}
	if ctx.Err() == nil {
		s.note(ctx, err)
	}
	return err
}

func (s *spare) recover(ctx context.Context, err error) {
	// After a failover, the connection may lead to a server that is now a standby.
	if store.Code(err) == "" || store.Code(err) == store.CodeReadOnly {
		s.close()
	} else if s.conn.PgConn().TxStatus() != 'I' {
		if _, err := s.conn.Exec(ctx, "rollback"); err != nil {
			s.close()
		}
	}
}

// note keeps the latest result for Health, and logs an outage every few seconds.
func (s *spare) note(ctx context.Context, err error) {
	if err == nil {
		if s.failure.Swap(nil) != nil {
			s.logger.InfoContext(ctx, "database_recovered", "connection", s.name)
		}
		return
	}
	s.failure.Store(&err)
	if time.Since(s.loggedAt) > 5*time.Second {
		s.loggedAt = time.Now()
		s.logger.WarnContext(ctx, "database_error", "connection", s.name, "error", err.Error())
	}
}

func (s *spare) trouble() error {
	if err := s.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// connect dials if need be, the way the pool would.
func (s *spare) connect(ctx context.Context) (err error) {
	if s.connected() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, max(s.timeout, 3*time.Second))
	defer cancel()
	cfg := s.pool.ConnConfig.Copy()
	if s.pool.BeforeConnect != nil {
		if err := s.pool.BeforeConnect(ctx, cfg); err != nil {
			return err
		}
	}
	// A deadline must end a wait at once and on this side, whatever the application prefers.
	cfg.BuildContextWatcherHandler = func(c *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.DeadlineContextWatcherHandler{Conn: c.Conn()}
	}
	cfg.OnNotification = func(_ *pgconn.PgConn, n *pgconn.Notification) {
		if s.notified != nil && n.Channel == "fencepost" {
			s.notified(n.Payload)
		}
	}
	if s.conn, err = pgx.ConnectConfig(ctx, cfg); err != nil {
		return err
	}
	if s.pool.AfterConnect != nil {
		err = s.pool.AfterConnect(ctx, s.conn)
	}
	if err == nil && s.notified != nil {
		err = store.New(s.conn).Listen(ctx)
		s.notified("")
	}
	if err != nil {
		s.close()
	}
	return err
}

func (s *spare) connected() bool { return s.conn != nil && !s.conn.IsClosed() }

// close needs the turn, or that nobody else uses s any more.
func (s *spare) close() {
	if s.conn == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	if s.pool.BeforeClose != nil {
		s.pool.BeforeClose(s.conn)
	}
	_ = s.conn.Close(ctx) // the socket is closed either way
	s.conn = nil
}
