package main

// This file is the part to copy.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/wneessen/go-mail"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// Email is a message to one recipient.
type Email struct {
	To      string `json:"to"`
	Subject string `json:"subject"`
	Body    string `json:"body"`
}

const (
	// replyTimeout replaces go-mail's 15 seconds. RFC 5321 gives a server ten minutes
	// to answer the final dot, and a sender that gives up sooner sends a second copy.
	replyTimeout = 11 * time.Minute
	// jobTimeout leaves time to connect as well.
	jobTimeout = 15 * time.Minute
)

var (
	// Receipt is mail that had better arrive twice than not at all.
	Receipt = worker.Kind[Email]{Name: "receipt", Timeout: jobTimeout}
	// Reminder is mail that must not arrive twice.
	Reminder = worker.Kind[Email]{Name: "reminder", Timeout: jobTimeout}
)

// Mailer sends mail from one address.
type Mailer struct {
	client       *mail.Client
	from, domain string
}

// NewMailer returns a Mailer that sends through host, with Message-IDs at domain.
func NewMailer(host, from, domain string, opts ...mail.Option) (Mailer, error) {
	client, err := mail.NewClient(host, append([]mail.Option{mail.WithTimeout(replyTimeout)}, opts...)...)
	return Mailer{client: client, from: from, domain: domain}, err
}

// Receipt sends again when it cannot tell whether the server took the message.
func (m Mailer) Receipt(ctx context.Context, job worker.Job[Email]) error {
	return m.deliver(ctx, job.Args)
}

// Reminder stops instead, and its job waits for an operator's answer.
func (m Mailer) Reminder(ctx context.Context, job worker.Job[Email]) error {
	return m.deliver(ctx, job.Args, ledger.AtMostOnce())
}

func (m Mailer) deliver(ctx context.Context, email Email, opts ...ledger.ExternalOption) error {
	_, err := ledger.External(ctx, "send", func(ctx context.Context, call ledger.Call) (string, error) {
		// The Message-ID is the same on every try, so the server's log can be searched
		// for it. Some mailboxes hide a second copy by it; SMTP promises no such thing.
		msg, err := m.compose(email, call.IdempotencyKey)
		if err != nil {
			return "", retry.Permanent(ledger.NotApplied(err))
		}
		return msg.GetMessageID(), m.send(ctx, msg)
	}, opts...)
	return err
}

func (m Mailer) compose(email Email, key string) (*mail.Msg, error) {
	msg := mail.NewMsg()
	msg.SetMessageIDWithValue(key + "@" + m.domain)
	msg.Subject(email.Subject)
	msg.SetBodyString(mail.TypeTextPlain, email.Body)
	return msg, errors.Join(msg.From(m.from), msg.To(email.To))
}

// send tells the three outcomes apart: accepted, certainly not accepted, and
// unknown. While go-mail greets the server and logs in, only replyTimeout bounds it.
func (m Mailer) send(ctx context.Context, msg *mail.Msg) error {
	conn, err := m.client.DialToSMTPClientWithContext(ctx)
	if err != nil {
		return ledger.NotApplied(err)
	}
	// After a failure, QUIT could end a half-written message with its final dot.
	defer func() { _ = conn.Close() }()
	// go-mail takes no context here, and conn.Close would wait for the reply.
	defer context.AfterFunc(ctx, func() { _ = conn.Text.Close() })()

	err = m.client.SendWithSMTPClient(conn, msg)
	if msg.IsDelivered() {
		_ = conn.Quit() // the server has said 250, and no later error takes that back
		return nil
	}
	failure, ok := errors.AsType[*mail.SendError](err)
	if !ok || failure.Reason == mail.ErrSMTPDataClose && failure.ErrorCode() == 0 {
		return err // no reply to the final dot, so the call is in doubt
	}
	if noSuchRecipient(failure) {
		err = retry.Permanent(err)
	}
	return ledger.NotApplied(err)
}

// noSuchRecipient picks out the only refusal that is not worth retrying. Any other
// 5xx may be about the sender, such as a changed password (535), a quota or a relay
// rule. It would meet every message, and giving up would kill the whole backlog.
func noSuchRecipient(failure *mail.SendError) bool {
	if failure.Reason != mail.ErrSMTPRcptTo {
		return false
	}
	if status := failure.EnhancedStatusCode(); status != "" {
		// RFC 3463: a bad mailbox, domain or syntax, or a mailbox that has moved.
		return slices.Contains([]string{"5.1.1", "5.1.2", "5.1.3", "5.1.6"}, status)
	}
	return failure.ErrorCode() == 550
}
