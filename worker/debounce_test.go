package worker_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// debounceEnv has the jobs of one debounce key, whose args are their version.
type debounceEnv struct{ *harness.Env }

func newDebounceEnv(t *testing.T) debounceEnv {
	t.Helper()
	e := debounceEnv{harness.New(t)}
	e.Kind.Retry = retry.Constant(time.Hour)
	return e
}

func (e debounceEnv) change(version int, opts ...worker.Option) int64 {
	e.T.Helper()
	return harness.Enqueue(e.T, e.DB, e.Kind, version, append(opts, worker.Debounce("k"))...).ID
}

func (e debounceEnv) next(version int) *harness.Attempt {
	e.T.Helper()
	a := e.NextAttempt()
	harness.WantEqual(e.T, "the version that started", a.Args, version)
	return a
}

// awaitHeld waits until a claim has met the job, and checks that it left the job queued.
func (e debounceEnv) awaitHeld(id int64) {
	e.T.Helper()
	e.Await("SELECT state <> 'queued' OR run_at > now() FROM fencepost.jobs WHERE id = $1", id)
	e.WantJob(id, "queued attempt=0 token=0")
}

func (e debounceEnv) wantSuperseded(id int64) {
	e.T.Helper()
	e.Want("cancelled superseded", "SELECT state || ' ' || (history -> -1 ->> 'event') FROM fencepost.jobs WHERE id = $1", id)
}

func TestDebounceWaitsForTheRunningJob(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]worker.Limits[int]{"plain": {}, "limited": {Concurrency: 5}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newDebounceEnv(t)
			e.Kind.Limits = limits
			e.change(1)
			e.Start(worker.Config{}, e.Steered)
			e.Start(worker.Config{}, e.Steered)
			first := e.next(1)
			newer := e.change(2)
			e.awaitHeld(newer)
			harness.WantEqual(t, "the job of a further change", e.change(3), newer)
			e.awaitHeld(newer)

			first.Finish(nil)
			e.Want("true", "SELECT run_at <= now() FROM fencepost.jobs WHERE id = $1", newer)
			e.next(3).Finish(nil)
			e.WantJob(newer, "completed attempt=1 token=1")
		})
	}
}

func TestDebounceKeepsTheDelayOfAChangeThatCameWhileItWaited(t *testing.T) {
	t.Parallel()
	e := newDebounceEnv(t)
	e.change(1)
	e.Start(worker.Config{}, e.Steered)
	first := e.next(1)
	newer := e.change(2)
	e.awaitHeld(newer)
	e.change(3, worker.Delay(time.Hour))
	first.Finish(nil)
	e.Want("true", "SELECT run_at > now() + interval '30 minutes' FROM fencepost.jobs WHERE id = $1", newer)
}

func TestDebounceSupersedesAnOlderJobThatHasDoneNothing(t *testing.T) {
	t.Parallel()
	for name, setback := range map[string]error{"failure": errors.New("down"), "snooze": worker.Snooze(time.Hour)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newDebounceEnv(t)
			older := e.change(1)
			e.Start(worker.Config{Concurrency: 1}, e.Steered)
			first := e.next(1)
			e.change(2)
			e.change(4)
			first.Finish(setback)
			e.next(4).Finish(nil)
			e.wantSuperseded(older)
		})
	}
}

func TestDebounceLetsAHalfDoneJobFinishFirst(t *testing.T) {
	t.Parallel()
	for name, interrupt := range map[string]func(debounceEnv, *harness.Running, *harness.Attempt){
		"failure":  func(_ debounceEnv, _ *harness.Running, a *harness.Attempt) { a.Finish(errors.New("down")) },
		"snooze":   func(_ debounceEnv, _ *harness.Running, a *harness.Attempt) { a.Finish(worker.Snooze(time.Hour)) },
		"takeover": func(e debounceEnv, _ *harness.Running, a *harness.Attempt) { e.ExpireLease(a.ID) },
		"shutdown": func(_ debounceEnv, w *harness.Running, a *harness.Attempt) { w.Cancel(); a.Finish(a.AwaitCause()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newDebounceEnv(t)
			older := e.change(1)
			w := e.Start(worker.Config{Concurrency: 1, ShutdownGrace: time.Millisecond}, e.Steered)
			first := e.next(1)
			harness.Must(t, first.Charge())
			newer := e.change(2, worker.Priority(1))
			interrupt(e, w, first)
			e.Start(worker.Config{}, e.Steered)
			e.awaitHeld(newer)

			e.Exec("UPDATE fencepost.jobs SET run_at = now() WHERE id = $1 AND state = 'queued'", older)
			e.next(1).Finish(nil)
			e.next(2).Finish(nil)
		})
	}
}

