package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/fencepost-go/fencepost/admin"
)

const (
	// fullCount is how many jobs are counted if the operator asks for all.
	fullCount = 1_000_000
	// roundSize is how many jobs one request changes. The next page shows the progress, and asks for more.
	roundSize = 5000
)

// A bulk is an action on the jobs that a list's filter matches. Its forms carry the
// counted jobs and the totals so far, so any server can take any round, and take it twice.
type bulk struct {
	// button has a place for the jobs, and done is the code for notice.
	button, done, tone string
	applies            func(admin.JobFilter) bool
	consequences       []string
	change             func(context.Context, admin.DB, admin.Selection, string) (admin.BulkResult, error)
}

var (
	retryAll = bulk{"Retry %s", "retried", "", canRetryAll, []string{
		"Each runs again now, with all its attempts. One with a call in doubt either sends it again or stops on it again.", retryKeeps,
	}, admin.RetryJobs}
	cancelAll = bulk{"Cancel %s", "cancelled", "bad", canCancelAll, []string{"None will run again unless someone retries it.", cancelEnds}, admin.CancelJobs}
	runAllNow = bulk{"Run %s now", "made_due", "", canRunAllNow, []string{
		"Each becomes due at once, and keeps its attempts. Limits and pauses still apply, and no sleep is cut short.",
	}, admin.RunJobsNow}
)

func canRetryAll(f admin.JobFilter) bool { return canRetry(f.State) }

func canCancelAll(f admin.JobFilter) bool { return canCancel(f.State) || isStatus(f.State) }

func canRunAllNow(f admin.JobFilter) bool {
	return f.State == admin.StatusRetrying || f.State == admin.StatusScheduled || f.State == admin.StateQueued && f.Error != ""
}

func (h *handler) bulkAction(b bulk) action {
	return action{
		func(ctx context.Context, r *http.Request) (*question, error) { return h.askBulk(ctx, r, b) },
		func(ctx context.Context, r *http.Request) (string, error) { return h.bulkRound(ctx, r, b) },
	}
}

func (h *handler) askBulk(ctx context.Context, r *http.Request, b bulk) (*question, error) {
	filter := jobFilter(r)
	if !b.applies(filter) {
		return nil, refuse(http.StatusBadRequest, "This does not apply to jobs in the state %.40q. Start from a list of jobs.", filter.State)
	}
	all := r.URL.Query().Has("all")
	s, more, err := h.countJobs(ctx, filter, all)
	if err != nil {
		return nil, err
	}
	if s.Count == 0 && !more {
		return nil, refuse(http.StatusConflict, "No %s job matches any more, so there is nothing to do.", s.State)
	}
	q := &question{page: ask("jobs", "None matches so far"), Tone: b.tone, Back: listRoute(filter), Warnings: futureJobs(s)}
	for len(s.IDs) > maxFormBytes*3/4 {
		s, _ = s.Split(int(s.Count / 2))
		more = true
	}
	if more && all {
		q.Warnings = append(q.Warnings, "More jobs may match. Repeat this for the rest, or use the fencepost command, which takes any number.")
	} else if more {
		q.Warnings = append(q.Warnings, "More jobs may match than were counted.")
		q.Other = link{Label: "Count them all", Route: filterRoute(r.URL.Path, filter, "all", "1")}
	}
	if q.Facts, err = h.filterFacts(ctx, filter); s.Count == 0 {
		return q, err
	}
	q.Button = fmt.Sprintf(b.button, plural(s.Count, s.State+" job", s.State+" jobs"))
	q.Title, q.Fields, q.Hidden = q.Button+"?", "note", selectionFields(s)
	q.Consequences = append(slices.Clone(b.consequences), "It takes the jobs that were counted just now, and no later ones. "+
		"It skips those that have meanwhile completed, or that another operator has changed, and says how many.")
	return q, err
}

// countJobs stops early unless the operator has asked for all, and reports whether more may match.
func (h *handler) countJobs(ctx context.Context, filter admin.JobFilter, all bool) (_ admin.Selection, more bool, _ error) {
	if !all {
		return admin.SelectFirstJobs(ctx, h.pool, filter)
	}
	s, err := admin.SelectJobs(ctx, h.pool, filter, fullCount)
	return s, s.Count == fullCount, err
}

