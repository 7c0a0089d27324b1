package dashboard

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/parse"
	"github.com/fencepost-go/fencepost/internal/store"
)

const longestPause = 365 * 24 * time.Hour

func (h *handler) askAboutQueue(ctx context.Context, r *http.Request, verb string) (*question, error) {
	target := name(r, "queue")
	if err := input.Label("The queue", target); err != nil {
		return nil, refuse(http.StatusBadRequest, "%v.", err)
	}
	stats, err := admin.Stats(ctx, h.pool)
	var queue admin.Queue
	if i := slices.IndexFunc(stats.Queues, func(q admin.Queue) bool { return q.Name == target }); i >= 0 {
		queue = stats.Queues[i]
	}
	return &question{
		page: ask("overview", fmt.Sprintf("%s the queue “%s”?", verb, target)), Button: verb + " the queue", Back: "/",
		Facts: []fact{{"Due", amount(queue.Due, "job", "jobs")}, {"Running", amount(queue.Running, "job", "jobs")}},
	}, err
}

func (h *handler) askPause(ctx context.Context, r *http.Request) (*question, error) {
	q, err := h.askAboutQueue(ctx, r, "Pause")
	if err == nil {
		q.Fields = "length"
		q.Consequences = []string{"No worker starts another of its jobs. Running jobs finish, and new ones can still be enqueued."}
	}
	return q, err
}

func (h *handler) askResume(ctx context.Context, r *http.Request) (*question, error) {
	q, err := h.askAboutQueue(ctx, r, "Resume")
	if err == nil {
		q.Consequences = []string{"Workers start on its due jobs at once."}
	}
	return q, err
}

func (h *handler) pause(ctx context.Context, r *http.Request) (string, error) {
	var until time.Time
	if text := r.PostForm.Get("length"); text != "" {
		const rule = "The length %.40q must be a time such as 15m or 4h, of at most a year."
		length, err := parse.Duration(text)
		if err != nil {
			return "", refuse(http.StatusBadRequest, rule+" %v.", text, err)
		}
		if length == 0 || length > longestPause {
			return "", refuse(http.StatusBadRequest, rule, text)
		}
		now, err := store.On(h.pool).AdminNow(ctx)
		if err != nil {
			return "", err
		}
		until = now.Add(length)
	}
	return "/?done=paused", admin.Pause(ctx, h.pool, name(r, "queue"), until)
}

func (h *handler) resume(ctx context.Context, r *http.Request) (string, error) {
	_, err := admin.Resume(ctx, h.pool, name(r, "queue"))
	return "/?done=resumed", err
}