func TestDebounceRetryByAnOperatorNeverUndoesNewerArgs(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"dead", "cancelled before it started"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newDebounceEnv(t)
			older := e.change(1, worker.MaxAttempts(1))
			if name != "dead" {
				harness.Must(t, admin.Cancel(t.Context(), e.DB, older, ""))
			}
			e.Start(worker.Config{}, e.Steered)
			if name == "dead" {
				e.next(1).Finish(errors.New("down"))
			}
			newer := e.change(2)
			e.next(2).Finish(nil)
			e.Exec("DELETE FROM fencepost.jobs WHERE id = $1", newer) // as the pruner does

			harness.WantIs(t, admin.Retry(t.Context(), e.DB, older, ""), admin.ErrDuplicate)
			e.Exec("UPDATE fencepost.jobs SET state = 'queued', attempt = 0, finished_at = NULL WHERE id = $1", older)
			e.wantSuperseded(older)
		})
	}
}

func TestDebounceWaitsForAnOlderJobThatIsBeingRetried(t *testing.T) {
	t.Parallel()
	e := newDebounceEnv(t)
	older := e.change(1, worker.MaxAttempts(1))
	e.Start(worker.Config{}, e.Steered)
	e.next(1).Finish(errors.New("down"))
	tx := e.Begin()
	harness.Must(t, admin.Retry(t.Context(), tx, older, ""))
	newer := e.change(2)
	e.Await("SELECT state <> 'queued' OR run_at > created_at FROM fencepost.jobs WHERE id = $1", newer)
	harness.Must(t, tx.Commit(t.Context()))
	e.next(1).Finish(nil)
	e.next(2).Finish(nil)
}

func TestDebouncePropertyVersionsAreWrittenInOrder(t *testing.T) {
	t.Parallel()
	const keys, versions = 8, 25
	e := harness.New(t)
	e.Exec("CREATE TABLE written (n bigserial, job bigint, key int, version int)")
	for range 3 {
		e.Start(worker.Config{Concurrency: 3}, func(ctx context.Context, job harness.Job) error {
			luck := rand.New(rand.NewPCG(uint64(job.Args), uint64(job.FencingToken)))
			for _, step := range []string{"first", "second"} {
				if luck.IntN(3) == 0 {
					return []error{errors.New("down"), worker.Snooze(20 * time.Millisecond)}[luck.IntN(2)]
				}
				if err := ledger.Once(ctx, step, func(ctx context.Context, tx pgx.Tx) error {
					_, err := tx.Exec(ctx, "INSERT INTO written (job, key, version) VALUES ($1, $2, $3)", job.ID, job.Args%keys, job.Args/keys)
					return err
				}); err != nil {
					return err
				}
			}
			return nil
		})
	}
	for n := range keys * versions {
		id := harness.Enqueue(t, e.DB, e.Kind, n, worker.Debounce(string(rune('a'+n%keys)))).ID
		if n%(keys+1) == 0 {
			e.Await("SELECT fencing_token > 0 FROM fencepost.jobs WHERE id = $1", id)
		}
	}
	e.Await("SELECT bool_and(finished_at IS NOT NULL) FROM fencepost.jobs")
	e.Want("0", "SELECT count(*) FROM (SELECT version < lag(version) OVER (PARTITION BY key ORDER BY n) AS back FROM written) w WHERE back")
	e.Want("0", "SELECT count(*) FROM (SELECT FROM written GROUP BY job HAVING count(*) <> 2) half")
	harness.WantEqual(t, "keys at their last version",
		testdb.Value[int](t, e.DB, "SELECT count(DISTINCT key) FROM written WHERE version = $1", versions-1), keys)
}

func TestDebounceSupersededJobFreesItsOrderedKey(t *testing.T) {
	t.Parallel()
	e := newLimitEnv(t)
	kind := limited(limitSet{Key: limitKey, Ordered: true})
	e.add(kind, "a", worker.Debounce("k"))
	e.add(kind, "a")
	e.drain(func(context.Context, limitJob) error { return worker.Snooze(time.Hour) }, kind)
	e.add(kind, "b", worker.Debounce("k"))
	e.drain(nil, kind)
	e.awaitOnly("completed", 2, 3)
}
