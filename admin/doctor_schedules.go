package admin

import (
	"context"
	"time"
)

func checkSchedules(ctx context.Context, db DB) ([]Finding, error) {
	overdue, err := OverdueSchedules(ctx, db)
	found := collect(overdue[:min(len(overdue), mostFindings-1)], func(s Schedule) Finding {
		start := "Start a worker."
		if s.Source == SourceRuntime {
			start = "Start a worker of this release."
		}
		return failure(start+" If one is running, look for schedule_failed in its log, and for an open transaction that has changed the schedule.",
			"%s schedule %q is overdue: its tick of %s has no job", s.Source, s.Name, s.NextAt.UTC().Format(time.RFC3339))
	})
	// The list has a limit, so Doctor's own count of the rest could be too low.
	if rest := len(overdue) - len(found); rest > 0 {
		found = append(found, failure(`Fix those above, or see more with "fencepost schedules list --overdue".`, "and at least %d more", rest))
	}
	return found, err
}
