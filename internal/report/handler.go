package report

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
)

// behind is the backlog from which a handler's last answer to Enabled stands in for its next.
const behind = 100

// queuedHandler passes records to the user's handler through a queue.
type queuedHandler struct {
	// user is called only on the queue's goroutine, since WithAttrs is the user's code too.
	user  func() slog.Handler
	queue *queue
	// enabled returns false only for a record that is not worth queueing.
	enabled func(context.Context, slog.Level) bool
	// refused holds the user's last answers, from debug to error.
	refused *[4]atomic.Bool
}

// InMemory marks the test kit's handler, which cannot block. It is called
// directly, so that a test can check that something has not been logged.
type InMemory interface{ RecordsInMemory() }

func newHandler(logger *slog.Logger, q *queue) slog.Handler {
	var user slog.Handler
	h := &queuedHandler{user: func() slog.Handler { return user }, queue: q, refused: new([4]atomic.Bool)}
	if logger == nil {
		user = slog.Default().Handler()
		h.enabled = func(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }
		return h
	}
	user = logger.Handler()
	if _, direct := user.(InMemory); direct || user == slog.DiscardHandler {
		return user
	}
	switch user.(type) {
	case *slog.TextHandler, *slog.JSONHandler: // whose Enabled only compares levels
		h.enabled = user.Enabled
	default:
		h.enabled = h.mayBeEnabled
	}
	return h
}

// mayBeEnabled keeps records that a slow handler would refuse from filling its queue.
func (h *queuedHandler) mayBeEnabled(_ context.Context, level slog.Level) bool {
	if !h.refusal(level).Load() {
		return true
	}
	waiting, _ := h.queue.backlog()
	return waiting < behind
}

func (h *queuedHandler) refusal(level slog.Level) *atomic.Bool {
	return &h.refused[(min(max(level, slog.LevelDebug), slog.LevelError)-slog.LevelDebug)/4]
}

func (h *queuedHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.enabled(ctx, level)
}

func (h *queuedHandler) Handle(ctx context.Context, r slog.Record) error {
	r = r.Clone()
	h.queue.add(func() {
		// By now the job may be over, which is no reason to discard its record.
		ctx, user := context.WithoutCancel(ctx), h.user()
		enabled := user.Enabled(ctx, r.Level)
		if h.refusal(r.Level).Store(!enabled); enabled {
			_ = user.Handle(ctx, r) // slog.Logger ignores this error too
		}
	})
	return nil
}

func (h *queuedHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return h.derive(func() slog.Handler { return h.user().WithAttrs(attrs) })
}

func (h *queuedHandler) WithGroup(name string) slog.Handler {
	return h.derive(func() slog.Handler { return h.user().WithGroup(name) })
}

func (h *queuedHandler) derive(user func() slog.Handler) slog.Handler {
	derived := *h
	derived.user = sync.OnceValue(user)
	return &derived
}
