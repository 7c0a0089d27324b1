// Api serves a refund endpoint and a webhook receiver, written with GORM, while its
// server processes are killed and frozen. Then it audits the books. No worker runs.
//
// The application is in server.go. Five requests each lose their first server at
// another point, and their senders retry on a second one, which also has other
// traffic. The exit status is 1 unless the tables and the provider hold exactly what
// the senders were told, once each. It takes about 15 seconds, because a lost
// server keeps its Idempotency-Key for 10.
//
//	go run -C examples/api .
//	go run -C examples/api . -new-keys   # a client with a bug, which the audit catches
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http/httptest"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
	"gorm.io/gorm"

	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/migrations"
)

const (
	openingCents = 100_000
	patience     = 2 * time.Minute
)

func main() {
	fleet.WorkIfChild(serve)
	newKeys := flag.Bool("new-keys", false, "retry with a new Idempotency-Key, as a client must not; the audit then fails")
	flag.Parse()
	if flag.NArg() > 0 {
		flag.Usage()
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, *newKeys)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "api:", err)
		os.Exit(1)
	}
}

// demo plays everyone but the servers: the merchants' client, the provider and the faults.
type demo struct {
	databaseURL, providerURL string
	newKeys                  bool
	// secret signs webhooks, and tokens has each account's API token.
	secret string
	tokens map[string]string

	fleet fleet.Fleet[settings]
	// lines has what each server prints. Server 0 meets no fault.
	lines []chan string
	told  told

	outMu sync.Mutex
	out   io.Writer
}

func run(ctx context.Context, out io.Writer, newKeys bool) error {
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
	db, sqlDB, err := openGORM(pool)
	defer func() { _ = sqlDB.Close() }()
	if err != nil {
		return err
	}
	payments := &provider{byKey: map[string]payout{}}
	providerServer := httptest.NewServer(payments)
	defer providerServer.Close()

	d := &demo{databaseURL: url, providerURL: providerServer.URL, newKeys: newKeys, secret: rand.Text(), tokens: map[string]string{}, out: out}
	for n := range len(scenes) + 1 {
		d.tokens[accountOf(n)] = rand.Text()
		d.told.accounts = append(d.told.accounts, Account{accountOf(n), openingCents})
		d.lines = append(d.lines, make(chan string, 10))
	}
	if err := errors.Join(migrations.Up(ctx, pool), createTables(ctx, db, d.told.accounts)); err != nil {
		return err
	}
	if err := d.playAll(ctx); err != nil {
		return err
	}

	payouts, resent := payments.records()
	actual, err := readBooks(ctx, db, payouts)
	if err != nil {
		return err
	}
	d.say("%-10s%6s%8s", "", "told", "found")
	d.say("%-10s%6d%8d", "deposits", len(d.told.deposits), len(actual.deposits))
	d.say("%-10s%6d%8d", "refunds", len(d.told.refunds), len(actual.refunds))
	d.say("%-10s%6d%8d", "receipts", len(d.told.receipts), len(actual.receipts))
	d.say("%-10s%6d%8d  (and %d resent under the same key)\n", "payouts", len(d.told.payouts), len(payouts), resent)
	if err := d.told.audit(actual); err != nil {
		return fmt.Errorf("the audit FAILED:\n%w", err)
	}
	d.say("The audit passed: everything happened once, and every balance adds up.")
	return nil
}

func createTables(ctx context.Context, db *gorm.DB, accounts []Account) error {
	db = db.WithContext(ctx)
	if err := db.AutoMigrate(&Account{}, &Deposit{}, &Refund{}, &Receipt{}); err != nil {
		return err
	}
	return db.Create(accounts).Error
}

// playAll runs the scenes side by side with the quiet requests, and ends the servers.
func (d *demo) playAll(ctx context.Context) error {
	defer d.fleet.Wait()
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the requests did not end within %s", patience))
	defer cancel()
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	d.fleet.OnExit = fail
	d.fleet.OnLine = func(n int, line []byte) { d.lines[n] <- string(line) }
	healthy, err := d.start(ctx, 0, "")
	if err != nil {
		return err
	}
	d.say("%d requests lose their server. Beside them run %d refunds, each sent twice, and %d webhooks, each delivered three times at once.\n",
		len(scenes), quietRequests, quietRequests)

	senders, ctx := errgroup.WithContext(ctx)
	for n := range scenes {
		senders.Go(func() error { return d.play(ctx, n+1, healthy) })
	}
	for i := range quietRequests {
		senders.Go(func() error { return d.quietRefund(ctx, i, healthy) })
		for range 3 {
			senders.Go(func() error { return d.quietWebhook(ctx, i, healthy) })
		}
	}
	return senders.Wait()
}

// start runs server n until ctx ends, and returns its URL.
func (d *demo) start(ctx context.Context, n int, haltAt point) (url string, _ error) {
	cfg := settings{DatabaseURL: d.databaseURL, ProviderURL: d.providerURL, WebhookSecret: d.secret, Accounts: map[string]string{}, HaltAt: haltAt}
	for account, token := range d.tokens {
		cfg.Accounts[token] = account
	}
	if err := d.fleet.Start(ctx, n, cfg); err != nil {
		return "", err
	}
	select {
	case url = <-d.lines[n]:
		return url, nil
	case <-ctx.Done():
		return "", context.Cause(ctx)
	}
}

func (d *demo) say(format string, args ...any) {
	d.outMu.Lock()
	defer d.outMu.Unlock()
	fmt.Fprintf(d.out, format+"\n", args...)
}
