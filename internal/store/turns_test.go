package store_test

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// slots is how many jobs a claim of drain asks for.
const slots = 18

// newDrainSession declares kind "mine" with these assignments to its limits.
func newDrainSession(t *testing.T, limits string) (*session, *pgxpool.Pool) {
	t.Helper()
	pool := testdb.New(t)
	s := newSession(t, pool)
	testdb.Exec(t, s.conn, `ALTER TABLE fencepost.turns SET (autovacuum_enabled = off);
		INSERT INTO fencepost.kinds (name, declared_by, queue, max_attempts, limited, keyed) VALUES ('mine', 'test', 'default', 25, true, true);
		UPDATE fencepost.kinds SET `+limits)
	return s, pool
}

// drain claims and completes at least n jobs, and returns the buffers that the
// claims read for each job, by table or index and in all, under "".
func (s *session) drain(n int) map[string]float64 {
	s.t.Helper()
	ctx, read, done := s.t.Context(), map[string]float64{}, 0
	count := func(tx pgx.Tx, sign float64) {
		for name, blocks := range testdb.Value[map[string]float64](s.t, tx, `SELECT json_object_agg(c.relname, pg_stat_get_xact_blocks_fetched(c.oid))
			FROM pg_class c WHERE c.oid = ANY (ARRAY['fencepost.jobs', 'fencepost.turns', 'fencepost.buckets', 'fencepost.kinds', 'fencepost.pauses']::regclass[])
				OR c.oid >= 16384 AND c.relkind = 'i'`) {
			read[name] += sign * blocks
			read[""] += sign * blocks
		}
	}
	for done < n {
		if err := pgx.BeginFunc(ctx, s.conn, func(tx pgx.Tx) error {
			q := store.New(tx)
			if err := q.BeginControl(ctx, 60_000); err != nil {
				return err
			}
			count(tx, -1)
			rows, err := q.Claim(ctx, store.ClaimParams{
				LeaseToken: 7, Owner: "test", LeaseUs: time.Hour.Microseconds(), Slots: slots,
				LimitedKinds: []string{"mine"}, LimitedFreeSlots: []int32{slots}, LimitedSlotsHeld: []float64{0},
			})
			if err != nil || len(rows) == 0 {
				return errors.Join(err, errors.New("the claim took no job"))
			}
			count(tx, 1)
			var jobs store.CompleteParams
			for _, row := range rows {
				jobs.Ids, jobs.FencingTokens, jobs.LeaseTokens = append(jobs.Ids, row.ID), append(jobs.FencingTokens, row.FencingToken), append(jobs.LeaseTokens, 7)
			}
			done += len(rows)
			_, err = q.Complete(ctx, jobs)
			return err
		}); err != nil {
			s.t.Fatal(err)
		}
	}
	for name := range read {
		if read[name] = math.Round(read[name] / float64(done)); read[name] == 0 {
			delete(read, name)
		}
	}
	return read
}

// holdSnapshot keeps every row version from now on, as a long Once does.
func holdSnapshot(t *testing.T, pool *pgxpool.Pool) {
	t.Helper()
	old, err := pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = old.Rollback(context.Background()) })
	testdb.Exec(t, old, `SELECT count(*) FROM fencepost.kinds`)
}

// enqueueOneByOne adds jobs, numbered n, with a turn for each.
func (s *session) enqueueOneByOne(n int, key string) {
	testdb.Exec(s.t, s.conn, `WITH added AS (
			INSERT INTO fencepost.jobs (kind, limit_key, run_at, seed)
			SELECT 'mine', `+key+`, now() - interval '1 hour' + n * interval '1 ms', (SELECT gen_random_uuid())
			FROM generate_series(1, $1::integer) n RETURNING limit_key, run_at
		)
		INSERT INTO fencepost.turns (kind, key, due_at) SELECT 'mine', limit_key, run_at FROM added`, n)
}

const fastRate = `rate_bucket = 'all', rate_step = '1 microsecond', rate_burst = 1000`

