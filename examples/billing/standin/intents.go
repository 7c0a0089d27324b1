package standin

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// The payment methods that the stand-in knows.
const (
	GoodCard     = "pm_card_visa"
	DeclinedCard = "pm_card_insufficient_funds"
)

const pageSize = 10

// Intent is a PaymentIntent, as far as the stand-in models one.
type Intent struct {
	ID            string            `json:"id"`
	Object        string            `json:"object"`
	Amount        int64             `json:"amount"`
	Currency      string            `json:"currency"`
	Customer      string            `json:"customer"`
	PaymentMethod string            `json:"payment_method"`
	Status        string            `json:"status"`
	Metadata      map[string]string `json:"metadata"`
	LastError     *apiError         `json:"last_payment_error,omitempty"`
}

// Charged reports whether the money was taken.
func (i Intent) Charged() bool { return i.Status == "succeeded" }

// Intents returns every PaymentIntent, oldest first.
func (s *Server) Intents() []Intent {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.intents)
}

func parseIntent(form url.Values) (Intent, *reply) {
	intent := Intent{
		Object: "payment_intent", Currency: form.Get("currency"), Customer: form.Get("customer"),
		PaymentMethod: form.Get("payment_method"), Metadata: map[string]string{},
	}
	for field := range form {
		if name, ok := strings.CutPrefix(field, "metadata["); ok {
			intent.Metadata[strings.TrimSuffix(name, "]")] = form.Get(field)
		}
	}
	var err error
	switch intent.Amount, err = strconv.ParseInt(form.Get("amount"), 10, 64); {
	case err != nil || intent.Amount <= 0:
		return intent, new(invalid("amount", "The amount must be a positive integer."))
	case intent.Currency == "":
		return intent, new(invalid("currency", "The currency is missing."))
	case intent.PaymentMethod != GoodCard && intent.PaymentMethod != DeclinedCard:
		return intent, new(invalid("payment_method", "There is no such payment method."))
	case form.Get("confirm") != "true":
		return intent, new(invalid("confirm", "The stand-in only creates confirmed PaymentIntents."))
	}
	return intent, nil
}

// execute moves the money.
func (s *Server) execute(intent Intent, fault Fault) reply {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fault == Refuse {
		s.stats.Struck[fault]++
		return invalid("", "The account cannot take payments at present.")
	}
	intent.ID, intent.Status = fmt.Sprintf("pi_%06d", len(s.intents)+1), "succeeded"
	if intent.PaymentMethod == DeclinedCard {
		intent.Status = "requires_payment_method"
		intent.LastError = &apiError{Type: "card_error", Code: "card_declined", DeclineCode: "insufficient_funds", Message: "The card was declined."}
	}
	if fault != FailBeforeCharge {
		s.intents = append(s.intents, intent)
	}
	switch {
	case fault == FailBeforeCharge || fault == FailAfterCharge:
		s.stats.Struck[fault]++
		return failure(http.StatusInternalServerError, apiError{Type: "api_error", Message: "The provider failed."})
	case intent.LastError != nil:
		decline := *intent.LastError
		decline.Intent = &intent
		return failure(http.StatusPaymentRequired, decline)
	}
	return encode(http.StatusOK, intent)
}

// list returns a page of a customer's PaymentIntents, newest first.
func (s *Server) list(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	s.stats.Lookups++
	s.mu.Unlock()
	customer, after := r.FormValue("customer"), r.FormValue("starting_after")
	found := slices.DeleteFunc(s.Intents(), func(i Intent) bool { return customer != "" && i.Customer != customer })
	slices.Reverse(found)
	found = found[slices.IndexFunc(found, func(i Intent) bool { return i.ID == after })+1:]
	encode(http.StatusOK, struct {
		Object  string   `json:"object"`
		Data    []Intent `json:"data"`
		HasMore bool     `json:"has_more"`
	}{"list", append([]Intent{}, found[:min(len(found), pageSize)]...), len(found) > pageSize}).write(w)
}

type apiError struct {
	Type        string  `json:"type"`
	Code        string  `json:"code,omitempty"`
	DeclineCode string  `json:"decline_code,omitempty"`
	Param       string  `json:"param,omitempty"`
	Message     string  `json:"message"`
	Intent      *Intent `json:"payment_intent,omitempty"`
}

func failure(status int, e apiError) reply {
	return encode(status, map[string]apiError{"error": e})
}

func invalid(param, message string) reply {
	return failure(http.StatusBadRequest, apiError{Type: "invalid_request_error", Param: param, Message: message})
}
