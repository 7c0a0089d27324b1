package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/parse"
	"github.com/fencepost-go/fencepost/internal/store"
)

func (h *handler) askReschedule(ctx context.Context, r *http.Request) (*question, error) {
	q, job, err := h.askAboutJob(ctx, r, "Move", func(state string) bool { return state == admin.StateQueued })
	q.Consequences = []string{"It keeps its attempts. Limits and pauses still apply, and so does the order of an ordered key."}
	if job.Status == admin.StatusWaiting {
		q.Consequences = append(q.Consequences, "Its waits decide when it runs, so only its priority can be changed.")
	} else {
		q.Facts = append(q.Facts, fact{"Due", stamp(job.RunAt)})
		q.Inputs = []textInput{{Name: "when", Label: "New time", Hint: "A delay from now, such as 2h, or a time such as 2030-01-31 09:00 UTC. Leave it empty to keep the time."}}
	}
	q.Facts = append(q.Facts, fact{"Priority", fmt.Sprint(job.Priority)})
	q.Inputs = append(q.Inputs, textInput{Name: "priority", Label: "New priority", Hint: "From -1000 to 1000; higher runs first. Leave it empty to keep the priority."})
	return q, err
}

func (h *handler) reschedule(ctx context.Context, r *http.Request) (string, error) {
	var to admin.Move
	if text := strings.TrimSpace(r.PostForm.Get("priority")); text != "" {
		n, err := parse.Whole(text)
		if err != nil || n != int64(int32(n)) {
			return "", refuse(http.StatusBadRequest, "The priority %.40q must be a whole number from -1000 to 1000.", text)
		}
		to.Priority = new(int(n))
	}
	if text := strings.TrimSpace(r.PostForm.Get("when")); text != "" {
		var err error
		if to.RunAt, err = h.readWhen(ctx, text); err != nil {
			return "", err
		}
	}
	id, err := jobID(r.PathValue("id"))
	if err != nil {
		return "", err
	}
	return withQuery(jobRoute(id), "done", "rescheduled"), admin.Reschedule(ctx, h.pool, id, to, r.PostForm.Get("note"))
}

// readWhen reads a delay from the database's present, or a time.
func (h *handler) readWhen(ctx context.Context, text string) (time.Time, error) {
	if delay, err := parse.Duration(strings.TrimPrefix(strings.ToLower(text), "in ")); err == nil {
		now, err := store.On(h.pool).AdminNow(ctx)
		return now.Add(delay), err
	}
	at, err := parse.Time(text)
	if err != nil {
		return at, refuse(http.StatusBadRequest, "%.40q is neither a delay, such as 2h, nor a time: %v.", text, err)
	}
	return at, nil
}
