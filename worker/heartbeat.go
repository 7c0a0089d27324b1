package worker

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/store"
)

func (c *Config) heartbeatEvery() time.Duration {
	return min(max(c.Lease/3, time.Second), 10*time.Second)
}

// join registers the run and its kinds, if the pool has room for another worker.
func (r *run) join(ctx context.Context) error {
	var peers int64
	var p store.Pipeline
	p.Begin(pgx.ReadCommitted)
	p.Add(func(q *store.Queries) error { return q.LockPool(ctx, r.poolID()) },
		func(q *store.Queries) error { return q.Leave(ctx, r.id) },
		func(q *store.Queries) (err error) {
			peers, err = q.WorkersOnPool(ctx, r.poolID())
			return err
		})
	var sizeErr error
	err := r.control.use(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		tx, err := p.Send(ctx, conn)
		if err != nil {
			return err
		}
		if r.host.Rig == nil {
			sizeErr = r.checkRoom(ctx, int(peers))
		}
		if sizeErr != nil {
			return tx.Rollback(ctx)
		}
		var rest store.Pipeline
		rest.Add(r.beat(ctx)...)
		rest.Commit()
		_, err = rest.Send(ctx, conn)
		return err
	})
	if err != nil {
		return fmt.Errorf("fencepost: register the worker: %w", err)
	}
	return sizeErr
}

// beat returns the steps of a heartbeat: the worker is live, this is what it has
// done since the last one, and these are its kinds.
func (r *run) beat(ctx context.Context) []store.Step {
	beat := store.HeartbeatParams{
		ID: r.id, TtlUs: (3 * r.cfg.heartbeatEvery()).Microseconds(), Host: r.hostname, Pid: int32(os.Getpid()), PoolID: r.poolID(),
		Kinds: r.kinds, Queues: r.cfg.Queues, Concurrency: int32(r.cfg.Concurrency), Running: r.running.Load(), Stuck: r.stuck.Load(),
	}
	r.activity.moveTo(&beat)
	declarations := make([]declaration, len(r.kinds))
	for i, kind := range r.kinds {
		declarations[i] = r.handlers[kind].declaration
	}
	kinds, _ := json.Marshal(declarations) // strings and numbers only
	return []store.Step{
		func(q *store.Queries) error { return q.Heartbeat(ctx, beat) },
		func(q *store.Queries) error {
			return q.DeclareKinds(ctx, store.DeclareKindsParams{WorkerID: r.id, Kinds: string(kinds)})
		},
	}
}

// leave reports the last activity and removes the run from the live workers. If
// that fails, its row expires.
func (r *run) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	_ = r.control.write(ctx, r.beat(ctx)[0], func(q *store.Queries) error { return q.Leave(ctx, r.id) })
}
