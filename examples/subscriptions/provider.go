package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"sync"
)

// Reply is the provider's answer, and the body of its webhooks. A decline is an answer, not an error.
type Reply struct {
	Sale  string
	OK    bool
	Cents int64
}

type request struct {
	Action, IdempotencyKey string
	Sale                   Sale
	// Worker tells the stage whom to strike.
	Worker int
}

var errRefused = errors.New("the provider refused the request")

// Client calls the provider.
type Client struct {
	URL    string
	Worker int
}

// Do has the provider act once for each idempotency key.
func (c Client) Do(ctx context.Context, action, idempotencyKey string, sale Sale) (reply Reply, err error) {
	body, err := post(ctx, c.URL, request{action, idempotencyKey, sale, c.Worker})
	if err == nil {
		err = json.Unmarshal(body, &reply)
	}
	return reply, err
}

func post[T any](ctx context.Context, url string, v T) ([]byte, error) {
	body, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	switch resp.StatusCode {
	case http.StatusOK:
		var reply bytes.Buffer
		_, err = reply.ReadFrom(resp.Body)
		return reply.Bytes(), err
	case http.StatusUnprocessableEntity:
		return nil, errRefused
	}
	return nil, fmt.Errorf("the reply is %s", resp.Status)
}

// record is what the provider has done for one sale.
type record struct {
	actions []string
	cents   int64
}

// provider is a stand-in for a payment and shipping service, which plays out each sale's story.
type provider struct {
	sales      map[string]planned
	webhookURL string
	// acted is called between acting on a request and replying to it.
	acted func(request)

	mu      sync.Mutex
	replies map[string]Reply
	records map[string]record
	outbox  []Reply
}

func (p *provider) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var req request
	if err := json.NewDecoder(r.Body).Decode(&req); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	story := p.sales[req.Sale.ID].story
	if story == nil || story == accountClosed || story == undeliverable && req.Action == "ship" {
		w.WriteHeader(http.StatusUnprocessableEntity)
		return
	}
	reply := p.act(req, story)
	if story == webhookEarly { // before the job can have begun to wait
		if _, err := post(r.Context(), p.webhookURL, reply); err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
	}
	p.acted(req)
	if req.Action == "debit" {
		reply = Reply{Sale: reply.Sale} // the outcome is for the webhook to tell
	}
	_ = json.NewEncoder(w).Encode(reply) // the worker may be gone
}

func (p *provider) act(req request, story *story) Reply {
	p.mu.Lock()
	defer p.mu.Unlock()
	if reply, seen := p.replies[req.IdempotencyKey]; seen {
		return reply
	}
	rec, action := p.records[req.Sale.ID], req.Action
	reply := Reply{Sale: req.Sale.ID, OK: story != debitBounces, Cents: req.Sale.Cents}
	switch {
	case story == paysByCheque, story == neverPays, story == cardDeclined, story == paysSecondTry && len(rec.actions) == 0:
		action, reply.OK = "decline", false
	case action == "charge", action == "debit" && reply.OK:
		rec.cents += reply.Cents
	case action == "refund":
		rec.cents -= reply.Cents
	}
	switch story {
	case webhookTwice:
		p.outbox = append(p.outbox, reply, reply)
	case debitBounces:
		p.outbox = append(p.outbox, reply)
	}
	rec.actions = append(rec.actions, action)
	p.records[req.Sale.ID], p.replies[req.IdempotencyKey] = rec, reply
	return reply
}

// deliver sends the webhooks that have built up.
func (p *provider) deliver(ctx context.Context) error {
	p.mu.Lock()
	due := p.outbox
	p.outbox = nil
	p.mu.Unlock()
	for _, outcome := range due {
		if _, err := post(ctx, p.webhookURL, outcome); err != nil {
			return fmt.Errorf("deliver a webhook: %w", err)
		}
	}
	return nil
}

func (p *provider) statement() map[string]record {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.records)
}
