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
		{func() error { return errors.New(huge) }, "error", "界界…"},
		{func() error { return (*fragileError)(nil) }, "error", "<nil>"},
		{func() error { panic("a\x00\xffb") }, "panic", "a\uFFFD\uFFFDb"},
		{func() error { panic(huge) }, "panic", "handler_test.go"},
		{func() error { panic(error(nil)) }, "panic", "nil argument"},
		{func() error { runtime.Goexit(); return nil }, "panic", "Goexit"},
	}
	s := newScene(t)
	jobs := 2 * len(cases)
	s.enqueueMany(jobs, worker.MaxAttempts(1))
	var together sync.WaitGroup
	together.Add(jobs)
	s.drain(worker.Config{Concurrency: jobs}, func(_ context.Context, job intJob) error {
		together.Done()
		together.Wait()
		if job.Args < len(cases) {
			return cases[job.Args].fail()
		}
		return nil
	})

	s.want(fmt.Sprint(len(cases)), `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
	for i, c := range cases {
		const job = ` FROM fencepost.jobs WHERE args = to_jsonb($1::integer)`
		s.want("dead "+c.event, `SELECT state || ' ' || (history -> 0 ->> 'event')`+job, i)
		message := testdb.Value[string](t, s.db, `SELECT history -> 0 ->> 'message'`+job, i)
		if !strings.Contains(message, c.text) || len(message) > 4096 || !utf8.ValidString(message) {
			t.Errorf("case %d: %d bytes without %q: %.200q", i, len(message), c.text, message)
		}
	}
	s.wantNoLog("database_error")
}

func TestUndecodablePayloadFailsAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.enqueueMany(50, worker.MaxAttempts(1))
	s.exec(`UPDATE fencepost.jobs SET args = '{"not": "a number"}' WHERE id = 25`)
	s.drain(worker.Config{Concurrency: 50}, succeed)

	s.want("49", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
	s.want("dead true", `SELECT state || ' ' || (history -> 0 ->> 'message' LIKE '%decode args%') FROM fencepost.jobs WHERE id = 25`)
	wantEqual(t, "the level", s.logs.Await(t, "worker_exit", "job_id", 25).Level, slog.LevelError)
}

func TestHistoryKeepsTheLatestTwentyErrors(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue(worker.MaxAttempts(30))
	s.start(worker.Config{}, func(_ context.Context, job intJob) error { return fmt.Errorf("try %d", job.Attempt) })
	s.awaitJob(id, "dead attempt=30 token=30")
	s.want("20, try 11, try 30", `SELECT concat_ws(', ', jsonb_array_length(history), history -> 0 ->> 'message', history -> -1 ->> 'message')
		FROM fencepost.jobs`)
}

func TestTimeoutCancelsTheHandler(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.kind.Timeout = 10 * time.Millisecond
	id := s.enqueue(worker.MaxAttempts(1))
	causes := make(chan error, 1)
	s.drain(worker.Config{}, func(ctx context.Context, _ intJob) error {
		<-ctx.Done()
		causes <- context.Cause(ctx)
		return ctx.Err()
	})
	wantIs(t, testdb.Receive(t, causes), context.DeadlineExceeded)
	s.want("dead timeout", `SELECT state || ' ' || (history -> 0 ->> 'event') FROM fencepost.jobs WHERE id = $1`, id)
}

func TestHandlerThatIgnoresCancellationLosesItsJob(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	s.kind.Timeout = 10 * time.Millisecond
	n := s.start(worker.Config{Concurrency: 1}, s.puppet)
	stuck := s.next()
	s.logs.Await(t, "handler_stuck", "job_id", id, "stuck_slots", 1)
	wantError(t, n.Health(), "all 1 slots")

	s.kind.Timeout = 0
	s.start(worker.Config{}, charge)
	s.awaitJob(id, "completed attempt=2 token=2")
	s.want("timeout", `SELECT history -> 0 ->> 'event' FROM fencepost.jobs`)
	must(t, n.stop())
	wantIs(t, stuck.charge(), ledger.ErrLeaseLost)
	s.wantCharges(id, "2")
}

func TestStuckSlotComesBackWithItsHandler(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.kind.Timeout = 10 * time.Millisecond
	id := s.enqueue(worker.MaxAttempts(1))
	n := s.start(worker.Config{Concurrency: 1}, s.puppet)
	stuck := s.next()
	s.awaitJob(id, "dead attempt=1 token=1")
	waiting := s.enqueue()

	stuck.result <- nil
	wantEqual(t, "the next job", s.next().ID, waiting)
	must(t, n.Health())
	s.wantJob(id, "dead attempt=1 token=1")
}

func TestUnknownKindIsLeftAlone(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	newer, err := worker.Kind[int]{Name: "newer"}.Enqueue(t.Context(), s.db, 0, worker.Priority(1000))
	must(t, err)
	s.start(worker.Config{}, succeed)
	s.awaitJob(s.enqueue(), "completed attempt=1 token=1")

	s.wantJob(newer.ID, "queued attempt=0 token=0")
	s.want("newer", `SELECT kind FROM fencepost.jobs j WHERE NOT EXISTS (SELECT FROM fencepost.workers w WHERE j.kind = ANY (w.kinds))`)
}

func TestOnDeadHearsOfFailuresAndOfReapedJobs(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.enqueueMany(2, worker.MaxAttempts(1))
	s.orphan(2, 0)
	deaths := make(chan string, 10)
	s.drain(worker.Config{OnDead: func(_ context.Context, job worker.Job[json.RawMessage], cause error) {
		deaths <- fmt.Sprintf("%d %s %.20s", job.ID, job.Args, cause)
		panic("the alert failed")
	}}, func(context.Context, intJob) error { return errors.New("declined") })

	wantEqual(t, "calls", len(deaths), 2)
	got := slices.Sorted(slices.Values([]string{<-deaths, <-deaths}))
	wantEqual(t, "deaths", strings.Join(got, "; "), "1 0 declined; 2 1 fencepost: the lease")
	wantEqual(t, "panics", len(s.logs.Find("on_dead_panicked")), 2)
}

func TestTraceOfATakeover(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	id := s.enqueue()
	s.start(deaf, s.puppet)
	stale := s.next()
	s.start(deaf, s.puppet)
	s.expire(id)
	successor := s.next()
	s.end(stale, stale.charge())
	s.end(successor, successor.charge())

	var trace []string
	for _, r := range s.logs.Records() {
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
	wantEqual(t, "the trace", strings.Join(trace, "\n"), `DEBUG lease_acquired job_id=1 token=1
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
	s := newScene(t)
	kind := worker.Kind[payment]{Name: "payment", MaxAttempts: 3, Retry: s.kind.Retry}
	_, err := kind.Enqueue(t.Context(), s.db, payment{Card: secret}, worker.Metadata(map[string]string{"card": secret}))
	must(t, err)
	// Decoders quote the value that they refuse.
	s.exec(`SELECT fencepost.enqueue('payment', args, max_attempts => 1)
		FROM unnest(ARRAY[jsonb_build_object('Cents', $1::text::bigint), jsonb_build_object('Due', $1::text)]) args`, secret)

	w := s.worker(s.pool(), worker.Config{}, succeed)
	worker.Handle(w, kind, func(ctx context.Context, job worker.Job[payment]) error {
		_, err := ledger.OnceValue(ctx, "charge", func(context.Context, pgx.Tx) (string, error) { return job.Args.Card, nil })
		if job.Attempt == 1 {
			panic("a bug")
		}
		return errors.Join(err, errors.New("declined"))
	})
	serve(t, w)
	testdb.Eventually(t, "every death", func() bool { return len(s.logs.Find("worker_exit", "state", "dead")) == 3 })
	if strings.Contains(s.logs.String(), secret) {
		t.Fatal("the log holds the card number")
	}
}
