package harness

import (
	"context"
	"errors"
	"sync"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

// Attempt is a call of [Env.Steered] that has not returned. The test acts in its name.
type Attempt struct {
	Job
	// Ctx is the handler's context. Pass it to the ledger to make a call as this attempt.
	Ctx context.Context

	env    *Env
	result chan error
}

// Steered is a handler that passes its attempt to NextAttempt and waits to be told what to return.
// It ignores its context, as a frozen process would, and returns nil when the test ends.
func (e *Env) Steered(ctx context.Context, job Job) error {
	a := &Attempt{Job: job, Ctx: ctx, env: e, result: make(chan error, 1)}
	e.attempts <- a
	select {
	case err := <-a.result:
		return err
	case <-e.T.Context().Done():
		return nil
	}
}

// NextAttempt waits for a worker to call Steered.
func (e *Env) NextAttempt() *Attempt {
	e.T.Helper()
	return testdb.Receive(e.T, e.attempts)
}

// Return makes the handler return err, and does not wait.
func (a *Attempt) Return(err error) { a.result <- err }

// Finish makes the handler return err and waits until the worker has stored the outcome or been
// refused. It returns the reason in the worker_exit event, such as "success" or "stale".
func (a *Attempt) Finish(err error) string {
	a.env.T.Helper()
	a.Return(err)
	return a.env.Logs.Await(a.env.T, "worker_exit", "job_id", a.ID, "token", a.FencingToken).Attrs["reason"].String()
}

// Charge calls [Charge] with a context that is never cancelled, so that a refusal is the database's.
func (a *Attempt) Charge() error { return Charge(context.WithoutCancel(a.Ctx), a.Job) }

// AwaitCause waits for the handler's context to end, and returns the cause.
func (a *Attempt) AwaitCause() error {
	a.env.T.Helper()
	testdb.Receive(a.env.T, a.Ctx.Done())
	return context.Cause(a.Ctx)
}

// Untagged is a statement for HoldCharge that keeps reapers from recognising the ledger's
// transaction. Without it, an eviction could hide a broken check at commit.
const Untagged = `SET LOCAL application_name = 'untagged'`

// HoldCharge charges and runs the statements inside ledger.Once, and returns while that transaction
// is still open. Calling commit lets Once go on, and returns the channel that will get its result.
func (a *Attempt) HoldCharge(statements ...string) (commit func() <-chan error) {
	t := a.env.T
	t.Helper()
	inside, release, result := make(chan error, 2), make(chan struct{}), make(chan error, 1)
	go func() {
		err := ledger.Once(context.WithoutCancel(a.Ctx), "charge", func(ctx context.Context, tx pgx.Tx) error {
			err := InsertCharge(a.Job)(ctx, tx)
			for _, sql := range statements {
				_, failure := tx.Exec(ctx, sql)
				err = errors.Join(err, failure)
			}
			inside <- err
			<-release
			return err
		})
		inside <- errors.Join(errors.New("ledger.Once did not call its function"), err)
		result <- err
	}()
	commit = sync.OnceValue(func() <-chan error {
		close(release)
		return result
	})
	t.Cleanup(func() { commit() })
	Must(t, testdb.Receive(t, inside))
	return commit
}
