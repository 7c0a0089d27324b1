package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/admin"
)

type schedulesView struct {
	page
	pager
	Filter    admin.ScheduleFilter
	Tabs      []link
	Schedules []admin.Schedule
	// Overdue holds all the overdue schedules that admin names, whatever the filter.
	Overdue     []admin.Schedule
	OnlyOverdue bool
}

func (h *handler) schedules(ctx context.Context, r *http.Request) (view, error) {
	filter := admin.ScheduleFilter{Search: typed(r, "q"), Source: strings.ToLower(typed(r, "source"))}
	overdue, err := admin.OverdueSchedules(ctx, h.pool)
	if err != nil {
		return nil, err
	}
	v := &schedulesView{
		page: page{template: "schedules", Section: "schedules", Title: "Schedules"}, Filter: filter, Overdue: overdue,
		OnlyOverdue: strings.EqualFold(typed(r, "state"), "overdue"),
	}
	route := func(source string, pairs ...string) string {
		return withQuery("/schedules", append(pairs, "q", filter.Search, "source", source)...)
	}
	for _, tab := range []fact{{"All", ""}, {"Declared", admin.SourceDeclared}, {"Run-time", admin.SourceRuntime}} {
		v.Tabs = append(v.Tabs, link{tab.Name, route(tab.Value), tab.Value == filter.Source && !v.OnlyOverdue})
	}
	v.Tabs = append(v.Tabs, link{"Overdue", "/schedules?state=overdue", v.OnlyOverdue})
	if v.OnlyOverdue {
		v.Filter, v.Schedules = admin.ScheduleFilter{}, overdue
		return v, nil
	}
	found, err := admin.FindSchedules(ctx, h.pool, filter, paging(r))
	v.Schedules, v.pager = found.Items, newPager(r, found.Next, func(pairs ...string) string { return route(filter.Source, pairs...) })
	return v, v.keepInput(err)
}

func scheduleRef(r *http.Request) admin.ScheduleRef {
	return admin.ScheduleRef{Name: name(r, "name"), Source: typed(r, "source")}
}

// scheduleRoute is the search that finds the schedule.
func scheduleRoute(ref admin.ScheduleRef, pairs ...string) string {
	return withQuery("/schedules", append(pairs, "q", ref.Name, "source", ref.Source)...)
}

func (h *handler) askAboutSchedule(ctx context.Context, r *http.Request, title, button string, consequences ...string) (*question, admin.Schedule, error) {
	s, err := admin.GetSchedule(ctx, h.pool, scheduleRef(r))
	next := "None: the schedule is paused"
	if s.PausedAt.IsZero() {
		next = stamp(s.NextAt)
	}
	q := &question{
		page: ask("schedules", fmt.Sprintf(title, s.Name)), Button: button, Consequences: consequences, Fields: "note", Back: scheduleRoute(scheduleRef(r)),
		Facts: []fact{{"When", s.Spec + " in " + s.Zone}, {"Next tick", next}, {"Kind", s.Kind}, {"Args", brief(string(s.Args))}},
	}
	if j := s.LastJob; j != nil {
		q.Facts = append(q.Facts, fact{"Last job", fmt.Sprintf("#%d, %s, enqueued %s", j.ID, j.Status, stamp(j.CreatedAt))})
	}
	return q, s, err
}

func (h *handler) askRunSchedule(ctx context.Context, r *http.Request) (*question, error) {
	q, s, err := h.askAboutSchedule(ctx, r, "Run the schedule “%s” now?", "Enqueue a job now",
		"This enqueues one extra job, whose tick is the present time. The schedule's own ticks still get their jobs.",
		"The ledger takes it for new work, so it can repeat what an earlier tick did. To finish a tick that failed, retry that tick's job instead.")
	q.Hidden = map[string]string{"ran_at": s.RanAt.UTC().Format(time.RFC3339Nano)}
	return q, err
}

func (h *handler) runSchedule(ctx context.Context, r *http.Request) (string, error) {
	ranAt, err := time.Parse(time.RFC3339Nano, r.PostForm.Get("ran_at"))
	if err != nil {
		return "", errUnconfirmed
	}
	ref := scheduleRef(r)
	id, err := admin.RunSchedule(ctx, h.pool, admin.Schedule{Name: ref.Name, Source: ref.Source, RanAt: ranAt})
	// Asking again would leave a second run one tap away.
	if errors.Is(err, admin.ErrStale) {
		return scheduleRoute(ref, "done", "schedule_ran_before"), nil
	}
	return withQuery(jobRoute(id), "done", "schedule_ran"), err
}

func (h *handler) askPauseSchedule(ctx context.Context, r *http.Request) (*question, error) {
	q, _, err := h.askAboutSchedule(ctx, r, "Pause the schedule “%s”?", "Pause the schedule",
		"Its ticks get no job until it is resumed, and are not made up for then. Jobs that are already enqueued go on.")
	return q, err
}

func (h *handler) pauseSchedule(ctx context.Context, r *http.Request) (string, error) {
	_, err := admin.PauseSchedule(ctx, h.pool, scheduleRef(r))
	return scheduleRoute(scheduleRef(r), "done", "schedule_paused"), err
}

func (h *handler) askResumeSchedule(ctx context.Context, r *http.Request) (*question, error) {
	q, _, err := h.askAboutSchedule(ctx, r, "Resume the schedule “%s”?", "Resume the schedule",
		"It goes on from its next tick. The ticks that passed during the pause get no job.")
	return q, err
}

func (h *handler) resumeSchedule(ctx context.Context, r *http.Request) (string, error) {
	_, err := admin.ResumeSchedule(ctx, h.pool, scheduleRef(r))
	return scheduleRoute(scheduleRef(r), "done", "schedule_resumed"), err
}
