// Package migrations holds Fencepost's schema as goose migrations.
//
// [Up] and the stock goose CLI share one history, apart from the application's.
// Give goose a directory that holds only these files, since it would run any
// others again and record them as Fencepost's:
//
//	fencepost migrate export db/fencepost
//	goose -dir db/fencepost -table public.fencepost_migrations postgres "$DATABASE_URL" up
package migrations

import (
	"context"
	"embed"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/migrate"
)

// FS holds the migration files, for teams that run goose themselves.
//
//go:embed *.sql
var FS embed.FS

// Up brings Fencepost's schema up to date, and does nothing if it is current
// or newer. Any number of processes may call it at once. If the schema was
// dropped, Up creates it again, empty.
//
// It works on a connection of its own, made with the pool's settings, which
// must not pass through a transaction-mode pooler. A migration makes workers
// queue behind a table lock for at most half a second at a time. If it cannot get
// the lock within a minute, as during pg_dump, Up returns an error. After any
// error or interruption, it is safe to call again.
//
// On Citus, Up also makes every transaction that writes to Fencepost's tables
// commit in two phases, so call it again after installing Citus.
func Up(ctx context.Context, pool *pgxpool.Pool) error {
	if err := migrate.Apply(ctx, pool, FS); err != nil {
		return fmt.Errorf("fencepost: migrate up: %w", err)
	}
	return nil
}
