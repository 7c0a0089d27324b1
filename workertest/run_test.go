package workertest_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var errBoom = errors.New("boom")

func TestRunReportsEachOutcomeAndRunsNoOtherJob(t *testing.T) {
	t.Parallel()
	cases := []struct {
		state, reason string
		err           error
	}{
		{"completed", "success", nil}, {"queued", "error", errBoom}, {"dead", "error", retry.Permanent(errBoom)},
		{"queued", "snoozed", worker.Snooze(time.Hour)}, {"cancelled", "cancelled", worker.Cancel(errBoom)},
	}
	ctx, pool := t.Context(), testdb.New(t, testdb.MaxConns(3))
	w, kind := harness.NewWorker(t, pool, worker.Config{}), worker.Kind[int]{Name: "case"}
	worker.Handle(w, kind, func(_ context.Context, job worker.Job[int]) error { return cases[job.Args].err })
	other := must(kind.Enqueue(ctx, pool, -1))
	for i, c := range cases {
		id := must(kind.Enqueue(ctx, pool, i, worker.Delay(time.Hour))).ID
		got := must(workertest.Run(ctx, w, id))
		stored := testdb.Value[string](t, pool, "SELECT state FROM fencepost.jobs WHERE id = $1", id)
		if got.JobID != id || got.State != c.state || stored != c.state || got.Reason != c.reason || !errors.Is(got.Err, c.err) {
			t.Errorf("got %+v and a %s job, want %+v", got, stored, c)
		}
	}
	if n := testdb.Value[int](t, pool, "SELECT attempt FROM fencepost.jobs WHERE id = $1", other.ID); n != 0 {
		t.Errorf("another job ran %d times", n)
	}
	if got := must(workertest.Run(ctx, w, other.ID)); got.Reason != "panic" {
		t.Errorf("got %+v, want a panic", got)
	}
}

func TestAJobThatCannotBeRunIsAnError(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testdb.New(t)
	w := harness.NewWorker(t, pool, worker.Config{})
	worker.Handle(w, Charge, harness.Succeed)
	done := must(Charge.Enqueue(ctx, pool, Invoice{})).ID
	must(workertest.Run(ctx, w, done))
	for _, id := range []int64{0, done, must(Receipt.Enqueue(ctx, pool, Invoice{})).ID} {
		_, err := workertest.Run(ctx, w, id)
		harness.WantError(t, err, fmt.Sprintf("job %d is not a queued job", id), "charge")
		_, err = workertest.RunToEnd(ctx, pool, w, id)
		harness.WantError(t, err, fmt.Sprintf("job %d is not a queued job", id))
	}
	_, err := workertest.Run(ctx, nil, 1)
	harness.WantError(t, err, "nil")
	_, err = workertest.RunToEnd(ctx, nil, w, 1)
	harness.WantError(t, err, "nil")
}

func TestRunToEndDrivesRetriesSnoozesAndFollowers(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testdb.New(t)
	w := harness.NewWorker(t, pool, worker.Config{})
	parent := worker.Kind[int]{Name: "parent", Retry: retry.Constant(time.Hour)}
	child := worker.Kind[int]{Name: "child", MaxAttempts: 2, Retry: retry.Constant(time.Hour)}
	var ran []string
	worker.Handle(w, parent, func(ctx context.Context, job worker.Job[int]) error {
		ran = append(ran, "parent")
		if job.FencingToken == 1 {
			must(Receipt.Enqueue(ctx, pool, Invoice{ID: 1}))
			must(child.Enqueue(ctx, pool, 0, worker.Delay(24*time.Hour)))
			return errBoom
		}
		if len(must(workertest.Enqueued(ctx, pool, child))) > 0 {
			return worker.Snooze(time.Minute)
		}
		return nil
	})
	worker.Handle(w, child, func(context.Context, worker.Job[int]) error {
		ran = append(ran, "child")
		return errBoom
	})
	must(parent.Enqueue(ctx, pool, 7))

	got := must(workertest.RunToEnd(ctx, pool, w, must(parent.Enqueue(ctx, pool, 0)).ID))
	if want := "[{2 completed success <nil>  0s} {4 dead error boom  0s}] [parent parent child parent child parent]"; fmt.Sprint(got, ran) != want {
		t.Errorf("got %v %v, want %s", got, ran, want)
	}
	workertest.AssertEnqueued(t, pool, parent, 7)
	workertest.AssertEnqueued(t, pool, Receipt, Invoice{ID: 1})
}

