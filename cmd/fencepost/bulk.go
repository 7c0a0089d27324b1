package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
)

// progressEvery is how many jobs a bulk action takes between two lines of progress, unless that would make over 50 lines.
const progressEvery = 5000

func (a *app) actOnFilter(ctx context.Context, pool *pgxpool.Pool, act action, filter admin.JobFilter, note string) error {
	selection, err := admin.SelectJobs(ctx, pool, filter, 0)
	if err != nil {
		return err
	}
	if !slices.Contains(act.states, selection.State) {
		return usagef("%s does not apply to %s jobs; --state must be one of: %s", act.verb, selection.State, strings.Join(act.states, ", "))
	}
	if selection.Count > 0 {
		if err := a.confirm(ctx, act.verb+" "+describeSelection(selection)); err != nil {
			return err
		}
	}
	var total admin.BulkResult
	for rest := selection; rest.Count > 0 && err == nil; {
		var part admin.Selection
		var done admin.BulkResult
		part, rest = rest.Split(max(progressEvery, int(selection.Count/50)))
		done, err = act.many(ctx, pool, part, note)
		if total = total.Add(done); err == nil && rest.Count > 0 {
			a.note("Done with %d of %d.", selection.Count-rest.Count, selection.Count)
		}
	}
	a.noteSkipped(total.Skipped)
	return a.report(act, outcome{total.Changed, twinRefusals(total.Refused), total.Skipped}, err)
}

func describeSelection(s admin.Selection) string {
	what := count(s.Count, s.State+" job")
	for _, part := range [][2]string{{"of kind", s.Kind}, {"in queue", s.Queue}, {"with the tag", s.Tag}, {"with the error", s.Error}, {"matching", s.Search}} {
		if part[1] != "" {
			what += fmt.Sprintf(" %s %q", part[0], part[1])
		}
	}
	if s.State == admin.StateQueued && s.Scheduled+s.Waiting > 0 {
		what += fmt.Sprintf(", including %d scheduled for later and %d waiting", s.Scheduled, s.Waiting)
	}
	return what
}

func (a *app) noteSkipped(s admin.Skipped) {
	for _, part := range []struct {
		n   int64
		why string
	}{
		{s.AlreadyDone, "that another operator had just done this to"}, {s.Completed, "that had completed meanwhile"},
		{s.Pruned, "that had been pruned meanwhile"}, {s.Changed, "whose state had changed, or that another operator had acted on"},
	} {
		if part.n > 0 {
			a.note("Left out %s %s.", count(part.n, "job"), part.why)
		}
	}
}
