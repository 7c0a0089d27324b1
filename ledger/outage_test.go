package ledger_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/maintain"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func TestACallThatSucceedsDuringShutdownIsKept(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.cfg.ShutdownGrace = time.Nanosecond
	a := e.start()
	_, err := ledger.External(a.ctx, "k", func(ctx context.Context, _ ledger.Call) (string, error) {
		a.stop()
		testdb.Receive(t, ctx.Done())
		harness.WantIs(t, context.Cause(ctx), worker.ErrShutdown)
		return "sent", nil
	}, ledger.AtMostOnce())
	harness.Must(t, err)
	harness.WantEqual(t, "reason", a.finish(a.ctx.Err()).Reason, "shutdown")

	var p provider
	harness.Must(t, p.send(e.resume(a.claim.JobID), "k", nil, ledger.AtMostOnce()))
	harness.WantEqual(t, "further calls", len(p.calls), 0)
}

func TestACallCancelledBeforeItBeginsIsNotInDoubt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	ctx, cancel := context.WithCancel(a.ctx)
	defer cancel()
	a.at(effect.ExternalBeforeCall, cancel)
	_, err := ledger.External(ctx, "k", func(ctx context.Context, _ ledger.Call) (int, error) { return 0, ctx.Err() }, ledger.AtMostOnce())
	harness.WantIs(t, err, context.Canceled)
	harness.WantEqual(t, "ErrInDoubt", errors.Is(err, ledger.ErrInDoubt), false)
	harness.Must(t, new(provider).send(a.retry(), "k", nil, ledger.AtMostOnce()))
}

func TestAStaleOwnersResultIsRefusedAndLoggedWithoutIt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	var p provider
	for _, c := range []struct {
		name, stored string
		meanwhile    func(*attempt)
	}{
		{"reaped", "calling", (*attempt).loseJob},
		{"succeeded", `done "sent"`, func(a *attempt) { harness.Must(t, p.send(a.takeOver(), "succeeded", nil, shared)) }},
		{"parked", "unknown", func(a *attempt) {
			harness.WantIs(t, p.send(a.takeOver(), "parked", nil, shared, ledger.AtMostOnce()), ledger.ErrInDoubt)
		}},
		{"another job", "unknown", func(a *attempt) {
			a.expire()
			harness.WantIs(t, p.send(e.start(), "another job", errBoom, shared), errBoom)
			harness.WantEqual(t, "InDoubt", p.last().InDoubt, true)
		}},
	} {
		a := e.start()
		var key string
		_, err := ledger.External(a.ctx, c.name, func(_ context.Context, call ledger.Call) (string, error) {
			key = call.IdempotencyKey
			c.meanwhile(a)
			return "secret", nil
		}, shared)
		harness.WantIs(t, err, ledger.ErrLeaseLost)
		e.Want(c.stored, "SELECT concat_ws(' ', state, result) FROM fencepost.side_effects WHERE key = $1", c.name)
		harness.WantEqual(t, c.name+" logged", len(e.Logs.Find("call_outcome_not_recorded", "job_id", a.claim.JobID, "idempotency_key", key, "outcome", "done")), 1)
	}
	harness.WantEqual(t, "the log holds the result", strings.Contains(e.Logs.String(), "secret"), false)
}

func TestAnExpiredLeaseThatNobodyTookKeepsItsResult(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	a.at(effect.ExternalBeforeResult, a.expire)
	harness.Must(t, new(provider).send(a, "k", nil))
	e.wantState("k", "done")
}

// Each write passes the check at the start of its statement, and loses the job before it commits.
func TestTheGateFencesIntentsAndResults(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	for _, c := range []struct {
		point effect.Point
		state string
		calls int
	}{{effect.ExternalBefore, "unknown", 1}, {effect.ExternalBeforeResult, "calling", 2}} {
		a, key := e.start(), string(c.point)
		var p provider
		harness.WantIs(t, p.send(a, key, errBoom), errBoom)
		reaper, err := e.DB.Begin(t.Context())
		harness.Must(t, err)
		t.Cleanup(func() { _ = reaper.Rollback(context.Background()) })
		a.at(c.point, func() {
			if _, err := maintain.TakeOver(t.Context(), reaper, a.claim); err != nil {
				t.Error(err)
			}
		})
		result := make(chan error, 1)
		go func() { result <- p.send(a, key, nil) }()
		e.awaitWaiterOr(result)
		harness.Must(t, reaper.Commit(t.Context()))
		harness.WantIs(t, testdb.Receive(t, result), ledger.ErrLeaseLost)
		harness.WantEqual(t, "calls", len(p.calls), c.calls)
		e.wantState(key, c.state)
	}
}

func TestALostReplyPutsNoCallInDoubt(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	proxy := e.proxied()
	a := e.start()
	for _, query := range []string{"OpenEffect", "CallAgain", "EndCall"} {
		var p provider
		if query == "CallAgain" {
			harness.WantIs(t, new(provider).send(a, query, ledger.NotApplied(errBoom)), errBoom)
		}
		lost := proxy.LoseReply(faultproxy.Commits(query))
		harness.Must(t, p.send(a, query, nil, ledger.AtMostOnce()))
		testdb.Receive(t, lost)
		harness.WantEqual(t, query+": calls", len(p.calls), 1)
		harness.WantEqual(t, query+": InDoubt", p.last().InDoubt, false)
		e.wantState(query, "done")
	}
}

// What breaks one connection has often broken the pool's others too.
func TestALostReplyIsSettledThroughFurtherBrokenConnections(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	proxy := e.proxied()
	a := e.start()
	commits, looks := proxy.LoseReply(faultproxy.Commits("OpenEffect")), proxy.LoseReplies(2, faultproxy.Contains("GetEffect"))
	results := proxy.LoseReplies(3, faultproxy.Commits("EndCall"))
	var p provider
	harness.Must(t, p.send(a, "k", nil, ledger.AtMostOnce()))
	harness.WantEqual(t, "replies lost", len(commits)+len(looks)+len(results), 6)
	harness.WantEqual(t, "calls", len(p.calls), 1)
}

func TestAnIntentThatDidNotCommitMakesNoCall(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	harness.WantIs(t, p.send(a, "k", ledger.NotApplied(errBoom)), errBoom)
	e.Exec(`CREATE FUNCTION die() RETURNS trigger LANGUAGE plpgsql AS
			'BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); RETURN NULL; END';
		CREATE TRIGGER die AFTER UPDATE ON fencepost.side_effects FOR EACH ROW WHEN (NEW.state = 'calling') EXECUTE FUNCTION die()`)
	if p.send(a, "k", nil) == nil {
		t.Error("External returned nil")
	}
	harness.WantEqual(t, "calls", len(p.calls), 1)
	e.wantState("k", "not_applied")
}
