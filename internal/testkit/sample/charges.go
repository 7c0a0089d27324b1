package sample

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// Payment is what the charging handler expects from its provider.
type Payment struct {
	ID    string `json:"id"`
	Cents int64  `json:"cents"`
}

// Charges runs real jobs against a provider that never replies, so every try ends in doubt.
type Charges struct {
	t    testing.TB
	pool *pgxpool.Pool
	// Sent holds the idempotency key of each try, and Booked the result of each job that completed.
	Sent   []string
	Booked []Payment
}

var invoice = worker.Kind[int]{Name: "invoice"}

// ChargeInDoubt leaves the key "charge" in doubt in the scopes invoice:1 to invoice:n, each with a parked job.
func ChargeInDoubt(t testing.TB, pool *pgxpool.Pool, n int) *Charges {
	t.Helper()
	for i := range n {
		harness.Enqueue(t, pool, invoice, i+1)
	}
	return (&Charges{t: t, pool: pool}).Run()
}

// Run runs the jobs that are due, one at a time.
func (c *Charges) Run() *Charges {
	c.t.Helper()
	w := harness.NewWorker(c.t, c.pool, worker.Config{Concurrency: 1})
	worker.Handle(w, invoice, func(ctx context.Context, job worker.Job[int]) error {
		payment, err := ledger.External(ctx, "charge", func(_ context.Context, call ledger.Call) (Payment, error) {
			c.Sent = append(c.Sent, call.IdempotencyKey)
			return Payment{}, errors.New("POST /v1/charges: read timed out")
		}, ledger.Scope(fmt.Sprint("invoice:", job.Args)), ledger.AtMostOnce())
		if err == nil {
			c.Booked = append(c.Booked, payment)
		}
		return err
	})
	harness.Drain(c.t, w)
	return c
}

// FillIn returns an exported sheet with its rows' outcomes, results and notes set, in order.
func FillIn(t testing.TB, sheet string, answers ...[3]string) string {
	t.Helper()
	rows, err := csv.NewReader(strings.NewReader(strings.TrimPrefix(sheet, "\ufeff"))).ReadAll()
	harness.Must(t, err)
	for i, answer := range answers {
		copy(rows[i+1][len(rows[0])-3:], answer[:])
	}
	var filled strings.Builder
	w := csv.NewWriter(&filled)
	w.Comma, w.UseCRLF = ';', true
	harness.Must(t, w.WriteAll(rows))
	return filled.String()
}
