package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/retry"
)

// On a connection that was used before, net/http would resend a failed request by itself, unseen.
var httpClient = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// message is a request that its sender repeats until it has a final answer.
type message struct {
	path   string
	header http.Header
	body   []byte
}

// refundMessage chooses the Idempotency-Key once, before the first try.
func refundMessage(token string, refund refundRequest) message {
	body, _ := json.Marshal(refund)
	return message{"/refunds", http.Header{"Authorization": {"Bearer " + token}, "Idempotency-Key": {rand.Text()}}, body}
}

func webhookMessage(secret string, deposit Deposit) message {
	body, _ := json.Marshal(deposit)
	return message{"/webhooks", http.Header{"Signature": {sign(secret, body)}}, body}
}

// answer is what one try got. Its status is 0 if the connection failed.
type answer struct {
	status int
	header http.Header
	body   string
}

func (a answer) final() bool {
	return a.status != 0 && a.status != http.StatusConflict && a.status < http.StatusInternalServerError
}

func (a answer) replayed() bool { return a.header.Get("Idempotent-Replayed") == "true" }

func (a answer) String() string {
	switch {
	case a.status == 0:
		return "a broken connection"
	case a.header.Get("Content-Type") == "application/json":
		return fmt.Sprint(a.status, " ", a.body)
	}
	return fmt.Sprint(a.status, " ", http.StatusText(a.status))
}

// try sends the message once.
func (m message) try(ctx context.Context, server string) answer {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, server+m.path, bytes.NewReader(m.body))
	if err != nil {
		return answer{}
	}
	req.Header = m.header
	resp, err := httpClient.Do(req)
	if err != nil {
		return answer{}
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return answer{}
	}
	return answer{resp.StatusCode, resp.Header, strings.TrimSpace(string(body))}
}

// send repeats the message until the answer is final, and obeys Retry-After. It returns every answer.
func (m message) send(ctx context.Context, server string) (answers []answer, _ error) {
	for {
		got := m.try(ctx, server)
		if answers = append(answers, got); got.final() {
			return answers, nil
		}
		wait, _ := retry.ParseAfter(got.header.Get("Retry-After"), time.Now())
		select {
		case <-time.After(cmp.Or(wait, time.Second)):
		case <-ctx.Done():
			return nil, fmt.Errorf("%s last got %s: %w", m.path, got, context.Cause(ctx))
		}
	}
}
