package docs_test

// This file holds the code that recipes-billing.md shows. recipes_billing_run_test.go runs it.

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

const billingTables = `
	CREATE TABLE subscribers (id bigint PRIMARY KEY, fee bigint NOT NULL);
	CREATE TABLE unbilled (subscriber bigint PRIMARY KEY, cents bigint NOT NULL);
	CREATE TABLE bills (id text PRIMARY KEY, due bigint NOT NULL, overdue boolean NOT NULL DEFAULT false);
	CREATE TABLE months (month text, unfinished bigint);
	CREATE TABLE stock (item text PRIMARY KEY, count bigint NOT NULL)`

// Gateway stands for the client of a provider that honours idempotency keys for 24 hours.
type Gateway interface {
	Charge(ctx context.Context, idempotencyKey string, cents int64) (Payment, error)
	Refund(ctx context.Context, idempotencyKey, paymentID string) (refundID string, err error)
}

// Payment is the provider's answer to a charge. A decline is an answer, and not an error.
type Payment struct {
	ID       string
	Declined bool
}

// Biller holds what the handlers depend on.
type Biller struct{ gateway Gateway }

// Transfer is a webhook's report that money has come in for a bill.
type Transfer struct {
	EventID, Bill string
	Cents         int64
}

// Usage is one event to bill for. Its sender may deliver it more than once.
type Usage struct {
	EventID           string
	Subscriber, Cents int64
}

// Order is the sale of one item.
type Order struct {
	Item  string
	Cents int64
}

var (
	BillMonth   = worker.Kind[struct{}]{Name: "bill_month"}
	Dun         = worker.Kind[string]{Name: "dun"}
	Meter       = worker.Kind[Usage]{Name: "meter"}
	PlaceOrder  = worker.Kind[Order]{Name: "place_order"}
	RefundOrder = worker.Kind[Order]{Name: "refund_order"}
	Ship        = worker.Kind[Order]{Name: "ship"}

	Settled = workflow.Signal[struct{}]{Name: "settled"}
)

func (b *Biller) register(w *worker.Worker) {
	worker.Schedule(w, BillMonth, worker.Recurring{Spec: "@monthly", CatchUp: 1}, struct{}{})
	worker.Handle(w, BillMonth, billMonth)
	worker.Handle(w, Dun, b.dun)
	worker.HandleBatch(w, Meter, worker.Batch{Size: 500, Wait: time.Second}, meter)
	worker.Handle(w, PlaceOrder, b.placeOrder)
	worker.Handle(w, RefundOrder, b.refundOrder)
}

func (b *Biller) chargeBalance(ctx context.Context, bill string, try int) (paid bool, err error) {
	scope := ledger.Scope("bill:" + bill)
	cents, err := ledger.OnceValue(ctx, fmt.Sprint("amount-", try), func(ctx context.Context, tx pgx.Tx) (due int64, err error) {
		err = tx.QueryRow(ctx, "SELECT due FROM bills WHERE id = $1", bill).Scan(&due)
		return due, err
	}, scope)
	if err != nil || cents <= 0 {
		return err == nil, err
	}
	payment, err := ledger.External(ctx, fmt.Sprint("charge-", try), func(ctx context.Context, call ledger.Call) (Payment, error) {
		return b.gateway.Charge(ctx, call.IdempotencyKey, cents)
	}, scope, ledger.ResendWithin(23*time.Hour))
	if err != nil || payment.Declined {
		return false, err
	}
	err = ledger.Once(ctx, fmt.Sprint("book-", try), func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE bills SET due = due - $1 WHERE id = $2", cents, bill)
		return err
	}, scope)
	return err == nil, err
}

func (b *Biller) dun(ctx context.Context, job worker.Job[string]) error {
	bill := job.Args
	for try := 1; try <= 3; try++ {
		if paid, err := b.chargeBalance(ctx, bill, try); err != nil || paid {
			return err
		}
		if err := ledger.Once(ctx, fmt.Sprint("remind-", try), func(ctx context.Context, tx pgx.Tx) error {
			_, err := Remind.Enqueue(ctx, tx, bill)
			return err
		}, ledger.Scope("bill:"+bill)); err != nil {
			return err
		}
		if _, err := Settled.Wait(ctx, fmt.Sprint("grace-", try), bill, 72*time.Hour); !errors.Is(err, workflow.ErrTimeout) {
			return err // nil if the bill was settled, and ErrWaiting while the three days last
		}
	}
	return ledger.Once(ctx, "overdue", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE bills SET overdue = true WHERE id = $1 AND due > 0", bill)
		return err
	})
}

