package crypt

import (
	"context"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"weak"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Keys travel with a pgx configuration, so that its pool, connections and transactions all
// have them. pgx has no field for that, so they ride on the hook BuildFrontend. Unlike the tracer
// and AfterConnect, applications rarely replace it, and it can be called without a connection.
var (
	// configured spares a program without keys every lookup.
	configured atomic.Bool
	ofPool     weakMap[pgxpool.Pool]
	ofConn     weakMap[pgproto3.Frontend]
)

// inquiry stands in for a connection, to ask a configuration's hook for its keys.
type inquiry struct{ keys *Keys }

func (*inquiry) Read([]byte) (int, error) { return 0, io.EOF }

// Configure gives k to every pool and connection that is made from cfg, or from a copy of it.
func (k *Keys) Configure(cfg *pgx.ConnConfig) {
	configured.Store(true)
	build := cfg.BuildFrontend
	cfg.BuildFrontend = func(r io.Reader, w io.Writer) *pgproto3.Frontend {
		frontend := build(r, w)
		if asking, ok := r.(*inquiry); ok {
			asking.keys = k
		} else {
			ofConn.store(frontend, k)
		}
		return frontend
	}
}

// Of returns the keys of a pgx pool, connection or transaction, or nil.
func Of(db any) *Keys {
	if !configured.Load() {
		return nil
	}
	switch db := db.(type) {
	case *pgxpool.Pool:
		if db == nil {
			return nil
		}
		k, found := ofPool.load(db)
		if !found {
			k = ofConfig(db.Config())
			ofPool.store(db, k)
		}
		return k
	case *pgx.Conn:
		if db == nil {
			return nil
		}
		k, _ := ofConn.load(db.PgConn().Frontend())
		return k
	case interface{ Conn() *pgx.Conn }:
		return Of(connOf(db))
	case interface{ Config() *pgxpool.Config }: // a type that embeds a pool
		return ofConfig(db.Config())
	}
	return nil
}

// connOf returns nil for an application's mock of a pgx.Tx, which has no connection to give.
func connOf(db interface{ Conn() *pgx.Conn }) *pgx.Conn {
	defer func() { _ = recover() }()
	return db.Conn()
}

func ofConfig(cfg *pgxpool.Config) *Keys {
	var asking inquiry
	cfg.ConnConfig.BuildFrontend(&asking, io.Discard)
	return asking.keys
}

type contextKey struct{}

// With returns a context that has k, which may be nil, for a database that has no keys of its own.
func With(ctx context.Context, k *Keys) context.Context {
	return context.WithValue(ctx, contextKey{}, k)
}

// From returns what [With] was last given, if it was called.
func From(ctx context.Context) (k *Keys, given bool) {
	k, given = ctx.Value(contextKey{}).(*Keys)
	return k, given
}

// weakMap remembers the keys of each T for as long as that exists.
type weakMap[T any] struct{ m sync.Map }

func (w *weakMap[T]) load(p *T) (*Keys, bool) {
	v, found := w.m.Load(weak.Make(p))
	k, _ := v.(*Keys)
	return k, found
}

func (w *weakMap[T]) store(p *T, k *Keys) {
	ref := weak.Make(p)
	if _, known := w.m.Swap(ref, k); !known {
		runtime.AddCleanup(p, func(ref weak.Pointer[T]) { w.m.Delete(ref) }, ref)
	}
}
