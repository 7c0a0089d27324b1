package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/fencepost-go/fencepost/internal/store"
)

func checkTriggers(ctx context.Context, db DB) ([]Finding, error) {
	idle, err := read(ctx, db, func(q *store.Queries) ([]store.AdminIdleTriggersRow, error) { return q.AdminIdleTriggers(ctx) })
	return collect(idle, func(t store.AdminIdleTriggersRow) Finding {
		return failure(fmt.Sprintf("ALTER TABLE %s ENABLE ALWAYS TRIGGER %s;", table(db, t.TableName), t.Name),
			"trigger %s on %s does not fire", t.Name, table(db, t.TableName))
	}), err
}

func checkPausedOrders(ctx context.Context, db DB) ([]Finding, error) {
	waiting, err := read(ctx, db, func(q *store.Queries) ([]store.AdminPausedOrdersRow, error) { return q.AdminPausedOrders(ctx) })
	return collect(waiting, func(w store.AdminPausedOrdersRow) Finding {
		return failure("Resume that queue, or cancel the kind's jobs in it.",
			"ordered kind %q starts nothing while it has jobs in the paused queue %q", w.Kind, w.Queue)
	}), err
}

// byClaimingQueue returns the due jobs under the queue whose workers claim them. For the jobs of
// a limited kind, and for those that still have a limit key, that is the kind's present queue.
func (c queueCounts) byClaimingQueue(ctx context.Context, q *store.Queries) (queueCounts, error) {
	kinds, err := q.DeclaredKinds(ctx)
	if err != nil {
		return c, err
	}
	moved := queueCounts{cells: map[cell]tally{}}
	add := func(at cell, t tally, n int64) {
		if n > 0 {
			moved.cells[at] = moved.cells[at].add(countRow{Jobs: n, Capped: t.Estimated, Oldest: t.oldest})
		}
	}
	for at, t := range c.cells {
		if at.class != StatusDue {
			continue
		}
		var following int64
		if k := slices.IndexFunc(kinds, func(k store.DeclaredKindsRow) bool { return k.Name == at.kind }); k >= 0 {
			i := slices.IndexFunc(c.keyed, func(r store.AdminCountLimitedRow) bool { return cell{r.Kind, r.Queue, r.Class} == at })
			switch {
			case kinds[k].Limited || i >= 0 && c.keyed[i].Capped:
				following = t.N
			case i >= 0:
				following = c.keyed[i].Jobs
			}
			add(cell{at.kind, kinds[k].Queue, StatusDue}, t, following)
		}
		add(at, t, t.N-following)
	}
	return moved, nil
}
