// Compat prints a dump of jobs in every state, ledger rows of every kind, workflows and requests, as this
// version stores them. Its tests finish the work in the dumps of all released versions. See docs/compatibility.md.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	err := run(ctx)
	cancel()
	if err != nil {
		fmt.Fprintln(os.Stderr, "compat:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	url, stop, err := devdb.Open(ctx, os.Stderr)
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
	if err := enqueue(ctx, pool); err != nil {
		return err
	}
	shops, err := openShops(ctx, url)
	for _, s := range shops {
		err = errors.Join(err, s.leaveUnfinished(ctx))
		s.pool.Close()
	}
	if err != nil {
		return err
	}
	w, err := app{pool, mishap}.worker(slog.New(slog.DiscardHandler), retry.Constant(time.Hour))
	if err != nil {
		return err
	}
	worker.Schedule(w, report, worker.Recurring{Spec: "0 9 1 1 *", Zone: "Europe/Berlin", CatchUp: 1}, "yearly")

	work, ctx := errgroup.WithContext(ctx)
	ctx, dumped := context.WithCancel(ctx)
	work.Go(func() error { return w.Run(ctx) })
	work.Go(func() error {
		defer dumped()
		if err := operate(ctx, pool); err != nil {
			return err
		}
		return dump(ctx, url)
	})
	return work.Wait()
}

func mishap(ctx context.Context, name string) (string, error) {
	switch name {
	case "calling":
		<-ctx.Done()
		return "", ctx.Err()
	case "unknown", "parked", "happened", "did not happen":
		return "", errors.New("no reply")
	case "refused":
		return "", ledger.NotApplied(errors.New("connection refused"))
	case "result lost":
		return "\xff", nil
	}
	return "sent", nil
}

func enqueue(ctx context.Context, pool *pgxpool.Pool) error {
	_, err := pool.Exec(ctx, tables)
	err = errors.Join(err, admin.Pause(ctx, pool, pausedQueue, time.Time{}))
	add := func(kind worker.Kind[string], name string, opts ...worker.Option) {
		_, failure := kind.Enqueue(ctx, pool, name, opts...)
		err = errors.Join(err, failure)
	}
	add(bill, "completed", worker.UniqueFor("completed", century))
	for _, name := range []string{"calling", "unknown", "refused", "parked", "happened", "did not happen", "result lost", "dead"} {
		add(bill, name)
	}
	add(bill, "cancelled", worker.Delay(time.Hour))
	add(bill, "delayed", worker.Delay(time.Hour), worker.Priority(5), worker.Metadata(map[string]string{"trace": "é"}), worker.Debounce("delayed"))
	add(bill, "waiting", worker.InQueue(pausedQueue), worker.Unique("waiting"))
	add(posting, "first posting")
	add(posting, "second posting")
	return err
}

// operate waits until the jobs have got as far as they will, and then does an operator's part.
func operate(ctx context.Context, pool *pgxpool.Pool) error {
	var cancelled int64
	err := backoff.Retry(func() error {
		return pool.QueryRow(ctx, `SELECT id FROM fencepost.jobs WHERE args = '"cancelled"'
			AND (SELECT count(*) FROM sends) = 9 AND (SELECT count(*) FROM fencepost.jobs WHERE state = 'running') = 1
			AND EXISTS (SELECT FROM fencepost.activity WHERE queue = 'default')`).Scan(&cancelled)
	}, backoff.WithContext(backoff.NewConstantBackOff(100*time.Millisecond), ctx))
	if err != nil {
		return fmt.Errorf("wait for the jobs: %w", err)
	}
	err = errors.Join(admin.Cancel(ctx, pool, cancelled, "not wanted"), admin.Pause(ctx, pool, "default", time.Time{}))
	for name, answer := range map[string]admin.Answer{
		"happened":       {Outcome: admin.Happened, Result: []byte(`"answered"`), Note: "in the provider's log"},
		"did not happen": {Outcome: admin.DidNotHappen},
	} {
		_, failure := admin.Resolve(ctx, pool, "invoice:"+name, "send", answer)
		err = errors.Join(err, failure)
	}
	return err
}

// dump prints only the rows, as plain SQL: the released migrations give the schema.
func dump(ctx context.Context, url string) error {
	cmd := exec.CommandContext(ctx, "pg_dump", "--data-only", "--column-inserts", "--rows-per-insert=1000",
		"--exclude-table=fencepost.schema_version", "--exclude-table=fencepost_migrations*", "--dbname", url)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	if err != nil {
		return fmt.Errorf("pg_dump: %w", err)
	}
	host, err := os.Hostname()
	if err != nil {
		return err
	}
	anonymous := strings.NewReplacer("'"+host+"'", "'host'", "'"+host+":", "'host:", `"`+host+":", `"host:`)
	fmt.Printf("-- Written by `go run ./test/compat` at schema version %d. Never edit it.\n", store.Version)
	for line := range strings.Lines(string(out)) {
		// The settings differ between versions of PostgreSQL, and a backslash is for psql.
		if strings.HasPrefix(line, "INSERT ") || strings.HasPrefix(line, "\t") || strings.HasPrefix(line, "SELECT pg_catalog.setval") {
			fmt.Print(anonymous.Replace(line))
		}
	}
	return nil
}
