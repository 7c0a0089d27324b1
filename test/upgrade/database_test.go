package upgrade_test

import (
	"crypto/rand"
	"fmt"
	"net/url"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// tables are the application's. None has a key that would hide a repeat.
const tables = `
	CREATE TABLE orders (id bigserial, feature text NOT NULL, key text NOT NULL, job_id bigint NOT NULL, duplicate boolean NOT NULL, resumed_at timestamptz);
	CREATE TABLE effects (order_id bigint, job_id bigint, kind text, key text, release text, tick_at timestamptz, began timestamptz, ended timestamptz);
	CREATE TABLE invoices (number bigserial, order_id bigint);
	CREATE TABLE sends (order_id bigint, number bigint, key text, in_doubt boolean, release text, at timestamptz DEFAULT clock_timestamp());
	CREATE TABLE stopped_producers (name text);
	CREATE INDEX ON orders (job_id);
	CREATE INDEX ON effects (job_id);
	CREATE INDEX ON sends (order_id)`

// database is the test's own, seen as its owner.
type database struct {
	*testing.T
	pool *pgxpool.Pool
	// role is the application's, and appURL logs in as it.
	role, appURL string
}

func newDatabase(t *testing.T) database {
	d := database{T: t, pool: testdb.Empty(t), role: "upgrade_" + strings.ToLower(rand.Text())}
	password := rand.Text()
	d.exec(tables)
	d.exec(fmt.Sprintf(`CREATE ROLE %[1]s LOGIN PASSWORD '%[2]s';
		GRANT ALL ON ALL TABLES IN SCHEMA public TO %[1]s; GRANT ALL ON ALL SEQUENCES IN SCHEMA public TO %[1]s`, d.role, password))
	t.Cleanup(func() { d.exec(fmt.Sprintf(`DROP OWNED BY %[1]s; DROP ROLE %[1]s`, d.role)) })
	u, err := url.Parse(testdb.URLOf(d.pool))
	harness.Must(t, err)
	u.User = url.UserPassword(d.role, password)
	d.appURL = u.String()
	return d
}

func (d database) exec(sql string, args ...any) {
	d.Helper()
	testdb.Exec(d, d.pool, sql, args...)
}

// await is testdb.Await, but gives up as soon as a process has failed.
func (d database) await(what, sql string, args ...any) {
	d.Helper()
	testdb.Eventually(d, what, func() bool { return d.Failed() || testdb.Value[bool](d, d.pool, sql, args...) })
	if d.Failed() {
		d.FailNow()
	}
}

// grant gives the application the manual's rights, on the tables that exist now.
func (d database) grant() {
	d.exec(fmt.Sprintf(`GRANT USAGE ON SCHEMA fencepost TO %[1]s;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA fencepost TO %[1]s;
		GRANT USAGE ON SEQUENCE fencepost.jobs_id_seq TO %[1]s`, d.role))
}

// store adds n jobs that no worker will touch, under the ids 1 to n. Of every ten, seven are completed and
// have a ledger row, one is dead and two are due in a month. Three in ten are debounced, and three are limited.
func (d database) store(n int) {
	const step = 100_000 // each statement has a deadline
	for first := 1; first <= n; first += step {
		d.storeRange(first, min(first+step-1, n))
	}
	d.exec(`INSERT INTO fencepost.turns (kind, key, due_at)
		SELECT kind, limit_key, min(run_at) FROM fencepost.jobs WHERE state = 'queued' AND limit_key IS NOT NULL GROUP BY 1, 2`)
	for _, table := range []string{"jobs", "side_effects", "turns"} {
		d.exec(`VACUUM ANALYZE fencepost.` + table)
	}
}

func (d database) storeRange(first, last int) {
	d.exec(`INSERT INTO fencepost.jobs (kind, limit_key, unique_key, debounced, state, run_at, finished_at, attempt, fencing_token, args)
		SELECT kind, CASE WHEN kind IN ('export', 'posting') THEN 'stored ' || i % 997 END,
			CASE WHEN kind = 'refresh' THEN 'stored ' || i END, nullif(kind = 'refresh', false), state,
			now() + CASE WHEN state = 'queued' THEN interval '30 days' ELSE '0' END, CASE WHEN state <> 'queued' THEN now() END,
			(state <> 'queued')::int, (state <> 'queued')::int, jsonb_build_object('id', -i, 'key', 'stored ' || i % 997)
		FROM generate_series($1::int, $2::int) i, LATERAL (SELECT
			(ARRAY['plain', 'plain', 'plain', 'bill', 'refresh', 'refresh', 'refresh', 'export', 'export', 'posting'])[i % 10 + 1] AS kind,
			CASE WHEN i / 10 % 10 < 7 THEN 'completed' WHEN i / 10 % 10 = 7 THEN 'dead' ELSE 'queued' END AS state) mix`, first, last)
	d.exec(`INSERT INTO fencepost.side_effects (job_id, fencing_token, lease_token, attempt, scope, key, method, state)
		SELECT id, 1, 1, 1, 'fencepost.job:' || id, 'record', 'once', 'done' FROM fencepost.jobs
		WHERE state = 'completed' AND id BETWEEN $1 AND $2`, first, last)
}
