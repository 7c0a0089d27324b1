package migrate

import (
	"context"
	"database/sql"
	_ "embed" // for citus.sql
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
)

//go:embed citus.sql
var citusObjects string

const (
	// keepTablesLocal turns off the settings with which Citus would take over new tables. Not every version has both.
	keepTablesLocal = `SELECT set_config(name, 'off', false) FROM pg_catalog.pg_settings
		WHERE name IN ('citus.enable_schema_based_sharding', 'citus.use_citus_managed_tables')`

	manageTable = `SELECT pg_catalog.citus_add_local_table_to_metadata('fencepost.two_phase')`

	// In these two, %[1]s is a table. A replica's session_replication_role must not turn them off.
	twoPhaseTrigger = `
		CREATE OR REPLACE TRIGGER commit_in_two_phases BEFORE INSERT OR UPDATE OR DELETE ON fencepost.%[1]s
			FOR EACH STATEMENT EXECUTE FUNCTION fencepost.commit_in_two_phases();
		ALTER TABLE fencepost.%[1]s ENABLE ALWAYS TRIGGER commit_in_two_phases;`
	enableAwait = `ALTER TABLE fencepost.%[1]s ENABLE ALWAYS TRIGGER await_shards`

	dropCitusObjects = `
		DROP FUNCTION IF EXISTS fencepost.commit_in_two_phases, fencepost.await_shards CASCADE;
		DROP TABLE IF EXISTS fencepost.two_phase`
)

// awaitTriggers has the second trigger of the tables that have one.
var awaitTriggers = map[string]string{
	"jobs": `CREATE OR REPLACE TRIGGER await_shards AFTER UPDATE OF fencing_token ON fencepost.jobs
		FOR EACH STATEMENT EXECUTE FUNCTION fencepost.await_shards();`,
	"side_effects": `CREATE OR REPLACE TRIGGER await_shards AFTER INSERT ON fencepost.side_effects REFERENCING NEW TABLE AS inserted
		FOR EACH STATEMENT EXECUTE FUNCTION fencepost.await_shards();`,
}

// onCitus calls fn under the migrations' lock, if the database has Citus.
func onCitus(ctx context.Context, db *sql.DB, schema store.Schema, fn func(citusSetUp) error) error {
	conn, err := db.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }() // it goes back to db, whose owner reports the close
	s := citusSetUp{conn, schema, store.On(schema.Bind(store.SQL(conn)))}
	if installed, err := s.queries.HasCitus(ctx); err != nil || !installed {
		return err
	}
	lock := locker{schema}
	if err := lock.SessionLock(ctx, conn); err != nil {
		return err
	}
	return errors.Join(fn(s), lock.SessionUnlock(ctx, conn))
}

type citusSetUp struct {
	conn    *sql.Conn
	schema  store.Schema
	queries *store.Queries
}

// add adds whatever is missing, and fails if the database is then not safe.
func (s citusSetUp) add(ctx context.Context) error {
	status, err := s.queries.CitusStatus(ctx)
	if err != nil {
		return err
	}
	// Otherwise Citus would refuse, or register the coordinator as "localhost" and then refuse to add workers.
	if status.KnowsCoordinator && !status.IsSetUp() {
		if err := s.run(ctx, s.missing(status)...); err != nil {
			return fmt.Errorf("set up for Citus: %w", err)
		}
		if status, err = s.queries.CitusStatus(ctx); err != nil {
			return err
		}
	}
	if problem, remedy := status.Problem(); problem != "" {
		return fmt.Errorf("%s; %s", problem, s.schema.Hint(remedy))
	}
	return nil
}

// missing returns a transaction for each table, since one that locked two could deadlock with a worker.
func (s citusSetUp) missing(status store.Citus) []string {
	transactions := []string{s.schema.SQL(citusObjects)}
	if !status.HasTable {
		transactions = append(transactions, s.schema.SQL(manageTable))
	}
	for _, table := range status.Unguarded {
		triggers := twoPhaseTrigger
		if await, has := awaitTriggers[table]; has {
			triggers += await + enableAwait
		}
		transactions = append(transactions, fmt.Sprintf(s.schema.SQL(triggers), pgx.Identifier{table}.Sanitize()))
	}
	return transactions
}

// remove drops what add made, which the first migration's Down does not know.
func (s citusSetUp) remove(ctx context.Context) error {
	return s.run(ctx, s.schema.SQL(dropCitusObjects))
}

func (s citusSetUp) run(ctx context.Context, transactions ...string) error {
	for _, statements := range transactions {
		if _, err := s.conn.ExecContext(ctx, statements); err != nil {
			return err
		}
	}
	return nil
}
