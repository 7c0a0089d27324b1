// Subscriptions runs four workflows while workers are killed and frozen, and then audits the books.
//
// The workflows are in workflows.go, the file to copy: a monthly run over 1,000
// subscribers, dunning that stops when an invoice is paid elsewhere, a bank debit
// whose webhook comes early, twice or never, and an order that is undone. The rest
// stages the run. The exit status is 1 if the books differ from the provider's
// records, if a sale did not end as its story says, or if a fault did not strike.
//
// The provider is a stand-in on loopback, and no request leaves this machine.
//
//	go run ./examples/subscriptions
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http/httptest"
	"os"
	"os/signal"
	"sync"
	"sync/atomic"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	workerCount = 4
	// lease is short so that the takeovers are soon over. The default is 30 seconds.
	lease    = 2 * time.Second
	patience = 3 * time.Minute
)

func main() {
	fleet.WorkIfChild(work)
	if len(os.Args) > 1 {
		fmt.Fprintf(os.Stderr, "subscriptions: unexpected argument %q\n", os.Args[1])
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "subscriptions:", err)
		os.Exit(1)
	}
}

type childConfig struct {
	Database string
	Provider Client
}

// work is a worker process.
func work(ctx context.Context, c childConfig) error {
	pool, err := pgxpool.New(ctx, c.Database)
	if err != nil {
		return err
	}
	defer pool.Close()
	w, err := worker.New(pool, worker.Config{Lease: lease, Concurrency: 4, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	shop := Shop{Provider: c.Provider}
	worker.Handle(w, MonthlyRun, shop.MonthlyRun)
	worker.Handle(w, Collect, shop.Collect)
	worker.Handle(w, Debit, shop.Debit)
	worker.Handle(w, Order, shop.Order)
	worker.Handle(w, Refund, shop.Refund)
	worker.Handle(w, Release, shop.Release)
	return w.Run(ctx)
}

// demo is the parent process: the shop's front end, its customers, the provider and the saboteur.
type demo struct {
	pool                     *pgxpool.Pool
	databaseURL, providerURL string
	sales                    map[string]planned
	provider                 *provider
	stage                    *stage
	fleet                    fleet.Fleet[childConfig]
	started                  atomic.Int64

	began time.Time
	outMu sync.Mutex
	out   io.Writer
}

func newDemo(pool *pgxpool.Pool, out io.Writer) *demo {
	sales := plan()
	return &demo{
		pool: pool, out: out, began: time.Now(), sales: sales, stage: newStage(),
		provider: &provider{sales: sales, replies: map[string]Reply{}, records: map[string]record{}},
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
	if _, err := pool.Exec(ctx, schema); err != nil {
		return err
	}
	d := newDemo(pool, out)
	d.databaseURL = url
	if err := d.trade(ctx); err != nil {
		return err
	}
	return d.report(ctx)
}

// trade runs the workers until there is nothing left to do, and sees them gone.
func (d *demo) trade(ctx context.Context) error {
	ctx, abort := context.WithCancelCause(ctx)
	defer d.fleet.Wait()
	d.fleet.OnExit = abort
	webhook := httptest.NewServer(Webhook(d.pool))
	defer webhook.Close()
	d.provider.webhookURL = webhook.URL
	d.provider.acted = func(req request) {
		if err := d.strike(ctx, req); err != nil {
			abort(err)
		}
	}
	server := httptest.NewServer(d.provider)
	defer server.Close()
	defer abort(nil)
	d.providerURL = server.URL

	orderJobs, err := open(ctx, d.pool, d.sales)
	for n := 0; n < workerCount && err == nil; n++ {
		err = d.startWorker(ctx)
	}
	if err != nil {
		return err
	}
	d.say("%d worker processes started on %d sales, with leases of %s", workerCount, len(d.sales), lease)
	deadline := time.Now().Add(patience)
	err = fleet.Poll(ctx, func() (bool, error) {
		if err := errors.Join(d.provider.deliver(ctx), d.actAsCustomers(ctx, orderJobs)); err != nil {
			return false, err
		}
		// A row in job_checks may be about to enqueue an undo.
		var pending int
		err := d.pool.QueryRow(ctx, `SELECT (SELECT count(*) FROM fencepost.jobs WHERE state IN ('queued', 'running'))
			+ (SELECT count(*) FROM fencepost.job_checks)`).Scan(&pending)
		if pending > 0 && time.Now().After(deadline) {
			d.say("giving up after %s, with %d jobs unfinished", patience, pending)
			return true, err // the report says what is missing
		}
		return pending == 0, err
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (d *demo) startWorker(ctx context.Context) error {
	n := int(d.started.Add(1))
	return d.fleet.Start(ctx, n, childConfig{d.databaseURL, Client{d.providerURL, n}})
}

// actAsCustomers answers reminders with cheques, and cancels orders that have been paid for.
func (d *demo) actAsCustomers(ctx context.Context, orderJobs map[string]int64) error {
	rows, _ := d.pool.Query(ctx, `SELECT sale_id FROM entries WHERE what = 'reminder' OR what = 'payment' AND sale_id LIKE 'order-%'
		EXCEPT SELECT sale_id FROM entries WHERE what = 'cheque'`)
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	for _, id := range ids {
		switch sale := d.sales[id]; {
		case err != nil:
		case sale.story == paysByCheque:
			err = ReceiveCheque(ctx, d.pool, sale.Sale)
		case sale.story == cancelled && orderJobs[id] != 0:
			err = admin.Cancel(ctx, d.pool, orderJobs[id], "the customer changed their mind")
			delete(orderJobs, id)
		}
	}
	return err
}

// report prints the audit, and returns what is wrong.
func (d *demo) report(ctx context.Context) error {
	f, err := audit(ctx, d.pool, d.sales, d.provider.statement())
	if err != nil {
		return err
	}
	wrong := errors.Join(f.err(), d.stage.missed())
	table := tabwriter.NewWriter(d.out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table)
	for _, s := range stories {
		fmt.Fprintf(table, "%s\t%d of %d\n", s.name, f.right[s], s.count)
	}
	fmt.Fprintf(table, "taken by the provider\t%s\nin the books, without cheques\t%s\n\n", dollars(f.providerCents), dollars(f.bookCents))
	if wrong == nil {
		fmt.Fprintln(table, "The books balance: every step happened once, and every failed order was undone.")
	}
	return errors.Join(wrong, table.Flush())
}

// say prints a line of progress.
func (d *demo) say(format string, args ...any) {
	d.outMu.Lock()
	defer d.outMu.Unlock()
	fmt.Fprintf(d.out, "%5.1fs  %s\n", time.Since(d.began).Seconds(), fmt.Sprintf(format, args...))
}
