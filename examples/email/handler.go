package main

// This file is the part to copy.

import (
	"context"
	"errors"
	"net/textproto"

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

var (
	// Receipt is mail that had better arrive twice than not at all.
	Receipt = worker.Kind[Email]{Name: "receipt"}
	// Reminder is mail that must not arrive twice.
	Reminder = worker.Kind[Email]{Name: "reminder"}
)

// Mailer sends mail from an address at Domain.
type Mailer struct {
	Client       *mail.Client
	From, Domain string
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
	msg.SetMessageIDWithValue(key + "@" + m.Domain)
	msg.Subject(email.Subject)
	msg.SetBodyString(mail.TypeTextPlain, email.Body)
	return msg, errors.Join(msg.From(m.From), msg.To(email.To))
}

// send tells the three outcomes apart: accepted, certainly not accepted, and
// unknown. Once connected, it is bounded by the client's timeout and not by ctx.
func (m Mailer) send(ctx context.Context, msg *mail.Msg) error {
	conn, err := m.Client.DialToSMTPClientWithContext(ctx)
	if reply, ok := errors.AsType[*textproto.Error](err); ok {
		return refused(err, reply.Code)
	}
	if err != nil {
		return ledger.NotApplied(err)
	}
	// After a failure, QUIT could end a half-written message with its final dot.
	defer func() { _ = conn.Close() }()

	err = m.Client.SendWithSMTPClient(conn, msg)
	if msg.IsDelivered() {
		_ = conn.Quit() // the server has said 250, and no later error takes that back
		return nil
	}
	failure, ok := errors.AsType[*mail.SendError](err)
	if !ok || failure.Reason == mail.ErrSMTPDataClose && failure.ErrorCode() == 0 {
		return err // no reply to the final dot, so the call is in doubt
	}
	return refused(err, failure.ErrorCode())
}

// refused marks a failure before the final dot, or the server's own refusal of it.
func refused(err error, code int) error {
	if code >= 500 {
		err = retry.Permanent(err)
	}
	return ledger.NotApplied(err)
}
