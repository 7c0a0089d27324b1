package dispatch

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// claimer scans and claims as a dispatcher does, for the kinds k0, k1 and so on, and runs no handler.
type claimer struct {
	t       *testing.T
	db      *pgxpool.Pool
	kinds   []string
	slots   *slots
	cursors *cursors
}

func newClaimer(t *testing.T, kinds, concurrency int) *claimer {
	t.Helper()
	handlers := map[string]*execute.Handler{}
	for i := range kinds {
		name := fmt.Sprint("k", i)
		handlers[name] = &execute.Handler{Declaration: job.Declaration{Name: name, Queue: "q0"}}
	}
	c := &claimer{t: t, db: testdb.New(t), kinds: slices.Collect(maps.Keys(handlers)), slots: newSlots(concurrency, nil)}
	c.cursors = newCursors(handlers, Settings{}.Serves, c.slots)
	testdb.Exec(t, c.db, `ALTER TABLE fencepost.jobs SET (autovacuum_enabled = off)`)
	return c
}

// store adds jobs numbered n. columns gives the numbers of their kind and queue, their priority and their run_at.
func (c *claimer) store(jobs int, columns string) {
	testdb.Exec(c.t, c.db, `INSERT INTO fencepost.jobs (kind, queue, priority, run_at, seed)
		SELECT 'k' || j.kind, 'q' || j.queue, j.priority, j.run_at, (SELECT gen_random_uuid())
		FROM generate_series(1, $1::integer) n, LATERAL (SELECT `+columns+`) j (kind, queue, priority, run_at)`, jobs)
}

// buffers runs step as a worker would, and returns how many buffers of the schema it read.
func (c *claimer) buffers(step store.Step) (n int) {
	c.t.Helper()
	const read = `SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::integer FROM pg_class WHERE relnamespace = 'fencepost'::regnamespace`
	if err := pgx.BeginFunc(c.t.Context(), c.db, func(tx pgx.Tx) (err error) {
		n = -testdb.Value[int](c.t, tx, read)
		if err = store.New(tx).BeginControl(c.t.Context(), 60_000); err == nil {
			err = step(store.New(tx))
		}
		if err == nil {
			n += testdb.Value[int](c.t, tx, read)
		}
		return err
	}); err != nil {
		c.t.Fatal(err)
	}
	return n
}

func (c *claimer) scan() {
	c.buffers(func(q *store.Queries) error {
		heads, err := q.ScanHeads(c.t.Context(), c.kinds)
		if err == nil {
			c.cursors.learn(heads, time.Now())
		}
		return err
	})
}

// fill claims until the slots are taken or no lane is due, and returns the jobs and the buffers read.
func (c *claimer) fill() (jobs []store.ClaimRow, buffers int) {
	for again := true; again && c.slots.free() > 0; {
		next := c.claim(&buffers)
		jobs, again = append(jobs, next.rows...), next.markEmpty() && c.cursors.anyDue(next.sent)
	}
	return jobs, buffers
}

func (c *claimer) claim(buffers *int) *claim {
	next := &claim{sent: time.Now(), params: store.ClaimParams{LeaseToken: 7, Owner: "test", LeaseUs: 1e9, Slots: int32(c.slots.free())}}
	next.search = c.cursors.plan(&next.params, next.sent)
	*buffers += c.buffers(next.step(c.t.Context()))
	for i := range next.rows {
		c.slots.take(new(execute.Execution), c.cursors.advance(&next.rows[i], next.sent))
	}
	return next
}

func (c *claimer) release(slots int) {
	for _, x := range slices.Collect(maps.Keys(c.slots.held))[:min(slots, len(c.slots.held))] {
		c.slots.release(x)
	}
}

func TestAClaimsCostFollowsTheJobsThatItTakes(t *testing.T) {
	t.Parallel()
	const backlog, slots, claims = 20_000, 18, 20
	type shape struct {
		kinds         int
		due, forLater string
	}
	cost := func(s shape) (perJob float64, lockedInVain int) {
		c := newClaimer(t, s.kinds, slots)
		if s.forLater != "" {
			c.store(10_000, s.forLater)
		}
		c.store(backlog, s.due)
		c.scan()
		for range claims {
			jobs, buffers := c.fill()
			if len(jobs) != slots {
				t.Fatalf("%+v: claimed %d jobs, want %d", s, len(jobs), slots)
			}
			perJob += float64(buffers) / (slots * claims)
			c.release(slots)
		}
		return perJob, testdb.Value[int](t, c.db, `SELECT count(*) FROM fencepost.jobs WHERE state = 'queued' AND xmax::text <> '0'`)
	}

	small, _ := cost(shape{kinds: 1, due: `0, 0, 0, now()`})
	for name, s := range map[string]shape{
		"2,000 backlogged queues":          {kinds: 1, due: `0, n % 2000, 0, now()`},
		"200 backlogged kinds":             {kinds: 200, due: `n % 200, 0, 0, now()`},
		"100 kinds in 10 queues":           {kinds: 100, due: `n % 100, n % 10, 0, now()`},
		"1,000 idle kinds":                 {kinds: 1000, due: `0, 0, 0, now()`},
		"2,000 priorities that are due":    {kinds: 1, due: `0, 0, n % 2000 - 1000, now()`},
		"10,000 priorities that are later": {kinds: 5, due: `0, 0, -1000, now()`, forLater: `n % 5, 0, n / 5 - 1000, now() + interval '1 day'`},
	} {
		large, lockedInVain := cost(s)
		t.Logf("%s: %.1f buffers a job, against %.1f", name, large, small)
		if large > 2*small || lockedInVain > 0 {
			t.Errorf("%s: %.1f buffers a job, against %.1f, and %d jobs were locked and left", name, large, small, lockedInVain)
		}
	}
}

