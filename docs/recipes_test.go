package docs_test

// This file holds the code that recipes.md shows. recipes_run_test.go runs it.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

type Invoice struct {
	ID    string
	Cents int64
}

// Provider stands for a payment provider's client.
type Provider interface {
	Charge(ctx context.Context, idempotencyKey string, cents int64) (chargeID string, err error)
	StartExport(ctx context.Context, idempotencyKey string) (exportID string, err error)
	ExportReady(ctx context.Context, exportID string) (bool, error)
}

// App holds what the handlers depend on.
type App struct {
	provider   Provider
	client     *http.Client
	webhookURL string
}

var (
	Charge  = worker.Kind[Invoice]{Name: "charge"}
	Receipt = worker.Kind[Invoice]{Name: "receipt"}
)

func (app *App) charge(ctx context.Context, job worker.Job[Invoice]) error {
	invoice := job.Args
	scope := ledger.Scope("invoice:" + invoice.ID)

	chargeID, err := ledger.External(ctx, "charge", func(ctx context.Context, call ledger.Call) (string, error) {
		return app.provider.Charge(ctx, call.IdempotencyKey, invoice.Cents)
	}, scope, ledger.Fingerprint(invoice.Cents), ledger.ResendWithin(23*time.Hour))
	if err != nil {
		return err
	}

	return ledger.Once(ctx, "record", func(ctx context.Context, tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, "INSERT INTO payments VALUES ($1, $2)", invoice.ID, chargeID); err != nil {
			return err
		}
		_, err := Receipt.Enqueue(ctx, tx, invoice)
		return err
	}, scope)
}

type Deposit struct {
	EventID string
	Account int64
	Cents   int64
}

var ApplyDeposit = worker.Kind[Deposit]{Name: "apply_deposit"}

func acceptDeposit(ctx context.Context, db worker.DB, event Deposit) error {
	_, err := ApplyDeposit.Enqueue(ctx, db, event, worker.Unique(event.EventID))
	return err
}

func applyDeposit(ctx context.Context, job worker.Job[Deposit]) error {
	event := job.Args
	return ledger.Once(ctx, "apply", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE accounts SET cents = cents + $1 WHERE id = $2", event.Cents, event.Account)
		return err
	}, ledger.Scope("event:"+event.EventID))
}

var Notify = worker.Kind[string]{Name: "notify"}

func (app *App) notify(ctx context.Context, job worker.Job[string]) error {
	_, err := ledger.External(ctx, "post", func(ctx context.Context, call ledger.Call) (int, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, app.webhookURL, strings.NewReader(job.Args))
		if err != nil {
			return 0, ledger.NotApplied(retry.Permanent(err))
		}
		req.Header.Set("Idempotency-Key", call.IdempotencyKey)
		resp, err := app.client.Do(req)
		if err != nil {
			return 0, err
		}
		defer func() { _ = resp.Body.Close() }()
		if resp.StatusCode/100 == 2 {
			return resp.StatusCode, nil
		}
		err = fmt.Errorf("the receiver answered %s", resp.Status)
		if wait, ok := retry.ParseAfter(resp.Header.Get("Retry-After"), time.Now()); ok {
			err = retry.After(err, wait)
		}
		return 0, err
	})
	return err
}

var Export = worker.Kind[struct{}]{Name: "export"}

func (app *App) export(ctx context.Context, job worker.Job[struct{}]) error {
	exportID, err := ledger.External(ctx, "start", func(ctx context.Context, call ledger.Call) (string, error) {
		return app.provider.StartExport(ctx, call.IdempotencyKey)
	})
	if err != nil {
		return err
	}
	ready, err := app.provider.ExportReady(ctx, exportID)
	if err != nil || ready {
		return err
	}
	if job.StartedAt.Sub(job.CreatedAt) > 24*time.Hour {
		return retry.Permanent(errors.New("the export is not ready after a day"))
	}
	return worker.Snooze(time.Minute)
}

type Statement struct {
	Account int64
	Until   time.Time
}

var (
	CloseMonth    = worker.Kind[struct{}]{Name: "close_month"}
	SendStatement = worker.Kind[Statement]{Name: "send_statement"}
)

func registerStatements(w *worker.Worker) {
	worker.Schedule(w, CloseMonth, worker.Recurring{Spec: "@monthly", CatchUp: 1}, struct{}{})
	worker.Handle(w, CloseMonth, func(ctx context.Context, job worker.Job[struct{}]) error {
		return ledger.Once(ctx, "enqueue", func(ctx context.Context, tx pgx.Tx) error {
			rows, _ := tx.Query(ctx, "SELECT id, $1::timestamptz FROM accounts", job.TickAt)
			statements, err := pgx.CollectRows(rows, pgx.RowToStructByPos[Statement])
			if err != nil {
				return err
			}
			_, err = SendStatement.EnqueueMany(ctx, tx, statements)
			return err
		})
	})
}

type Chunk struct{ AfterID int64 }

var GrantBonus = worker.Kind[Chunk]{Name: "grant_bonus"}

func grantBonus(ctx context.Context, job worker.Job[Chunk]) error {
	return ledger.Once(ctx, "chunk", func(ctx context.Context, tx pgx.Tx) error {
		var lastID *int64
		err := tx.QueryRow(ctx, `
			WITH updated AS (
				UPDATE accounts SET cents = cents + 500
				WHERE id IN (SELECT id FROM accounts WHERE id > $1 ORDER BY id LIMIT 1000)
				RETURNING id)
			SELECT max(id) FROM updated`, job.Args.AfterID).Scan(&lastID)
		if err != nil || lastID == nil {
			return err
		}
		_, err = GrantBonus.Enqueue(ctx, tx, Chunk{AfterID: *lastID})
		return err
	})
}

var Reindex = worker.Kind[string]{Name: "reindex"}

func documentChanged(ctx context.Context, db worker.DB, documentID string) error {
	_, err := Reindex.Enqueue(ctx, db, documentID, worker.Debounce(documentID), worker.Delay(30*time.Second))
	return err
}

var Remind = worker.Kind[string]{Name: "remind"}

func issueInvoice(ctx context.Context, tx pgx.Tx, id string) error {
	reminder, err := Remind.Enqueue(ctx, tx, id, worker.Delay(14*24*time.Hour))
	if err != nil {
		return err
	}
	_, err = tx.Exec(ctx, "INSERT INTO invoices (id, reminder_job) VALUES ($1, $2)", id, reminder.ID)
	return err
}

func markPaid(ctx context.Context, tx pgx.Tx, id string) error {
	var reminder int64
	err := tx.QueryRow(ctx, "UPDATE invoices SET paid = true WHERE id = $1 RETURNING reminder_job", id).Scan(&reminder)
	if err != nil {
		return err
	}
	err = admin.Cancel(ctx, tx, reminder, "the invoice was paid")
	if errors.Is(err, admin.ErrWrongState) || errors.Is(err, admin.ErrNotFound) {
		return nil // The reminder has already ended, and may have been pruned.
	}
	return err
}
