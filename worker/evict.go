package worker

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
)

// evict ends the backends whose tag is no longer a live lease. A frozen worker's
// transaction would otherwise keep its successor waiting behind its locks.
func (u *upkeep) evict(ctx context.Context, tags []string) {
	var stale []store.StaleTagsRow
	_ = u.control.read(ctx, func(q *store.Queries) (err error) {
		stale, err = q.StaleTags(ctx, tags)
		return err
	})
	// One transaction each: a backend that this role may not end must not spare the others.
	for _, backend := range stale {
		var evicted, denied bool
		err := u.control.use(ctx, func(ctx context.Context, conn *pgx.Conn) (err error) {
			evicted, err = store.New(conn).Evict(ctx, store.EvictParams(backend))
			if denied = store.Code(err) == store.CodeNoPrivilege; denied {
				return nil // the connection is well
			}
			return err
		})
		switch {
		case denied:
			if time.Since(u.deniedAt) > time.Minute {
				u.deniedAt = time.Now()
				u.cfg.Logger.ErrorContext(ctx, "eviction_denied", "pid", backend.Pid, "tag", backend.Tag,
					"hint", "run all workers as one role, or grant pg_signal_backend; until then a frozen worker keeps its locks for the job's timeout")
			}
		case err != nil:
			return
		case evicted:
			u.cfg.Logger.WarnContext(ctx, "transaction_evicted", "pid", backend.Pid, "tag", backend.Tag)
			u.cfg.Observer.Observe(ctx, Event{Name: EventEviction})
		}
	}
}
