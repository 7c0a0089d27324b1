package standin_test

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stripe/stripe-go/v85"

	"github.com/fencepost-go/fencepost/examples/billing/standin"
)

func start(t *testing.T, opts standin.Options) *standin.Server {
	s := standin.Start(opts)
	t.Cleanup(s.Close)
	return s
}

// charge describes the reply to one request. It uses a new connection, on which
// net/http resends nothing.
func charge(t *testing.T, s *standin.Server, key, card string, cents int64) string {
	params := &stripe.PaymentIntentCreateParams{
		Amount: &cents, Currency: new("usd"), Customer: new("cus_1"), PaymentMethod: &card, Confirm: new(true),
	}
	params.SetIdempotencyKey(key)
	intent, err := standin.Client(s.URL).V1PaymentIntents.Create(t.Context(), params)
	var words []string
	var response *stripe.APIResponse
	if e, ok := errors.AsType[*stripe.Error](err); ok {
		words, response = []string{strconv.Itoa(e.HTTPStatusCode), string(e.Type), string(e.Code)}, e.LastResponse
	} else if err != nil {
		return "no reply"
	} else {
		words, response = []string{intent.ID}, intent.LastResponse
	}
	if response.Header.Get("Idempotent-Replayed") == "true" {
		words = append(words, "replayed")
	}
	if after := response.Header.Get("Retry-After"); after != "" {
		words = append(words, "after", after)
	}
	return strings.Join(strings.Fields(strings.Join(words, " ")), " ")
}

func TestIdempotencyRules(t *testing.T) {
	t.Parallel()
	const good, declined = standin.GoodCard, standin.DeclinedCard
	type step struct {
		wait      time.Duration
		key, card string
		cents     int64
		want      string
	}
	for name, c := range map[string]struct {
		first   standin.Fault
		intents int
		steps   []step
	}{
		"a success is replayed": {standin.None, 2, []step{
			{0, "a", good, 100, "pi_000001"}, {0, "a", good, 100, "pi_000001 replayed"}, {0, "b", good, 100, "pi_000002"}}},
		"other parameters are refused": {standin.None, 1, []step{
			{0, "a", good, 100, "pi_000001"}, {0, "a", good, 101, "400 idempotency_error"}, {0, "a", good, 100, "pi_000001 replayed"}}},
		"a decline is replayed": {standin.None, 1, []step{
			{0, "a", declined, 100, "402 card_error card_declined"}, {0, "a", declined, 100, "402 card_error card_declined replayed"}}},
		"a 500 is replayed although it charged": {standin.FailAfterCharge, 1, []step{
			{0, "a", good, 100, "500 api_error"}, {0, "a", good, 100, "500 api_error replayed"}}},
		"a 500 is replayed although it did not charge": {standin.FailBeforeCharge, 0, []step{
			{0, "a", good, 100, "500 api_error"}, {0, "a", good, 100, "500 api_error replayed"}}},
		"a 429 is not stored": {standin.RateLimit, 1, []step{
			{0, "a", good, 100, "429 invalid_request_error rate_limit after 1"}, {0, "a", good, 100, "pi_000001"}}},
		"a failed validation is not stored": {standin.None, 1, []step{
			{0, "a", good, -1, "400 invalid_request_error"}, {0, "a", good, 100, "pi_000001"}}},
		"a dropped reply is stored": {standin.DropReply, 1, []step{
			{0, "a", good, 100, "no reply"}, {0, "a", good, 100, "pi_000001 replayed"}}},
		"a key is forgotten after a day": {standin.None, 2, []step{
			{0, "a", good, 100, "pi_000001"}, {23 * time.Hour, "a", good, 100, "pi_000001 replayed"}, {time.Hour, "a", good, 100, "pi_000002"}}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t, standin.Options{Script: func(_ string, n int) standin.Fault {
				if n == 1 {
					return c.first
				}
				return standin.None
			}})
			for i, step := range c.steps {
				s.Advance(step.wait)
				if got := charge(t, s, step.key, step.card, step.cents); got != step.want {
					t.Errorf("request %d: got %q, want %q", i+1, got, step.want)
				}
			}
			if got := len(s.Intents()); got != c.intents {
				t.Errorf("the provider has %d intents, want %d", got, c.intents)
			}
		})
	}
}

func TestAKeyInUseIsAConflictThatIsNotStored(t *testing.T) {
	t.Parallel()
	var s *standin.Server
	rival := make(chan string, 1)
	s = start(t, standin.Options{Executing: func() { rival <- charge(t, s, "a", standin.GoodCard, 100) }})
	if got := charge(t, s, "a", standin.GoodCard, 100); got != "pi_000001" {
		t.Fatalf("the first request got %q", got)
	}
	if got := <-rival; got != "409 invalid_request_error idempotency_key_in_use" {
		t.Errorf("the concurrent request got %q", got)
	}
	if got := charge(t, s, "a", standin.GoodCard, 100); got != "pi_000001 replayed" {
		t.Errorf("the later request got %q", got)
	}
}

func TestListPagesThroughOneCustomer(t *testing.T) {
	t.Parallel()
	s := start(t, standin.Options{})
	for i := range 12 {
		charge(t, s, strconv.Itoa(i), standin.GoodCard, 100)
	}
	for customer, want := range map[string]int{"cus_1": 12, "cus_2": 0} {
		seen := map[string]bool{}
		list := standin.Client(s.URL).V1PaymentIntents.List(t.Context(), &stripe.PaymentIntentListParams{Customer: &customer})
		for intent, err := range list.All(t.Context()) {
			if err != nil || seen[intent.ID] {
				t.Fatalf("listed %v, with error %v", intent, err)
			}
			seen[intent.ID] = true
		}
		if len(seen) != want {
			t.Errorf("%s has %d intents, want %d", customer, len(seen), want)
		}
	}
}
