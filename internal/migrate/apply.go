package migrate

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Apply runs the migrations that the schema lacks, and then sets it up for Citus if the database has that.
func Apply(ctx context.Context, pool *pgxpool.Pool, files fs.FS) error {
	return with(pool, files, func(p *goose.Provider, db *sql.DB) error {
		if err := Up(ctx, p); err != nil {
			return err
		}
		return onCitus(ctx, db, store.SchemaOf(pool), func(s citusSetUp) error { return s.add(ctx) })
	})
}

// Revert undoes the migrations after version. They refuse if that would lose data, unless
// version is 0, which asks for everything to be deleted.
func Revert(ctx context.Context, pool *pgxpool.Pool, files fs.FS, version int64) error {
	return with(pool, files, func(p *goose.Provider, db *sql.DB) error {
		if version == 0 {
			// goose takes the same connection next. If that has broken, the migrations refuse.
			if _, err := db.ExecContext(ctx, `SET fencepost.discard_data = on`); err != nil {
				return err
			}
		}
		if _, err := p.DownTo(ctx, max(version, 1)); err != nil || version > 0 {
			return err
		}
		schema := store.SchemaOf(pool)
		if err := onCitus(ctx, db, schema, func(s citusSetUp) error { return s.remove(ctx) }); err != nil {
			return err
		}
		_, err := p.DownTo(ctx, 0)
		if err != nil {
			// The schema is still there, and workers of the first release may be using it.
			err = errors.Join(err, onCitus(ctx, db, schema, func(s citusSetUp) error { return s.add(ctx) }))
		}
		return err
	})
}
