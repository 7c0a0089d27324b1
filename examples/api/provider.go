package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync"
)

// payout is money that the provider sent to a customer.
type payout struct {
	ID string `json:"id"`
	refundRequest
}

// provider stands in for a payment provider. It pays once for each idempotency key.
type provider struct {
	mu    sync.Mutex
	byKey map[string]payout
	// resent counts the requests whose key it had seen before.
	resent int
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req refundRequest
	if err := json.NewDecoder(r.Body).Decode(&req); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	key := r.Header.Get("Idempotency-Key")
	if _, seen := p.byKey[key]; seen {
		p.resent++
	} else {
		p.byKey[key] = payout{fmt.Sprint("po_", len(p.byKey)+1), req}
	}
	_ = json.NewEncoder(w).Encode(p.byKey[key])
}

func (p *provider) records() (_ []payout, resent int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Collect(maps.Values(p.byKey)), p.resent
}

// providerClient is how a server calls the provider.
type providerClient struct {
	url    string
	client *http.Client
}

func (c providerClient) payOut(ctx context.Context, idempotencyKey string, refund refundRequest) (id string, _ error) {
	body, err := json.Marshal(refund)
	if err != nil {
		return "", err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, c.url, bytes.NewReader(body))
	if err != nil {
		return "", err
	}
	req.Header.Set("Idempotency-Key", idempotencyKey)
	resp, err := c.client.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("the provider answered %s", resp.Status)
	}
	var paid payout
	err = json.NewDecoder(resp.Body).Decode(&paid)
	return paid.ID, err
}
