package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// refuse makes updates of jobs fail where condition holds, after a pause.
func (e *dispatchEnv) refuse(condition, seconds string) {
	e.Exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN PERFORM pg_sleep(` + seconds + `); RAISE 'refused'; END $$;
		CREATE TRIGGER refuse BEFORE UPDATE ON fencepost.jobs FOR EACH ROW WHEN (` + condition + `) EXECUTE FUNCTION refuse()`)
}

func (e *dispatchEnv) awaitCompleted(n int) {
	e.T.Helper()
	e.Await(`SELECT count(*) = $1 FROM fencepost.jobs WHERE state = 'completed'`, n)
}

func TestOneOutcomeThatCannotBeStoredBlocksNoOther(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{})
	e.add(e.DB, e.handle("job", "", nil), 30)
	e.refuse(`NEW.id = 5 AND NEW.state = 'completed'`, "0")
	harness.Run(t, e.w)
	e.awaitCompleted(29)
	e.Logs.Await(t, "outcome_refused", "job_id", 5)
}

func TestAClaimThatFailsSlowlyBlocksNoOutcome(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{Concurrency: 1})
	e.add(e.DB, e.handle("job", "", nil), 2)
	e.refuse(`NEW.id = 2`, "0.3") // long enough for a poll to be due after it
	harness.Run(t, e.w)
	e.awaitCompleted(1)
}

func TestJobsRunWhileEveryScanFails(t *testing.T) {
	t.Parallel()
	direct := harness.New(t)
	pool, proxy := direct.ProxiedPool()
	lost := proxy.LoseReplies(1000, faultproxy.Contains("name: ScanHeads"))
	e := newDispatchEnv(t, pool, worker.Config{})
	e.add(direct.DB, e.handle("job", "", nil), 30)
	harness.Run(t, e.w)
	testdb.Receive(t, lost)
	e.awaitCompleted(30)
}

func TestOnlyAFewDeathHooksRunAtOnce(t *testing.T) {
	t.Parallel()
	var running, called atomic.Int32
	release := make(chan struct{})
	e := newDispatchEnv(t, testdb.New(t), worker.Config{OnDead: func(context.Context, worker.Job[json.RawMessage], error) {
		if n := running.Add(1); n > 8 {
			t.Errorf("%d hooks run at once", n)
		}
		<-release
		running.Add(-1)
		called.Add(1)
	}})
	kind := worker.Kind[int]{Name: "failing"}
	worker.Handle(e.w, kind, func(context.Context, worker.Job[int]) error { return retry.Permanent(errors.New("no")) })
	e.add(e.DB, kind, 40)
	harness.Run(t, e.w)
	e.Await(`SELECT count(*) = 40 FROM fencepost.jobs WHERE state = 'dead'`)
	close(release)
	testdb.Eventually(t, "every hook has run", func() bool { return called.Load() == 40 })
}
