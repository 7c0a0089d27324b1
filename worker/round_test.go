package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// refuse makes updates of jobs fail where condition holds, after a pause.
func (b *dispatchBed) refuse(condition, seconds string) {
	testdb.Exec(b.t, b.pool, `CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
		$$ BEGIN PERFORM pg_sleep(`+seconds+`); RAISE 'refused'; END $$;
		CREATE TRIGGER refuse BEFORE UPDATE ON fencepost.jobs FOR EACH ROW WHEN (`+condition+`) EXECUTE FUNCTION refuse()`)
}

func (b *dispatchBed) awaitCompleted(n int) {
	b.t.Helper()
	testdb.Await(b.t, b.pool, `SELECT count(*) = $1 FROM fencepost.jobs WHERE state = 'completed'`, n)
}

func TestOneOutcomeThatCannotBeStoredBlocksNoOther(t *testing.T) {
	t.Parallel()
	logs := testdb.NewLogs(t)
	b := newDispatchBed(t, testdb.New(t), worker.Config{Logger: logs.Logger()})
	b.add(b.pool, b.handle("job", "", nil), 30)
	b.refuse(`NEW.id = 5 AND NEW.state = 'completed'`, "0")
	b.run()
	b.awaitCompleted(29)
	logs.Await(t, "outcome_refused", "job_id", 5)
}

func TestAClaimThatFailsSlowlyBlocksNoOutcome(t *testing.T) {
	t.Parallel()
	b := newDispatchBed(t, testdb.New(t), worker.Config{Concurrency: 1})
	b.add(b.pool, b.handle("job", "", nil), 2)
	b.refuse(`NEW.id = 2`, "0.3") // long enough for a survey to be due after it
	b.run()
	b.awaitCompleted(1)
}

func TestJobsRunWhileEverySurveyFails(t *testing.T) {
	t.Parallel()
	direct := testdb.New(t)
	proxy := proxyTo(t, direct)
	lost := proxy.LoseReplies(1000, faultproxy.Contains("name: Survey"))
	b := newDispatchBed(t, testdb.Connect(t, proxy.URL()), worker.Config{})
	b.add(direct, b.handle("job", "", nil), 30)
	b.run()
	testdb.Receive(t, lost)
	b.awaitCompleted(30)
}

func TestOnlyAFewDeathHooksRunAtOnce(t *testing.T) {
	t.Parallel()
	var running, called atomic.Int32
	release := make(chan struct{})
	b := newDispatchBed(t, testdb.New(t), worker.Config{OnDead: func(context.Context, worker.Job[json.RawMessage], error) {
		if n := running.Add(1); n > 8 {
			t.Errorf("%d hooks run at once", n)
		}
		<-release
		running.Add(-1)
		called.Add(1)
	}})
	kind := worker.Kind[int]{Name: "doomed"}
	worker.Handle(b.w, kind, func(context.Context, worker.Job[int]) error { return retry.Permanent(errors.New("no")) })
	b.add(b.pool, kind, 40)
	b.run()
	testdb.Await(t, b.pool, `SELECT count(*) = 40 FROM fencepost.jobs WHERE state = 'dead'`)
	close(release)
	testdb.Eventually(t, "every hook has run", func() bool { return called.Load() == 40 })
}
