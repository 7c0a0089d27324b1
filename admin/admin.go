// Package admin holds what an operator can see and do: inspect queues, jobs and
// the ledger; cancel, retry and pause; send signals; and answer for calls in doubt.
//
// Every function takes a pool, a connection or a transaction. In a transaction
// it works under a savepoint, so an action commits or rolls back with the
// caller's own writes, and a refusal leaves the transaction usable. Match
// refusals with [errors.Is].
//
// Reads do a bounded amount of work however many jobs are stored. Large counts
// are therefore estimates, and a list may end a page early; see [Page].
package admin

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// DB is a pgx.Tx, *pgx.Conn or *pgxpool.Pool.
type DB interface {
	Begin(ctx context.Context) (pgx.Tx, error)
}

// collect maps a slice. The result is never nil, so it is a list in JSON.
func collect[T, U any](items []T, fn func(T) U) []U {
	out := make([]U, len(items))
	for i, item := range items {
		out[i] = fn(item)
	}
	return out
}

func orZero(t *time.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	return *t
}

func orNull(t time.Time) *time.Time {
	if t.IsZero() {
		return nil
	}
	return &t
}
