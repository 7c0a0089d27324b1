package maintain

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Evictor ends the backends whose tag is no longer a live lease. A frozen worker's
// transaction would otherwise keep its successor waiting behind its locks.
type Evictor struct {
	Conn   *conn.Dedicated
	Report *report.Reporter

	// deniedAt is when the lack of the right to evict was last logged.
	deniedAt time.Time
}

// Run implements [Step].
func (e *Evictor) Run(ctx context.Context, pass *Pass) {
	if len(pass.Due.Tags) == 0 {
		return
	}
	var stale []store.StaleTagsRow
	_ = e.Conn.Read(ctx, func(q *store.Queries) (err error) {
		stale, err = q.StaleTags(ctx, pass.Due.Tags)
		return err
	})
	// One transaction each: a backend that this role may not end must not spare the others.
	for _, backend := range stale {
		evicted, denied, err := e.evict(ctx, backend)
		if denied {
			// A backend belongs to the role that logged in, whatever role it then switched to.
			evicted, denied, err = e.evict(ctx, backend, func(q *store.Queries) error { return q.ActAsLogin(ctx) })
		}
		switch {
		case denied:
			if time.Since(e.deniedAt) > time.Minute {
				e.deniedAt = time.Now()
				e.Report.ErrorContext(ctx, "eviction_denied", "pid", backend.Pid, "tag", backend.Tag,
					"hint", "run all workers as one role, or grant pg_signal_backend; until then a frozen worker keeps its locks for the job's timeout")
			}
		case err != nil:
			return
		case evicted:
			e.Report.WarnContext(ctx, "transaction_evicted", "pid", backend.Pid, "tag", backend.Tag)
			e.Report.Observe(ctx, report.Event{Name: report.Eviction})
		}
	}
}

// evict ends a backend, in one transaction with the steps that come first.
func (e *Evictor) evict(ctx context.Context, backend store.StaleTagsRow, first ...store.Step) (evicted, denied bool, err error) {
	err = e.Conn.Use(ctx, func(ctx context.Context, c *pgx.Conn) error {
		var p store.Pipeline
		p.Add(first...)
		p.Add(func(q *store.Queries) (err error) {
			evicted, err = q.Evict(ctx, store.EvictParams(backend))
			return err
		})
		_, err := p.Send(ctx, c)
		if denied = store.Code(err) == store.CodeNoPrivilege; denied {
			return nil // the connection is well
		}
		return err
	})
	return evicted, denied, err
}
