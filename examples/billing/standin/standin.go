// Package standin is a local payment provider for the billing example. It is not
// Stripe. It creates and lists PaymentIntents well enough for stripe-go, and
// follows the rules that Stripe documents for idempotency keys in API v1
// (https://docs.stripe.com/api/idempotent_requests and
// https://docs.stripe.com/error-low-level):
//
//   - Once a request has begun to execute, its status and body are stored under
//     its key and replayed, even if it was declined or failed with a 400 or a 500.
//   - The same key with other parameters is a 400.
//   - A key whose first request is still executing is a 409.
//   - A 409, a 429 and a request that fails validation are not stored.
//   - A key is forgotten after 24 hours, and then starts a new request.
package standin

import (
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"

	"github.com/stripe/stripe-go/v85"
)

const (
	keyLifetime  = 24 * time.Hour
	maxKeyLength = 255
	maxBodyBytes = 1 << 20
)

// Fault is something that goes wrong with a request to create a PaymentIntent.
type Fault string

// The faults. The 400 and the two 500s strike only a request that executes, not a replay.
const (
	None             Fault = ""
	RateLimit        Fault = "429 with Retry-After"
	DropReply        Fault = "reply dropped"
	Refuse           Fault = "400 after validation"
	FailAfterCharge  Fault = "500 after charging"
	FailBeforeCharge Fault = "500 without charging"
)

// Options stage trouble. The zero value is a provider that behaves.
type Options struct {
	// Script picks the fault for the nth request, from 1, with this metadata["invoice"].
	Script func(invoice string, n int) Fault
	// Executing is called while a request holds its key.
	Executing func()
}

// Stats counts what the provider has seen.
type Stats struct {
	Requests, Replays, Lookups int
	Struck                     map[Fault]int
}

// Server is the provider, on a loopback port.
type Server struct {
	*httptest.Server
	opts Options

	mu       sync.Mutex
	skew     time.Duration
	keys     map[string]*keyUse
	requests map[string]int // by invoice
	intents  []Intent
	stats    Stats
}

// keyUse is the first request under a key. Its reply is nil while it executes.
type keyUse struct {
	params string
	at     time.Time
	reply  *reply
}

type reply struct {
	status   int
	body     []byte
	replayed bool
}

// Start returns a running server. Call Close when done.
func Start(opts Options) *Server {
	s := &Server{opts: opts, keys: map[string]*keyUse{}, requests: map[string]int{}, stats: Stats{Struck: map[Fault]int{}}}
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/payment_intents", s.create)
	mux.HandleFunc("GET /v1/payment_intents", s.list)
	s.Server = httptest.NewServer(http.MaxBytesHandler(mux, maxBodyBytes))
	return s
}

// Client returns a stripe-go client that talks only to the stand-in at url. It
// leaves retries to the job queue.
func Client(url string) *stripe.Client {
	return stripe.NewClient("sk_test_standin", stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL:               &url,
		EnableTelemetry:   new(false),
		MaxNetworkRetries: new(int64(0)),
		LeveledLogger:     &stripe.LeveledLogger{Level: stripe.LevelNull},
		HTTPClient:        &http.Client{Transport: &http.Transport{}, Timeout: time.Minute},
	})))
}

// Advance moves the provider's clock forward.
func (s *Server) Advance(d time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skew += d
}

// Stats returns the counts so far.
func (s *Server) Stats() Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := s.stats
	stats.Struck = maps.Clone(stats.Struck)
	return stats
}

func (s *Server) create(w http.ResponseWriter, r *http.Request) {
	if err := r.ParseForm(); err != nil {
		invalid("", err.Error()).write(w)
		return
	}
	fault := s.pick(r.PostForm.Get("metadata[invoice]"))
	if fault == RateLimit {
		s.strike(fault)
		w.Header().Set("Retry-After", "1")
		failure(http.StatusTooManyRequests, apiError{Type: "invalid_request_error", Code: "rate_limit", Message: "Too many requests."}).write(w)
		return
	}
	answer := s.answer(r, fault)
	if fault == DropReply {
		s.strike(fault)
		panic(http.ErrAbortHandler) // closes the connection with nothing sent
	}
	answer.write(w)
}

// answer is the idempotency layer.
func (s *Server) answer(r *http.Request, fault Fault) reply {
	key := r.Header.Get("Idempotency-Key")
	if len(key) > maxKeyLength {
		return invalid("", "An idempotency key has at most 255 characters.")
	}
	intent, refusal := parseIntent(r.PostForm)
	if refusal != nil {
		return *refusal
	}
	use, earlier := s.take(key, r.PostForm.Encode())
	if earlier != nil {
		return *earlier
	}
	if s.opts.Executing != nil {
		s.opts.Executing()
	}
	result := s.execute(intent, fault)
	s.mu.Lock()
	defer s.mu.Unlock()
	use.reply = &result
	return result
}

// take gives the key to this request, or returns the reply that an earlier use of it dictates.
func (s *Server) take(key, params string) (*keyUse, *reply) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now().Add(s.skew)
	switch use := s.keys[key]; {
	case key == "" || use == nil || now.Sub(use.at) >= keyLifetime:
		s.keys[key] = &keyUse{params: params, at: now}
		return s.keys[key], nil
	case use.reply == nil:
		return nil, new(failure(http.StatusConflict,
			apiError{Type: "invalid_request_error", Code: "idempotency_key_in_use", Message: "A request with this key is still executing."}))
	case use.params != params:
		return nil, new(failure(http.StatusBadRequest,
			apiError{Type: "idempotency_error", Message: "This key was first used with other parameters."}))
	default:
		s.stats.Replays++
		return nil, &reply{status: use.reply.status, body: use.reply.body, replayed: true}
	}
}

func (s *Server) pick(invoice string) Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Requests++
	s.requests[invoice]++
	if s.opts.Script == nil {
		return None
	}
	return s.opts.Script(invoice, s.requests[invoice])
}

func (s *Server) strike(fault Fault) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Struck[fault]++
}

func encode[T any](status int, body T) reply {
	data, err := json.Marshal(body)
	if err != nil {
		panic(err) // this package's own types always encode
	}
	return reply{status: status, body: data}
}

func (r reply) write(w http.ResponseWriter) {
	w.Header().Set("Content-Type", "application/json")
	if r.replayed {
		w.Header().Set("Idempotent-Replayed", "true")
	}
	w.WriteHeader(r.status)
	_, _ = w.Write(r.body) // the client may have been killed
}
