package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	month = "2030-01"
	lamps = 100 // in stock at the start; there are no chairs

	// A short wait times out during the run. A long one ends only by a signal or a cancellation.
	short, long = 300 * time.Millisecond, time.Hour
)

// story is what befalls some of the sales, and what that must leave behind.
type story struct {
	name, kind string
	count      int
	grace      time.Duration
	// provider is what the provider must have done, and books the entries, both in order.
	provider, books string
}

var (
	paysAtOnce    = &story{"invoices paid at once", Collect.Name, 900, short, "charge", "invoice payment"}
	paysSecondTry = &story{"invoices paid on the second try", Collect.Name, 40, short, "decline charge", "invoice reminder payment"}
	paysByCheque  = &story{"invoices paid by cheque after a reminder", Collect.Name, 30, long, "decline", "invoice reminder cheque"}
	neverPays     = &story{"invoices written off", Collect.Name, 25, short, "decline decline decline", "invoice reminder reminder reminder write-off"}
	accountClosed = &story{"invoices whose job died", Collect.Name, 5, short, "", "invoice"}

	webhookEarly = &story{"debits whose webhook came early", Debit.Name, 10, long, "debit", "payment"}
	webhookTwice = &story{"debits whose webhook came twice", Debit.Name, 10, long, "debit", "payment"}
	webhookNever = &story{"debits whose webhook never came", Debit.Name, 10, short, "debit status", "payment"}
	debitBounces = &story{"debits that bounced", Debit.Name, 5, long, "debit", "bounce"}

	shipped       = &story{"orders shipped", Order.Name, 10, short, "charge ship", "reserve payment"}
	undeliverable = &story{"orders undone, undeliverable", Order.Name, 10, short, "charge refund", "reserve payment refund release"}
	cancelled     = &story{"orders undone, cancelled while asleep", Order.Name, 10, long, "charge refund", "reserve payment refund release"}
	cardDeclined  = &story{"orders undone, card declined", Order.Name, 5, short, "decline", "reserve release"}
	soldOut       = &story{"orders with nothing to undo, sold out", Order.Name, 5, short, "", ""}

	stories = []*story{
		paysAtOnce, paysSecondTry, paysByCheque, neverPays, accountClosed, webhookEarly, webhookTwice, webhookNever, debitBounces,
		shipped, undeliverable, cancelled, cardDeclined, soldOut,
	}
)

// planned is a sale with its story.
type planned struct {
	Sale
	story *story
}

// plan makes up the sales, by id.
func plan() map[string]planned {
	sales := map[string]planned{}
	for _, s := range stories {
		for range s.count {
			n := len(sales) * 617 % 1999 // mixes the stories, and repeats no number
			sale := Sale{ID: fmt.Sprintf("%s-%04d", s.kind, n), Cents: int64(900 + n*731%9000), Grace: s.grace}
			switch {
			case s.kind == Collect.Name:
				sale.ID = fmt.Sprintf("%s/cus-%04d", month, n)
			case s == soldOut:
				sale.Item = "chair"
			case s.kind == Order.Name:
				sale.Item = "lamp"
			}
			sales[sale.ID] = planned{sale, s}
		}
	}
	return sales
}

// open stores the subscribers and the stock, and enqueues the work. It returns the orders' jobs.
func open(ctx context.Context, pool *pgxpool.Pool, sales map[string]planned) (orderJobs map[string]int64, err error) {
	orderJobs = map[string]int64{}
	return orderJobs, pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := MonthlyRun.Enqueue(ctx, tx, month); err != nil {
			return err
		}
		var batch pgx.Batch
		batch.Queue(`INSERT INTO stock VALUES ('lamp', $1), ('chair', 0)`, lamps)
		for id, sale := range sales {
			switch sale.story.kind {
			case Collect.Name:
				batch.Queue(`INSERT INTO subscribers VALUES ($1, $2, $3)`, id[len(month+"/"):], sale.Cents, sale.Grace)
			case Debit.Name:
				if _, err := Debit.Enqueue(ctx, tx, sale.Sale); err != nil {
					return err
				}
			case Order.Name:
				job, err := Order.Enqueue(ctx, tx, sale.Sale)
				if err != nil {
					return err
				}
				orderJobs[id] = job.ID
			}
		}
		return tx.SendBatch(ctx, &batch).Close()
	})
}