func TestRunToEndGivesUpOnAJobThatNeverEnds(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testdb.New(t)
	w := harness.NewWorker(t, pool, worker.Config{})
	worker.Handle(w, Charge, func(context.Context, worker.Job[Invoice]) error { return worker.Snooze(time.Hour) })
	_, err := workertest.RunToEnd(ctx, pool, w, must(Charge.Enqueue(ctx, pool, Invoice{})).ID)
	harness.WantError(t, err, `job 1 ("charge") is queued after 100 rounds`)
}

func TestEnqueuedSeesATransactionsJobsInFull(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testdb.New(t)
	tx := must(pool.Begin(ctx))
	defer func() { _ = tx.Rollback(ctx) }()
	at := time.Date(2100, 1, 2, 3, 4, 5, 6000, time.UTC)
	id := must(Charge.Enqueue(ctx, tx, Invoice{ID: 1<<53 + 1}, worker.RunAt(at), worker.InQueue("slow"), worker.Priority(3),
		worker.MaxAttempts(4), worker.Metadata(map[string]string{"by": "test"}))).ID
	workertest.AssertEnqueued(t, pool, Charge)

	jobs := must(workertest.Enqueued(ctx, tx, Charge))
	if len(jobs) != 1 {
		t.Fatalf("got %d jobs, want 1", len(jobs))
	}
	j := jobs[0]
	if j.ID != id || j.Args.ID != 1<<53+1 || j.Kind != "charge" || j.Queue != "slow" || j.Priority != 3 || j.MaxAttempts != 4 ||
		j.Metadata["by"] != "test" || !j.RunAt.Equal(at) || j.CreatedAt.IsZero() || !j.StartedAt.IsZero() {
		t.Errorf("got %+v", j)
	}
	_, err := workertest.Enqueued(ctx, tx, worker.Kind[string]{Name: "charge"})
	harness.WantError(t, err, "does not fit")
	_, err = workertest.Enqueued(ctx, tx, worker.Kind[Invoice]{})
	harness.WantError(t, err, "kind name")
}

// spy keeps the failures of an assertion.
type spy struct {
	testing.TB
	said string
}

func (s *spy) Errorf(format string, args ...any) { s.said += fmt.Sprintf(format, args...) }

func TestAssertEnqueuedWantsExactlyTheseArgs(t *testing.T) {
	t.Parallel()
	ctx, pool := t.Context(), testdb.New(t)
	a, b := Invoice{ID: 1 << 53}, Invoice{ID: 1<<53 + 1}
	must(Charge.EnqueueMany(ctx, pool, []Invoice{a, b}))
	workertest.AssertEnqueued(t, pool, Charge, a, b)
	for _, want := range [][]Invoice{nil, {a}, {b, a}, {a, a}, {a, b, b}} {
		s := &spy{TB: t}
		workertest.AssertEnqueued(s, pool, Charge, want...)
		if !strings.Contains(s.said, `got [{"ID":9007199254740992},{"ID":9007199254740993}]`) {
			t.Errorf("wanting %v, it said %q", want, s.said)
		}
	}

	raw, args := worker.Kind[json.RawMessage]{Name: "raw"}, json.RawMessage(`{"long": 1, "a": 2}`)
	must(raw.Enqueue(ctx, pool, args))
	workertest.AssertEnqueued(t, pool, raw, args)
}
