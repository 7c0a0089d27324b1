package main

import (
	"cmp"
	"context"
	"net"
	"net/textproto"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/wneessen/go-mail"

	"github.com/fencepost-go/fencepost/retry"
)

// script is an SMTP server that gives the usual replies, except to one step. A
// step is a command, "greeting", or "." for the end of the message.
type script struct {
	step, reply string
	delay       time.Duration
}

func (s script) serve(ctx context.Context, conn net.Conn) {
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	usual := map[string]string{
		"greeting": "220 hello", "EHLO": "250-localhost\r\n250-ENHANCEDSTATUSCODES\r\n250 AUTH PLAIN",
		"AUTH": "235 welcome", "*": "501 cancelled", "DATA": "354 go on", "QUIT": "221 bye",
	}
	text := textproto.NewConn(conn)
	for step, err := "greeting", error(nil); err == nil; {
		reply := cmp.Or(usual[step], "250 ok")
		if step == s.step {
			select {
			case <-time.After(s.delay):
			case <-ctx.Done():
				return
			}
			reply = cmp.Or(s.reply, reply)
		}
		if text.PrintfLine("%s", reply) != nil {
			return
		}
		if strings.HasPrefix(reply, "354") {
			step = "."
			_, err = text.ReadDotBytes()
		} else {
			step, err = text.ReadLine()
			step, _, _ = strings.Cut(step, " ")
		}
	}
}

// send sends one message to the script over a pipe, which lets synctest skip the delay.
func (s script) send(ctx context.Context, t *testing.T) error {
	t.Helper()
	var serving sync.WaitGroup
	defer serving.Wait()
	open, hangUp := context.WithCancel(t.Context())
	defer hangUp()
	mailer, err := NewMailer("localhost", "billing@"+domain, domain, mail.WithTLSPolicy(mail.NoTLS),
		mail.WithSMTPAuth(mail.SMTPAuthPlainNoEnc), mail.WithUsername("billing"), mail.WithPassword("old"),
		mail.WithDialContextFunc(func(context.Context, string, string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			serving.Go(func() { s.serve(open, theirs) })
			return ours, nil
		}))
	if err != nil {
		t.Fatal(err)
	}
	msg, err := mailer.compose(Email{To: "a@" + domain}, "key")
	if err != nil {
		t.Fatal(err)
	}
	return mailer.send(ctx, msg)
}

func TestTheReplyToTheFinalDotMayTakeTenMinutes(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		for _, timeout := range []time.Duration{Receipt.Timeout, Reminder.Timeout} {
			ctx, cancel := context.WithTimeout(t.Context(), timeout)
			defer cancel()
			if err := (script{step: ".", delay: 10 * time.Minute}).send(ctx, t); err != nil {
				t.Errorf("a slow server's 250 was missed: %v", err)
			}
		}
	})
}

func TestACancelledJobStopsWaitingForTheReply(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		if err := (script{step: ".", delay: time.Hour}).send(ctx, t); err == nil || time.Since(began) != time.Second {
			t.Errorf("send returned %v after %v", err, time.Since(began))
		}
	})
}

func TestOnlyAnUnknownRecipientIsPermanent(t *testing.T) {
	t.Parallel()
	for s, permanent := range map[script]bool{
		{step: "greeting", reply: "554 no service"}:             false,
		{step: "AUTH", reply: "535 5.7.8 wrong password"}:       false,
		{step: "MAIL", reply: "530 5.7.0 log in first"}:         false,
		{step: "MAIL", reply: "550 unverified sender"}:          false,
		{step: "RCPT", reply: "530 log in first"}:               false,
		{step: "RCPT", reply: "550 5.7.1 relaying denied"}:      false,
		{step: "RCPT", reply: "550 5.1.8 bad sender's domain"}:  false,
		{step: "RCPT", reply: "450 4.1.1 unverified recipient"}: false,
		{step: "DATA", reply: "550 5.4.5 over the daily quota"}: false,
		{step: ".", reply: "554 the account is suspended"}:      false,
		{step: "RCPT", reply: "550 5.1.1 no such mailbox"}:      true,
		{step: "RCPT", reply: "550 no such mailbox"}:            true,
		{step: "RCPT", reply: "501 5.1.3 bad address"}:          true,
	} {
		if err := s.send(t.Context(), t); err == nil || !strings.Contains(err.Error(), s.reply[:3]) || retry.IsPermanent(err) != permanent {
			t.Errorf("%q to %s gave %v; want that reply, with permanent %t", s.reply, s.step, err, permanent)
		}
	}
}
