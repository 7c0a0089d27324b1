package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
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
	queue, err := h.queue(ctx, target)
	q := &question{
		page: ask("overview", fmt.Sprintf("%s the queue “%s”?", verb, target)), Fields: "note", Button: verb + " the queue", Back: "/",
		Facts: []fact{{"Due", amount(queue.Due, "job", "jobs")}, {"Running", amount(queue.Running, "job", "jobs")}},
	}
	if queue.Paused && verb == "Pause" {
		q.Warnings = []string{"This queue is already paused until " + pauseEnd(queue) + ". Your pause replaces that one, even if yours ends sooner."}
		q.Button, q.Hidden = "Replace the pause", map[string]string{"replaces": pauseEnd(queue)}
	}
	return q, err
}

// queue returns the zero Queue for one that nothing uses.
func (h *handler) queue(ctx context.Context, name string) (admin.Queue, error) {
	stats, err := admin.Stats(ctx, h.pool)
	return findQueue(stats, name), err
}

func findQueue(stats admin.Overview, name string) admin.Queue {
	if i := slices.IndexFunc(stats.Queues, func(q admin.Queue) bool { return q.Name == name }); i >= 0 {
		return stats.Queues[i]
	}
	return admin.Queue{}
}

func pauseEnd(q admin.Queue) string {
	if q.PausedUntil.IsZero() {
		return "someone resumes it"
	}
	return stamp(q.PausedUntil)
}

func (h *handler) askPause(ctx context.Context, r *http.Request) (*question, error) {
	q, err := h.askAboutQueue(ctx, r, "Pause")
	if err == nil {
		q.Inputs = []textInput{{"length", "For how long", "Such as 15m or 4h. Leave it empty to pause until someone resumes it.", []string{"15m", "1h", "4h", "24h"}}}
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
	if text := strings.TrimSpace(r.PostForm.Get("length")); text != "" {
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
	target := name(r, "queue")
	next := withQuery("/", "done", "paused", "queue", target)
	err := admin.PauseAtLeast(ctx, h.pool, target, until)
	if !errors.Is(err, admin.ErrWrongState) {
		return next, err
	}
	switch queue, readErr := h.queue(ctx, target); {
	case readErr != nil:
		return "", readErr
	case !queue.Paused || r.PostForm.Get("replaces") == pauseEnd(queue):
		return next, admin.Pause(ctx, h.pool, target, until)
	case queue.PausedUntil.Sub(until).Abs() < time.Second:
		return next, nil // the form was sent twice, and the second overtook the first
	}
	return "", err
}

func (h *handler) resume(ctx context.Context, r *http.Request) (string, error) {
	_, err := admin.Resume(ctx, h.pool, name(r, "queue"))
	return withQuery("/", "done", "resumed", "queue", name(r, "queue")), err
}
