package ledger_test

import (
	"testing"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
)

// prune deletes the scoped rows that a retention of zero lets go, and checks how many those are.
func (e *env) prune(want int32) {
	e.T.Helper()
	got, err := store.New(e.DB).PruneScoped(e.T.Context(), store.PruneScopedParams{Batch: 100})
	harness.Must(e.T, err)
	harness.WantEqual(e.T, "rows pruned", got.Deleted, want)
}

func TestAScopedRowStaysWhileAJobThatReplayedItCanRun(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	var p provider
	bill := func(a *attempt) *attempt {
		harness.Must(t, ledger.Once(a.ctx, "credit", write("credit"), ledger.Scope("invoice:1")))
		harness.Must(t, p.send(a, "mail", nil, ledger.Scope("invoice:1"), ledger.AtMostOnce()))
		return a
	}
	bill(e.start()).finish(nil)
	running, retrying := bill(e.start()), bill(e.start())
	retrying.finish(errBoom)

	e.prune(0)
	harness.WantEqual(t, "the running duplicate", running.finish(nil).State, job.Completed)
	e.prune(0)
	harness.WantEqual(t, "the retried duplicate", bill(e.resume(retrying.claim.JobID)).finish(nil).State, job.Completed)
	e.wantEntries("credit")
	harness.WantEqual(t, "mails", len(p.calls), 1)
	e.prune(2)
	e.Want("0", "SELECT count(*) FROM fencepost.effect_users")
}

func TestAScopedCallStaysForTheJobThatTriedItFirst(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	var p provider
	first, second := e.start(), e.start()
	harness.WantIs(t, p.send(first, "mail", errBoom, ledger.Scope("s")), errBoom)
	harness.Must(t, p.send(second, "mail", nil, ledger.Scope("s")))
	second.finish(nil)
	e.prune(0)
	harness.WantEqual(t, "rows that an operator deletes", e.Exec("DELETE FROM fencepost.side_effects"), 1)
}

func TestPruningAJobForgetsWhatItReplayed(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	for range 2 {
		a := e.start()
		harness.Must(t, ledger.Once(a.ctx, "k", write("once"), ledger.Scope("s")))
		a.finish(nil)
	}
	e.Want("2", "SELECT job_id FROM fencepost.effect_users")
	_, err := store.New(e.DB).PruneJobs(t.Context(), store.PruneJobsParams{State: job.Completed, Batch: 100})
	harness.Must(t, err)
	e.Want("0", "SELECT count(*) FROM fencepost.effect_users")
}