func receiveTransfer(ctx context.Context, pool *pgxpool.Pool, event Transfer) error {
	if event.EventID == "" {
		return retry.Permanent(errors.New("the event has no id"))
	}
	return ledger.Once(ledger.With(ctx, pool), "book", func(ctx context.Context, tx pgx.Tx) error {
		var due int64
		err := tx.QueryRow(ctx, "UPDATE bills SET due = due - $1 WHERE id = $2 RETURNING due", event.Cents, event.Bill).Scan(&due)
		if err != nil || due > 0 {
			return err
		}
		_, err = Settled.Send(ctx, tx, event.Bill, struct{}{})
		return err
	}, ledger.Scope("transfer:"+event.EventID), ledger.Fingerprint(event))
}

func billMonth(ctx context.Context, job worker.Job[struct{}]) error {
	if job.TickAt.IsZero() {
		return retry.Permanent(errors.New("the job did not come from the schedule"))
	}
	tick := job.TickAt.UTC() // the schedule's zone
	month := tick.AddDate(0, 0, -tick.Day()).Format("2006-01")
	scope := ledger.Scope("month:" + month)

	bills, err := ledger.OnceValue(ctx, "issue", func(ctx context.Context, tx pgx.Tx) ([]string, error) {
		rows, _ := tx.Query(ctx, `
			WITH used AS (DELETE FROM unbilled RETURNING subscriber AS id, cents)
			INSERT INTO bills (id, due)
			SELECT $1 || '/' || id, coalesce(fee, 0) + coalesce(cents, 0) FROM subscribers FULL JOIN used USING (id)
			RETURNING id`, month)
		return pgx.CollectRows(rows, pgx.RowTo[string])
	}, scope)
	if err != nil {
		return err
	}
	group, err := workflow.Spawn(ctx, "collect", Dun, bills)
	if err != nil {
		return err
	}
	sum, err := group.Wait(ctx)
	if err != nil {
		return err
	}
	return ledger.Once(ctx, "close", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO months (month, unfinished) VALUES ($1, $2)", month, sum.Dead+sum.Cancelled)
		return err
	}, scope)
}

func meter(ctx context.Context, jobs []worker.Job[Usage]) error {
	return ledger.OnceEach(ctx, "count", jobs,
		func(j worker.Job[Usage]) string { return "usage:" + j.Args.EventID },
		func(ctx context.Context, tx pgx.Tx, fresh []worker.Job[Usage]) error {
			var subscribers, cents []int64
			for _, j := range fresh {
				subscribers, cents = append(subscribers, j.Args.Subscriber), append(cents, j.Args.Cents)
			}
			_, err := tx.Exec(ctx, `
				INSERT INTO unbilled
				SELECT id, sum(cents) FROM unnest($1::bigint[], $2::bigint[]) AS e (id, cents) GROUP BY id ORDER BY id
				ON CONFLICT (subscriber) DO UPDATE SET cents = unbilled.cents + excluded.cents`, subscribers, cents)
			return err
		})
}

func (b *Biller) placeOrder(ctx context.Context, job worker.Job[Order]) error {
	order := job.Args
	if err := workflow.Undo(ctx, "refund", RefundOrder, order); err != nil {
		return err
	}
	payment, err := ledger.External(ctx, "charge", func(ctx context.Context, call ledger.Call) (Payment, error) {
		return b.gateway.Charge(ctx, call.IdempotencyKey, order.Cents)
	}, ledger.ResendWithin(23*time.Hour))
	if err != nil {
		return err
	} else if payment.Declined {
		return worker.Cancel(errors.New("the card was declined"))
	}
	return ledger.Once(ctx, "ship", func(ctx context.Context, tx pgx.Tx) error {
		taken, err := tx.Exec(ctx, "UPDATE stock SET count = count - 1 WHERE item = $1 AND count > 0", order.Item)
		if err != nil {
			return err
		} else if taken.RowsAffected() == 0 {
			return worker.Cancel(errors.New("the item is sold out"))
		}
		_, err = Ship.Enqueue(ctx, tx, order)
		return err
	})
}

func (b *Biller) refundOrder(ctx context.Context, _ worker.Job[Order]) error {
	// The order may have been cancelled between its last step and its completion.
	if _, shipped, err := workflow.Happened[struct{}](ctx, "ship", ""); err != nil || shipped {
		return err
	}
	payment, charged, err := workflow.Happened[Payment](ctx, "charge", "")
	if err != nil || !charged || payment.Declined {
		return err
	}
	_, err = ledger.External(ctx, "refund", func(ctx context.Context, call ledger.Call) (string, error) {
		return b.gateway.Refund(ctx, call.IdempotencyKey, payment.ID)
	}, ledger.ResendWithin(23*time.Hour))
	return err
}
