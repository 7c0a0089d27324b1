package main

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"
)

// scene is one request whose first server is killed or frozen. It has an account and a server of its own.
type scene struct {
	webhook, freeze bool
	at              point
}

var scenes = []scene{
	{at: inDebit},
	{at: afterPayout},
	{at: inReceipt, freeze: true},
	{webhook: true, at: beforeAck},
	{webhook: true, at: inCredit, freeze: true},
}

const (
	// busyAccount takes the requests that meet no fault.
	busyAccount   = "shop-0"
	quietRequests = 20
)

func accountOf(scene int) string { return fmt.Sprint("shop-", scene) }

// play runs scene n, counted from 1, and prints its story when it is over.
func (d *demo) play(ctx context.Context, n int, healthy string) error {
	s, account := scenes[n-1], accountOf(n)
	refund := refundRequest{fmt.Sprint("order-", n), 700 * int64(n)}
	deposit := Deposit{Event: fmt.Sprint("event-", n), Account: account, Cents: 900 * int64(n)}
	m, what := refundMessage(d.tokens[account], refund), "The refund of "+refund.Order
	if s.webhook {
		m, what = webhookMessage(d.secret, deposit), "The webhook for "+deposit.Event
	}
	doomed, err := d.start(ctx, n, s.at)
	if err != nil {
		return err
	}
	first, err := d.sendUntilHalted(ctx, m, doomed, n)
	if err != nil {
		return err
	}

	var story strings.Builder
	defer func() { d.say("%s", &story) }()
	process, began := d.fleet.Member(n), time.Now()
	if s.freeze {
		fmt.Fprintf(&story, "%s: its server is FROZEN %s.\n", what, s.at)
		if err := process.Freeze(); err != nil {
			return err
		}
	} else {
		process.Kill()
		fmt.Fprintf(&story, "%s: its server is KILLED %s.\n  The sender gets %s.\n", what, s.at, <-first)
	}

	if d.newKeys && !s.webhook {
		m.header = m.header.Clone()
		m.header.Set("Idempotency-Key", rand.Text())
	}
	answers, err := m.send(ctx, healthy)
	if err != nil {
		return err
	}
	last := answers[len(answers)-1]
	if len(answers) > 1 {
		fmt.Fprintf(&story, "  Another server first answers %s.\n", answers[0])
	}
	fmt.Fprintf(&story, "  After %.0f s, retry %d gets %s.\n", time.Since(began).Seconds(), len(answers), last)

	if s.freeze {
		if err := process.Wake(); err != nil {
			return err
		}
		if _, err := (message{path: "/go-on", header: http.Header{}}).send(ctx, doomed); err != nil {
			return err
		}
		late := <-first
		fmt.Fprintf(&story, "  The first server wakes, and answers %s.\n", late)
		if late.final() {
			d.told.complain("a server that had lost its request still answered %s", late)
		}
	}
	if s.webhook {
		return d.noteDeposit(deposit, last)
	}
	return d.noteRefund(ctx, healthy, m, Refund{Account: account, Order: refund.Order, Cents: refund.Cents}, last)
}

// sendUntilHalted returns when server n waits at its point, with a request whose answer will arrive on first.
func (d *demo) sendUntilHalted(ctx context.Context, m message, server string, n int) (first <-chan answer, _ error) {
	for {
		answered := make(chan answer, 1)
		go func() { answered <- m.try(ctx, server) }()
		select {
		case <-d.lines[n]:
			return answered, nil
		case got := <-answered:
			if ctx.Err() != nil {
				return nil, context.Cause(ctx)
			}
			if got.final() {
				return nil, fmt.Errorf("the fault did not strike: server %d answered %s", n, got)
			}
			time.Sleep(time.Second)
		}
	}
}

// quietRefund meets no fault. The first one asks for more than the account has.
func (d *demo) quietRefund(ctx context.Context, i int, server string) error {
	refund := Refund{Account: busyAccount, Order: fmt.Sprint("quiet-order-", i), Cents: 100 + int64(i)}
	if i == 0 {
		refund.Cents = 10 * openingCents
	}
	m := refundMessage(d.tokens[busyAccount], refundRequest{refund.Order, refund.Cents})
	answers, err := m.send(ctx, server)
	if err != nil {
		return err
	}
	return d.noteRefund(ctx, server, m, refund, answers[len(answers)-1])
}

// quietWebhook is one delivery of event i.
func (d *demo) quietWebhook(ctx context.Context, i int, server string) error {
	deposit := Deposit{Event: fmt.Sprint("quiet-event-", i), Account: busyAccount, Cents: 200 + int64(i)}
	answers, err := webhookMessage(d.secret, deposit).send(ctx, server)
	if err != nil {
		return err
	}
	return d.noteDeposit(deposit, answers[len(answers)-1])
}

func (d *demo) noteDeposit(deposit Deposit, got answer) error {
	if got.status != http.StatusNoContent {
		return fmt.Errorf("the webhook for %s got %s", deposit.Event, got)
	}
	d.told.addDeposit(deposit)
	return nil
}

// noteRefund keeps what the client was told, and checks that a repeat is told the same.
func (d *demo) noteRefund(ctx context.Context, server string, m message, refund Refund, got answer) error {
	if tooMuch := refund.Cents > openingCents; !tooMuch || got.status != http.StatusPaymentRequired {
		var receipt Receipt
		if tooMuch || got.status != http.StatusCreated || json.Unmarshal([]byte(got.body), &receipt) != nil {
			return fmt.Errorf("the refund of %d cents for %s got %s", refund.Cents, refund.Order, got)
		}
		refund.ID = receipt.RefundID
		d.told.addRefund(refund, receipt)
	}
	answers, err := m.send(ctx, server)
	if err != nil {
		return err
	}
	if again := answers[len(answers)-1]; !again.replayed() || again.status != got.status || again.body != got.body {
		d.told.complain("the refund of %s got %s, and its repeat got %s, which is no replay of that", refund.Order, got, again)
	}
	return nil
}
