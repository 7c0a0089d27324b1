package main

// This file is the application, and the part to copy.

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"gorm.io/gorm"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/ledger"
)

// webhookTimeout bounds a deposit's transaction, and so how long a frozen server holds its event.
const webhookTimeout = 5 * time.Second

type server struct {
	pool     *pgxpool.Pool
	db       *gorm.DB
	sqlDB    *sql.DB
	provider providerClient
	// accounts maps each API token to its account.
	accounts      map[string]string
	webhookSecret string
}

func (s *server) routes() (*http.ServeMux, error) {
	idempotent, err := idempotency.New(s.pool, idempotency.Config{Caller: s.account, Required: true})
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.Handle("POST /refunds", s.authenticate(idempotent(http.HandlerFunc(s.refund))))
	mux.HandleFunc("POST /webhooks", s.webhook)
	return mux, nil
}

// authenticate goes before the idempotency middleware, because a replay does not reach the handler.
func (s *server) authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.account(r) == "" {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "the token is unknown", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *server) account(r *http.Request) string {
	return s.accounts[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
}

type refundRequest struct {
	Order string `json:"order"`
	Cents int64  `json:"cents"`
}

var errNoFunds = errors.New("the balance is too low")

func (s *server) refund(w http.ResponseWriter, r *http.Request) {
	var req refundRequest
	if err := json.NewDecoder(r.Body).Decode(&req); err != nil || req.Order == "" || req.Cents <= 0 {
		http.Error(w, "the body must be JSON with an order and cents above 0", http.StatusBadRequest)
		return
	}
	receipt, err := s.payBack(r.Context(), Refund{Account: s.account(r), Order: req.Order, Cents: req.Cents})
	switch {
	case errors.Is(err, errNoFunds):
		http.Error(w, err.Error(), http.StatusPaymentRequired) // final, so it is stored
	case err != nil:
		tryAgain(w, r, err)
	default:
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusCreated)
		_ = json.NewEncoder(w).Encode(receipt)
	}
}

// payBack has three steps. They name no scope, so they belong to the request's
// Idempotency-Key, and a retry on any server goes on after the last one that finished.
func (s *server) payBack(ctx context.Context, refund Refund) (Receipt, error) {
	refundID, err := ledger.OnceValueSQL(ctx, s.sqlDB, "debit", func(ctx context.Context, sqlTx *sql.Tx) (int64, error) {
		// The balance is checked inside the step. Outside, a retry would find its own debit, and might refuse.
		tx := inTx(ctx, s.db, sqlTx)
		debit := tx.Model(&Account{ID: refund.Account}).Where("cents >= ?", refund.Cents).Update("cents", gorm.Expr("cents - ?", refund.Cents))
		if debit.Error != nil {
			return 0, debit.Error
		}
		if debit.RowsAffected == 0 {
			return 0, errNoFunds
		}
		err := tx.Create(&refund).Error
		return refund.ID, err
	})
	if err != nil {
		return Receipt{}, err
	}

	payout, err := ledger.External(ctx, "pay out", func(ctx context.Context, call ledger.Call) (string, error) {
		return s.provider.payOut(ctx, call.IdempotencyKey, refundRequest{refund.Order, refund.Cents})
	}, ledger.ResendWithin(23*time.Hour))
	if err != nil {
		return Receipt{}, err
	}

	receipt := Receipt{RefundID: refundID, Payout: payout}
	err = ledger.OnceSQL(ctx, s.sqlDB, "receipt", func(ctx context.Context, sqlTx *sql.Tx) error {
		return inTx(ctx, s.db, sqlTx).Create(&receipt).Error
	})
	return receipt, err
}

// webhook needs no middleware: the provider sends no Idempotency-Key, and the event's id is the scope.
func (s *server) webhook(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 64<<10))
	if err != nil || !hmac.Equal([]byte(r.Header.Get("Signature")), []byte(sign(s.webhookSecret, body))) {
		http.Error(w, "the signature does not match", http.StatusForbidden)
		return
	}
	var deposit Deposit
	if err := json.Unmarshal(body, &deposit); err != nil || deposit.Event == "" || deposit.Cents <= 0 {
		http.Error(w, "the body must be JSON with an event, an account and cents above 0", http.StatusBadRequest)
		return
	}

	ctx := ledger.With(r.Context(), s.pool, ledger.Timeout(webhookTimeout))
	err = ledger.OnceSQL(ctx, s.sqlDB, "credit", func(ctx context.Context, sqlTx *sql.Tx) error {
		tx := inTx(ctx, s.db, sqlTx)
		credit := tx.Model(&Account{}).Where("id = ?", deposit.Account).Update("cents", gorm.Expr("cents + ?", deposit.Cents))
		if credit.Error != nil {
			return credit.Error
		}
		if credit.RowsAffected == 0 {
			return gorm.ErrRecordNotFound
		}
		return tx.Create(&deposit).Error
	}, ledger.Scope("event:"+deposit.Event), ledger.Fingerprint(deposit))
	switch {
	case errors.Is(err, gorm.ErrRecordNotFound):
		http.Error(w, "there is no such account", http.StatusNotFound)
	case errors.Is(err, ledger.ErrMismatch):
		http.Error(w, "this event was first delivered with other fields", http.StatusUnprocessableEntity)
	case err != nil:
		tryAgain(w, r, err)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}

func sign(secret string, body []byte) string {
	mac := hmac.New(sha256.New, []byte(secret))
	mac.Write(body)
	return hex.EncodeToString(mac.Sum(nil))
}

// tryAgain answers 5xx, which the middleware never stores and a provider redelivers after.
func tryAgain(w http.ResponseWriter, r *http.Request, err error) {
	slog.ErrorContext(r.Context(), "the request failed", "path", r.URL.Path, "error", err)
	http.Error(w, "try again", http.StatusInternalServerError)
}
