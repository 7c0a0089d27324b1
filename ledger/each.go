package ledger

import (
	"context"
	"database/sql"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/effect"
)

// OnceEach is [Once] for up to 10,000 items in one transaction. Each item has the key
// in the scope that scope returns for it, as with [Scope], and shares it with Once.
// fn gets the items that are not done yet, in their order, and of several with one
// scope only the first. If there are none, fn is not called.
//
// If OnceEach returns nil, every item's effect has committed exactly once, now or
// earlier. Otherwise all of fn's writes are rolled back, with the exception that Once
// describes. After a deadlock, OnceEach runs fn again, up to five times in all. To avoid
// deadlocks, have fn lock its rows in sorted order.
//
// It works in a batch handler, in any other job, and under [With]. In a batch, pass the
// jobs themselves, or structs that embed one, so that each effect is recorded as its job's.
// Any other item belongs to all the jobs, which costs a row for each. If a job is
// cancelled or taken over meanwhile, nothing commits and the error is [ErrLeaseLost].
//
// Of the options, only [Isolation] applies.
func OnceEach[T any](ctx context.Context, key string, items []T, scope func(T) string,
	fn func(ctx context.Context, tx pgx.Tx, fresh []T) error, opts ...Option,
) error {
	return effect.OnceEach(ctx, request(key, fn != nil, opts), items, scope, fn)
}

// OnceEachSQL is [OnceEach] on a connection of db, under the rules of [OnceSQL].
func OnceEachSQL[T any](ctx context.Context, db *sql.DB, key string, items []T, scope func(T) string,
	fn func(ctx context.Context, tx *sql.Tx, fresh []T) error, opts ...Option,
) error {
	return effect.OnceEachSQL(ctx, db, request(key, fn != nil, opts), items, scope, fn)
}
