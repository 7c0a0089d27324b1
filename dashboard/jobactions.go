package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/fencepost-go/fencepost/admin"
)

const (
	retryKeeps = "Effects that the ledger has as done are not repeated. Whatever a handler does outside the ledger happens again."
	cancelEnds = "A running handler is told to stop, and can write nothing more to the ledger. " +
		"What is already done stays done, and a call already sent may still take effect."
)

func canRetry(state string) bool { return state == admin.StateDead || state == admin.StateCancelled }

func canCancel(state string) bool {
	return state == admin.StateQueued || state == admin.StateRunning || state == admin.StateDead
}

func (h *handler) askAboutJob(ctx context.Context, r *http.Request, verb string, applies func(string) bool) (*question, admin.JobDetail, error) {
	job, err := h.loadJob(ctx, r)
	if err == nil && !applies(job.State) {
		err = refuse(http.StatusConflict, "Job %d is %s, so this no longer applies.", job.ID, job.State)
	}
	return &question{
		page: ask("jobs", fmt.Sprintf("%s job %d?", verb, job.ID)), Fields: "note", Button: verb + " the job", Back: jobRoute(job.ID),
		Facts: []fact{{"Kind", job.Kind}, {"Queue", job.Queue}, {"State", job.State}, {"Args", brief(string(job.Args))}},
	}, job, err
}

func (h *handler) askRetry(ctx context.Context, r *http.Request) (*question, error) {
	q, job, err := h.askAboutJob(ctx, r, "Retry", canRetry)
	q.Consequences = []string{"It runs again now, with all its attempts.", retryKeeps}
	if slices.ContainsFunc(job.Effects, func(e admin.Effect) bool { return e.InDoubt }) {
		q.Consequences = append(q.Consequences, "This job has a call in doubt. A retry either sends it again or stops on it again, so answer for the call first.")
	}
	return q, err
}

func (h *handler) askCancel(ctx context.Context, r *http.Request) (*question, error) {
	q, _, err := h.askAboutJob(ctx, r, "Cancel", canCancel)
	q.Consequences, q.Tone = []string{"It will not run again unless someone retries it.", cancelEnds}, "bad"
	return q, err
}

func (h *handler) retry(ctx context.Context, r *http.Request) (string, error) {
	return h.changeJob(ctx, r, "retried", admin.Retry)
}

func (h *handler) cancel(ctx context.Context, r *http.Request) (string, error) {
	return h.changeJob(ctx, r, "cancelled", admin.Cancel)
}

func (h *handler) changeJob(ctx context.Context, r *http.Request, done string, change func(context.Context, admin.DB, int64, string) error) (string, error) {
	id, err := jobID(r.PathValue("id"))
	if err != nil {
		return "", err
	}
	return withQuery(jobRoute(id), tally(done, 1, nil)...), change(ctx, h.pool, id, r.PostForm.Get("note"))
}

// mostAtOnce bounds a bulk action, and with it the time that counting takes.
const mostAtOnce = 5000

func (h *handler) askAboutJobs(ctx context.Context, r *http.Request, verb string, applies func(string) bool, consequences ...string) (*question, error) {
	filter := jobFilter(r)
	if !applies(filter.State) {
		return nil, refuse(http.StatusBadRequest, "%s does not apply to jobs in the state %.40q. Start from a list of jobs.", verb, filter.State)
	}
	s, err := admin.SelectJobs(ctx, h.pool, filter, mostAtOnce+1)
	if err != nil {
		return nil, err
	}
	if s.Count == 0 {
		return nil, refuse(http.StatusConflict, "No %s job matches any more, so there is nothing to do.", s.State)
	}
	if s.Count > mostAtOnce {
		s.Count = mostAtOnce
		consequences = append(consequences, "More jobs match, and this takes the oldest. Repeat it for the rest, or use the fencepost command, which takes any number.")
	}
	button := verb + " " + plural(s.Count, s.State+" job", s.State+" jobs")
	return &question{
		page: ask("jobs", button+"?"), Fields: "note", Button: button, Back: listRoute(filter),
		Consequences: append(consequences, "The count is exact. Jobs that are enqueued or that end after this page was drawn are left alone."),
		Facts:        []fact{{"Kind", cmp.Or(s.Kind, "every kind")}, {"Queue", cmp.Or(s.Queue, "every queue")}},
		Hidden:       map[string]string{"as_of": s.AsOf.UTC().Format(time.RFC3339Nano), "count": strconv.FormatInt(s.Count, 10)},
	}, nil
}

func (h *handler) askRetryAll(ctx context.Context, r *http.Request) (*question, error) {
	return h.askAboutJobs(ctx, r, "Retry", canRetry,
		"Each runs again now, with all its attempts. One with a call in doubt either sends it again or stops on it again.", retryKeeps)
}

func (h *handler) askCancelAll(ctx context.Context, r *http.Request) (*question, error) {
	q, err := h.askAboutJobs(ctx, r, "Cancel", canCancel, "None will run again unless someone retries it.", cancelEnds)
	if err == nil {
		q.Tone = "bad"
	}
	return q, err
}

func (h *handler) retryAll(ctx context.Context, r *http.Request) (string, error) {
	return h.changeJobs(ctx, r, "retried", admin.RetryJobs)
}

func (h *handler) cancelAll(ctx context.Context, r *http.Request) (string, error) {
	return h.changeJobs(ctx, r, "cancelled", admin.CancelJobs)
}

type bulkFunc func(context.Context, admin.DB, admin.Selection, string) (admin.BulkResult, error)

func (h *handler) changeJobs(ctx context.Context, r *http.Request, done string, change bulkFunc) (string, error) {
	asOf, timeErr := time.Parse(time.RFC3339Nano, r.PostForm.Get("as_of"))
	count, countErr := strconv.ParseInt(r.PostForm.Get("count"), 10, 64)
	if timeErr != nil || countErr != nil {
		return "", errUnconfirmed
	}
	filter := jobFilter(r)
	result, err := change(ctx, h.pool, admin.Selection{JobFilter: filter, AsOf: asOf, Count: count}, r.PostForm.Get("note"))
	if err != nil && result.Changed > 0 {
		h.Logger.ErrorContext(ctx, "dashboard_failed", "route", r.Pattern, "changed", result.Changed, "error", err)
		err = refuse(http.StatusServiceUnavailable, "An error stopped the action after at least %s of %s jobs were %s. The server's log has the cause.",
			number(result.Changed), number(count), done)
	}
	return listRoute(filter, tally(done, result.Changed, result.Refused)...), err
}
