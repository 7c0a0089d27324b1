package main

import (
	"context"
	"fmt"
	"io/fs"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"
	"github.com/spf13/cobra"

	"github.com/fencepost-go/fencepost/internal/migrate"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/migrations"
)

func (a *app) migrateCommand() *cobra.Command {
	var to int64
	down := &cobra.Command{
		Use: "down", Short: "Undo the latest migration, or all after --to", Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("to") {
				return a.migrateDown(cmd.Context(), nil)
			}
			return a.migrateDown(cmd.Context(), &to)
		},
	}
	down.Flags().Int64Var(&to, "to", 0, "the `version` to end at; 0 removes the schema")
	return group("migrate", "Create, upgrade or remove the schema",
		&cobra.Command{
			Use: "up", Short: "Bring the schema up to date", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error { return a.migrateUp(cmd.Context()) },
		},
		down,
		&cobra.Command{
			Use: "status", Short: "Show which migrations have run", Args: cobra.NoArgs,
			RunE: func(cmd *cobra.Command, _ []string) error { return a.migrateStatus(cmd.Context()) },
		},
		&cobra.Command{
			Use: "export DIR", Short: "Write the migration files out, to run with goose", Args: needs("DIR"),
			ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs),
			RunE:              func(_ *cobra.Command, args []string) error { return a.migrateExport(args[0]) },
		},
	)
}

// schemaVersion is 0 for a database without the schema. Unlike goose's status,
// it creates nothing and needs no rights outside the schema.
func schemaVersion(ctx context.Context, pool *pgxpool.Pool) (int64, error) {
	version, err := store.On(pool).SchemaVersion(ctx)
	if store.SchemaMissing(err) {
		return 0, nil
	}
	return int64(version), err
}

// versioned connects and reads the schema's version.
func (a *app) versioned(ctx context.Context) (*pgxpool.Pool, int64, error) {
	pool, err := a.connect(ctx)
	if err != nil {
		return nil, 0, err
	}
	version, err := schemaVersion(ctx, pool)
	return pool, version, err
}

func (a *app) showMove(ctx context.Context, pool *pgxpool.Pool, from int64) error {
	to, err := schemaVersion(ctx, pool)
	if err != nil {
		return err
	}
	return show(a, map[string]int64{"from": from, "to": to}, func(p *page) {
		if from == to {
			p.line("The schema is at version %d; there was nothing to do.", to)
		} else {
			p.line("Migrated from version %d to %d.", from, to)
		}
	})
}

func (a *app) migrateUp(ctx context.Context) error {
	pool, from, err := a.versioned(ctx)
	if err != nil {
		return err
	}
	if err := migrations.Up(ctx, pool); err != nil {
		return err
	}
	return a.showMove(ctx, pool, from)
}

func (a *app) migrateDown(ctx context.Context, target *int64) error {
	if target != nil && *target < 0 {
		return usagef("--to is %d; it must be 0 or more", *target)
	}
	pool, from, err := a.versioned(ctx)
	if err != nil {
		return err
	}
	to := max(from-1, 0)
	if target != nil {
		to = *target
	}
	switch {
	case from > store.Version:
		return fmt.Errorf("the schema is at version %d and this program knows only %d; use the release that migrated it", from, store.Version)
	case to > from:
		return fmt.Errorf("--to is %d, but the schema is at version %d", to, from)
	case to == from:
		return a.showMove(ctx, pool, from)
	}
	if err := a.confirm(ctx, fmt.Sprintf("undo %s in database %q, schema %s, from version %d to %d, and delete %s",
		count(from-to, "migration"), pool.Config().ConnConfig.Database, store.SchemaOf(pool).Name(), from, to, lostBelow(to))); err != nil {
		return err
	}
	if err := migrate.Revert(ctx, pool, migrations.FS, to); err != nil {
		return fmt.Errorf("migrate down: %w", err)
	}
	return a.showMove(ctx, pool, from)
}

// lostBelow names what a schema at version no longer holds.
func lostBelow(version int64) string {
	if version == 0 {
		return "every job and the whole ledger"
	}
	return "the data in their tables"
}

type migrationStatus struct {
	Version int64  `json:"version"`
	File    string `json:"file"`
	Applied bool   `json:"applied"`
}

func (a *app) migrateStatus(ctx context.Context) error {
	_, version, err := a.versioned(ctx)
	if err != nil {
		return err
	}
	files, err := fs.Glob(migrations.FS, "*.sql")
	if err != nil {
		return err
	}
	result := struct {
		Version    int64             `json:"version"`
		Latest     int64             `json:"latest"`
		Migrations []migrationStatus `json:"migrations"`
	}{Version: version, Latest: store.Version}
	var rows [][]string
	for _, file := range files {
		n, err := goose.NumericComponent(file)
		if err != nil {
			return err
		}
		state := "pending"
		if n <= version {
			state = "applied"
		}
		result.Migrations = append(result.Migrations, migrationStatus{n, file, n <= version})
		rows = append(rows, []string{number(n), state, file})
	}
	return show(a, result, func(p *page) {
		p.table("VERSION,STATE,FILE", rows)
		if version < store.Version {
			p.heading(`Run "` + a.program() + ` migrate up" to apply what is pending.`)
		} else if version > store.Version {
			p.heading(fmt.Sprintf("The schema is at version %d, from a later release than this program.", version))
		}
	})
}
