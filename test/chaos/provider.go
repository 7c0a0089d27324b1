//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
)

// provider stands for a payment service, which honours idempotency keys, and for a mail server,
// which does not. Now and then it refuses a request, or hangs up before or after acting on it.
type provider struct {
	mu     sync.Mutex
	rng    *rand.Rand
	log    []check.Send
	byKey  map[string]int64 // receipts of charges
	byRef  map[int64]int64  // the latest receipt of each call
	voided map[string]bool
}

func newProvider(rng *rand.Rand) *provider {
	return &provider{rng: rng, byKey: map[string]int64{}, byRef: map[int64]int64{}, voided: map[string]bool{}}
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var s check.Send
	if err := json.NewDecoder(r.Body).Decode(&s); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	switch answer := p.take(&s); {
	case !answer:
		panic(http.ErrAbortHandler)
	case s.Refused:
		w.WriteHeader(http.StatusTooManyRequests)
	default:
		_ = json.NewEncoder(w).Encode(s.Receipt) // a failure leaves the caller in doubt, as it should
	}
}

// take acts on a request, logs it, and says whether to answer.
func (p *provider) take(s *check.Send) (answer bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	s.Arrived = time.Now()
	defer func() { p.log = append(p.log, *s) }()
	luck := p.rng.IntN(100)
	if s.Refused = luck < 2 || p.voided[s.Key]; s.Refused || luck < 4 {
		return s.Refused
	}
	if s.Receipt = p.byKey[s.Key]; s.Receipt == 0 {
		s.Receipt = int64(len(p.log) + 1)
	}
	if s.Kind != check.Mail {
		p.byKey[s.Key] = s.Receipt
	}
	p.byRef[s.Ref] = s.Receipt
	return luck >= 7
}

// inquire returns the call's receipt, or zero if it has not happened. With void set, zero is
// final: a request under that key which is still on its way will be refused.
func (p *provider) inquire(ref int64, key string, void bool) int64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.byRef[ref] == 0 && void {
		p.voided[key] = true
	}
	return p.byRef[ref]
}

// mailedSince reports whether a mail with a Ref up to ref was begun, and has gone out, since then.
func (p *provider) mailedSince(then time.Time, ref int64) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := len(p.log) - 1; i >= 0 && p.log[i].Arrived.After(then); i-- {
		if s := p.log[i]; s.Kind == check.Mail && s.Ref <= ref && s.Receipt != 0 && s.Began.After(then) {
			return true
		}
	}
	return false
}

// records returns the log and the keys that were voided.
func (p *provider) records() ([]check.Send, map[string]bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.log, p.voided
}

var errRefused = errors.New("the provider refused the request")

// send makes one request. It sets no Idempotency-Key header, which would let net/http repeat it.
func send(ctx context.Context, url string, s check.Send) (receipt int64, err error) {
	body, err := json.Marshal(s)
	if err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return 0, err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusTooManyRequests {
		return 0, errRefused
	}
	err = json.NewDecoder(response.Body).Decode(&receipt)
	return receipt, err
}