// What is left to grow is one walk over the old versions in each index of jobs that the limit needs.
func TestLimitedClaimsUnderAnOldSnapshot(t *testing.T) {
	t.Parallel()
	const jobs = 1800
	for name, c := range map[string]struct {
		limits, key string
		// more is how many more buffers a job may cost once so many jobs have run.
		more float64
	}{
		"concurrency":           {`concurrency = 100`, `'one'`, 10},
		"rate":                  {fastRate, `'one'`, 5},
		"concurrency, 100 keys": {`concurrency = 100`, `'key ' || n % 100`, 40},
		"ordered, 100 keys":     {`ordered = true`, `'key ' || n % 100`, 55},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, pool := newDrainSession(t, c.limits)
			s.storeKeyed(1, 2*jobs, c.key+`, now()`)
			holdSnapshot(t, pool)
			first := s.drain(180)
			s.drain(jobs - 180)
			if later := s.drain(180); later[""] > first[""]+c.more {
				t.Errorf("buffers for each job: %v at first, and %v after %d jobs", first, later, jobs)
			}
		})
	}
}

func TestLimitedClaimsStayCheapAfterJobsWereEnqueuedOneByOne(t *testing.T) {
	t.Parallel()
	for name, key := range map[string]string{"one key": `'one'`, "20 keys": `'key ' || n % 20`} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			cost := func(jobs int) map[string]float64 {
				s, _ := newDrainSession(t, `concurrency = 100`)
				s.enqueueOneByOne(jobs, key)
				s.drain(90) // merges the turns
				return s.drain(360)
			}
			if small, large := cost(2000), cost(20_000); large[""] > 2*small[""] {
				t.Errorf("buffers for each job: %v of 2,000, and %v of 20,000", small, large)
			}
		})
	}
}

func TestLimitedClaimsStayCheapBesideKeysThatCannotStart(t *testing.T) {
	t.Parallel()
	const bury = `INSERT INTO fencepost.jobs (kind, limit_key, state, fencing_token, finished_at, seed)
		SELECT 'mine', %s, 'dead', 1, now(), (SELECT gen_random_uuid()) FROM generate_series(1, $1::integer) n`
	for name, c := range map[string]struct{ limits, key string }{
		"dead jobs that are skipped": {`ordered = true, skip_dead = true`, `'key ' || n % 20`},
		"keys that dead jobs block":  {`ordered = true`, `'blocked ' || n`},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, _ := newDrainSession(t, c.limits)
			s.storeKeyed(1, 1000, `'key ' || n % 20, now()`)
			testdb.Exec(t, s.conn, strings.Replace(bury, "%s", c.key, 1), 200)
			small := s.drain(90)
			testdb.Exec(t, s.conn, strings.Replace(bury, "%s", c.key, 1), 10_000)
			if large := s.drain(90); large[""] > 1.5*small[""] {
				t.Errorf("buffers for each job: %v beside 200 dead jobs, and %v beside 10,200", small, large)
			}
		})
	}
}

// The list of changed jobs is worked off several times within these statements.
func TestALargeStatementPaysEveryStartAndWakesEveryKey(t *testing.T) {
	t.Parallel()
	s, _ := newDrainSession(t, `rate_bucket = 'all', rate_step = '1 s', rate_burst = 1, key_rate_bucket = 'each', key_rate_step = '1 min', key_rate_burst = 1`)
	testdb.Exec(t, s.conn, `INSERT INTO fencepost.jobs (kind, limit_key) SELECT 'mine', E'"],\\\n' || n % 30 FROM generate_series(1, 3000) n`)
	want := func(what, query string) {
		t.Helper()
		if got := testdb.Value[string](t, s.conn, query); got != what {
			t.Errorf("%s gave %s, want %s", query, got, what)
		}
	}
	const keysWithTurns = `SELECT count(DISTINCT key)::text FROM fencepost.turns WHERE starts_with(key, E'"],\\\n')`

	testdb.Exec(t, s.conn, `UPDATE fencepost.jobs SET state = 'running', attempt = 1, fencing_token = 1,
		lease_token = 7, lease_owner = 'test', lease_expires_at = 'infinity', started_at = statement_timestamp()`)
	want("all 00:50:00 1, each 01:40:00 30", `SELECT string_agg(concat_ws(' ', name, paid, n), ', ' ORDER BY name) FROM (
		SELECT name, full_at - (SELECT min(started_at) FROM fencepost.jobs) AS paid, count(*) AS n FROM fencepost.buckets GROUP BY 1, 2) b`)
	want("30", `SELECT count(*)::text FROM fencepost.turns`)
	want("30", keysWithTurns)

	testdb.Exec(t, s.conn, `DELETE FROM fencepost.turns; DELETE FROM fencepost.jobs`)
	want("30", keysWithTurns)
}
