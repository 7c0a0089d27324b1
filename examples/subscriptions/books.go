package main

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/workflow"
)

// entries and months have no unique key, so that a duplicate would reach the
// audit. Real books should have one as well.
const schema = `
CREATE TABLE subscribers (id text PRIMARY KEY, cents bigint NOT NULL, grace interval NOT NULL);
CREATE TABLE stock (item text PRIMARY KEY, units integer NOT NULL);
CREATE TABLE entries (id bigserial, sale_id text NOT NULL, what text NOT NULL, cents bigint NOT NULL);
CREATE TABLE months (month text NOT NULL, completed bigint NOT NULL, failed bigint NOT NULL, cents bigint NOT NULL);`

func addEntry(ctx context.Context, tx pgx.Tx, sale Sale, what string, cents int64) error {
	_, err := tx.Exec(ctx, `INSERT INTO entries (sale_id, what, cents) VALUES ($1, $2, $3)`, sale.ID, what, cents)
	return err
}

// book is a step that adds an entry.
func book(ctx context.Context, key string, sale Sale, what string, cents int64) error {
	return ledger.Once(ctx, key, func(ctx context.Context, tx pgx.Tx) error { return addEntry(ctx, tx, sale, what, cents) })
}

// moveStock is a step that changes the stock of an order's item, and adds an entry named after its key.
func moveStock(ctx context.Context, key string, order Sale, units int) error {
	return ledger.Once(ctx, key, func(ctx context.Context, tx pgx.Tx) error {
		moved, err := tx.Exec(ctx, `UPDATE stock SET units = units + $2 WHERE item = $1 AND units + $2 >= 0`, order.Item, units)
		if err != nil {
			return err
		}
		if moved.RowsAffected() == 0 {
			return retry.Permanent(errors.New("the item is sold out"))
		}
		return addEntry(ctx, tx, order, key, 0)
	})
}

func issueInvoices(ctx context.Context, tx pgx.Tx, month string) ([]Sale, error) {
	rows, _ := tx.Query(ctx, `WITH due AS (SELECT $1::text || '/' || id AS id, cents, grace FROM subscribers),
		issued AS (INSERT INTO entries (sale_id, what, cents) SELECT id, 'invoice', 0 FROM due)
		SELECT id, cents, grace FROM due ORDER BY id`, month)
	return pgx.CollectRows(rows, pgx.RowToStructByNameLax[Sale])
}

func closeMonth(ctx context.Context, tx pgx.Tx, month string, sum workflow.Summary, cents int64) error {
	_, err := tx.Exec(ctx, `INSERT INTO months VALUES ($1, $2, $3, $4)`, month, sum.Completed, sum.Dead+sum.Cancelled, cents)
	return err
}
