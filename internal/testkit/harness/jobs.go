package harness

import (
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/worker"
)

// Enqueue adds a job of any kind through db, which may be a transaction.
func Enqueue[T any](t testing.TB, db worker.DB, kind worker.Kind[T], args T, opts ...worker.Option) worker.Enqueued {
	t.Helper()
	job, err := kind.Enqueue(t.Context(), db, args, opts...)
	Must(t, err)
	return job
}

// Enqueue adds a job of e.Kind whose args are 0, and returns its id. In a new database, ids count from 1.
func (e *Env) Enqueue(opts ...worker.Option) int64 {
	e.T.Helper()
	return Enqueue(e.T, e.DB, e.Kind, 0, opts...).ID
}

// EnqueueMany adds n jobs of e.Kind whose args count from 0.
func (e *Env) EnqueueMany(n int, opts ...worker.Option) {
	e.T.Helper()
	args := make([]int, n)
	for i := range args {
		args[i] = i
	}
	_, err := e.Kind.EnqueueMany(e.T.Context(), e.DB, args, opts...)
	Must(e.T, err)
}

// DescribeJob is an SQL expression that renders a row of fencepost.jobs as "completed attempt=1 token=1".
const DescribeJob = `format('%s attempt=%s token=%s', state, attempt, fencing_token)`

// WantJob checks a job's state, attempt and fencing token, in the form of [DescribeJob].
func (e *Env) WantJob(id int64, want string) {
	e.T.Helper()
	e.Want(want, `SELECT `+DescribeJob+` FROM fencepost.jobs WHERE id = $1`, id)
}

// AwaitState waits until a job is in state.
func (e *Env) AwaitState(id int64, state string) {
	e.T.Helper()
	e.Await(`SELECT state = $2 FROM fencepost.jobs WHERE id = $1`, id, state)
}

// AwaitJob waits for the state that want begins with, and then checks the rest as WantJob does.
func (e *Env) AwaitJob(id int64, want string) {
	e.T.Helper()
	e.AwaitState(id, strings.Fields(want)[0])
	e.WantJob(id, want)
}

// ExpireLease ends the lease of a running job in the database. Its worker is not told.
func (e *Env) ExpireLease(id int64) {
	e.T.Helper()
	if e.Exec(`UPDATE fencepost.jobs SET lease_expires_at = now() - interval '1 ms' WHERE id = $1 AND state = 'running'`, id) != 1 {
		e.T.Fatalf("job %d has no lease to expire", id)
	}
}

// LeaseToDeadWorker makes a queued job look as if a worker named "gone" had claimed it and died.
func (e *Env) LeaseToDeadWorker(id int64, leaseLeft time.Duration) {
	e.T.Helper()
	e.Exec(`UPDATE fencepost.jobs SET state = 'running', attempt = 1, fencing_token = 1, lease_token = 1,
		lease_owner = 'gone', lease_expires_at = now() + $2::interval WHERE id = $1`, id, leaseLeft)
}
