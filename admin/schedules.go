package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// The sources of a schedule. Each has names of its own.
const (
	// SourceDeclared means that a program calls worker.Schedule.
	SourceDeclared = "declared"
	// SourceRuntime means that the application called worker.SetSchedule.
	SourceRuntime = "runtime"
)

const (
	// overdueTick is how long a tick may be without its job. A worker makes that within seconds.
	overdueTick = time.Minute
	mostOverdue = 100
	// nameBudget is how many names one search looks at. They are cheaper to read than other rows.
	nameBudget = 200_000
)

// Schedule is a stored cron or interval schedule. A time that does not apply is zero.
type Schedule struct {
	Name string `json:"name"`
	// Spec is a cron expression or "@every" and a duration, read in Zone.
	Spec string `json:"spec"`
	Zone string `json:"zone"`
	// CatchUp is how many missed ticks are made up for.
	CatchUp int `json:"catch_up"`
	// NextAt is zero while the schedule is paused.
	NextAt    time.Time `json:"next_at"`
	LastAt    time.Time `json:"last_at,omitzero"`
	UpdatedAt time.Time `json:"updated_at"`
	Kind      string    `json:"kind"`
	Queue     string    `json:"queue"`
	// Args is nil in a list from [FindSchedules] if it takes more than 2 kB to store; [GetSchedule] has it.
	Args json.RawMessage `json:"args"`
	// Source is "declared" or "runtime".
	Source   string    `json:"source"`
	PausedAt time.Time `json:"paused_at,omitzero"`
	// RanAt is when [RunSchedule] last ran it.
	RanAt time.Time `json:"ran_at,omitzero"`
	// Overdue is true if NextAt is more than a minute ago.
	Overdue bool `json:"overdue"`
	// LastJob is the latest job that the schedule made. It is nil once that job has been
	// pruned, and if a worker of the first release made it.
	LastJob *Job `json:"last_job,omitempty"`
}

// ScheduleRef names a schedule. Source may be left out, unless both sources have the name.
type ScheduleRef struct{ Name, Source string }

// ScheduleFilter selects schedules. The zero value selects all.
type ScheduleFilter struct {
	// Search is any part of the name, in any case.
	Search string `json:"search,omitempty"`
	// Source is "declared" or "runtime".
	Source string `json:"source,omitempty"`
}

// ListSchedules returns all declared schedules, by name. [FindSchedules] also has the run-time ones.
func ListSchedules(ctx context.Context, db DB) ([]Schedule, error) {
	return read(ctx, db, func(q *store.Queries) ([]Schedule, error) {
		return loadSchedules(ctx, q, store.AdminSchedulesParams{AllDeclared: true, Whole: true})
	})
}

// FindSchedules returns a page of schedules: the declared ones by name, and then
// the run-time ones by name. One call looks at up to 200,000 names.
func FindSchedules(ctx context.Context, db DB, filter ScheduleFilter, paging Paging) (Page[Schedule], error) {
	search := strings.Trim(filter.Search, blank)
	if err := cmp.Or(invalid(input.Text("search", search)), checkSource(filter.Source)); err != nil {
		return Page[Schedule]{}, err
	}
	limit, at, err := paging.open(position{Kind: cmp.Or(filter.Source, SourceDeclared)})
	if err != nil {
		return Page[Schedule]{}, err
	}
	return read(ctx, db, func(q *store.Queries) (page Page[Schedule], err error) {
		var names store.AdminSchedulesParams
		var next position
		if at.Kind == SourceDeclared {
			if names.Declared, err = q.AdminWalkDeclared(ctx, store.AdminWalkDeclaredParams{After: at.Key, Search: search, Most: int32(limit + 1)}); err != nil {
				return page, err
			}
			if at.Key = ""; len(names.Declared) > limit {
				names.Declared = names.Declared[:limit]
				next = position{Kind: SourceDeclared, Key: names.Declared[limit-1]}
			}
		}
		if next.Kind == "" && filter.Source != SourceDeclared {
			if names.Runtime, next, err = walkRuntime(ctx, q, at.Key, search, limit-len(names.Declared), nameBudget); err != nil {
				return page, err
			}
		}
		if page.Items, err = loadSchedules(ctx, q, names); err == nil && next.Kind != "" {
			page.Next, err = next.cursor()
		}
		return page, err
	})
}

// walkRuntime returns up to limit names, and where to go on, which is zero at the end.
func walkRuntime(ctx context.Context, q *store.Queries, after, search string, limit int, budget int32) (names []string, _ position, _ error) {
	rows, err := q.AdminWalkRuntime(ctx, store.AdminWalkRuntimeParams{After: after, Search: search, Budget: budget, Most: int32(limit + 1)})
	for i, row := range rows {
		if i < limit {
			if after = row.Name; row.Matches {
				names = append(names, row.Name)
			}
		}
		if i == limit || row.Spent {
			return names, position{Kind: SourceRuntime, Key: after}, nil
		}
	}
	return names, position{}, err
}

