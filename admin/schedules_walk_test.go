package admin

import (
	"slices"
	"testing"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestASearchOfSchedulesThatRunsOutOfBudgetMissesNothing(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `INSERT INTO fencepost.runtime_schedules (name, spec, zone, catch_up, next_at, kind, queue, priority, max_attempts, args)
		SELECT unnest('{a,bx,cx,d,e,f,g,hx}'::text[]), '@daily', 'UTC', 0, now(), 'task', 'default', 0, 1, '0'`)
	for budget := int32(1); budget <= 9; budget++ {
		for limit := 1; limit <= 3; limit++ {
			var found []string
			for at := (position{Kind: SourceRuntime}); at.Kind != ""; {
				names, next, err := walkRuntime(t.Context(), store.New(pool), at.Key, "X", limit, budget)
				if err != nil || len(names) > limit || next == at {
					t.Fatalf("budget %d, limit %d: %v, then %+v: %v", budget, limit, names, next, err)
				}
				found, at = append(found, names...), next
			}
			if !slices.Equal(found, []string{"bx", "cx", "hx"}) {
				t.Errorf("budget %d, limit %d: found %v", budget, limit, found)
			}
		}
	}
}
