package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// Sale is an invoice, a bank debit or an order.
type Sale struct {
	ID    string
	Cents int64
	// Grace is how long each of its waits may last. A real one would be days.
	Grace time.Duration
	// Item is what an order is for.
	Item string
}

// The kinds of job, and the signals that they wait for.
var (
	MonthlyRun = worker.Kind[string]{Name: "monthly_run"}
	Collect    = worker.Kind[Sale]{Name: "collect"}
	Debit      = worker.Kind[Sale]{Name: "debit"}
	Order      = worker.Kind[Sale]{Name: "order"}
	Refund     = worker.Kind[Sale]{Name: "refund"}
	Release    = worker.Kind[Sale]{Name: "release"}

	PaidElsewhere = workflow.Signal[int64]{Name: "paid_elsewhere"}
	Settled       = workflow.Signal[Reply]{Name: "settled"}
)

// Shop has the handlers.
type Shop struct{ Provider Client }

// MonthlyRun invoices every subscriber, and closes the month when every invoice's job has ended.
func (s Shop) MonthlyRun(ctx context.Context, job worker.Job[string]) error {
	invoices, err := ledger.OnceValue(ctx, "issue", func(ctx context.Context, tx pgx.Tx) ([]Sale, error) {
		return issueInvoices(ctx, tx, job.Args)
	})
	if err != nil {
		return err
	}
	group, err := workflow.Spawn(ctx, "collect", Collect, invoices)
	if err != nil {
		return err
	}
	sum, err := group.Wait(ctx)
	if err != nil {
		return err
	}
	var cents int64
	for child, err := range workflow.Results[int64](ctx, group) {
		if err != nil {
			return err
		}
		cents += child.Result
	}
	return ledger.Once(ctx, "close", func(ctx context.Context, tx pgx.Tx) error {
		return closeMonth(ctx, tx, job.Args, sum, cents)
	})
}

// Collect tries a card three times, and stops if the invoice is paid elsewhere. Its result is the cents that came in.
func (s Shop) Collect(ctx context.Context, job worker.Job[Sale]) error {
	invoice := job.Args
	for try := 1; try <= 3; try++ {
		// Each try has keys of its own. Under one key, the first decline would be replayed.
		charge, err := s.call(ctx, fmt.Sprint("charge-", try), "charge", invoice)
		if err != nil {
			return err
		}
		if charge.OK {
			return errors.Join(book(ctx, "book", invoice, "payment", charge.Cents), worker.SetResult(ctx, charge.Cents))
		}
		if err := book(ctx, fmt.Sprint("remind-", try), invoice, "reminder", 0); err != nil {
			return err
		}
		cents, err := PaidElsewhere.Wait(ctx, fmt.Sprint("grace-", try), invoice.ID, invoice.Grace)
		if err == nil {
			return worker.SetResult(ctx, cents)
		}
		if !errors.Is(err, workflow.ErrTimeout) {
			return err // which is ErrWaiting while the grace period lasts
		}
	}
	return book(ctx, "write-off", invoice, "write-off", 0)
}

// ReceiveCheque books a cheque and stops the invoice's reminders, in one transaction. If
// sent.Late is set, the card may have been charged as well, which a real shop would look into.
func ReceiveCheque(ctx context.Context, pool *pgxpool.Pool, invoice Sale) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		sent, err := PaidElsewhere.Send(ctx, tx, invoice.ID, invoice.Cents)
		if err != nil || sent.Duplicate {
			return err
		}
		return addEntry(ctx, tx, invoice, "cheque", invoice.Cents)
	})
}

// Debit starts a bank debit, whose outcome comes in a webhook: early, twice or never.
func (s Shop) Debit(ctx context.Context, job worker.Job[Sale]) error {
	sale := job.Args
	if _, err := s.call(ctx, "start", "debit", sale); err != nil {
		return err
	}
	outcome, err := Settled.Wait(ctx, "settle", sale.ID, sale.Grace)
	if errors.Is(err, workflow.ErrTimeout) {
		outcome, err = s.call(ctx, "ask", "status", sale)
	}
	if err != nil {
		return err
	}
	if !outcome.OK {
		return book(ctx, "bounce", sale, "bounce", 0)
	}
	return book(ctx, "book", sale, "payment", outcome.Cents)
}

// Webhook passes a debit's outcome on. A real one would first check the provider's signature.
func Webhook(pool *pgxpool.Pool) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var outcome Reply
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<16)).Decode(&outcome); err != nil {
			http.Error(w, "the body is not an outcome", http.StatusBadRequest)
		} else if _, err := Settled.Send(r.Context(), pool, outcome.Sale, outcome); err != nil {
			http.Error(w, "try again", http.StatusServiceUnavailable)
		}
	}
}

// Order reserves an item, charges for it, leaves time to cancel, and ships.
// If the job dies or is cancelled, Refund runs and then Release.
func (s Shop) Order(ctx context.Context, job worker.Job[Sale]) error {
	order := job.Args
	if err := workflow.Undo(ctx, "release", Release, order); err != nil {
		return err
	}
	if err := moveStock(ctx, "reserve", order, -1); err != nil {
		return err
	}
	if err := workflow.Undo(ctx, "refund", Refund, order); err != nil {
		return err
	}
	charge, err := s.call(ctx, "charge", "charge", order)
	if err != nil {
		return err
	} else if !charge.OK {
		return retry.Permanent(errors.New("the card was declined"))
	}
	if err := book(ctx, "book", order, "payment", charge.Cents); err != nil {
		return err
	}
	if err := workflow.Sleep(ctx, "time-to-cancel", order.Grace); err != nil {
		return err
	}
	_, err = s.call(ctx, "ship", "ship", order)
	return err
}

// Refund gives back what an order charged, if it charged anything.
func (s Shop) Refund(ctx context.Context, job worker.Job[Sale]) error {
	charge, happened, err := workflow.Happened[Reply](ctx, "charge", "")
	if err != nil || !happened || !charge.OK {
		return err
	}
	if _, err := s.call(ctx, "refund", "refund", job.Args); err != nil {
		return err
	}
	// The order may have ended between its charge and the booking of it.
	if _, booked, err := workflow.Happened[struct{}](ctx, "book", ""); err != nil || !booked {
		return err
	}
	return book(ctx, "book", job.Args, "refund", -charge.Cents)
}

// Release puts an order's item back, if it was reserved.
func (s Shop) Release(ctx context.Context, job worker.Job[Sale]) error {
	if _, happened, err := workflow.Happened[struct{}](ctx, "reserve", ""); err != nil || !happened {
		return err
	}
	return moveStock(ctx, "release", job.Args, +1)
}

// call is a step that asks the provider to do something.
func (s Shop) call(ctx context.Context, key, action string, sale Sale) (Reply, error) {
	return ledger.External(ctx, key, func(ctx context.Context, call ledger.Call) (Reply, error) {
		reply, err := s.Provider.Do(ctx, action, call.IdempotencyKey, sale)
		if errors.Is(err, errRefused) {
			err = retry.Permanent(ledger.NotApplied(err))
		}
		return reply, err
	})
}
