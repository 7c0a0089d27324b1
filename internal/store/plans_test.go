package store_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// session is one connection that keeps its plans, as a worker's does.
type session struct {
	t     *testing.T
	conn  *pgxpool.Conn
	after store.ClaimRow
}

func newSession(t *testing.T, pool *pgxpool.Pool) *session {
	t.Helper()
	conn, err := pool.Acquire(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Release)
	// Fresh statistics would hide a bad plan by replacing it.
	testdb.Exec(t, conn, `ALTER TABLE fencepost.jobs SET (autovacuum_enabled = off)`)
	testdb.Exec(t, conn, `VACUUM ANALYZE fencepost.jobs`)
	return &session{t: t, conn: conn}
}

// buffers returns how many buffers of the fencepost schema step reads.
func (s *session) buffers(step func(context.Context, *store.Queries) error) int {
	s.t.Helper()
	const read = `SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::integer FROM pg_class WHERE relnamespace = 'fencepost'::regnamespace`
	ctx, n := s.t.Context(), 0
	if err := pgx.BeginFunc(ctx, s.conn, func(tx pgx.Tx) error {
		if err := store.New(tx).BeginControl(ctx, 60_000); err != nil {
			return err
		}
		n = -testdb.Value[int](s.t, tx, read)
		err := step(ctx, store.New(tx))
		if err == nil {
			n += testdb.Value[int](s.t, tx, read)
		}
		return err
	}); err != nil {
		s.t.Fatal(err)
	}
	return n
}

// claim takes n jobs of kind "mine" from past the cursor, in priorities 5 and 0.
func (s *session) claim(ctx context.Context, q *store.Queries, n int32) ([]store.ClaimRow, error) {
	rows, err := q.Claim(ctx, store.ClaimParams{
		LeaseToken: 7, Owner: "test", LeaseUs: time.Hour.Microseconds(), Slots: n,
		Kinds: []string{"mine", "mine"}, Queues: []string{"default"}, FreeSlots: []int32{n}, SlotsHeld: []float64{0},
		FirstLanes: []int32{1}, LastLanes: []int32{2}, Priorities: []int32{5, 0}, Ceilings: []int32{1001, 5},
		AfterTimes: []time.Time{{}, s.after.RunAt}, AfterIds: []int64{0, s.after.ID},
	})
	for _, row := range rows {
		if row.ID > s.after.ID {
			s.after = row
		}
	}
	return rows, err
}

// cycle takes ten jobs through each of a worker's statements, and returns the buffers of each.
func (s *session) cycle(want int) map[string]int {
	var jobs store.CompleteParams
	costs := map[string]int{"Claim": s.buffers(func(ctx context.Context, q *store.Queries) error {
		rows, err := s.claim(ctx, q, 10)
		for _, row := range rows {
			jobs.Ids, jobs.FencingTokens, jobs.LeaseTokens = append(jobs.Ids, row.ID), append(jobs.FencingTokens, row.FencingToken), append(jobs.LeaseTokens, 7)
		}
		return counted(len(rows), want, err)
	})}
	costs["Renew"] = s.buffers(func(ctx context.Context, q *store.Queries) error {
		rows, err := q.Renew(ctx, store.RenewParams{LeaseUs: time.Hour.Microseconds(), Ids: jobs.Ids, FencingTokens: jobs.FencingTokens, LeaseTokens: jobs.LeaseTokens})
		return counted(len(rows), want, err)
	})
	costs["Owners"] = s.buffers(func(ctx context.Context, q *store.Queries) error {
		rows, err := q.Owners(ctx, jobs.Ids)
		return counted(len(rows), want, err)
	})
	costs["Reap"] = s.buffers(func(ctx context.Context, q *store.Queries) error {
		rows, err := q.Reap(ctx, store.ReapParams{Batch: 100})
		return counted(len(rows), 0, err)
	})
	costs["ScanHeads"] = s.buffers(func(ctx context.Context, q *store.Queries) error {
		_, err := q.ScanHeads(ctx, []string{"mine"})
		return err
	})
	costs["Fail"] = s.buffers(func(ctx context.Context, q *store.Queries) error {
		n := min(want, 1)
		rows, err := q.Fail(ctx, store.FailParams{
			Ids: jobs.Ids[:n], FencingTokens: jobs.FencingTokens[:n], LeaseTokens: jobs.LeaseTokens[:n],
			States: []string{"dead"}, Refunds: []bool{false}, DelaysUs: []int64{0}, Events: []string{"error"}, Messages: []string{"no"},
		})
		return counted(len(rows), n, err)
	})
	costs["Complete"] = s.buffers(func(ctx context.Context, q *store.Queries) error {
		rows, err := q.Complete(ctx, jobs)
		return counted(len(rows), max(want-1, 0), err)
	})
	return costs
}

