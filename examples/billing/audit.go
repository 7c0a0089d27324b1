package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/examples/billing/standin"
)

// account is what the application's own tables say about one invoice.
type account struct {
	ID, Status  string
	Cents       int64
	Payments    []string
	BookedCents int64
	Receipts    int
}

// findings compare the books with the provider's records.
type findings struct {
	invoices, paid, declined, charges, payments, receipts, duplicates int
	chargedCents, bookedCents                                         int64
	wrong                                                             []error
}

// audit reads none of Fencepost's tables.
func audit(ctx context.Context, pool *pgxpool.Pool, intents []standin.Intent) (findings, error) {
	rows, _ := pool.Query(ctx, `
		SELECT i.id, i.status, i.cents,
			ARRAY(SELECT p.provider_id FROM payments p WHERE p.invoice_id = i.id),
			(SELECT coalesce(sum(p.cents), 0)::bigint FROM payments p WHERE p.invoice_id = i.id),
			(SELECT count(*) FROM receipts r WHERE r.invoice_id = i.id)
		FROM invoices i ORDER BY i.id`)
	accounts, err := pgx.CollectRows(rows, pgx.RowToStructByPos[account])
	if err != nil {
		return findings{}, err
	}
	byInvoice := map[string][]standin.Intent{}
	for _, intent := range intents {
		byInvoice[intent.Metadata["invoice"]] = append(byInvoice[intent.Metadata["invoice"]], intent)
	}
	var f findings
	for _, a := range accounts {
		f.add(a, byInvoice[a.ID])
		delete(byInvoice, a.ID)
	}
	for id := range byInvoice {
		f.wrong = append(f.wrong, fmt.Errorf("%s: the provider knows this invoice, and the books do not", id))
	}
	return f, nil
}

func (f *findings) add(a account, intents []standin.Intent) {
	var charges []string
	var cents int64
	for _, intent := range intents {
		if intent.Charged() {
			charges, cents = append(charges, intent.ID), cents+intent.Amount
		}
	}
	f.invoices++
	f.charges += len(charges)
	f.payments += len(a.Payments)
	f.receipts += a.Receipts
	f.duplicates += max(len(charges)-1, 0) + max(len(a.Payments)-1, 0) + max(a.Receipts-1, 0)
	f.chargedCents += cents
	f.bookedCents += a.BookedCents

	right := len(intents) == 1 && slices.Equal(a.Payments, charges) && a.BookedCents == cents && a.Receipts == len(charges)
	switch a.Status {
	case "paid":
		f.paid++
		right = right && cents == a.Cents
	case "declined":
		f.declined++
		right = right && len(charges) == 0
	default:
		right = false
	}
	if !right {
		f.wrong = append(f.wrong, fmt.Errorf("%s (%s, %s): charged %v for %s, booked %v for %s, %d receipts",
			a.ID, dollars(a.Cents), a.Status, charges, dollars(cents), a.Payments, dollars(a.BookedCents), a.Receipts))
	}
}

func (f *findings) err() error {
	if len(f.wrong) == 0 {
		return nil
	}
	return fmt.Errorf("the books are wrong:\n%w", errors.Join(f.wrong...))
}

func dollars(cents int64) string { return fmt.Sprintf("$%d.%02d", cents/100, cents%100) }
