package main

// This file is the part to copy. Nothing in it knows about the stand-in or the
// staged faults.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stripe/stripe-go/v85"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// Invoice is what to collect, and from whom.
type Invoice struct {
	ID            string `json:"id"`
	Customer      string `json:"customer"`
	PaymentMethod string `json:"payment_method"`
	Cents         int64  `json:"cents"`
	Currency      string `json:"currency"`
}

// Payment is the provider's final answer. A decline is an answer, not an error.
type Payment struct {
	ID       string `json:"id"`
	Declined string `json:"declined,omitempty"`
	// KeySpent means that the provider has stored a refusal under the idempotency
	// key. Nothing was charged, and nothing will be under that key.
	KeySpent bool `json:"key_spent,omitempty"`
}

var (
	// Charge has attempts enough to outlast resendWindow at the default delays.
	Charge = worker.Kind[Invoice]{Name: "charge", Queue: "billing", MaxAttempts: 50}
	// Receipt is enqueued when a payment is booked.
	Receipt = worker.Kind[Invoice]{Name: "receipt", Queue: "receipts"}
)

// resendWindow ends before Stripe may forget a key, at 24 hours. A request sent
// after that could charge again, so the job stops and waits for an operator.
const resendWindow = 23 * time.Hour

// Biller collects invoices.
type Biller struct{ Stripe *stripe.Client }

// Charge takes the money and books it. The scope makes both keys hold for the
// invoice, whichever job uses them. To try a declined or refused invoice on another card,
// give the new payment its own keys, such as "charge-2" and "book-2".
func (b Biller) Charge(ctx context.Context, job worker.Job[Invoice]) error {
	inv := job.Args
	scope := ledger.Scope("invoice:" + inv.ID)

	charge := func(key string) (Payment, error) {
		return ledger.External(ctx, key, func(ctx context.Context, call ledger.Call) (Payment, error) {
			return b.pay(ctx, call, inv)
		}, scope, ledger.Fingerprint(inv), ledger.ResendWithin(resendWindow))
	}
	payment, err := charge("charge")
	// Stripe replays a 400 even after its cause is fixed, so a retry of the dead job
	// needs a new idempotency key. Each ledger key has its own, and the ledger
	// remembers which are spent, so every job for the invoice arrives at the same one.
	for n := 1; err == nil && payment.KeySpent; n++ {
		payment, err = charge(fmt.Sprintf("charge/retry-%d", n))
	}
	if err != nil {
		return err
	}
	return ledger.Once(ctx, "book", func(ctx context.Context, tx pgx.Tx) error {
		return book(ctx, tx, inv, payment)
	}, scope)
}

func book(ctx context.Context, tx pgx.Tx, inv Invoice, p Payment) error {
	if p.Declined != "" {
		_, err := tx.Exec(ctx, "UPDATE invoices SET status = 'declined', decline_code = $2 WHERE id = $1", inv.ID, p.Declined)
		return err
	}
	if _, err := tx.Exec(ctx, "UPDATE invoices SET status = 'paid' WHERE id = $1", inv.ID); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, "INSERT INTO payments (invoice_id, provider_id, cents) VALUES ($1, $2, $3)", inv.ID, p.ID, inv.Cents); err != nil {
		return err
	}
	_, err := Receipt.Enqueue(ctx, tx, inv)
	return err
}

// Receipt files a receipt. To mail it, see examples/email.
func (Biller) Receipt(ctx context.Context, job worker.Job[Invoice]) error {
	return ledger.Once(ctx, "file", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO receipts (invoice_id) VALUES ($1)", job.Args.ID)
		return err
	})
}