func TestClaimsKeepPriorityAndShareSlotsAmongAnyNumberOfLanes(t *testing.T) {
	t.Parallel()
	for seed := range uint64(12) {
		r := rand.New(rand.NewPCG(seed, 1))
		kinds, queues, priorities, slots := 1+r.IntN(40), 1+r.IntN(6), 1+r.IntN(12), 1+r.IntN(30)
		const jobs = 150
		c := newClaimer(t, kinds, slots)
		c.store(jobs, fmt.Sprintf(`abs(hashint4(n)) %% %d, abs(hashint4(-n)) %% %d, abs(hashint4(n + 1000)) %% %d, now()`, kinds, queues, priorities))
		c.scan()
		for left := jobs; left > 0; c.release(1 + r.IntN(slots)) {
			free := c.slots.free()
			got, _ := c.fill()
			if left -= len(got); len(got) < free && left > 0 {
				t.Fatalf("seed %d: %d slots stayed free beside %d due jobs", seed, free-len(got), left)
			}
			testdb.Want(t, c.db, "0", `SELECT count(*) FROM fencepost.jobs q JOIN fencepost.jobs r USING (queue)
				WHERE q.state = 'queued' AND r.state = 'running' AND q.priority > r.priority`)
			for _, waiting := range testdb.Value[[]string](t, c.db, `SELECT ARRAY(SELECT DISTINCT queue::text FROM fencepost.jobs WHERE state = 'queued')`) {
				for _, j := range got {
					if served, other := c.slots.queue(j.Queue).held, c.slots.queue(waiting).held; served > other+1 {
						t.Fatalf("seed %d: %s got a slot and holds %d, while %s waits with %d", seed, j.Queue, served, waiting, other)
					}
				}
			}
		}
	}
}

func TestAFewKindsStartInExactOrderAndManyTakeTurns(t *testing.T) {
	t.Parallel()
	for kinds, mostAhead := range map[int]int64{3: 0, 50: 50 * 10} {
		c := newClaimer(t, kinds, 10)
		c.store(2000, fmt.Sprintf(`n %% %d, 0, 0, now()`, kinds))
		c.scan()
		for started := int64(10); started <= 1000; started += 10 {
			jobs, _ := c.fill()
			for _, j := range jobs {
				if j.ID > started+mostAhead {
					t.Fatalf("with %d kinds, job %d was among the first %d", kinds, j.ID, started)
				}
			}
			c.release(10)
		}
	}
}

func TestAnAnnouncedJobGoesAheadOfABacklogWithoutAScan(t *testing.T) {
	t.Parallel()
	c := newClaimer(t, 50, 1)
	c.store(10, `0, 0, 0, now()`)
	c.scan()
	c.store(1, `7, 0, 9, now()`)
	c.cursors.expect("k7")
	if jobs, _ := c.fill(); len(jobs) != 1 || jobs[0].Kind != "k7" {
		t.Errorf("the claim took %+v", jobs)
	}
}

func TestAClaimIsBoundedInBytes(t *testing.T) {
	t.Parallel()
	for name, text := range map[string]string{
		"compressed":     `repeat('x', 1000000)`,
		"not compressed": `(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 31250) n)`,
	} {
		c := newClaimer(t, 1, 100)
		testdb.Exec(t, c.db, `INSERT INTO fencepost.jobs (kind, queue, args) SELECT 'k0', 'q0', to_jsonb(`+text+`) FROM generate_series(1, 20)`)
		first := c.claim(new(int))
		if n := len(first.rows); n == 0 || n > 9 || !first.full() || first.markEmpty() {
			t.Errorf("%s: a claim took %d jobs of a megabyte, and full is %t", name, n, first.full())
		}
		if second := c.claim(new(int)); len(second.rows) != len(first.rows) {
			t.Errorf("%s: the next claim took %d", name, len(second.rows))
		}
	}
}
