package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/examples/billing/standin"
	"github.com/fencepost-go/fencepost/migrations"
)

// payments and receipts have no unique key, so that a duplicate would reach the
// audit. Real books should have one as well.
const schema = `
CREATE TABLE invoices (id text PRIMARY KEY, cents bigint NOT NULL, status text NOT NULL DEFAULT 'open', decline_code text);
CREATE TABLE payments (invoice_id text NOT NULL REFERENCES invoices, provider_id text NOT NULL, cents bigint NOT NULL);
CREATE TABLE receipts (invoice_id text NOT NULL REFERENCES invoices);`

func createTables(ctx context.Context, pool *pgxpool.Pool) error {
	if err := migrations.Up(ctx, pool); err != nil {
		return err
	}
	_, err := pool.Exec(ctx, schema)
	return err
}

// issue writes invoices and their jobs in one transaction.
func issue(ctx context.Context, pool *pgxpool.Pool, invoices ...Invoice) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		var batch pgx.Batch
		for _, inv := range invoices {
			batch.Queue("INSERT INTO invoices (id, cents) VALUES ($1, $2)", inv.ID, inv.Cents)
		}
		if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
			return err
		}
		_, err := Charge.EnqueueMany(ctx, tx, invoices)
		return err
	})
}

// sampleInvoice makes up the nth invoice. One card in forty is declined.
func sampleInvoice(n int) Invoice {
	inv := Invoice{
		ID: fmt.Sprintf("inv-%04d", n), Customer: fmt.Sprintf("cus_%03d", n%60), PaymentMethod: standin.GoodCard,
		Cents: int64(900 + n*731%9000), Currency: "usd",
	}
	if n%40 == 0 {
		inv.PaymentMethod = standin.DeclinedCard
	}
	return inv
}
