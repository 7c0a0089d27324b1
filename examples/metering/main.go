// Metering counts usage events in batches, and then audits the totals.
//
// A tenth of the events are delivered twice, and one cannot be counted. The first
// worker process is killed after it has committed a batch and before the batch's jobs
// have completed, and a second one finishes the work. The exit status is 1 if a total
// is wrong, or if the bad event cost any other job an attempt.
//
//	go run ./examples/metering
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	eventCount, tenantCount = 5000, 20
	patience                = 2 * time.Minute
)

func main() {
	fleet.WorkIfChild(work)
	if len(os.Args) > 1 {
		fmt.Fprintf(os.Stderr, "metering: unexpected argument %q\n", os.Args[1])
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "metering:", err)
		os.Exit(1)
	}
}

// deliveries returns the events as their sender delivers them.
func deliveries() (all []Usage) {
	for n := range eventCount {
		event := Usage{ID: fmt.Sprint(n), Tenant: fmt.Sprintf("tenant-%02d", n%tenantCount), Units: int64(1 + n%7)}
		if n == eventCount/2+1 {
			event.Units = -1
		}
		if all = append(all, event); n%10 == 0 {
			all = append(all, event)
		}
	}
	return all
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
	events := deliveries()
	if _, err := Meter.EnqueueMany(ctx, pool, events); err != nil {
		return err
	}
	fmt.Fprintf(out, "\n%d deliveries of %d events enqueued\n", len(events), eventCount)
	if err := workOff(ctx, pool, url, out); err != nil {
		return err
	}

	f, err := readFindings(ctx, pool)
	if err != nil {
		return err
	}
	if err := f.audit(events); err != nil {
		return err
	}
	fmt.Fprintf(out, "%d jobs completed, %d of them taken over with their event already counted\n", f.completed, f.replayed)
	fmt.Fprintf(out, "The bad event's job is dead, and no other job failed.\nAll %d totals are exact.\n", len(f.totals))
	return nil
}

// workOff runs a worker until it hangs, kills it, and has another finish the jobs.
func workOff(ctx context.Context, pool *pgxpool.Pool, url string, out io.Writer) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the jobs did not finish within %s", patience))
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	hanging := make(chan struct{})
	noteHang := sync.OnceFunc(func() { close(hanging) })
	workers := fleet.Fleet[childConfig]{OnExit: abort, OnLine: func(int, []byte) { noteHang() }}
	defer workers.Wait()
	defer abort(nil)

	if err := workers.Start(ctx, 1, childConfig{Database: url, Hang: true}); err != nil {
		return err
	}
	select {
	case <-hanging:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	workers.Member(1).Kill()
	fmt.Fprintln(out, "worker 1 is KILLED between a batch's commit and the completion of its jobs")
	if err := workers.Start(ctx, 2, childConfig{Database: url}); err != nil {
		return err
	}
	err := fleet.Poll(ctx, func() (done bool, err error) {
		err = pool.QueryRow(ctx, `SELECT count(*) = 0 FROM fencepost.jobs WHERE finished_at IS NULL`).Scan(&done)
		return done, err
	})
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func hangAfterCommit(next worker.BatchFunc) worker.BatchFunc {
	return func(ctx context.Context, jobs []worker.Job[json.RawMessage]) error {
		if err := next(ctx, jobs); err != nil {
			return err
		}
		fmt.Println("committed")
		<-ctx.Done()
		return ctx.Err()
	}
}
