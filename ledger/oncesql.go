package ledger

import (
	"context"
	"database/sql"

	"github.com/fencepost-go/fencepost/internal/effect"
)

// OnceSQL is [Once] for code that uses database/sql, or a library on top of it
// such as GORM. It makes the same promises and shares its keys with Once, so a
// step can move from one to the other without running again.
//
// The transaction runs on a connection of db, which must lead to the same
// database as the ledger's pool. The first call with a db checks that, and
// returns an error without running fn if it does not.
//
// OnceSQL ends the transaction itself. If fn calls tx.Commit, or calls
// tx.Rollback and returns nil, nothing commits and the error is permanent. The
// same goes for COMMIT or ROLLBACK sent as SQL, except that a *sql.Tx does not
// notice those: a statement that fn sends afterwards runs outside the
// transaction, and commits by itself. Savepoints work. Close all rows before fn returns.
func OnceSQL(ctx context.Context, db *sql.DB, key string, fn func(ctx context.Context, tx *sql.Tx) error, opts ...Option) error {
	return effect.OnceSQL(ctx, db, request(key, fn != nil, opts), fn)
}

// OnceValueSQL is [OnceSQL] for a function that returns a value, which is stored
// and replayed as by [OnceValue].
func OnceValueSQL[T any](ctx context.Context, db *sql.DB, key string, fn func(ctx context.Context, tx *sql.Tx) (T, error), opts ...Option) (T, error) {
	return effect.OnceValueSQL(ctx, db, request(key, fn != nil, opts), fn)
}
