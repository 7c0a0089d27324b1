package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/admin"
)

func waitBadge(w admin.Wait) badge {
	return map[string]badge{
		admin.WaitOpen: {"open", "busy"}, admin.WaitDone: {"done", "good"},
		admin.WaitTimedOut: {"timed out", "warn"}, admin.WaitNotAwaited: {"not awaited", "plain"},
	}[w.State]
}

// hasDeadline reports whether time alone will make a queued job due.
func hasDeadline(j admin.Job) bool {
	return len(j.WaitingFor) == 0 || slices.ContainsFunc(j.WaitingFor, func(w admin.Wait) bool { return !w.Until.IsZero() })
}

func isSleeping(j admin.Job) bool {
	return slices.ContainsFunc(j.WaitingFor, func(w admin.Wait) bool { return w.Type == admin.WaitSleep })
}

func canRunNow(j admin.Job) bool {
	return j.Status == admin.StatusScheduled || j.Status == admin.StatusRetrying || isSleeping(j)
}

func (h *handler) askRunNow(ctx context.Context, r *http.Request) (*question, error) {
	q, job, err := h.askAboutJob(ctx, r, "Run", func(state string) bool { return state == admin.StateQueued })
	q.Title, q.Button = fmt.Sprintf("Run job %d now?", job.ID), "Run the job now"
	q.Consequences = []string{"It becomes due at once. Its kind's limits and its queue's pause still apply."}
	if isSleeping(job.Job) {
		q.Consequences = append(q.Consequences, "Its sleep ends early, and the steps after it run. That cannot be taken back.")
	}
	if job.Paused {
		q.Warnings = []string{"Its queue is paused, so it will not start until the pause ends."}
	}
	q.Hidden["token"] = fmt.Sprint(job.FencingToken)
	return q, err
}

func (h *handler) runNow(ctx context.Context, r *http.Request) (string, error) {
	return h.changeJob(ctx, r, "run_now", "run_now", func(ctx context.Context, db admin.DB, id int64, note string) error {
		job, err := admin.GetJob(ctx, db, id)
		if err != nil {
			return err
		}
		// An old form must not end a sleep that the job has reached since. Another failed attempt changes nothing.
		if token := r.PostForm.Get("token"); token == "" || token != fmt.Sprint(job.FencingToken) && job.Status != admin.StatusRetrying {
			return errUnconfirmed
		}
		return admin.RunNow(ctx, db, id, note)
	})
}

// awaitedSignal returns the signal that the address names, if the job is waiting for it.
func (h *handler) awaitedSignal(ctx context.Context, r *http.Request) (admin.JobDetail, admin.Signal, error) {
	job, err := h.loadJob(ctx, r)
	if err != nil {
		return job, admin.Signal{}, err
	}
	name, topic := r.URL.Query().Get("name"), r.URL.Query().Get("topic")
	for _, w := range job.Waits {
		i := slices.IndexFunc(w.Signals, func(s admin.Signal) bool { return s.Name == name && s.Topic == topic })
		if w.State == admin.WaitOpen && i >= 0 {
			return job, w.Signals[i], nil
		}
	}
	return job, admin.Signal{}, refuse(http.StatusConflict, "Job %d is not waiting for this signal, so nothing was sent. Its page shows how each wait ended.", job.ID)
}

func (h *handler) askSignal(ctx context.Context, r *http.Request) (*question, error) {
	job, signal, err := h.awaitedSignal(ctx, r)
	return &question{
		page: ask("jobs", "Send this signal?"), Fields: "payload", Button: "Send the signal", Back: jobRoute(job.ID),
		Consequences: []string{
			fmt.Sprintf("Job %d goes on with this payload, and so does every other job that waits for the same name and topic.", job.ID),
			"The first signal wins and cannot be replaced. If the real one comes later, it is dropped as a duplicate.",
		},
		Facts: []fact{{"Signal", signal.Name}, {"Topic", signal.Topic}, {"Kind", job.Kind}, {"Args", brief(string(job.Args))}},
	}, err
}

func (h *handler) signal(ctx context.Context, r *http.Request) (string, error) {
	job, signal, err := h.awaitedSignal(ctx, r)
	signal.Payload = []byte(strings.TrimSpace(r.PostForm.Get("payload")))
	if err != nil && hasReceived(job, r.URL.Query().Get("name"), r.URL.Query().Get("topic"), signal.Payload) {
		return withQuery(jobRoute(job.ID), "done", "signal_duplicate"), nil // the form was sent twice
	} else if err != nil {
		return "", err
	}
	sent, err := admin.SendSignal(ctx, h.pool, signal, 0)
	done := "signalled"
	if sent.Duplicate {
		done = "signal_duplicate"
	} else if sent.Late {
		done = "signal_late"
	}
	return withQuery(jobRoute(job.ID), "done", done), err
}

func hasReceived(job admin.JobDetail, name, topic string, payload []byte) bool {
	return len(payload) > 0 && slices.ContainsFunc(job.Waits, func(w admin.Wait) bool {
		return slices.ContainsFunc(w.Signals, func(s admin.Signal) bool {
			return s.Name == name && s.Topic == topic && string(s.Payload) == string(payload)
		})
	})
}

type childrenView struct {
	page
	pager
	ParentID int64
	Filter   admin.ChildFilter
	Tabs     []link
	Children []admin.Child
}

func (h *handler) children(ctx context.Context, r *http.Request) (view, error) {
	id, err := jobID(r.PathValue("id"))
	if err != nil {
		return nil, err
	}
	filter := admin.ChildFilter{Group: r.URL.Query().Get("group"), State: strings.ToLower(typed(r, "state"))}
	route := func(state string, pairs ...string) string {
		return withQuery(jobRoute(id)+"/children", append(pairs, "group", filter.Group, "state", state)...)
	}
	found, err := admin.ListChildren(ctx, h.pool, id, filter, paging(r))
	v := &childrenView{
		page: page{template: "children", Section: "jobs", Title: fmt.Sprintf("Children of job %d", id)}, ParentID: id, Filter: filter, Children: found.Items,
		pager: newPager(r, found.Next, func(pairs ...string) string { return route(filter.State, pairs...) }),
	}
	for _, label := range []string{"All", "Unfinished", "Completed", "Dead", "Cancelled"} {
		state := strings.ToLower(strings.TrimPrefix(label, "All"))
		v.Tabs = append(v.Tabs, link{label, route(state), state == filter.State})
	}
	return v, err
}
