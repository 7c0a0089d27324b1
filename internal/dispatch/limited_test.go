package dispatch

import (
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// newLimitedClaimer gives each of so many limited kinds so many jobs, at a priority that may depend on the kind's name.
func newLimitedClaimer(t *testing.T, kinds, jobs int, priority string) *claimer {
	t.Helper()
	c := newClaimer(t, kinds, 18)
	c.cursors.lanes = nil
	testdb.Exec(t, c.db, `INSERT INTO fencepost.kinds (name, declared_by, queue, max_attempts, limited, concurrency)
		SELECT unnest($1::text[]), 'test', 'q0', 25, true, 1000`, c.kinds)
	testdb.Exec(t, c.db, `INSERT INTO fencepost.jobs (kind, queue, limit_key, priority, run_at, seed)
		SELECT name, queue, '', `+priority+`, now() - interval '1 hour' + n * interval '1 s', (SELECT gen_random_uuid())
		FROM generate_series(1, $1::integer) n, fencepost.kinds`, jobs)
	testdb.Exec(t, c.db, `INSERT INTO fencepost.turns (kind, key) SELECT name, '' FROM fencepost.kinds`)
	return c
}

// claimLimited scans, claims and completes, and returns how many jobs of each kind it took.
func (c *claimer) claimLimited(claims int, buffers *int) map[string]int {
	taken := map[string]int{}
	for range claims {
		c.scan()
		for _, row := range c.claim(buffers).rows {
			taken[row.Kind]++
		}
		c.release(18)
		testdb.Exec(c.t, c.db, `DELETE FROM fencepost.jobs WHERE state = 'running'`)
	}
	return taken
}

func TestManyLimitedKindsCostNoMoreThanAFewAndAllAreServed(t *testing.T) {
	t.Parallel()
	const claims, kinds = 30, 100
	var few, many int
	newLimitedClaimer(t, fewLimited, 100, `0`).claimLimited(claims, &few)
	taken := newLimitedClaimer(t, kinds, 40, `0`).claimLimited(claims, &many)
	t.Logf("buffers a job: %d with %d kinds, and %d with %d", few/claims/18, fewLimited, many/claims/18, kinds)
	if many > 2*few {
		t.Errorf("claims read %d buffers with %d kinds, and %d with %d", few, fewLimited, many, kinds)
	}
	if len(taken) != kinds {
		t.Errorf("%d of %d kinds were served: %v", len(taken), kinds, taken)
	}
}

func TestAnUrgentLimitedKindKeepsTheSlotsOnceItsTurnHasCome(t *testing.T) {
	t.Parallel()
	const kinds = 20
	c := newLimitedClaimer(t, kinds, 200, `(name = 'k7')::integer`)
	c.claimLimited(kinds/(fewLimited/2), new(int))
	if taken := c.claimLimited(5, new(int)); taken["k7"] != 5*18 {
		t.Errorf("five claims took %v, want only k7's jobs", taken)
	}
}
