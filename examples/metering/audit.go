package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jackc/pgx/v5/pgxpool"
)

// findings is what the database holds after the run.
type findings struct {
	totals map[string]int64
	// failed counts the jobs that had an error, and replayed those whose event an earlier claim of theirs had counted.
	completed, dead, failed, replayed int
}

func readFindings(ctx context.Context, pool *pgxpool.Pool) (f findings, err error) {
	err = pool.QueryRow(ctx, `SELECT (SELECT coalesce(jsonb_object_agg(tenant, units), '{}') FROM totals),
			count(*) FILTER (WHERE state = 'completed'), count(*) FILTER (WHERE state = 'dead'),
			count(*) FILTER (WHERE history @> '[{"event": "error"}]'),
			count(*) FILTER (WHERE EXISTS (SELECT FROM fencepost.side_effects e WHERE e.job_id = j.id AND e.fencing_token < j.fencing_token))
		FROM fencepost.jobs j`).Scan(&f.totals, &f.completed, &f.dead, &f.failed, &f.replayed)
	return f, err
}

// audit adds up the deliveries by itself, and returns every difference.
func (f findings) audit(deliveries []Usage) (wrong error) {
	want, counted, bad := map[string]int64{}, map[string]bool{}, 0
	for tenant := range f.totals {
		want[tenant] = 0
	}
	for _, event := range deliveries {
		if event.Units < 0 {
			bad++
		} else if !counted[event.ID] {
			counted[event.ID] = true
			want[event.Tenant] += event.Units
		}
	}
	for _, tenant := range slices.Sorted(maps.Keys(want)) {
		if f.totals[tenant] != want[tenant] {
			wrong = errors.Join(wrong, fmt.Errorf("%s has %d units, and used %d", tenant, f.totals[tenant], want[tenant]))
		}
	}
	if f.completed != len(deliveries)-bad || f.dead != bad {
		wrong = errors.Join(wrong, fmt.Errorf("of %d jobs, %d completed and %d died", len(deliveries), f.completed, f.dead))
	}
	if f.failed != bad {
		wrong = errors.Join(wrong, fmt.Errorf("%d jobs failed, for %d bad events", f.failed, bad))
	}
	if f.replayed == 0 {
		wrong = errors.Join(wrong, errors.New("the kill did not strike after a commit"))
	}
	return wrong
}
