package store

import (
	"context"
	"fmt"
	"strings"
)

// Citus is how far a database that has the Citus extension is set up for Fencepost.
// internal/migrate/citus.sql explains the set-up.
type Citus struct {
	// Distributed is true if any table has shards that another node may hold.
	Distributed bool
	// KnowsCoordinator is true if the coordinator is listed among the nodes.
	KnowsCoordinator bool
	// HasTable is true if Citus manages the table two_phase.
	HasTable bool
	// Unguarded lists the schema's tables that lack a trigger.
	Unguarded []string
	// Managed lists those of jobs and side_effects that were added to Citus's metadata.
	Managed []string
}

const citusStatus = `-- name: CitusStatus :one
WITH tables AS (
    SELECT c.oid, c.relname::text AS name, c.oid IN (SELECT p.logicalrelid::oid FROM pg_catalog.pg_dist_partition p) AS managed,
        c.relname IN ('jobs', 'side_effects') AS central
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = 'fencepost' AND c.relkind = 'r'
)
SELECT EXISTS (SELECT FROM pg_catalog.pg_dist_partition p WHERE p.colocationid <> 0 OR p.partmethod <> 'n'),
    EXISTS (SELECT FROM pg_catalog.pg_dist_node d WHERE d.groupid = 0),
    EXISTS (SELECT FROM tables t WHERE t.name = 'two_phase' AND t.managed),
    ARRAY(SELECT t.name FROM tables t
        WHERE NOT t.managed AND t.name !~ '^(schema_version|two_phase(_[0-9]+)?)$' AND 1 + t.central::integer > (
            SELECT count(*) FROM pg_catalog.pg_trigger g
            WHERE g.tgrelid = t.oid AND g.tgname IN ('commit_in_two_phases', 'await_shards') AND g.tgenabled = 'A')
        ORDER BY 1),
    ARRAY(SELECT t.name FROM tables t WHERE t.central AND t.managed ORDER BY 1)
`

// CitusStatus fails unless [Queries.HasCitus] is true.
func (q *Queries) CitusStatus(ctx context.Context) (c Citus, err error) {
	err = q.db.QueryRow(ctx, citusStatus).Scan(&c.Distributed, &c.KnowsCoordinator, &c.HasTable, &c.Unguarded, &c.Managed)
	return c, err
}

// IsSetUp reports whether nothing of the set-up is missing.
func (c Citus) IsSetUp() bool { return c.HasTable && len(c.Unguarded) == 0 }

// Problem says why the promises do not hold in this database, and what to do. Both are empty if they hold.
func (c Citus) Problem() (problem, remedy string) {
	const unsafe = "tables are distributed, but Fencepost is not set up for Citus, so a crash can repeat an effect or lose a job"
	switch {
	case len(c.Managed) > 0:
		return fmt.Sprintf("Citus manages Fencepost's %s, which must stay plain tables on the coordinator", strings.Join(c.Managed, " and ")),
			"drop any foreign key between them and a reference table, call undistribute_table on each, and then " + MigrateHint
	case !c.Distributed || c.IsSetUp():
		return "", ""
	case !c.KnowsCoordinator:
		return unsafe, "register the coordinator with SELECT citus_set_coordinator_host('<its host>', <its port>), and then " + MigrateHint
	}
	return unsafe, MigrateHint
}
