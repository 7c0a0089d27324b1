package migrate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/store"
)

// trimHistory deletes the record of migrations that the schema does not have.
// The history lives outside the schema, so it survives DROP SCHEMA and a restore
// of an older schema, and goose would then skip those migrations.
func trimHistory(ctx context.Context, conn *sql.Conn, schema store.Schema) error {
	table := TableOf(schema)
	var hasHistory, hasSchema bool
	err := conn.QueryRowContext(ctx, `SELECT to_regclass($1::text) IS NOT NULL, to_regnamespace($2::text) IS NOT NULL`, table, schema.Name()).Scan(&hasHistory, &hasSchema)
	if err != nil || !hasHistory {
		return err
	}
	var recorded, version int64
	if err := conn.QueryRowContext(ctx, `SELECT coalesce(max(version_id), 0) FROM `+table).Scan(&recorded); err != nil || recorded == 0 {
		return err
	}
	if hasSchema {
		err := conn.QueryRowContext(ctx, schema.SQL(`SELECT version FROM fencepost.schema_version`)).Scan(&version)
		if errors.Is(err, sql.ErrNoRows) || store.SchemaMissing(err) {
			return fmt.Errorf("the %s schema exists and %s records version %d, but %[1]s.schema_version is missing or empty; "+
				"restore that table, or drop the schema with its jobs and ledger and migrate again", schema.Name(), table, recorded)
		}
		if err != nil {
			return err
		}
	}
	// A role that only checks a current schema needs no right to delete.
	if recorded <= version {
		return nil
	}
	_, err = conn.ExecContext(ctx, `DELETE FROM `+table+` WHERE version_id > $1`, version)
	return err
}
