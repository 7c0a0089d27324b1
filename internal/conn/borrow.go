package conn

import (
	"context"

	"github.com/jackc/pgx/v5/pgxpool"
)

// Borrower takes connections from the application's pool for ledger calls. The zero value is ready.
type Borrower struct{}

// Acquire returns a connection of the pool.
func (b *Borrower) Acquire(ctx context.Context, pool *pgxpool.Pool) (*pgxpool.Conn, error) {
	return pool.Acquire(ctx)
}
