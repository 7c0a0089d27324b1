package effect

import (
	"context"
	"database/sql"
	"fmt"
	"runtime"
	"sync"
	"weak"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
)

// poolPair names two pools without keeping them alive.
type poolPair struct {
	db   weak.Pointer[sql.DB]
	pool weak.Pointer[pgxpool.Pool]
}

// sameDatabase is the set of each poolPair that was seen to lead to one database.
var sameDatabase sync.Map

// checkSameDatabase refuses a db that does not lead to the database of env's pool. A
// ledger elsewhere would not know the keys that are taken, and would repeat their effects.
// It holds one connection at a time, because db may borrow from that very pool.
func checkSameDatabase(ctx context.Context, db *sql.DB, env *Env) error {
	pair := poolPair{weak.Make(db), weak.Make(env.Pool)}
	if _, ok := sameDatabase.Load(pair); ok {
		return nil
	}
	got, err := identityOf(ctx, db.Stats().OpenConnections, func() (store.DBTX, func(), error) {
		return store.SQL(db), func() {}, nil // unlike a *sql.Conn, db passes over connections that its driver knows to be bad
	})
	if err != nil {
		return fmt.Errorf("ask the *sql.DB which PostgreSQL database it leads to: %w", err)
	}
	want, err := identityOf(ctx, int(env.Pool.Stat().TotalConns()), func() (store.DBTX, func(), error) {
		conn, err := env.Borrower.Acquire(ctx, env.Pool)
		return conn, conn.Release, err
	})
	if err != nil {
		return fmt.Errorf("ask the pool which database it leads to: %w", err)
	}
	if got != want {
		where := "on the same server"
		if got.ServerStartedUs != want.ServerStartedUs {
			where = "on another server"
		}
		return fmt.Errorf("the *sql.DB leads to another database than the ledger's: to %q %s, and not to %q", got.Name, where, want.Name)
	}
	if _, known := sameDatabase.LoadOrStore(pair, struct{}{}); !known {
		forget := func(pair poolPair) { sameDatabase.Delete(pair) }
		runtime.AddCleanup(db, forget, pair)
		runtime.AddCleanup(env.Pool, forget, pair)
	}
	return nil
}

// identityOf asks a pool for its database. A restart or failover may have spoiled each of the pool's open connections.
func identityOf(ctx context.Context, open int, borrow func() (conn store.DBTX, release func(), err error)) (store.DatabaseIdentityRow, error) {
	for ; ; open-- {
		conn, release, err := borrow()
		if err != nil {
			return store.DatabaseIdentityRow{}, err
		}
		identity, err := store.On(conn).DatabaseIdentity(ctx)
		release()
		if err == nil || open == 0 || ctx.Err() != nil {
			return identity, err
		}
	}
}
