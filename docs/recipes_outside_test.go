package docs_test

// This file holds the code that outside-jobs.md shows, and the recipes that need no job.
// recipes_outside_run_test.go runs it.

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
)

func debit(ctx context.Context, db *sql.DB, invoice Invoice, account int64) error {
	return ledger.OnceSQL(ctx, db, "debit", func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "UPDATE accounts SET cents = cents - $1 WHERE id = $2", invoice.Cents, account)
		return err
	}, ledger.Scope("invoice:"+invoice.ID))
}

// API holds what the HTTP handlers depend on.
type API struct {
	pool     *pgxpool.Pool
	provider Provider
	// account returns the id of the authenticated account, or "".
	account func(*http.Request) string
	// signed reports whether a webhook comes from the provider.
	signed func(http.Header, []byte) bool
}

func (api *API) routes(mux *http.ServeMux) error {
	idempotent, err := idempotency.New(api.pool, idempotency.Config{Caller: api.account, Required: true})
	if err != nil {
		return err
	}
	mux.Handle("POST /payments", idempotent(http.HandlerFunc(api.pay)))
	mux.HandleFunc("POST /webhooks", api.receive)
	return nil
}

func (api *API) pay(w http.ResponseWriter, r *http.Request) {
	var invoice Invoice
	if err := json.NewDecoder(r.Body).Decode(&invoice); err != nil || invoice.ID == "" || invoice.Cents <= 0 {
		http.Error(w, "the body must be an invoice", http.StatusBadRequest)
		return
	}
	chargeID, err := ledger.External(r.Context(), "charge", func(ctx context.Context, call ledger.Call) (string, error) {
		return api.provider.Charge(ctx, call.IdempotencyKey, invoice.Cents)
	}, ledger.ResendWithin(23*time.Hour))
	if err == nil {
		err = ledger.Once(r.Context(), "record", func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO payments VALUES ($1, $2)", invoice.ID, chargeID)
			return err
		})
	}
	if err != nil {
		slog.ErrorContext(r.Context(), "the payment failed", "error", err)
		http.Error(w, "retry with the same Idempotency-Key", http.StatusInternalServerError)
		return
	}
	w.WriteHeader(http.StatusCreated)
	_ = json.NewEncoder(w).Encode(map[string]string{"charge": chargeID})
}

func creditEvent(ctx context.Context, pool *pgxpool.Pool, body []byte) error {
	var event Deposit
	if err := json.Unmarshal(body, &event); err != nil || event.EventID == "" {
		return retry.Permanent(errors.New("the body is not an event with an id"))
	}
	ctx = ledger.With(ctx, pool)
	return ledger.Once(ctx, "apply", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "UPDATE accounts SET cents = cents + $1 WHERE id = $2", event.Cents, event.Account)
		return err
	}, ledger.Scope("event:"+event.EventID), ledger.Fingerprint(event))
}

func (api *API) receive(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
	if err != nil || !api.signed(r.Header, body) {
		http.Error(w, "bad signature", http.StatusForbidden)
		return
	}
	switch err := creditEvent(r.Context(), api.pool, body); {
	case err == nil:
		w.WriteHeader(http.StatusNoContent)
	case retry.IsPermanent(err):
		slog.ErrorContext(r.Context(), "an event was refused", "error", err)
		http.Error(w, "bad event", http.StatusBadRequest)
	default:
		slog.WarnContext(r.Context(), "an event was not applied", "error", err)
		http.Error(w, "deliver it again", http.StatusInternalServerError)
	}
}

// Message stands for one delivery from a broker's client.
type Message interface {
	Body() []byte
	Ack() error
	Redeliver(cause error) error
	DeadLetter(cause error) error
}

func consume(ctx context.Context, pool *pgxpool.Pool, msg Message) error {
	switch err := creditEvent(ctx, pool, msg.Body()); {
	case err == nil:
		return msg.Ack()
	case retry.IsPermanent(err):
		return msg.DeadLetter(err)
	default:
		return msg.Redeliver(err)
	}
}
