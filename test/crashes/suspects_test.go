package crashes_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func reap(e *harness.Env) {
	e.T.Helper()
	_, err := store.New(e.DB).Reap(e.T.Context(), store.ReapParams{Batch: 10_000})
	harness.Must(e.T, err)
}

// enqueueSuspects adds jobs that have shared so many crashes. In a new database their ids count from 1.
func enqueueSuspects(e *harness.Env, jobs, crashes int) {
	e.T.Helper()
	e.Exec(`INSERT INTO fencepost.jobs (kind, args, shared_crashes) SELECT $1, '0', $2 FROM generate_series(1, $3)`, e.Kind.Name, crashes, jobs)
}

// sharedCrash leaves a dead worker with two jobs on their last attempts. The lease of job 1 has expired.
func sharedCrash(t *testing.T, secondLeaseLeft time.Duration) *harness.Env {
	t.Helper()
	e := harness.New(t)
	e.EnqueueMany(2, worker.MaxAttempts(1))
	e.LeaseToDeadWorker(1, 0)
	e.LeaseToDeadWorker(2, secondLeaseLeft)
	return e
}

func TestACrashIsSharedEvenIfItsLeasesExpireApart(t *testing.T) {
	t.Parallel()
	e := sharedCrash(t, time.Hour)
	reap(e)
	e.ExpireLease(2)
	reap(e)
	e.WantJob(1, "queued attempt=0 token=1")
	e.WantJob(2, "queued attempt=0 token=1")
}

// An operator's answer, a signal, or the dead worker's own last statement may hold such a lock.
func TestACrashIsSharedByAJobThatWasLockedWhileTheOthersWereReaped(t *testing.T) {
	t.Parallel()
	for name, leaseLeft := range map[string]time.Duration{"expired": 0, "live": time.Hour} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := sharedCrash(t, leaseLeft)
			holder := e.Begin()
			testdb.Exec(t, holder, `SELECT FROM fencepost.jobs WHERE id = 2 FOR UPDATE`)
			reap(e)
			e.WantJob(1, "queued attempt=0 token=1")
			harness.Must(t, holder.Rollback(t.Context()))
			e.ExpireLease(2)
			reap(e)
			e.WantJob(2, "queued attempt=0 token=1")
		})
	}
}

func TestAnAttemptThatSharedACrashDoesNotExcuseTheNext(t *testing.T) {
	t.Parallel()
	e := sharedCrash(t, time.Hour)
	reap(e)
	e.Want("2", `SELECT job_id FROM fencepost.shared_attempts`)
	e.ExpireLease(2)
	reap(e)

	e.LeaseToDeadWorker(2, 0)
	e.Exec(`UPDATE fencepost.jobs SET fencing_token = 2 WHERE id = 2`)
	reap(e)
	e.WantJob(2, "dead attempt=1 token=2")
	e.Want("0", `SELECT count(*) FROM fencepost.shared_attempts`)
}

func TestSharedCrashesAreNotFreeForEver(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(2, worker.MaxAttempts(1))
	e.Exec(`UPDATE fencepost.jobs SET shared_crashes = 18 + id`)
	e.LeaseToDeadWorker(1, 0)
	e.LeaseToDeadWorker(2, 0)
	reap(e)
	e.WantJob(1, "queued attempt=0 token=1")
	e.WantJob(2, "dead attempt=1 token=1")
}