func counted(got, want int, err error) error {
	if err == nil && got != want {
		return fmt.Errorf("the statement returned %d rows, want %d", got, want)
	}
	return err
}

func (s *session) store(n int, columns string) {
	testdb.Exec(s.t, s.conn, `INSERT INTO fencepost.jobs (kind, state, priority, run_at, finished_at, seed)
		SELECT `+columns+`, (SELECT gen_random_uuid()) FROM generate_series(1, $1::integer)`, n)
}

const due = `'mine', 'queued', 0, now(), NULL`

func TestPlansMadeOnAnEmptyTableStayCheap(t *testing.T) {
	t.Parallel()
	for name, columns := range map[string]string{
		"due":              due,
		"future":           `'mine', 'queued', 0, now() + interval '1 day', NULL`,
		"future and ahead": `'mine', 'queued', 5, now() + interval '1 day', NULL`,
		"another kind's":   `'a stranger', 'queued', 5, now() - interval '1 day', NULL`,
		"finished":         `'mine', 'completed', 0, now() - interval '1 day', now()`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			s := newSession(t, pool)
			// Any open transaction on the server, even another test's, keeps rows' old versions from
			// being pruned. With one of its own, both measurements meet the same, worst case.
			open, err := pool.Begin(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			defer open.Rollback(t.Context())
			testdb.Exec(t, open, `SELECT pg_current_xact_id()`)
			s.cycle(0)
			s.store(20, due)
			s.store(2000, columns)
			small := s.cycle(10)
			s.store(198_000, columns)
			for statement, large := range s.cycle(10) {
				// Each index has grown by a level or two; a scan would read over a thousand.
				if large > 2*small[statement]+20 {
					t.Errorf("%s read %d buffers beside 2,000 rows, and %d beside 200,000", statement, small[statement], large)
				}
			}
		})
	}
}

func TestTheCursorSkipsWhatAnOldSnapshotKeepsAlive(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	s := newSession(t, pool)
	s.store(20_100, due)
	old, err := pool.BeginTx(t.Context(), pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = old.Rollback(t.Context()) }()
	testdb.Exec(t, old, `SELECT count(*) FROM fencepost.jobs`)

	claim := func(n int32) int {
		return s.buffers(func(ctx context.Context, q *store.Queries) error {
			rows, err := s.claim(ctx, q, n)
			return counted(len(rows), int(n), err)
		})
	}
	first := claim(10)
	claim(20_000)
	withCursor := claim(10)
	s.after = store.ClaimRow{}
	if without := claim(10); withCursor > 2*first || without < withCursor+300 {
		t.Errorf("buffers: %d at first; after 20,000 claims, %d with the cursor and %d without", first, withCursor, without)
	}
}

func TestTheGateStaysCheapAndLeavesThePlannerAlone(t *testing.T) {
	t.Parallel()
	ctx, s := t.Context(), newSession(t, testdb.New(t))
	s.store(1, due)
	s.buffers(func(ctx context.Context, q *store.Queries) error {
		rows, err := s.claim(ctx, q, 1)
		return counted(len(rows), 1, err)
	})
	testdb.Exec(t, s.conn, `VACUUM ANALYZE fencepost.jobs`)
	// scans runs one ledger transaction, with its gate, and returns the scans of the whole table in it.
	scans := func(key int) (n int) {
		const scanned = `SELECT pg_stat_get_xact_numscans('fencepost.jobs'::regclass)::integer`
		if err := pgx.BeginFunc(ctx, s.conn, func(tx pgx.Tx) error {
			n = -testdb.Value[int](t, tx, scanned)
			opened, err := store.New(tx).OpenEffect(ctx, store.OpenEffectParams{
				JobID: s.after.ID, FencingToken: 1, LeaseToken: 7, Scope: "s", Key: fmt.Sprint(key), Method: "once",
			})
			if err := errors.Join(counted(len(opened), 1, err), store.New(tx).SealLedger(ctx)); err != nil {
				return err
			}
			testdb.Exec(t, tx, `SET CONSTRAINTS ALL IMMEDIATE`)
			if setting := testdb.Value[string](t, tx, `SHOW enable_seqscan`); setting != "on" {
				t.Errorf("enable_seqscan is %s for the user's statements", setting)
			}
			n += testdb.Value[int](t, tx, scanned)
			return nil
		}); err != nil {
			t.Fatal(err)
		}
		return n
	}
	for key := range 8 { // past the point where a plan is kept
		if n := scans(key); n != 0 {
			t.Fatalf("ledger transaction %d scanned the jobs table %d times", key, n)
		}
	}
}
