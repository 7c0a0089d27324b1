package maintain

import (
	"context"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/store"
)

// ProgressWriter stores what this worker's running handlers have reported of their progress.
type ProgressWriter struct {
	Conn   *conn.Dedicated
	Latest func() store.StoreProgressParams
}

// Run implements [Step].
func (w *ProgressWriter) Run(ctx context.Context, _ *Pass) {
	if latest := w.Latest(); len(latest.Ids) > 0 {
		_ = w.Conn.Write(ctx, func(q *store.Queries) error { return q.StoreProgress(ctx, latest) })
	}
}