func TestAFleetThatWasKilledOftenStillRunsJobsTogether(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(400, worker.MaxAttempts(2))
	var started atomic.Int32
	// Each worker is killed, as far as the database can tell, once it runs all that it will.
	for _, running := range []int32{400, 400, 100} {
		started.Store(0)
		killed := make(chan struct{})
		w := e.Start(worker.Config{Concurrency: 400}, func(context.Context, harness.Job) error {
			started.Add(1)
			select {
			case <-killed:
			case <-t.Context().Done():
			}
			return nil
		})
		testdb.Eventually(t, "the handlers to start", func() bool { return started.Load() >= running })
		e.Await(`SELECT count(*) = $1 FROM fencepost.jobs WHERE state = 'running'`, running)
		w.Cancel()
		testdb.Eventually(t, "the worker to stop claiming", func() bool { return w.Health() != nil })
		e.Exec(`UPDATE fencepost.jobs SET lease_expires_at = now() WHERE state = 'running'`)
		testdb.Eventually(t, "the takeover", func() bool {
			reap(e)
			return testdb.Value[bool](t, e.DB, `SELECT bool_and(state = 'queued') FROM fencepost.jobs`)
		})
		close(killed)
		harness.Must(t, w.Wait())
		e.Exec(`UPDATE fencepost.jobs SET run_at = now()`)
	}

	e.Want("300 100", `SELECT count(*) FILTER (WHERE shared_crashes = 2) || ' ' || count(*) FILTER (WHERE shared_crashes = 3) FROM fencepost.jobs`)
	// No handler returns before a sixteenth of the slots are in use.
	started.Store(0)
	together := make(chan struct{})
	e.Drain(worker.Config{Concurrency: 400}, func(ctx context.Context, _ harness.Job) error {
		if started.Add(1) == 25 {
			close(together)
		}
		select {
		case <-together:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
	e.Want("400", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
}

// waitingSuspect returns a worker that runs one job, and holds job 2, which must run alone.
func waitingSuspect(t *testing.T) (*harness.Env, *harness.Running, *harness.Attempt) {
	t.Helper()
	e := harness.New(t)
	e.Enqueue()
	w := e.Start(worker.Config{Concurrency: 4, ShutdownGrace: time.Hour}, e.Steered)
	neighbour := e.NextAttempt()
	enqueueSuspects(e, 1, 3)
	e.AwaitState(2, "running")
	return e, w, neighbour
}

func TestASuspectWaitsForItsNeighboursAndThenRunsAlone(t *testing.T) {
	t.Parallel()
	e, _, neighbour := waitingSuspect(t)
	later := e.Enqueue()
	harness.WantEqual(t, "the neighbour's exit", neighbour.Finish(nil), "success")
	suspect := e.NextAttempt()
	e.WantJob(later, "queued attempt=0 token=0")

	// A handler that returns has shown that it does not always crash.
	harness.WantEqual(t, "the suspect's exit", suspect.Finish(worker.Snooze(time.Hour)), "snoozed")
	e.Want("NULL", `SELECT shared_crashes FROM fencepost.jobs WHERE id = 2`)
	e.NextAttempt().Finish(nil)
	e.AwaitState(later, "completed")
}

func TestAWaitingSuspectIsHandedBackAtShutdown(t *testing.T) {
	t.Parallel()
	e, w, neighbour := waitingSuspect(t)
	w.Cancel()
	e.AwaitJob(2, "queued attempt=0 token=1")
	e.Want("3", `SELECT shared_crashes FROM fencepost.jobs WHERE id = 2`)
	neighbour.Finish(nil)
	harness.Must(t, w.Wait())
}

func TestCancellingAWaitingSuspectFreesTheWorker(t *testing.T) {
	t.Parallel()
	e, _, neighbour := waitingSuspect(t)
	harness.Must(t, admin.Cancel(t.Context(), e.DB, 2, ""))
	later := e.Enqueue()
	e.NextAttempt().Finish(nil)
	e.AwaitState(later, "completed")
	neighbour.Finish(nil)
}

func TestASuspectThatIgnoresItsTimeoutFreesTheWorker(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kind.Timeout = 10 * time.Millisecond
	enqueueSuspects(e, 1, 3)
	e.Exec(`UPDATE fencepost.jobs SET max_attempts = 1`)
	e.Start(worker.Config{Concurrency: 4}, func(_ context.Context, job harness.Job) error {
		if job.ID == 1 {
			<-t.Context().Done()
		}
		return nil
	})
	e.AwaitState(1, "dead")
	e.AwaitState(e.Enqueue(), "completed")
}

func TestASuspectWithoutRoomIsHandedBackThoughItsRowWasSkipped(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	// The first hand-back changes no row, as when another transaction has it locked.
	e.Exec(`CREATE SEQUENCE hand_backs;
		CREATE FUNCTION skip_first() RETURNS trigger LANGUAGE plpgsql
			AS $$ BEGIN RETURN CASE WHEN nextval('hand_backs') > 1 THEN NEW END; END $$;
		CREATE TRIGGER skip_first BEFORE UPDATE ON fencepost.jobs FOR EACH ROW
			WHEN (OLD.state = 'running' AND NEW.state = 'queued') EXECUTE FUNCTION skip_first()`)
	enqueueSuspects(e, 4, 3)
	e.Drain(worker.Config{Concurrency: 4}, func(ctx context.Context, _ harness.Job) error {
		var running int
		if err := e.DB.QueryRow(ctx, `SELECT count(*) FROM fencepost.jobs WHERE state = 'running'`).Scan(&running); err != nil || running != 1 {
			t.Errorf("a suspect began with %d jobs running: %v", running, err)
		}
		return nil
	})
	e.Want("4 true", `SELECT count(*) || ' ' || (max(fencing_token) > 1) FROM fencepost.jobs WHERE state = 'completed' AND attempt = 1`)
}
