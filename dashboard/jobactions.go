package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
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
	var last time.Time
	if n := len(job.History); n > 0 {
		last = job.History[n-1].At
	}
	return &question{
		Hidden: map[string]string{"last_event": last.UTC().Format(time.RFC3339Nano)},
		page:   ask("jobs", fmt.Sprintf("%s job %d?", verb, job.ID)), Fields: "note", Button: verb + " the job", Back: jobRoute(job.ID),
		Facts: []fact{{"Kind", job.Kind}, {"Queue", job.Queue}, {"State", job.Status}, {"Args", brief(string(job.Args))}},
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
	return h.changeJob(ctx, r, "retried", "retried", admin.Retry)
}

func (h *handler) cancel(ctx context.Context, r *http.Request) (string, error) {
	return h.changeJob(ctx, r, "cancelled", "cancelled_by_operator", admin.Cancel)
}

// changeJob takes an action that leaves event in the job's history. A form that is sent twice acts once, and succeeds both times.
func (h *handler) changeJob(ctx context.Context, r *http.Request, done, event string, change func(context.Context, admin.DB, int64, string) error) (string, error) {
	id, err := jobID(r.PathValue("id"))
	if err != nil {
		return "", err
	}
	if !h.sentBefore(ctx, r, event) {
		err := change(ctx, h.pool, id, r.PostForm.Get("note"))
		// The first of two may have committed while this one waited for its lock.
		if _, refused := asRefusal(err); !refused || !h.sentBefore(ctx, r, event) {
			return withQuery(jobRoute(id), tally(done, 1, nil)...), err
		}
	}
	return withQuery(jobRoute(id), jobTally{"n": 1, "already": 1}.query(done)...), nil
}

// sentBefore reports whether the last thing that an operator did to the job, since the form was drawn, is this event with the form's note.
func (h *handler) sentBefore(ctx context.Context, r *http.Request, event string) bool {
	drawn, err := time.Parse(time.RFC3339Nano, r.PostForm.Get("last_event"))
	if err != nil {
		return false
	}
	job, _ := h.loadJob(ctx, r) // the action itself reports any error
	for _, e := range slices.Backward(job.History) {
		if e.At.After(drawn) && slices.Contains([]string{"retried", "cancelled_by_operator", "run_now", "rescheduled"}, e.Name) {
			return e.Name == event && e.Message == strings.TrimSpace(r.PostForm.Get("note"))
		}
	}
	return false
}