// OverdueSchedules returns the schedules whose next tick is more than a minute ago, so that
// their jobs are not being made. It returns up to 100, the longest overdue first.
func OverdueSchedules(ctx context.Context, db DB) ([]Schedule, error) {
	return read(ctx, db, func(q *store.Queries) ([]Schedule, error) {
		rows, err := q.AdminWalkOverdue(ctx, store.AdminWalkOverdueParams{OverdueUs: overdueTick.Microseconds(), Most: mostOverdue})
		if err != nil {
			return nil, err
		}
		var names store.AdminSchedulesParams
		for _, row := range rows {
			if row.Runtime {
				names.Runtime = append(names.Runtime, row.Name)
			} else {
				names.Declared = append(names.Declared, row.Name)
			}
		}
		found, err := loadSchedules(ctx, q, names)
		found = slices.DeleteFunc(found, func(s Schedule) bool { return !s.Overdue }) // fired meanwhile
		slices.SortStableFunc(found, func(a, b Schedule) int { return a.NextAt.Compare(b.NextAt) })
		return found[:min(len(found), mostOverdue)], err
	})
}

// GetSchedule returns one schedule, or [ErrNotFound].
func GetSchedule(ctx context.Context, db DB, ref ScheduleRef) (Schedule, error) {
	ref, err := ref.checked()
	if err != nil {
		return Schedule{}, err
	}
	return read(ctx, db, func(q *store.Queries) (Schedule, error) { return ref.load(ctx, q) })
}

func checkSource(source string) error {
	if source != "" && source != SourceDeclared && source != SourceRuntime {
		return refuse(ErrInvalid, "source %.40q must be %s or %s", source, SourceDeclared, SourceRuntime)
	}
	return nil
}

func (r ScheduleRef) checked() (ScheduleRef, error) {
	r.Name = strings.Trim(r.Name, blank)
	return r, cmp.Or(invalid(input.Label("schedule", r.Name)), checkSource(r.Source))
}

func (r ScheduleRef) load(ctx context.Context, q *store.Queries) (Schedule, error) {
	found, err := loadSchedules(ctx, q, store.AdminSchedulesParams{Declared: []string{r.Name}, Runtime: []string{r.Name}, Whole: true})
	named := len(found)
	found = slices.DeleteFunc(found, func(s Schedule) bool { return r.Source != "" && s.Source != r.Source })
	switch {
	case err != nil:
		return Schedule{}, err
	case len(found) == 0 && named > 0:
		return Schedule{}, refuse(ErrNotFound, "there is no schedule %q with the source %s, only one with the other source", r.Name, r.Source)
	case len(found) == 0:
		return Schedule{}, refuse(ErrNotFound, "there is no schedule %q", r.Name)
	case len(found) > 1:
		return Schedule{}, refuse(ErrInvalid, "two schedules are named %q; give the source, %s or %s", r.Name, SourceDeclared, SourceRuntime)
	}
	return found[0], nil
}

func loadSchedules(ctx context.Context, q *store.Queries, names store.AdminSchedulesParams) ([]Schedule, error) {
	rows, err := q.AdminSchedules(ctx, names)
	if err != nil {
		return nil, err
	}
	jobRows, err := q.AdminJobs(ctx, store.AdminJobsParams{Ids: collect(rows, func(r store.AdminSchedulesRow) int64 { return r.LastJobID })})
	jobs := map[int64]*Job{}
	for _, row := range jobRows {
		jobs[row.ID] = new(newJob(row))
	}
	return collect(rows, func(r store.AdminSchedulesRow) Schedule {
		s := Schedule{
			Name: r.Name, Spec: r.Spec, Zone: r.Zone, CatchUp: int(r.CatchUp), Kind: r.Kind, Queue: r.Queue, Args: rawJSON(r.Args), Source: SourceDeclared,
			NextAt: unlessEpoch(r.NextAt), LastAt: unlessEpoch(r.LastAt), PausedAt: unlessEpoch(r.PausedAt), RanAt: unlessEpoch(r.RanAt),
			UpdatedAt: r.UpdatedAt, LastJob: jobs[r.LastJobID],
		}
		if r.Runtime {
			s.Source = SourceRuntime
		}
		s.Overdue = s.PausedAt.IsZero() && r.Now.Sub(r.NextAt) > overdueTick
		return s
	}), err
}

func unlessEpoch(t time.Time) time.Time {
	if t.Unix() == 0 {
		return time.Time{}
	}
	return t
}
