package maintain

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Heartbeat keeps the worker's row in fencepost.workers live. Each beat also
// reports its activity, and declares its kinds and schedules if it has the say.
type Heartbeat struct {
	Conn  *conn.Dedicated
	Every time.Duration

	WorkerID, Host string
	Queues         []string
	Concurrency    int
	Kinds          []job.Declaration
	Schedules      map[string]Schedule
	Activity       *Activity
	Namespace      string
	Retention      Retention
	// Slots returns how many slots are in use, and how many of those are stuck.
	Slots func() (running, stuck int)

	dueAt time.Time
}

// Join makes the first beat, and stores the worker's schedules.
func (h *Heartbeat) Join(ctx context.Context) error {
	// Sorted, so that all workers lock the rows in one order.
	slices.SortFunc(h.Kinds, func(a, b job.Declaration) int { return strings.Compare(a.Name, b.Name) })
	return h.beat(ctx, true)
}

// Run implements [Step].
func (h *Heartbeat) Run(ctx context.Context, _ *Pass) {
	if !time.Now().Before(h.dueAt) {
		_ = h.beat(ctx, false)
	}
}

// Leave reports the last activity and removes the worker from the live ones. If
// that fails, its row expires.
func (h *Heartbeat) Leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 3*time.Second)
	defer cancel()
	leave := func(q *store.Queries) error { return q.Leave(ctx, h.WorkerID) }
	// No later beat can make up for this one, and the connection may have broken while it was idle.
	if h.write(ctx, leave) != nil {
		_ = h.write(ctx, leave)
	}
}

func (h *Heartbeat) beat(ctx context.Context, starting bool) error {
	now := time.Now()
	kinds, _ := json.Marshal(append([]job.Declaration{}, h.Kinds...)) // strings and numbers only
	schedules := scheduleDeclarer{workerID: h.WorkerID, schedules: h.Schedules, starting: starting}
	if err := h.write(ctx, append([]store.Step{func(q *store.Queries) error {
		return q.DeclareKinds(ctx, store.DeclareKindsParams{WorkerID: h.WorkerID, Kinds: input.JSONB(string(kinds))})
	}, h.declareFollowUps(ctx)}, schedules.find(ctx)...)...); err != nil {
		return fmt.Errorf("fencepost: register the worker: %w", err)
	}
	h.dueAt = now.Add(h.Every)
	if err := schedules.declare(ctx, h.Conn); err != nil {
		return fmt.Errorf("fencepost: store the schedules: %w", err)
	}
	return nil
}

func (h *Heartbeat) declareFollowUps(ctx context.Context) store.Step {
	p := store.DeclareFollowUpsParams{WorkerID: h.WorkerID}
	for _, kind := range h.Kinds {
		p.Kinds, p.FollowUpKinds = append(p.Kinds, kind.Name), append(p.FollowUpKinds, kind.FollowUp.Name)
		p.Queues, p.MaxAttempts = append(p.Queues, kind.FollowUp.Queue), append(p.MaxAttempts, int32(kind.FollowUp.MaxAttempts))
	}
	return func(q *store.Queries) error { return q.DeclareFollowUps(ctx, p) }
}

// write stores the worker's row and its activity, and then runs the steps.
func (h *Heartbeat) write(ctx context.Context, steps ...store.Step) error {
	running, stuck := h.Slots()
	params := store.HeartbeatParams{
		ID: h.WorkerID, TtlUs: (3 * h.Every).Microseconds(), Host: h.Host, Pid: int32(os.Getpid()),
		Kinds: make([]string, len(h.Kinds)), Queues: h.Queues, Concurrency: int32(h.Concurrency), Running: int32(running), Stuck: int32(stuck),
		Namespace: h.Namespace, RetentionNs: []int64{int64(h.Retention.Completed), int64(h.Retention.Cancelled), int64(h.Retention.Dead), int64(h.Retention.Scoped)},
	}
	for i, kind := range h.Kinds {
		params.Kinds[i] = kind.Name
	}
	h.Activity.moveTo(&params)
	err := h.Conn.Write(ctx, append([]store.Step{func(q *store.Queries) error { return q.Heartbeat(ctx, params) }}, steps...)...)
	if err != nil {
		h.Activity.takeBack(params)
	}
	return err
}
