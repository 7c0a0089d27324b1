package ledger

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/effect"
)

// Once runs fn in a transaction, unless an earlier call with the same key and
// scope has committed. What fn writes through tx commits at most once, and only
// while this attempt owns the job. If Once returns nil, it has committed exactly
// once, now or earlier.
//
// If fn returns an error or panics, everything is rolled back, and the key is
// free for the next try. So fn may run many times, and must do nothing that a
// rollback cannot undo; [External] is for that. Writes through the pool or
// another connection are not covered. tx refuses Commit and Rollback; savepoints
// from tx.Begin work. Keep nothing that came from tx after fn returns.
//
// A second caller with the same key waits for the first one's outcome. An
// attempt that has lost the job gets [ErrLeaseLost]. If the connection breaks
// during COMMIT, Once may return an error although the effect committed; the
// next call finds it.
func Once(ctx context.Context, key string, fn func(ctx context.Context, tx pgx.Tx) error, opts ...Option) error {
	return effect.Once(ctx, request(key, fn != nil, opts), fn)
}

// OnceValue is [Once] for a function that returns a value. The value is stored
// as JSON, up to 1 MiB, and the first call and every replay return what decodes
// from that. A value that cannot be stored rolls the effect back, with a
// permanent error.
func OnceValue[T any](ctx context.Context, key string, fn func(ctx context.Context, tx pgx.Tx) (T, error), opts ...Option) (T, error) {
	return effect.OnceValue(ctx, request(key, fn != nil, opts), fn)
}
