package harness

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

type (
	// Job is a job of Env.Kind.
	Job = worker.Job[int]
	// Handler runs a job of Env.Kind.
	Handler = func(context.Context, Job) error
)

// Succeed is a handler, for any kind, that does nothing.
func Succeed[T any](context.Context, worker.Job[T]) error { return nil }

// Charge is the handler of a well-behaved application. Inside ledger.Once, under the key "charge",
// it adds the job's id and fencing token to the table charges.
func Charge(ctx context.Context, job Job) error {
	return ledger.Once(ctx, "charge", InsertCharge(job))
}

// InsertCharge returns the function that [Charge] passes to ledger.Once.
func InsertCharge(job Job) func(context.Context, pgx.Tx) error {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO charges VALUES ($1, $2)`, job.ID, job.FencingToken)
		return err
	}
}

// CreateCharges creates the table that [Charge] writes to. [New] has already called it.
func (e *Env) CreateCharges() {
	e.T.Helper()
	e.Exec(`CREATE TABLE charges (job_id bigint NOT NULL, token bigint NOT NULL)`)
}

// WantCharges checks the fencing tokens that have charged for a job: "2", "1 2", or "" for none.
func (e *Env) WantCharges(id int64, tokens string) {
	e.T.Helper()
	e.Want(tokens, `SELECT coalesce(string_agg(token::text, ' ' ORDER BY token), '') FROM charges WHERE job_id = $1`, id)
}
