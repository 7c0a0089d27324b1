package ledger_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

func TestNotAppliedMustCoverEveryBranchOfTheError(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a, refusal := e.start(), ledger.NotApplied(errBoom)
	for key, c := range map[string]struct {
		err   error
		calls int
	}{
		"joined with a timeout": {errors.Join(context.DeadlineExceeded, refusal), 1},
		"two %w":                {fmt.Errorf("%w, then %w", refusal, context.DeadlineExceeded), 1},
		"all refused":           {fmt.Errorf("send: %w", errors.Join(refusal, refusal)), 2},
		"around a join":         {ledger.NotApplied(errors.Join(errBoom, errBoom)), 2},
	} {
		var p provider
		for range 2 {
			harness.WantEqual(t, key+": in doubt", errors.Is(p.send(a, key, c.err, ledger.AtMostOnce()), ledger.ErrInDoubt), c.calls == 1)
		}
		harness.WantEqual(t, key+": calls", len(p.calls), c.calls)
	}
}

func TestASecondGoroutineWaitsForTheFirstOnesCall(t *testing.T) {
	t.Parallel()
	a := newEnv(t).start()
	inside, release, results := make(chan struct{}), make(chan struct{}), make(chan string, 2)
	call := func(ctx context.Context) (string, error) {
		return ledger.External(ctx, "k", func(context.Context, ledger.Call) (string, error) {
			close(inside) // a second call would panic
			<-release
			return "sent", nil
		})
	}
	report := func() {
		v, err := call(a.ctx)
		results <- fmt.Sprintf("%s %v", v, err)
	}
	go report()
	testdb.Receive(t, inside)
	go report()

	ended, cancel := context.WithCancel(a.ctx)
	cancel()
	_, err := call(ended)
	close(release)
	harness.WantIs(t, err, context.Canceled)
	harness.WantEqual(t, "one result", testdb.Receive(t, results), "sent <nil>")
	harness.WantEqual(t, "the other", testdb.Receive(t, results), "sent <nil>")
}

func TestAKeyUsedTwiceInOneAttemptIsLogged(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	a := e.start()
	var p provider
	harness.Must(t, ledger.Once(a.ctx, "charge", write("charged")))
	a = a.retry()
	// A replay on a retry, another scope, and a new try after a failure are all as intended.
	harness.Must(t, ledger.Once(a.ctx, "charge", write("again")))
	harness.Must(t, ledger.Once(a.ctx, "charge", write("scoped"), ledger.Scope("s")))
	harness.WantIs(t, p.send(a, "mail", errBoom), errBoom)
	harness.Must(t, p.send(a, "mail", nil))

	for range 3 {
		harness.Must(t, ledger.Once(a.ctx, "charge", write("lost")))
		harness.Must(t, p.send(a, "mail", nil))
	}
	harness.WantEqual(t, "state", a.finish(nil).State, job.Completed)
	e.Logs.Await(t, "ledger_key_reused", "key", "mail")
	harness.WantEqual(t, "warnings", len(e.Logs.Find("ledger_key_reused")), 2)
	e.wantEntries("charged", "scoped")
}
