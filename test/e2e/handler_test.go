package e2e_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// fragileError panics in Error if it is nil.
type fragileError struct{ text string }

func (e *fragileError) Error() string { return e.text }

func TestAnyFailureIsRecordedAndSparesItsBatch(t *testing.T) {
	t.Parallel()
	huge := "x" + strings.Repeat("界", 10<<20/3)
	cases := []struct {
		fail        func() error
		event, text string
	}{
		{func() error { return errors.New("a\x00b") }, "error", "a\uFFFDb"},
		{func() error { return errors.New("a\xffb") }, "error", "a\uFFFDb"},
		{func() error { return errors.New(huge) }, "error", "界 … 界"},
		{func() error { return (*fragileError)(nil) }, "error", "<nil>"},
		{func() error { panic("a\x00\xffb") }, "panic", "a\uFFFD\uFFFDb"},
		{func() error { panic(huge) }, "panic", "handler_test.go"},
		{func() error { panic(error(nil)) }, "panic", "nil argument"},
		{func() error { runtime.Goexit(); return nil }, "panic", "Goexit"},
	}
	e := harness.New(t)
	jobs := 2 * len(cases)
	e.EnqueueMany(jobs, worker.MaxAttempts(1))
	var together sync.WaitGroup
	together.Add(jobs)
	e.Drain(worker.Config{Concurrency: jobs}, func(_ context.Context, job harness.Job) error {
		together.Done()
		together.Wait()
		if job.Args < len(cases) {
			return cases[job.Args].fail()
		}
		return nil
	})

	e.Want(fmt.Sprint(len(cases)), `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
	for i, c := range cases {
		const job = ` FROM fencepost.jobs WHERE args = to_jsonb($1::integer)`
		e.Want("dead "+c.event, `SELECT state || ' ' || (history -> 0 ->> 'event')`+job, i)
		message := testdb.Value[string](t, e.DB, `SELECT history -> 0 ->> 'message'`+job, i)
		if !strings.Contains(message, c.text) || len(message) > 4096 || !utf8.ValidString(message) {
			t.Errorf("case %d: %d bytes without %q: %.200q", i, len(message), c.text, message)
		}
	}
	e.WantNoLog("database_error")
}

func TestUndecodablePayloadFailsAlone(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(50, worker.MaxAttempts(1))
	e.Exec(`UPDATE fencepost.jobs SET args = '{"not": "a number"}' WHERE id = 25`)
	e.Drain(worker.Config{Concurrency: 50}, harness.Succeed)

	e.Want("49", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
	e.Want("dead true", `SELECT state || ' ' || (history -> 0 ->> 'message' LIKE '%decode args%') FROM fencepost.jobs WHERE id = 25`)
	harness.WantEqual(t, "the level", e.Logs.Await(t, "worker_exit", "job_id", 25).Level, slog.LevelError)
}

func TestHistoryKeepsTheLatestTwentyErrors(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue(worker.MaxAttempts(30))
	e.Start(worker.Config{}, func(_ context.Context, job harness.Job) error { return fmt.Errorf("try %d", job.Attempt) })
	e.AwaitJob(id, "dead attempt=30 token=30")
	e.Want("20, try 11, try 30", `SELECT concat_ws(', ', jsonb_array_length(history), history -> 0 ->> 'message', history -> -1 ->> 'message')
		FROM fencepost.jobs`)
}

func TestTimeoutCancelsTheHandler(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kind.Timeout = 10 * time.Millisecond
	id := e.Enqueue(worker.MaxAttempts(1))
	causes := make(chan error, 1)
	e.Drain(worker.Config{}, func(ctx context.Context, _ harness.Job) error {
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return ctx.Err()
	})
	harness.WantIs(t, testdb.Receive(t, causes), context.DeadlineExceeded)
	e.Want("dead timeout", `SELECT state || ' ' || (history -> 0 ->> 'event') FROM fencepost.jobs WHERE id = $1`, id)
}

func TestHandlerThatIgnoresCancellationLosesItsJob(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	e.Kind.Timeout = 10 * time.Millisecond
	n := e.Start(worker.Config{Concurrency: 1}, e.Steered)
	stuck := e.NextAttempt()
	e.Logs.Await(t, "handler_stuck", "job_id", id, "stuck_slots", 1)
	harness.WantError(t, n.Health(), "all 1 slots")

	e.Kind.Timeout = 0
	e.Start(worker.Config{}, harness.Charge)
	e.AwaitJob(id, "completed attempt=2 token=2")
	e.Want("timeout", `SELECT history -> 0 ->> 'event' FROM fencepost.jobs`)
	harness.Must(t, n.Stop())
	harness.WantIs(t, stuck.Charge(), ledger.ErrLeaseLost)
	e.WantCharges(id, "2")
}

func TestStuckSlotComesBackWithItsHandler(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kind.Timeout = 10 * time.Millisecond
	id := e.Enqueue(worker.MaxAttempts(1))
	n := e.Start(worker.Config{Concurrency: 1}, e.Steered)
	stuck := e.NextAttempt()
	e.AwaitJob(id, "dead attempt=1 token=1")
	waiting := e.Enqueue()

	stuck.Return(nil)
	harness.WantEqual(t, "the next job", e.NextAttempt().ID, waiting)
	harness.Must(t, n.Health())
	e.WantJob(id, "dead attempt=1 token=1")
}

func TestUnknownKindIsLeftAlone(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	newer, err := worker.Kind[int]{Name: "newer"}.Enqueue(t.Context(), e.DB, 0, worker.Priority(1000))
	harness.Must(t, err)
	e.Start(worker.Config{}, harness.Succeed)
	e.AwaitJob(e.Enqueue(), "completed attempt=1 token=1")

	e.WantJob(newer.ID, "queued attempt=0 token=0")
	e.Want("newer", `SELECT kind FROM fencepost.jobs j WHERE NOT EXISTS (SELECT FROM fencepost.workers w WHERE j.kind = ANY (w.kinds))`)
}

func TestOnDeadHearsOfFailuresAndOfReapedJobs(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(2, worker.MaxAttempts(1))
	e.LeaseToDeadWorker(2, 0)
	deaths := make(chan string, 10)
	e.Drain(worker.Config{OnDead: func(_ context.Context, job worker.Job[json.RawMessage], cause error) {
		deaths <- fmt.Sprintf("%d %s %.20s", job.ID, job.Args, cause)
		panic("the alert failed")
	}}, func(context.Context, harness.Job) error { return errors.New("declined") })

	harness.WantEqual(t, "calls", len(deaths), 2)
	got := slices.Sorted(slices.Values([]string{<-deaths, <-deaths}))
	harness.WantEqual(t, "deaths", strings.Join(got, "; "), "1 0 declined; 2 1 fencepost: the lease")
	harness.WantEqual(t, "panics", len(e.Logs.Find("on_dead_panicked")), 2)
}

func TestTraceOfATakeover(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	id := e.Enqueue()
	e.Start(harness.OneSlotNoPoll, e.Steered)
	stale := e.NextAttempt()
	e.Start(harness.OneSlotNoPoll, e.Steered)
	e.ExpireLease(id)
	successor := e.NextAttempt()
	stale.Finish(stale.Charge())
	successor.Finish(successor.Charge())

	var trace []string
	for _, r := range e.Logs.Records() {
		if !slices.Contains([]string{"lease_acquired", "execution_started", "stale_write_blocked", "worker_exit"}, r.Message) {
			continue
		}
		line := r.Level.String() + " " + r.Message
		for _, key := range []string{"job_id", "token", "stale_token", "current_token", "reason"} {
			if value, ok := r.Attrs[key]; ok {
				line += " " + key + "=" + value.String()
			}
		}
		trace = append(trace, line)
	}
	harness.WantEqual(t, "the trace", strings.Join(trace, "\n"), `DEBUG lease_acquired job_id=1 token=1
DEBUG execution_started job_id=1 token=1
DEBUG lease_acquired job_id=1 token=2
DEBUG execution_started job_id=1 token=2
WARN stale_write_blocked job_id=1 token=1 stale_token=1 current_token=2 reason=token_mismatch
WARN worker_exit job_id=1 token=1 reason=stale
INFO worker_exit job_id=1 token=2 reason=success`)
}

func TestLogsHoldNoArgsOrResults(t *testing.T) {
	t.Parallel()
	const secret = "4242424242424242"
	type payment struct {
		Card  string
		Cents int16
		Due   time.Time
	}
	e := harness.New(t)
	kind := worker.Kind[payment]{Name: "payment", MaxAttempts: 3, Retry: e.Kind.Retry}
	_, err := kind.Enqueue(t.Context(), e.DB, payment{Card: secret}, worker.Metadata(map[string]string{"card": secret}))
	harness.Must(t, err)
	// Decoders quote the value that they refuse.
	e.Exec(`SELECT fencepost.enqueue('payment', args, max_attempts => 1)
		FROM unnest(ARRAY[jsonb_build_object('Cents', $1::text::bigint), jsonb_build_object('Due', $1::text)]) args`, secret)

	w := e.Worker(e.Pool(), worker.Config{}, harness.Succeed)
	worker.Handle(w, kind, func(ctx context.Context, job worker.Job[payment]) error {
		_, err := ledger.OnceValue(ctx, "charge", func(context.Context, pgx.Tx) (string, error) { return job.Args.Card, nil })
		if job.Attempt == 1 {
			panic("a bug")
		}
		return errors.Join(err, errors.New("declined"))
	})
	harness.Start(t, w)
	testdb.Eventually(t, "every death", func() bool { return len(e.Logs.Find("worker_exit", "state", "dead")) == 3 })
	if strings.Contains(e.Logs.String(), secret) {
		t.Fatal("the log holds the card number")
	}
}
