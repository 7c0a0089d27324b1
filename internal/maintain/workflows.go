package maintain

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/batchsize"
	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/store"
)

const signalBatch = 1000

// Workflows finishes what a wake-up or an ending could not do inside its own
// transaction, and deletes the signals that are no longer kept.
type Workflows struct {
	conn *conn.Dedicated
	wake func()
	size batchsize.Size
}

// NewWorkflows returns the step. wake tells this worker that there may be new jobs.
func NewWorkflows(c *conn.Dedicated, wake func()) *Workflows {
	return &Workflows{conn: c, wake: wake, size: batchsize.New(1, 500, 200*time.Millisecond)}
}

// Run implements [Step].
func (w *Workflows) Run(ctx context.Context, pass *Pass) {
	if pass.Due.JobChecks && w.runChecks(ctx) {
		pass.RepeatWithin(0)
	}
	if pass.Due.ExpiredSignals && w.pruneSignals(ctx) {
		pass.RepeatWithin(50 * time.Millisecond)
	}
}

func (w *Workflows) runChecks(ctx context.Context) (more bool) {
	batch, began := w.size.Get(), time.Now()
	if err := w.conn.Write(ctx, func(q *store.Queries) (err error) {
		more, err = q.RunJobChecks(ctx, int32(batch))
		return err
	}); err != nil {
		w.size.Failed(batch)
		return false
	}
	w.size.Succeeded(batch, time.Since(began))
	w.wake()
	return more
}

func (w *Workflows) pruneSignals(ctx context.Context) (more bool) {
	var deleted int64
	err := w.conn.Write(ctx, func(q *store.Queries) (err error) {
		deleted, err = q.PruneSignals(ctx, signalBatch)
		return err
	})
	return err == nil && deleted == signalBatch
}
