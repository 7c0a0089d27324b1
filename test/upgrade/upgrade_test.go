// Package upgrade_test upgrades a working application from the first release to this one.
package upgrade_test

import (
	"flag"
	"fmt"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

var stored = flag.Int("stored", 0, "store this many jobs first, and fail if the migration stalls an enqueue or a claim for over a second")

func TestUpgradeUnderLoad(t *testing.T) {
	if !hasHistory {
		t.Skip(notRun)
	}
	start := time.Now()
	old, next := build(t, "old", releasedTree(t)), build(t, "new", root)
	t.Logf("building both releases took %v", time.Since(start).Round(time.Millisecond))
	d := newDatabase(t)
	old.migrate(t, testdb.URLOf(d.pool))
	testdb.Want(t, d.pool, "1", `SELECT version FROM fencepost.schema_version`)
	d.grant()
	size := max(*stored, 1000)
	d.store(size)
	const ofStored = `SELECT concat_ws(' ', count(*), sum(hashtext((id, state, run_at, fencing_token, args, limit_key)::text))) FROM fencepost.jobs WHERE id <= $1`
	storedBefore := testdb.Value[string](t, d.pool, ofStored, size)

	first, second := old.start(t, d.appURL, "old 1"), old.start(t, d.appURL, "old 2")
	d.orderHandovers("old", "new")
	d.awaitEveryFeature("old")

	began := time.Now()
	harness.Must(t, migrations.Up(t.Context(), d.pool))
	ended := time.Now()

	// The old release works, restarts and prunes on the new schema, still without rights on the new tables.
	old.migrate(t, testdb.URLOf(d.pool))
	testdb.Want(t, d.pool, fmt.Sprint(store.Version), `SELECT version FROM fencepost.schema_version`)
	d.awaitEveryFeature("old")
	second.stop(t)
	third := old.start(t, d.appURL, "old 3")
	d.awaitPruning()

	d.grant()
	newFirst := next.start(t, d.appURL, "new 1")
	d.orderHandovers("new", "old")
	d.awaitEveryFeature("old", "new")
	d.await("the handovers", `SELECT bool_and(job_id IN (SELECT job_id FROM effects)) FROM orders WHERE feature = 'handover'`)

	first.stop(t)
	newSecond := next.start(t, d.appURL, "new 2")
	third.stop(t)
	d.awaitEveryFeature("new")
	d.awaitPruning()

	newFirst.stopOrders(t)
	newSecond.stopOrders(t)
	d.await("the last orders", `SELECT count(*) = 5 FROM stopped_producers`)
	d.await("the work to drain", `SELECT NOT EXISTS (SELECT FROM fencepost.jobs
		WHERE id > $1 AND state <> 'completed' AND state <> 'cancelled' AND kind <> 'tick' AND kind NOT LIKE 'probe %')`, size)
	newFirst.stop(t)
	newSecond.stop(t)

	d.audit()
	testdb.Want(t, d.pool, storedBefore, ofStored, size)
	t.Log(testdb.Value[string](t, d.pool, `SELECT format('%s orders; the old release had %s effects and the new one %s',
		(SELECT count(*) FROM orders), count(*) FILTER (WHERE release = 'old'), count(*) FILTER (WHERE release = 'new')) FROM effects`))
	t.Logf("with %d jobs stored, the migration took %v", size, ended.Sub(began).Round(time.Millisecond))
	for _, what := range []string{"enqueue", "claim"} {
		both := []*process{first, second}
		stall := longestWait(t, both, what, began, ended)
		t.Logf("longest wait for one %s: %v during the migration, %v in the second before it",
			what, stall.Round(time.Millisecond), longestWait(t, both, what, began.Add(-time.Second), began).Round(time.Millisecond))
		if stall == 0 || *stored > 0 && stall > time.Second {
			t.Errorf("the longest wait for one %s was %v; want it measured, and at most a second", what, stall)
		}
	}
}

// orderHandovers enqueues bills that one release must begin and the other finish.
func (d database) orderHandovers(begin, finish string) {
	d.exec(`INSERT INTO orders (id, feature, key, job_id, duplicate)
		SELECT id, 'handover', $1 || ' to ' || $2, fencepost.enqueue('handover', jsonb_build_object('id', id, 'begin', $1::text, 'finish', $2::text)), false
		FROM (SELECT nextval('orders_id_seq') AS id FROM generate_series(1, 4)) o`, begin, finish)
	d.await("the handovers to begin", `SELECT bool_and(id IN (SELECT order_id FROM sends)) FROM orders WHERE feature = 'handover'`)
}

// awaitEveryFeature waits for a tick, and until each of the releases has finished new orders of every feature.
func (d database) awaitEveryFeature(releases ...string) {
	d.Helper()
	const features = `ARRAY['pause', 'sql', 'bill', 'mail', 'fragile', 'unique', 'unique for', 'debounce', 'export', 'posting']`
	since := testdb.Value[int64](d, d.pool, `SELECT last_value FROM orders_id_seq`)
	now := testdb.Value[time.Time](d, d.pool, `SELECT now()`)
	for _, release := range releases {
		d.await("every feature to run in the "+release+" release", `SELECT coalesce(array_agg(DISTINCT feature) @> `+features+`, false)
			FROM orders o JOIN effects e ON e.order_id = o.id WHERE o.id > $1 AND release = $2`, since, release)
	}
	d.await("a tick", `SELECT EXISTS (SELECT FROM effects WHERE tick_at > $1)`, now)
}

// awaitPruning ages the finished bills, and waits until they, their ledger rows and the cancelled jobs are gone.
func (d database) awaitPruning() {
	d.Helper()
	orders := testdb.Value[[]int64](d, d.pool, `SELECT ARRAY(SELECT order_id FROM effects e
		WHERE kind = 'bill' AND (SELECT state FROM fencepost.jobs WHERE id = e.job_id) = 'completed' GROUP BY 1 HAVING count(*) = 2)`)
	if len(orders) == 0 {
		d.Fatal("there is no finished bill to prune")
	}
	jobs := testdb.Value[[]int64](d, d.pool, `SELECT ARRAY(SELECT job_id FROM effects WHERE order_id = ANY ($1))`, orders)
	scopes := testdb.Value[[]string](d, d.pool, `SELECT ARRAY(SELECT 'order:' || unnest($1::bigint[]))`, orders)
	d.exec(`UPDATE fencepost.jobs SET finished_at = now() - interval '1 day' WHERE id = ANY ($1)`, jobs)
	d.exec(`UPDATE fencepost.side_effects SET created_at = now() - interval '1 day', updated_at = now() - interval '1 day' WHERE scope = ANY ($1)`, scopes)
	jobs = append(jobs, testdb.Value[int64](d, d.pool, `SELECT max(job_id) FROM orders WHERE feature = 'cancel'`))
	d.await("the pruning", `SELECT NOT EXISTS (SELECT FROM fencepost.jobs WHERE id = ANY ($1))
		AND NOT EXISTS (SELECT FROM fencepost.side_effects WHERE job_id = ANY ($1) OR scope = ANY ($2))`, jobs, scopes)
}
