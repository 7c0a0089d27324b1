package store_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// newLimitedSession gives kind "mine" every limit, with rates too high to hold
// a job back, and has the statements planned while the tables are empty.
func newLimitedSession(t *testing.T, ordered, vacuumed bool) *session {
	t.Helper()
	conn, err := testdb.New(t).Acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Release)
	s := &session{t: t, conn: conn}
	for _, table := range []string{"jobs", "turns", "buckets"} {
		testdb.Exec(t, conn, `ALTER TABLE fencepost.`+table+` SET (autovacuum_enabled = off)`)
		if vacuumed {
			testdb.Exec(t, conn, `VACUUM fencepost.`+table)
		}
	}
	testdb.Exec(t, s.conn, `INSERT INTO fencepost.kinds (name, declared_by, queue, max_attempts, limited, keyed, ordered,
			concurrency, key_concurrency, rate_bucket, rate_step, rate_burst, key_rate_bucket, key_rate_step, key_rate_burst)
		VALUES ('mine', 'test', 'default', 25, true, true, $1, 100, 1, 'all', '1 ms', 1000, 'each', '1 ms', 1000)`, ordered)
	// A function plans each statement when it first reaches it, which takes a job.
	s.limitedCycle(0)
	s.storeKeyed(1, 1, `'first', now()`)
	s.limitedCycle(1)
	s.limitedCycle(0)
	return s
}

// storeKeyed adds jobs, numbered n, and one turn for each key, as a batch enqueue does.
func (s *session) storeKeyed(from, to int, keyAndTime string) {
	testdb.Exec(s.t, s.conn, `WITH added AS (
			INSERT INTO fencepost.jobs (kind, limit_key, run_at, seed)
			SELECT 'mine', `+keyAndTime+`, (SELECT gen_random_uuid()) FROM generate_series($1::integer, $2::integer) n
			RETURNING limit_key, run_at
		), spent AS (
			INSERT INTO fencepost.buckets SELECT DISTINCT 'each', limit_key, now() FROM added ON CONFLICT DO NOTHING
		)
		INSERT INTO fencepost.turns (kind, key, due_at) SELECT 'mine', limit_key, min(run_at) FROM added GROUP BY limit_key`, from, to)
}

// limitedCycle claims want jobs, claims again while they run, and completes them.
// It returns the buffers of each statement.
func (s *session) limitedCycle(want int) map[string]int {
	var jobs store.CompleteParams
	claim := func(ctx context.Context, q *store.Queries) error {
		rows, err := q.Claim(ctx, store.ClaimParams{
			LeaseToken: 7, Owner: "test", LeaseUs: time.Hour.Microseconds(), Slots: 4,
			LimitedKinds: []string{"mine"}, LimitedFreeSlots: []int32{4}, LimitedSlotsHeld: []float64{0},
		})
		for _, row := range rows {
			jobs.Ids, jobs.FencingTokens, jobs.LeaseTokens = append(jobs.Ids, row.ID), append(jobs.FencingTokens, row.FencingToken), append(jobs.LeaseTokens, 7)
		}
		return err
	}
	costs := map[string]int{"Claim": s.buffers(claim)}
	if len(jobs.Ids) != want {
		s.t.Fatalf("claimed %d jobs, want %d", len(jobs.Ids), want)
	}
	costs["Claim beside running jobs"] = s.buffers(claim)
	costs["ScanHeads"] = s.buffers(func(ctx context.Context, q *store.Queries) error {
		_, err := q.ScanHeads(ctx, []string{"mine"})
		return err
	})
	costs["Complete"] = s.buffers(func(ctx context.Context, q *store.Queries) error {
		rows, err := q.Complete(ctx, jobs)
		return counted(len(rows), len(jobs.Ids), err)
	})
	return costs
}

func TestLimitedClaimsStayCheapAsBacklogAndKeysGrow(t *testing.T) {
	t.Parallel()
	for shape, keyAndTime := range map[string]string{
		"one key":            `'noisy', now()`,
		"one key, for later": `'noisy', now() + interval '1 day'`,
		"many keys":          `'key ' || n, now()`,
		"sleeping keys":      `'key ' || n, now() + interval '1 day'`,
	} {
		// An empty table is planned as empty once it has been vacuumed, and as small before.
		for _, c := range []struct{ ordered, vacuumed bool }{{false, false}, {false, true}, {true, false}, {true, true}} {
			t.Run(fmt.Sprintf("%s %+v", shape, c), func(t *testing.T) {
				t.Parallel()
				s := newLimitedSession(t, c.ordered, c.vacuumed)
				s.storeKeyed(1, 40, `'quiet ' || n % 4, now()`)
				s.storeKeyed(1, 2000, keyAndTime)
				s.limitedCycle(4)
				small := s.limitedCycle(4)
				s.storeKeyed(2001, 20_000, keyAndTime)
				s.limitedCycle(4)
				for statement, large := range s.limitedCycle(4) {
					// An index may have grown by a level; a scan of one would add over a hundred.
					if large > small[statement]*5/4+20 {
						t.Errorf("%s read %d buffers beside 2,000 jobs, and %d beside 20,000", statement, small[statement], large)
					}
				}
			})
		}
	}
}
