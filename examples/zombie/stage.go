package main

import (
	"context"
	"net"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"
)

// barrier holds its waiters until it is opened, and then stays open.
type barrier struct {
	opened chan struct{}
	open   func()
}

func newBarrier() barrier {
	opened := make(chan struct{})
	return barrier{opened, sync.OnceFunc(func() { close(opened) })}
}

// wait reports whether the barrier opened before ctx ended.
func (b barrier) wait(ctx context.Context) bool {
	select {
	case <-b.opened:
		return true
	case <-ctx.Done():
		return false
	}
}

// stall makes a worker look paused to the database: its connections stay open
// and say nothing. Blocking the handler would not do, as the worker would go on
// renewing the lease.
type stall struct{ mu sync.RWMutex }

// during holds back all writes while fn runs.
func (s *stall) during(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

// pool returns a pool whose connections can be stalled.
func (s *stall) pool(ctx context.Context, cfg *pgxpool.Config) (*pgxpool.Pool, error) {
	dial := cfg.ConnConfig.DialFunc
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return stalledConn{conn, s}, nil
	}
	return pgxpool.NewWithConfig(ctx, cfg)
}

type stalledConn struct {
	net.Conn
	stall *stall
}

func (c stalledConn) Write(p []byte) (int, error) {
	c.stall.mu.RLock()
	defer c.stall.mu.RUnlock()
	return c.Conn.Write(p)
}
