// Tenants runs one noisy tenant's jobs and forty quiet tenants' under fleet-wide
// limits, and then audits the limits.
//
// The kind in work.go allows eight jobs at once and a hundred starts a second, and
// runs each tenant's jobs one at a time, in order. Four worker processes share
// the work, some first attempts fail, and one worker is killed in the middle of a
// job. Every handler records when it starts and ends. The exit status is 1 if
// those times break a limit, a job is left over, or the kill did not strike.
//
//	go run ./examples/tenants
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"text/tabwriter"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/migrations"
)

const (
	noisyTenant, noisyJobs = "noisy", 60
	quietCount, quietJobs  = 40, 4
	jobCount               = noisyJobs + quietCount*quietJobs
	workerCount            = 4
	patience               = 2 * time.Minute
)

func quietTenant(n int) string { return fmt.Sprintf("quiet-%02d", n) }

func main() {
	fleet.WorkIfChild(work)
	if len(os.Args) > 1 {
		fmt.Fprintf(os.Stderr, "tenants: unexpected argument %q\n", os.Args[1])
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "tenants:", err)
		os.Exit(1)
	}
}

// demo is the parent process, which enqueues, kills and audits.
type demo struct {
	pool  *pgxpool.Pool
	fleet fleet.Fleet[childConfig]
	began time.Time
	out   io.Writer
}

func run(ctx context.Context, out io.Writer) error {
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
	if err := migrations.Up(ctx, d.pool); err != nil {
		return err
	}
	if _, err := d.pool.Exec(ctx, schema); err != nil {
		return err
	}
	fmt.Fprintln(out)
	if err := d.withWorkers(ctx, url, d.workOff); err != nil {
		return err
	}
	return d.report(ctx)
}

// withWorkers runs fn while the worker processes run, and sees them gone.
func (d *demo) withWorkers(ctx context.Context, url string, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("the jobs did not finish within %s", patience))
	defer cancel()
	ctx, abort := context.WithCancelCause(ctx)
	d.fleet.OnExit = abort
	defer d.fleet.Wait()
	defer abort(nil)

	for n := 1; n <= workerCount; n++ {
		if err := d.fleet.Start(ctx, n, childConfig{Worker: n, Database: url}); err != nil {
			return err
		}
	}
	err := fn(ctx)
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// workOff enqueues the jobs, kills the worker that gets the doomed one, and waits for the rest.
func (d *demo) workOff(ctx context.Context) error {
	if err := d.await(ctx, `SELECT count(*) = $1 FROM fencepost.workers`, workerCount); err != nil {
		return err
	}
	d.say("%d worker processes started, with %d slots each and leases of %s", workerCount, slots, lease)
	if _, err := Sync.EnqueueMany(ctx, d.pool, changes()); err != nil {
		return err
	}
	d.say("%d jobs enqueued for the noisy tenant, and behind them %d for each of %d quiet ones", noisyJobs, quietJobs, quietCount)

	const hanging = `FROM attempts WHERE tenant = $1 AND n = $2`
	if err := d.await(ctx, `SELECT count(*) > 0 `+hanging, doomed.Tenant, doomed.N); err != nil {
		return err
	}
	var victim int
	if err := d.pool.QueryRow(ctx, `SELECT worker `+hanging+` ORDER BY token LIMIT 1`, doomed.Tenant, doomed.N).Scan(&victim); err != nil {
		return err
	}
	d.fleet.Member(victim).Kill()
	d.say("worker %d is KILLED in the middle of job %d of %s", victim, doomed.N, doomed.Tenant)

	if err := d.await(ctx, `SELECT count(*) = 0 FROM fencepost.jobs WHERE finished_at IS NULL`); err != nil {
		return err
	}
	d.say("no job is left")
	return nil
}

func changes() []Change {
	var all []Change
	for n := range noisyJobs {
		all = append(all, Change{noisyTenant, n + 1})
	}
	for tenant := range quietCount {
		for n := range quietJobs {
			all = append(all, Change{quietTenant(tenant + 1), n + 1})
		}
	}
	return all
}

// report prints the audit, and returns what is wrong.
func (d *demo) report(ctx context.Context) error {
	attempts, err := recorded(ctx, d.pool)
	if err != nil {
		return err
	}
	var ahead, completed int
	if err := d.pool.QueryRow(ctx, noisyAhead, noisyTenant).Scan(&ahead); err != nil {
		return err
	}
	if err := d.pool.QueryRow(ctx, `SELECT count(*) FROM fencepost.jobs
		WHERE state = 'completed' AND id IN (SELECT job_id FROM attempts)`).Scan(&completed); err != nil {
		return err
	}
	limits := Sync.Limits
	f := audit(attempts, limits)
	wrong := f.err()
	if completed != jobCount {
		wrong = errors.Join(wrong, fmt.Errorf("only %d of %d jobs ran and completed", completed, jobCount))
	}

	table := tabwriter.NewWriter(d.out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\nlimit\tallowed\tseen\tviolations\n")
	fmt.Fprintf(table, "concurrency\t%d at once\tat most %d\t%d\n", limits.Concurrency, f.peak, f.tooMany)
	fmt.Fprintf(table, "rate\t%d a second and a burst of %d\tat most %d in a second\t%d\n", limits.Rate.Limit, limits.Rate.Burst, f.busiest, f.tooSoon)
	fmt.Fprintf(table, "order\tone job of a tenant at a time\t%d attempts at %d jobs\t%d\n\n", len(attempts), completed, f.outOfOrder)
	if wrong == nil {
		fmt.Fprintf(table, "Every quiet tenant had been served before job %d of the noisy one's %d started.\n", ahead+1, noisyJobs)
		fmt.Fprintln(table, "All three limits held, through retries and a takeover.")
	}
	return errors.Join(wrong, table.Flush())
}

// noisyAhead counts the noisy tenant's jobs that were claimed before every quiet tenant had had
// one. It goes by first claims, since the killed worker may take one down that it has not started.
const noisyAhead = `WITH claims AS (
		SELECT args ->> 'tenant' AS tenant, args ->> 'n' AS n, coalesce((history -> 0 ->> 'started_at')::timestamptz, started_at) AS at
		FROM fencepost.jobs)
	SELECT count(*) FROM claims WHERE tenant = $1 AND at <= (SELECT max(at) FROM claims WHERE n = '1')`

// await waits until a query returns true.
func (d *demo) await(ctx context.Context, sql string, args ...any) error {
	return fleet.Poll(ctx, func() (done bool, err error) {
		err = d.pool.QueryRow(ctx, sql, args...).Scan(&done)
		return done, err
	})
}

// say prints a line of progress.
func (d *demo) say(format string, args ...any) {
	fmt.Fprintf(d.out, "%5.1fs  %s\n", time.Since(d.began).Seconds(), fmt.Sprintf(format, args...))
}
