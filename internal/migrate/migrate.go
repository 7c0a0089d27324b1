// Package migrate sets goose up for Fencepost's history.
package migrate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/pressly/goose/v3"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Table is where goose records which migrations have run in the default schema.
const Table = "public.fencepost_migrations"

// TableOf is [Table] for any schema.
func TableOf(schema store.Schema) string {
	if schema.IsDefault() {
		return Table
	}
	return Table + "_" + schema.Name()
}

const codeDuplicateSchema = "42P06"

// With calls fn with a provider for the given migrations. The provider has
// connections of its own, so its lock and settings never reach the pool.
func With(pool *pgxpool.Pool, files fs.FS, fn func(*goose.Provider) error) error {
	return with(pool, files, func(p *goose.Provider, _ *sql.DB) error { return fn(p) })
}

func with(pool *pgxpool.Pool, files fs.FS, fn func(*goose.Provider, *sql.DB) error) error {
	if pool == nil {
		return errors.New("the pool is nil")
	}
	schema := store.SchemaOf(pool)
	if err := schema.Err(); err != nil {
		return err
	}
	db := open(pool.Config())
	provider, err := goose.NewProvider(goose.DialectPostgres, db, Files(files, schema),
		goose.WithTableName(TableOf(schema)),
		// The registry holds the application's own Go migrations.
		goose.WithDisableGlobalRegistry(true),
		goose.WithSessionLocker(locker{schema}),
	)
	if err == nil {
		err = fn(provider, db)
	}
	switch store.Code(err) {
	case store.CodeLockTimeout:
		err = fmt.Errorf("a table is locked by a long transaction, such as pg_dump's; try again when it ends: %w", err)
	case codeDuplicateSchema:
		err = fmt.Errorf("the schema exists but %s has no record of it, as after goose ran without -table or a restore left that table out; "+
			"if the schema holds the application's tables, give Fencepost one of its own: %w", TableOf(schema), err)
	}
	return errors.Join(err, db.Close())
}

// Up runs the migrations that the schema lacks.
func Up(ctx context.Context, p *goose.Provider) error {
	// Status creates and corrects the history under the lock, whereas goose's Up
	// reads it first without the lock, and stops there if nothing seems pending.
	if _, err := p.Status(ctx); err != nil {
		return err
	}
	_, err := p.Up(ctx)
	return err
}

func open(cfg *pgxpool.Config) *sql.DB {
	var opts []stdlib.OptionOpenDB
	if cfg.BeforeConnect != nil {
		opts = append(opts, stdlib.OptionBeforeConnect(cfg.BeforeConnect))
	}
	if cfg.AfterConnect != nil {
		opts = append(opts, stdlib.OptionAfterConnect(cfg.AfterConnect))
	}
	return stdlib.OpenDB(*cfg.ConnConfig, opts...)
}
