// Billing collects 200 invoices while things go wrong, and then audits the books.
//
// Invoices and their jobs are written in one transaction. Four worker processes
// charge them through stripe-go, book each payment and enqueue its receipt; that
// is all in handler.go, the file to copy. The rest stages faults: one worker is
// killed between its effect and the job's completion, one is frozen past its
// lease and woken, and the provider drops replies, limits the rate, fails with
// 500s and declines cards. The exit status is 1 if the books differ from the
// provider's charges, or if a fault did not strike.
//
// The provider is a stand-in on loopback. It follows Stripe's documented
// idempotency rules, but it is not Stripe, and no request leaves this machine.
//
//	go run ./examples/billing
//	go run ./examples/billing -dashboard
//
// With -dashboard it keeps running after the audit, with a trickle of invoices
// and a call in doubt, and prints the dashboard's address.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/examples/billing/standin"
	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
)

const (
	invoiceCount = 200
	workerCount  = 4
	patience     = 2 * time.Minute
)

func main() {
	fleet.WorkIfChild(work)
	serve := flag.Bool("dashboard", false, "keep running after the audit, with the dashboard on loopback")
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Fprintf(os.Stderr, "billing: unexpected argument %q\n", flag.Arg(0))
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *serve)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "billing:", err)
		os.Exit(1)
	}
}

// demo is the parent process: the application's front end, the provider and the saboteur.
type demo struct {
	pool     *pgxpool.Pool
	provider *standin.Server
	fleet    fleet.Fleet[childConfig]
	stage    stage

	began time.Time
	outMu sync.Mutex
	out   io.Writer
}

func run(ctx context.Context, out io.Writer, serve bool) error {
	url, stop, err := devdb.Open(ctx, out)
	if err != nil {
		return err
	}
	defer stop()
	d := &demo{out: out, began: time.Now()}
	if d.pool, err = pgxpool.New(ctx, url); err != nil {
		return err
	}
	defer d.pool.Close()
	if err := createTables(ctx, d.pool); err != nil {
		return err
	}
	// The pause stands for a card network's.
	d.provider = standin.Start(standin.Options{Script: script, Executing: func() { time.Sleep(40 * time.Millisecond) }})
	defer d.provider.Close()
	fmt.Fprintf(out, "Provider:   a local stand-in that follows Stripe's idempotency rules; it is not Stripe\n\n")

	serving := false
	err = d.withWorkers(ctx, url, func(ctx context.Context) error {
		if err := d.collect(ctx); err != nil {
			return err
		}
		if err := d.report(ctx); err != nil || !serve {
			return err
		}
		serving = true
		return d.exhibit(ctx)
	})
	if serving && ctx.Err() != nil {
		return nil // Ctrl-C is how the dashboard ends
	}
	return err
}

// withWorkers runs fn while the worker processes run, and sees them gone.
func (d *demo) withWorkers(ctx context.Context, url string, fn func(context.Context) error) error {
	ctx, abort := context.WithCancelCause(ctx)
	stage := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if err := d.checkpoint(ctx, r); err != nil {
			abort(err)
		}
	}))
	defer stage.Close()
	d.fleet.OnLine, d.fleet.OnExit = d.logged, abort
	defer d.fleet.Wait()
	defer abort(nil)

	for n := 1; n <= workerCount; n++ {
		if err := d.fleet.Start(ctx, n, childConfig{Worker: n, Database: url, Provider: d.provider.URL, Stage: stage.URL}); err != nil {
			return err
		}
	}
	d.say("%d worker processes started, with leases of %s", workerCount, lease)
	err := fn(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// collect issues the invoices and waits until there is nothing left to do.
func (d *demo) collect(ctx context.Context) error {
	invoices := make([]Invoice, invoiceCount)
	for i := range invoices {
		invoices[i] = sampleInvoice(i + 1)
	}
	if err := issue(ctx, d.pool, invoices...); err != nil {
		return err
	}
	d.say("%d invoices and their jobs written in one transaction", invoiceCount)

	const step = invoiceCount / 4
	shown, deadline := 0, time.Now().Add(patience)
	return fleet.Poll(ctx, func() (bool, error) {
		var settled, pending int
		err := d.pool.QueryRow(ctx, `SELECT (SELECT count(*) FROM invoices WHERE status <> 'open'),
			(SELECT count(*) FROM fencepost.jobs WHERE state IN ('queued', 'running'))`).Scan(&settled, &pending)
		if err != nil {
			return false, err
		}
		if settled/step > shown/step {
			shown = settled
			d.say("%d of %d invoices settled", settled, invoiceCount)
		}
		if time.Now().After(deadline) {
			d.say("giving up after %s, with %d jobs unfinished", patience, pending)
			return true, nil // the report says what is missing
		}
		resolved, err := d.operate(ctx)
		return pending == 0 && resolved == 0 && !d.stage.zombieAtLarge(), err
	})
}

// report prints the audit, and returns what is wrong.
func (d *demo) report(ctx context.Context) error {
	f, err := audit(ctx, d.pool, d.provider.Intents())
	if err != nil {
		return err
	}
	var takeovers int
	if err := d.pool.QueryRow(ctx, `SELECT count(*) FROM fencepost.jobs, jsonb_array_elements(history) AS entry
		WHERE entry ->> 'event' = 'lease_expired'`).Scan(&takeovers); err != nil {
		return err
	}
	stats := d.provider.Stats()
	blocked, evictions := d.stage.counts()
	wrong := errors.Join(f.err(), d.stage.missed(stats, func(a arrival) (bool, error) { return d.takenOver(ctx, a) }))

	d.outMu.Lock()
	defer d.outMu.Unlock()
	table := tabwriter.NewWriter(d.out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\ninvoices\t%d (%d paid, %d declined)\n", f.invoices, f.paid, f.declined)
	fmt.Fprintf(table, "charges at the provider\t%d for %s\n", f.charges, dollars(f.chargedCents))
	fmt.Fprintf(table, "payments in the books\t%d for %s\n", f.payments, dollars(f.bookedCents))
	fmt.Fprintf(table, "receipts\t%d\nduplicates\t%d\n", f.receipts, f.duplicates)
	fmt.Fprintf(table, "takeovers\t%d\nevicted transactions\t%d\nblocked stale writes\t%d\n", takeovers, evictions, blocked)
	fmt.Fprintf(table, "charge requests\t%d (%d answered by replay)\n", stats.Requests, stats.Replays)
	for _, fault := range providerFaults {
		fmt.Fprintf(table, "  %s\t%d\n", fault, stats.Struck[fault])
	}
	fmt.Fprintf(table, "look-ups when in doubt\t%d\n\n", stats.Lookups)
	if wrong == nil {
		fmt.Fprintln(table, "The books balance: every paid invoice was charged once and booked once.")
	}
	return errors.Join(wrong, table.Flush())
}

// say prints a line of progress.
func (d *demo) say(format string, args ...any) {
	d.outMu.Lock()
	defer d.outMu.Unlock()
	fmt.Fprintf(d.out, "%5.1fs  %s\n", time.Since(d.began).Seconds(), fmt.Sprintf(format, args...))
}