// pay makes one try at the charge.
func (b Biller) pay(ctx context.Context, call ledger.Call, inv Invoice) (Payment, error) {
	// Ask first: Stripe replays a 500 under its key even if the card was charged.
	// This lists rather than searches, because search results lag behind writes.
	if call.InDoubt {
		list := b.Stripe.V1PaymentIntents.List(ctx, &stripe.PaymentIntentListParams{Customer: &inv.Customer})
		for intent, err := range list.All(ctx) {
			if err != nil {
				return Payment{}, fmt.Errorf("look for an earlier charge: %w", err)
			}
			if intent.Metadata["idempotency_key"] == call.IdempotencyKey {
				return settled(intent)
			}
		}
	}

	// Every try must send the same parameters, so no time or attempt number goes here.
	params := &stripe.PaymentIntentCreateParams{
		Amount: &inv.Cents, Currency: &inv.Currency, Customer: &inv.Customer, PaymentMethod: &inv.PaymentMethod,
		PaymentMethodTypes: []*string{new("card")}, Confirm: new(true), OffSession: new(true),
		Metadata: map[string]string{"invoice": inv.ID, "idempotency_key": call.IdempotencyKey},
	}
	params.SetIdempotencyKey(call.IdempotencyKey)
	intent, err := b.Stripe.V1PaymentIntents.Create(ctx, params)
	if reply, ok := errors.AsType[*stripe.Error](err); ok {
		return refused(call, reply)
	}
	if err != nil {
		return Payment{}, err // no reply, so the call is in doubt
	}
	return settled(intent)
}

// settled reads a PaymentIntent. One that is still under way is an error, which
// keeps the call in doubt, so that the next attempt looks again.
func settled(intent *stripe.PaymentIntent) (Payment, error) {
	switch {
	case intent.Status == stripe.PaymentIntentStatusSucceeded:
		return Payment{ID: intent.ID}, nil
	case intent.Status == stripe.PaymentIntentStatusCanceled:
		return Payment{ID: intent.ID, Declined: "canceled"}, nil
	case intent.Status == stripe.PaymentIntentStatusRequiresPaymentMethod && intent.LastPaymentError != nil:
		return Payment{ID: intent.ID, Declined: declineCode(intent.LastPaymentError)}, nil
	}
	return Payment{}, fmt.Errorf("payment %s is not final: its status is %s", intent.ID, intent.Status)
}

// refused reads an error reply.
func refused(call ledger.Call, reply *stripe.Error) (Payment, error) {
	status, header := reply.HTTPStatusCode, reply.LastResponse.Header
	replayed := header.Get("Idempotent-Replayed") == "true"
	// The text of reply itself is all of its JSON, client secret included.
	err := fmt.Errorf("stripe answered %d %s: %s", status, cmp.Or(string(reply.Code), string(reply.Type)), reply.Msg)

	switch {
	case reply.Type == stripe.ErrorTypeCard:
		payment := Payment{Declined: declineCode(reply)}
		if reply.PaymentIntent != nil {
			payment.ID = reply.PaymentIntent.ID
		}
		return payment, nil
	case status >= 500 && call.InDoubt && replayed,
		status == http.StatusBadRequest && reply.Type == stripe.ErrorTypeIdempotency:
		// This key will get no other answer, and Stripe may yet complete a charge
		// that failed with a 500. Only an operator or a webhook can settle it.
		return Payment{}, fmt.Errorf("%w: %w", ledger.ErrInDoubt, err)
	case status < 500 && replayed:
		return Payment{KeySpent: true}, nil
	case (status == http.StatusBadRequest || status == http.StatusNotFound) && reply.Code != stripe.ErrorCodeRateLimit:
		return Payment{}, retry.Permanent(ledger.NotApplied(err))
	}
	// Not even a 429 is NotApplied. Both stripe-go and net/http resend a request
	// whose reply was lost, so the one that was refused may not have been the first.
	if wait, ok := retry.ParseAfter(header.Get("Retry-After"), time.Now()); ok {
		err = retry.After(err, wait)
	}
	return Payment{}, err
}

func declineCode(e *stripe.Error) string {
	return cmp.Or(string(e.DeclineCode), string(e.Code), "declined")
}