func futureJobs(s admin.Selection) (warnings []string) {
	if s.Scheduled > 0 {
		warnings = append(warnings, fmt.Sprintf("This includes %s scheduled for later.", plural(s.Scheduled, "job that is", "jobs that are")))
	}
	if s.Waiting > 0 {
		warnings = append(warnings, fmt.Sprintf("This includes %s for a time, a signal or children.", plural(s.Waiting, "job that is waiting", "jobs that are waiting")))
	}
	return warnings
}

func (h *handler) filterFacts(ctx context.Context, f admin.JobFilter) ([]fact, error) {
	facts := []fact{{"Kind", cmp.Or(f.Kind, "every kind")}, {"Queue", cmp.Or(f.Queue, "every queue")}}
	if f.Tag != "" {
		facts = append(facts, fact{"Tag", f.Tag})
	}
	if f.Search != "" {
		facts = append(facts, fact{"Matching", f.Search})
	}
	if f.Error == "" {
		return facts, nil
	}
	like := "the group that you chose"
	found, err := admin.ListJobs(ctx, h.pool, f, admin.Paging{Limit: 1})
	if len(found.Items) > 0 {
		like = cause(found.Items[0].LastError)
	}
	return append(facts, fact{"Error like", like}), err
}

func selectionFields(s admin.Selection) map[string]string {
	return map[string]string{"as_of": s.AsOf.UTC().Format(time.RFC3339Nano), "count": strconv.FormatInt(s.Count, 10), "ids": s.IDs}
}

// bulkRound changes the first of the form's jobs. If some are left, it returns the page that goes on as an unfinished.
func (h *handler) bulkRound(ctx context.Context, r *http.Request, b bulk) (string, error) {
	asOf, timeErr := time.Parse(time.RFC3339Nano, r.PostForm.Get("as_of"))
	count, countErr := strconv.ParseInt(r.PostForm.Get("count"), 10, 64)
	before, tallyErr := url.ParseQuery(r.PostForm.Get("so_far"))
	if timeErr != nil || countErr != nil || tallyErr != nil || count > fullCount {
		return "", errUnconfirmed
	}
	s := admin.Selection{JobFilter: jobFilter(r), AsOf: asOf, Count: count, IDs: r.PostForm.Get("ids")}
	round, rest := s.Split(roundSize)
	result, err := b.change(ctx, h.pool, round, r.PostForm.Get("note"))
	soFar := readTally(before)
	after := soFar.plus(tallyOf(result))
	route := listRoute(s.JobFilter, after.query(b.done)...)
	if _, refused := asRefusal(err); refused && after.total() == 0 || err == nil && rest.Count == 0 {
		return route, err
	}
	v := &progressView{
		page: page{template: "progress", Section: "jobs", Title: fmt.Sprintf(b.button, plural(soFar.total()+count, "job", "jobs"))},
		Done: after.total(), Total: soFar.total() + count, Action: r.URL.RequestURI(), Back: route,
	}
	if err != nil {
		h.Logger.ErrorContext(ctx, "dashboard_failed", "route", r.Pattern, "changed", after["n"], "error", err)
		// The last commit may have gone through unseen, so the whole round is taken again.
		rest, after = s, soFar
		v.status, v.Problem = http.StatusServiceUnavailable, "An error stopped the action, and the server's log has the cause. "+
			"Some more of the jobs may have been changed. It is safe to go on: none is changed twice."
	}
	h.Logger.InfoContext(ctx, "dashboard_action", "action", r.URL.RequestURI(), "outcome", route, "user", visitOf(r).user, "peer", r.RemoteAddr)
	v.Hidden = selectionFields(rest)
	v.Hidden["so_far"], v.Hidden["note"] = withQuery("", after.query(b.done)...)[1:], r.PostForm.Get("note")
	return "", unfinished{v}
}

type progressView struct {
	page
	Done, Total  int64
	Action, Back string
	Hidden       map[string]string
}

// unfinished is the error of an action that has more to do. It holds the page to go on from, which needs no database.
type unfinished struct{ view }

func (unfinished) Error() string { return "the action is not finished" }
