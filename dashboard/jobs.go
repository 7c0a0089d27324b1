package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/parse"
)

func jobRoute(id int64) string { return fmt.Sprintf("/jobs/%d", id) }

func jobID(text string) (int64, error) {
	id, err := parse.JobID(text)
	if err != nil {
		return 0, refuse(http.StatusNotFound, "%.40q is not a job ID, which is a whole number from 1.", text)
	}
	return id, nil
}

func jobFilter(r *http.Request) admin.JobFilter {
	return admin.JobFilter{
		State: strings.ToLower(typed(r, "state")), Kind: name(r, "kind"), Queue: name(r, "queue"), Tag: name(r, "tag"),
		Error: typed(r, "error"), Search: typed(r, "search"),
	}
}

// filterRoute is a route with the filter, and any more pairs, as its query.
func filterRoute(route string, f admin.JobFilter, pairs ...string) string {
	return withQuery(route, append(pairs, "state", f.State, "kind", f.Kind, "queue", f.Queue, "tag", f.Tag, "error", f.Error, "search", f.Search)...)
}

func listRoute(f admin.JobFilter, pairs ...string) string {
	if f.State == admin.StateDead {
		f.State = ""
		return filterRoute("/dead", f, pairs...)
	}
	return filterRoute("/jobs", f, pairs...)
}

func isStatus(state string) bool {
	return slices.Contains([]string{admin.StatusDue, admin.StatusRetrying, admin.StatusScheduled, admin.StatusWaiting}, state)
}

// stateTabs leads to the same jobs in each state, and to the failures by error.
func stateTabs(f admin.JobFilter, onFailures bool) (tabs []link) {
	for _, label := range []string{"All", "Queued", "Due", "Retrying", "Scheduled", "Waiting", "Running", "Completed", "Dead", "Cancelled"} {
		to := f
		to.State = strings.ToLower(strings.TrimPrefix(label, "All"))
		tabs = append(tabs, link{label, listRoute(to), to == f && !onFailures})
	}
	return append(tabs, link{"Failures by error", withQuery("/failures", "kind", f.Kind), onFailures})
}

func jobBadge(state string) badge {
	tone, ok := map[string]string{admin.StateRunning: "busy", admin.StateCompleted: "good", admin.StateDead: "bad", admin.StatusRetrying: "warn"}[state]
	if !ok {
		tone = "plain"
	}
	return badge{state, tone}
}

type jobsView struct {
	page
	pager
	Filter admin.JobFilter
	Tabs   []link
	Jobs   []admin.Job
}

// Narrowed reports whether the filter has more than a state.
func (v *jobsView) Narrowed() bool { return v.Filter != admin.JobFilter{State: v.Filter.State} }

type link struct {
	Label, Route string
	Current      bool
}

func (h *handler) jobs(ctx context.Context, r *http.Request) (view, error) {
	return h.listJobs(ctx, r, jobFilter(r))
}

func (h *handler) dead(ctx context.Context, r *http.Request) (view, error) {
	filter := jobFilter(r)
	filter.State = admin.StateDead
	return h.listJobs(ctx, r, filter)
}

func (h *handler) listJobs(ctx context.Context, r *http.Request, filter admin.JobFilter) (view, error) {
	found, err := admin.ListJobs(ctx, h.pool, filter, paging(r))
	tidy := filter
	tidy.Kind, tidy.Queue = typed(r, "kind"), typed(r, "queue")
	if err == nil && len(found.Items) == 0 && tidy != filter {
		if other, err := admin.ListJobs(ctx, h.pool, tidy, paging(r)); err == nil && len(other.Items) > 0 {
			filter, found = tidy, other
		}
	}
	v := &jobsView{
		page: page{template: "jobs", Section: "jobs", Title: "Jobs"}, Filter: filter, Jobs: found.Items,
		pager: newPager(r, found.Next, func(pairs ...string) string { return listRoute(filter, pairs...) }),
	}
	if filter.State == admin.StateDead {
		v.Section, v.Title = "dead", "Dead jobs"
	}
	v.Tabs = stateTabs(filter, false)
	return v, v.keepInput(err)
}

type jobView struct {
	page
	Job      admin.JobDetail
	Timeline []step
}

// Children is what the template that lists children reads.
func (v *jobView) Children() []admin.Child { return v.Job.Children.Items }

// Undoing reports whether the job's first undo has been enqueued.
func (v *jobView) Undoing() bool { return len(v.Job.Undos) > 0 && v.Job.Undos[0].JobID != 0 }

func (h *handler) loadJob(ctx context.Context, r *http.Request) (admin.JobDetail, error) {
	id, err := jobID(r.PathValue("id"))
	if err != nil {
		return admin.JobDetail{}, err
	}
	return admin.GetJob(ctx, h.pool, id)
}

func (h *handler) job(ctx context.Context, r *http.Request) (view, error) {
	job, err := h.loadJob(ctx, r)
	return &jobView{
		page: page{template: "job", Section: "jobs", Title: fmt.Sprintf("Job %d", job.ID), Live: job.FinishedAt.IsZero()},
		Job:  job, Timeline: timeline(job),
	}, err
}
