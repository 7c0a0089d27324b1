// Email shows why mail is at-least-once, and the choice that this leaves.
//
// go-mail sends to a real SMTP server on loopback, with a Message-ID made from
// the call's idempotency key. The server cuts the connection after the final dot,
// so the sender cannot know whether the message was stored. By default the job
// sends again, and two copies arrive. With ledger.AtMostOnce it waits until an
// operator has looked at the server and answered. A refusal leaves no doubt, and
// is retried under either policy unless it says that the recipient does not exist.
//
// The file to copy is handler.go. No mail leaves this machine.
//
//	go run ./examples/email
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"text/tabwriter"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/wneessen/go-mail"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

const domain = "example.test"

// outcome is how a message stands. copies counts what the server stored.
type outcome struct {
	tries, copies int
	job           string
}

// scene is one message, with how it should stand before the operator's answers and after.
type scene struct {
	kind          worker.Kind[Email]
	trouble       trouble
	before, after outcome
}

func (s scene) to() string { return fmt.Sprintf("%s+%s@%s", s.trouble, s.kind.Name, domain) }

var scenes = []scene{
	{kind: Receipt, trouble: none, before: outcome{1, 1, "completed"}},
	{kind: Receipt, trouble: cutStored, before: outcome{2, 2, "completed"}},
	{kind: Receipt, trouble: cutLost, before: outcome{2, 1, "completed"}},
	{kind: Reminder, trouble: cutStored, before: outcome{1, 1, "parked"}, after: outcome{1, 1, "completed"}},
	{kind: Reminder, trouble: cutLost, before: outcome{1, 0, "parked"}, after: outcome{2, 1, "completed"}},
	{kind: Reminder, trouble: busy, before: outcome{2, 1, "completed"}},
	{kind: Reminder, trouble: unknown, before: outcome{1, 0, "dead"}},
}

var captions = map[trouble]string{
	none: "accepts it", cutStored: "stores it, cuts before the 250", cutLost: "loses it, cuts before the 250",
	busy: "says 451 to RCPT, once", unknown: "says 550 to RCPT",
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "email:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer) error {
	url, stop, err := devdb.Open(ctx, out)
	if err != nil {
		return err
	}
	defer stop()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := migrations.Up(ctx, pool); err != nil {
		return err
	}
	return play(ctx, pool, out, scenes)
}

// office is the sender and the server.
type office struct {
	pool   *pgxpool.Pool
	server *mailServer
	worker *worker.Worker
	out    io.Writer
}

// play sends the scenes' messages, and returns an error if one ends otherwise than it should.
func play(ctx context.Context, pool *pgxpool.Pool, out io.Writer, scenes []scene) error {
	server, err := startMailServer()
	if err != nil {
		return err
	}
	defer server.close()
	o := office{pool: pool, server: server, out: out}
	if o.worker, err = newWorker(pool, server.port); err != nil {
		return err
	}
	for _, s := range scenes {
		if _, err := s.kind.Enqueue(ctx, pool, Email{To: s.to(), Subject: "Invoice A-42", Body: "The amount is $19.99."}); err != nil {
			return err
		}
	}
	if err := o.drain(ctx, scenes, func(s scene) outcome { return s.before }); err != nil {
		return err
	}

	fmt.Fprintln(out, "\nAn operator looks for each parked call's Message-ID on the server:")
	if err := o.operate(ctx); err != nil {
		return err
	}
	parked := slices.DeleteFunc(slices.Clone(scenes), func(s scene) bool { return s.before.job != "parked" })
	return o.drain(ctx, parked, func(s scene) outcome { return s.after })
}

func newWorker(pool *pgxpool.Pool, port int) (*worker.Worker, error) {
	// Without TLS only because the server is on loopback.
	mailer, err := NewMailer("127.0.0.1", "billing@"+domain, domain,
		mail.WithPort(port), mail.WithTLSPolicy(mail.NoTLS), mail.WithHELO("localhost"))
	if err != nil {
		return nil, err
	}
	w, err := worker.New(pool, worker.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	// Retries are due at once, so that Drain includes them.
	receipt, reminder := Receipt, Reminder
	receipt.Retry, reminder.Retry = retry.Constant(0), retry.Constant(0)
	worker.Handle(w, receipt, mailer.Receipt)
	worker.Handle(w, reminder, mailer.Reminder)
	return w, nil
}

// drain works the queue, and then prints and checks how the messages stand.
func (o office) drain(ctx context.Context, scenes []scene, want func(scene) outcome) error {
	if err := o.worker.Drain(ctx); err != nil {
		return err
	}
	var wrong []error
	table := tabwriter.NewWriter(o.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nPOLICY\tTHE SERVER\tTRIES\tCOPIES\tMESSAGE-IDS\tJOB")
	for _, s := range scenes {
		tries, ids := o.server.received(s.to())
		got := outcome{tries: tries, copies: len(ids)}
		// A parked job is a dead one whose call is in doubt.
		if err := o.pool.QueryRow(ctx, `SELECT CASE WHEN j.state = 'dead' AND e.state = 'unknown' THEN 'parked' ELSE j.state END
			FROM fencepost.jobs j JOIN fencepost.side_effects e ON e.job_id = j.id WHERE j.args ->> 'to' = $1`, s.to()).Scan(&got.job); err != nil {
			return err
		}
		policy, distinct := "default", len(slices.Compact(ids))
		if s.kind.Name == Reminder.Name {
			policy = "AtMostOnce"
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%d\t%d\t%s\n", policy, captions[s.trouble], got.tries, got.copies, distinct, got.job)
		if got != want(s) || distinct > 1 {
			wrong = append(wrong, fmt.Errorf("%s: got %+v under %d Message-IDs, want %+v under at most one", s.to(), got, distinct, want(s)))
		}
	}
	return errors.Join(append(wrong, table.Flush())...)
}
