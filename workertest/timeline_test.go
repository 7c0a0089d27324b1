package workertest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
	"github.com/fencepost-go/fencepost/workflow"
)

var (
	flow = worker.Kind[int]{Name: "flow"}
	part = worker.Kind[int]{Name: "part"}
)

// flows is a database, and a worker that handles the kind flow.
type flows struct {
	t    *testing.T
	pool *pgxpool.Pool
	w    *worker.Worker
}

func newFlows(t *testing.T, kind worker.Kind[int], handle harness.Handler) flows {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `CREATE TABLE notes (id serial, note text)`)
	f := flows{t, pool, newWorker(pool)}
	worker.Handle(f.w, kind, handle)
	return f
}

func writeNote(ctx context.Context, key string) error {
	return ledger.Once(ctx, key, func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO notes (note) VALUES ($1)`, key)
		return err
	})
}

func (f flows) notes() string {
	return testdb.Value[string](f.t, f.pool, `SELECT coalesce(string_agg(note, ' ' ORDER BY id), '') FROM notes`)
}

func (f flows) enqueue() int64 { return harness.Enqueue(f.t, f.pool, flow, 0).ID }

// want runs a job, and checks each outcome's state, reason and day.
func (f flows) want(id int64, want string, events ...workertest.Event) {
	f.t.Helper()
	outcomes, err := workertest.RunWithEvents(f.t.Context(), f.pool, f.w, id, events...)
	harness.Must(f.t, err)
	harness.WantEqual(f.t, "outcomes", describeDays(outcomes), want)
}

func describeDays(outcomes []workertest.Outcome) string {
	var lines []string
	for _, out := range outcomes {
		lines = append(lines, fmt.Sprint(out.State, " ", out.Reason, " ", int(out.At.Round(day)/day)))
	}
	return strings.Join(lines, "; ")
}

func (f flows) pay(at time.Duration, topic string, want workflow.Sent) workertest.Event {
	return workertest.Event{At: at, Do: func(ctx context.Context) error {
		sent, err := Paid.Send(ctx, f.pool, topic, 1)
		if err == nil && sent != want {
			err = fmt.Errorf("sent %+v, want %+v", sent, want)
		}
		return err
	}}
}

// sleepAndPay sleeps for so many days as its args say, and then gives a payment three days.
func sleepAndPay(ctx context.Context, job harness.Job) error {
	if err := workflow.Sleep(ctx, "nap", time.Duration(job.Args)*day); err != nil {
		return err
	}
	_, err := Paid.Wait(ctx, "settle", fmt.Sprint(job.ID), 3*day)
	if errors.Is(err, workflow.ErrTimeout) {
		return worker.Cancel(err)
	}
	return err
}

func TestEventsAndDeadlinesComeInTheirOrder(t *testing.T) {
	f := newFlows(t, flow, sleepAndPay)
	late := workflow.Sent{Late: true}
	for _, c := range []struct {
		sleep int
		at    time.Duration
		sent  workflow.Sent
		want  string
	}{
		{2, day, workflow.Sent{}, "completed success 2"},
		{2, 5*day - time.Microsecond, workflow.Sent{}, "completed success 5"},
		{2, 5 * day, late, "cancelled cancelled 5"},
		{2, 400 * day, late, "cancelled cancelled 5"},
		{30, day, workflow.Sent{}, "completed success 30"},
		{32, day, workflow.Sent{}, "cancelled cancelled 35"}, // the signal is no longer kept
	} {
		id := harness.Enqueue(t, f.pool, flow, c.sleep).ID
		f.want(id, c.want, f.pay(c.at, fmt.Sprint(id), c.sent))
	}
	id := f.enqueue()
	topic, again := fmt.Sprint(id), workflow.Sent{Duplicate: true}
	f.want(id, "completed success 1", f.pay(2*day, topic, again), f.pay(day, topic, workflow.Sent{}), f.pay(day, topic, again))
}

func TestJobsShareOneTimeAndFixedDatesStayFixed(t *testing.T) {
	start := time.Now()
	f := newFlows(t, flow, func(ctx context.Context, _ harness.Job) error {
		group, err := workflow.Spawn(ctx, "parts", part, []int{7, 1, 4})
		if err != nil {
			return err
		}
		if _, err := group.Wait(ctx); err != nil {
			return err
		}
		return errors.Join(workflow.SleepUntil(ctx, "past", start.Add(2*day)), workflow.SleepUntil(ctx, "due", start.Add(10*day)))
	})
	worker.Handle(f.w, part, func(ctx context.Context, job harness.Job) error {
		if err := workflow.Sleep(ctx, "nap", time.Duration(job.Args)*day); err != nil {
			return err
		}
		return writeNote(ctx, fmt.Sprint(job.Args))
	})
	f.want(f.enqueue(), "completed success 10; completed success 7; completed success 1; completed success 4")
	harness.WantEqual(t, "notes", f.notes(), "1 4 7")
}

func TestAWaitWithoutADeadlineIsLeftWaiting(t *testing.T) {
	f := newFlows(t, flow, func(ctx context.Context, job harness.Job) error {
		_, err := Paid.Wait(ctx, "settle", "t", 0)
		if job.FencingToken == 1 {
			return errors.Join(err, worker.Snooze(day))
		}
		return err
	})
	id := f.enqueue()
	f.want(id, "queued waiting 0")
	harness.WantEqual(t, "attempts", testdb.Value[int](t, f.pool, `SELECT fencing_token FROM fencepost.jobs`), 2)
	f.want(id, "completed success 9", f.pay(9*day, "t", workflow.Sent{}))
}

func TestAnEventEndsAnEndlessWorkflowAndItsUndosRun(t *testing.T) {
	f := newFlows(t, flow, func(ctx context.Context, _ harness.Job) error {
		err := workflow.Undo(ctx, "close", part, 0)
		for n := 0; err == nil; n++ {
			err = workflow.Sleep(ctx, fmt.Sprint(n), 30*day)
		}
		return err
	})
	worker.Handle(f.w, part, harness.Succeed)
	id := f.enqueue()
	f.want(id, "cancelled cancelled 90; completed success 100", workertest.Event{At: 100 * day, Do: func(ctx context.Context) error {
		// At this level, the undo is left to maintenance.
		return pgx.BeginTxFunc(ctx, f.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `UPDATE fencepost.jobs SET state = 'cancelled', finished_at = now() WHERE id = $1`, id)
			return err
		})
	}})
}

func TestRunToEndRunsFollowUpsAndOlderTwins(t *testing.T) {
	kind, alert := flow, worker.Kind[int]{Name: "alert"}
	kind.FollowUp = &alert
	f := newFlows(t, kind, func(ctx context.Context, _ harness.Job) error {
		group, err := workflow.Spawn(ctx, "twin", part, []int{1}, worker.Unique("u"))
		if err == nil {
			_, err = group.Wait(ctx)
		}
		if err != nil {
			return err
		}
		return retry.Permanent(errBoom)
	})
	worker.Handle(f.w, part, func(ctx context.Context, _ harness.Job) error { return workflow.Sleep(ctx, "nap", day) })
	worker.Handle(f.w, alert, harness.Succeed)
	harness.Enqueue(t, f.pool, part, 1, worker.Unique("u"))
	f.want(f.enqueue(), "completed success 1; dead error 1; completed success 1")
}

func TestBadEventsAreReported(t *testing.T) {
	f := newFlows(t, flow, sleepAndPay)
	fail := func(context.Context) error { return errBoom }
	for want, event := range map[string]workertest.Event{
		"event 1, at 1s, needs a Do": {At: time.Second}, "an At of zero or more": {At: -1, Do: fail}, "the event at 24h0m0s: boom": {At: day, Do: fail},
	} {
		_, err := workertest.RunWithEvents(t.Context(), f.pool, f.w, f.enqueue(), event)
		harness.WantError(t, err, want)
	}
}

func TestMakeDueReachesTheEarliestDeadlineOfAWorkflow(t *testing.T) {
	f := newFlows(t, flow, func(ctx context.Context, _ harness.Job) error {
		var errs []error
		for _, days := range []int{9, 2} {
			err := workflow.Sleep(ctx, fmt.Sprint(days), time.Duration(days)*day)
			if err == nil {
				err = writeNote(ctx, fmt.Sprint(days))
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
	f.enqueue()
	for _, want := range []string{"", "2", "2 9"} {
		harness.Must(t, workertest.MakeDue(t.Context(), f.pool))
		harness.Drain(t, f.w)
		harness.WantEqual(t, "notes", f.notes(), want)
	}
}

// sweep checks that each run leaves these notes.
func (f flows) sweep(want string, events func(id int64) []workertest.Event) ([]workertest.Trial, error) {
	return workertest.Sweep(f.t.Context(), func(context.Context) (workertest.Scenario, error) {
		testdb.Exec(f.t, f.pool, `DELETE FROM notes`)
		id := f.enqueue()
		return workertest.Scenario{Pool: f.pool, Worker: f.w, JobID: id, Events: events(id), Check: func(context.Context, []workertest.Outcome) error {
			if got := f.notes(); got != want {
				return fmt.Errorf("notes %q", got)
			}
			return nil
		}}, nil
	})
}

func TestSweepCoversAWorkflowItsChildAndItsUndo(t *testing.T) {
	f := newFlows(t, flow, func(ctx context.Context, _ harness.Job) error {
		group, err := workflow.Spawn(ctx, "parts", part, []int{1})
		if err = errors.Join(err, workflow.Undo(ctx, "release", part, 2)); err == nil {
			_, err = group.Wait(ctx)
		}
		return err
	})
	worker.Handle(f.w, part, func(ctx context.Context, job harness.Job) error {
		if job.Args == 2 {
			return writeNote(ctx, "undone")
		}
		return workflow.Sleep(ctx, "nap", 5*day)
	})
	trials, err := f.sweep("undone", func(id int64) []workertest.Event {
		return []workertest.Event{{At: 3 * day, Do: func(ctx context.Context) error { return admin.Cancel(ctx, f.pool, id, "") }}}
	})
	harness.Must(t, err)
	for _, want := range []string{
		`crash inside Once, before its commit (kind "flow", attempt 1, key "workflow.spawn:parts")`,
		`takeover after Once (kind "flow", attempt 1, key "workflow.undo:release")`,
		`takeover before a wait (kind "flow", attempt 1, key "parts")`,
		`crash after a look at a wait (kind "part", attempt 1, key "nap")`,
		`crash inside Once, before its commit (kind "part", attempt 1, key "undone", at 72h0m0s)`,
	} {
		if !slices.ContainsFunc(trials, func(trial workertest.Trial) bool { return trial.String() == want }) {
			t.Errorf("no %s among %q", want, trials)
		}
	}
}

func TestSweepFindsAnEffectOutsideTheLedgerAfterASignal(t *testing.T) {
	var f flows
	f = newFlows(t, flow, func(ctx context.Context, job harness.Job) error {
		if _, err := Paid.Wait(ctx, "settle", fmt.Sprint(job.ID), 30*day); err != nil {
			return err
		}
		_, err := f.pool.Exec(context.WithoutCancel(ctx), `INSERT INTO notes (note) VALUES ('shipped')`)
		return err
	})
	trials, err := f.sweep("shipped", func(id int64) []workertest.Event {
		return []workertest.Event{f.pay(3*day, fmt.Sprint(id), workflow.Sent{})}
	})
	var broken []string
	for _, trial := range trials {
		if trial.Err != nil {
			broken = append(broken, fmt.Sprint(trial.Fault, " ", trial.Boundary.Point, " ", trial.Boundary.At))
		}
	}
	harness.WantEqual(t, "trials", len(trials), 12)
	harness.WantEqual(t, "broken by", strings.Join(broken, "; "), "takeover before a wait 72h0m0s; takeover after a look at a wait 72h0m0s; "+
		"crash after the handler, before completion 72h0m0s; takeover after the handler, before completion 72h0m0s")
	harness.WantError(t, err, `notes "shipped shipped"`)
}
