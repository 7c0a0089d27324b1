package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/admin"
)

const (
	// longWait is how long a job may be due before its queue is pointed out.
	longWait = 5 * time.Minute
	// mostFindings is how many findings about kinds and queues are listed.
	mostFindings = 6
)

type overviewView struct {
	page
	Total             admin.Queue
	Queues            []queueRow
	Workers           []admin.Worker
	Completed, Failed chart
	unserved          []admin.Unserved
	reports           []admin.AuditEntry
	failures          admin.Failures
	overdue           []admin.Schedule
}

type queueRow struct {
	admin.Queue
	Status            badge
	Completed, Failed chart
}

func (h *handler) overview(ctx context.Context, r *http.Request) (view, error) {
	stats, err := admin.Stats(ctx, h.pool)
	if err != nil {
		return nil, err
	}
	reports, err := admin.ListAudit(ctx, h.pool, admin.AuditFilter{Uncleared: true}, admin.Paging{Limit: 1})
	if err != nil {
		return nil, err
	}
	activity, err := admin.Activity(ctx, h.pool, time.Hour)
	v := &overviewView{
		page:    page{template: "overview", Section: "overview", Title: "Overview", Live: true},
		Workers: stats.Workers, unserved: stats.Unserved, reports: reports.Items,
	}
	if err == nil {
		v.failures, err = admin.GroupFailures(ctx, h.pool)
	}
	if err == nil {
		v.overdue, err = admin.OverdueSchedules(ctx, h.pool)
	}
	done, paused := r.URL.Query().Get("done"), findQueue(stats, name(r, "queue")).Paused
	v.noticeOutdated = done == "paused" && !paused || done == "resumed" && paused
	var allCompleted, allFailed series
	failures := make([]series, len(stats.Queues))
	for i, q := range stats.Queues {
		q.Scheduled.N -= q.Retrying.N // the page has a column for each
		var completed series
		for _, m := range activity[q.Name] {
			completed.add(stats.At, m.At, m.Completed)
			allCompleted.add(stats.At, m.At, m.Completed)
			failures[i].add(stats.At, m.At, m.Failed)
			allFailed.add(stats.At, m.At, m.Failed)
		}
		v.Queues = append(v.Queues, queueRow{Queue: q, Status: v.status(q), Completed: completed.chart(stats.At, "completed", 0)})
		t := &v.Total
		t.Due, t.Scheduled, t.Running, t.Dead = t.Due.Add(q.Due), t.Scheduled.Add(q.Scheduled), t.Running.Add(q.Running), t.Dead.Add(q.Dead)
		t.Retrying, t.Waiting = t.Retrying.Add(q.Retrying), t.Waiting.Add(q.Waiting)
		t.OldestWait = max(t.OldestWait, q.OldestWait)
	}
	v.Completed, v.Failed = allCompleted.chart(stats.At, "completed", 0), allFailed.chart(stats.At, "failed", 0)
	// Failures share one scale, so that the queue behind a spike stands out.
	for i := range failures {
		v.Queues[i].Failed = failures[i].chart(stats.At, "failed", v.Failed.Peak)
	}
	return v, err
}

var behind = badge{"behind", "warn"}

func (v *overviewView) status(q admin.Queue) badge {
	switch {
	case q.Paused:
		return badge{"paused", "warn"}
	case slices.ContainsFunc(v.unserved, func(u admin.Unserved) bool { return u.Queue == q.Name }):
		return badge{"needs a worker", "bad"}
	case q.OldestWait >= longWait:
		return behind
	}
	return badge{}
}

// Estimated reports whether any count on the page is an estimate.
func (v *overviewView) Estimated() bool {
	return v.Total.Due.Add(v.Total.Scheduled).Add(v.Total.Retrying).Add(v.Total.Waiting).Add(v.Total.Running).Add(v.Total.Dead).Add(v.InDoubt).Estimated
}

// Findings answers "is anything stuck?".
func (v *overviewView) Findings() []finding {
	all := v.outages()
	if len(v.reports) > 0 {
		all = append(all, finding{"bad", "A call may have happened twice.", "A try that was answered with “it did not happen” is reported to have happened.", "See reports", "/doubts"})
	}
	if v.InDoubt.N > 0 {
		all = append(all, finding{"warn", amount(v.InDoubt, "call is", "calls are") + " in doubt.",
			"Only the provider knows the outcome.", "Review", "/doubts"})
	}
	all = append(all, v.queueFindings()...)
	var stuck int64
	for _, w := range v.Workers {
		stuck += int64(w.Stuck)
	}
	if stuck > 0 {
		all = append(all, finding{"warn", plural(stuck, "handler has", "handlers have") + " ignored cancellation.",
			"Each holds a slot until its worker restarts.", "See workers", "/#workers"})
	}
	if v.Total.Dead.N > 0 {
		all = append(all, v.deadFinding())
	}
	return append(all, v.failingKinds(false)...)
}

func (v *overviewView) queueFindings() []finding {
	var all []finding
	for _, u := range v.unserved {
		all = append(all, finding{
			"bad", fmt.Sprintf("No live worker handles “%s” in “%s”.", u.Kind, u.Queue),
			fmt.Sprintf("%s been due for up to %s. Start a worker for that kind.", amount(u.Due, "job has", "jobs have"), span(u.OldestWait)),
			"See jobs", listRoute(admin.JobFilter{State: admin.StateQueued, Kind: u.Kind, Queue: u.Queue}),
		})
	}
	for _, q := range v.Queues {
		f := finding{Tone: "warn", Link: "See jobs", Route: listRoute(admin.JobFilter{State: admin.StateQueued, Queue: q.Name})}
		switch {
		case q.Paused:
			f.Headline, f.Advice = fmt.Sprintf("“%s” is paused.", q.Name), fmt.Sprintf("%s until %s.", amount(q.Due, "due job is held", "due jobs are held"), pauseEnd(q.Queue))
		case q.Status == behind:
			f.Headline = fmt.Sprintf("A job in “%s” has been due for %s.", q.Name, span(q.OldestWait))
			f.Advice = "The workers are full, or a limit or a dead job ahead of it holds it back."
		default:
			continue
		}
		all = append(all, f)
	}
	if more := len(all) - mostFindings; more > 1 {
		all = append(all[:mostFindings], finding{"warn", fmt.Sprintf("%d more findings are about queues.", more), "", "See queues", "/#queues"})
	}
	return all
}
