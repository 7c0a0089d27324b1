//go:build unix

package citus_test

import (
	"context"
	"database/sql"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

var crashes = flag.Int("crashes", 2, "how often TestCoordinatorCrashes crashes the coordinator with the set-up, and how often without")

// A moment is a point in a commit, at which a node's proxy holds it.
type moment struct {
	name string
	hold func(*faultproxy.Proxy) <-chan struct{}
}

var (
	// The shard has committed or prepared, and the coordinator has not heard so.
	afterFirstStep = moment{"after the shard's first step", func(p *faultproxy.Proxy) <-chan struct{} {
		return p.FreezeReply(endsCharge("COMMIT", "PREPARE TRANSACTION"))
	}}
	// The shard has not heard that it should commit. With two phases, the coordinator has committed.
	beforeLastStep = moment{"before the shard's last step", func(p *faultproxy.Proxy) <-chan struct{} {
		inOnePhase, inTwo := endsCharge("COMMIT"), faultproxy.Contains("COMMIT PREPARED")
		return p.HoldRequest(func(t faultproxy.Trip) bool { return inOnePhase(t) || inTwo(t) })
	}}
)

// endsCharge matches any of the commands, in a transaction that has inserted a charge.
func endsCharge(commands ...string) faultproxy.Match {
	return func(t faultproxy.Trip) bool {
		for _, command := range commands {
			if strings.HasPrefix(t.Statements[0], command) {
				return strings.Contains(strings.Join(t.Earlier, ";"), "INSERT INTO public.charges")
			}
		}
		return false
	}
}

// crashDuring calls write, which charges id, and crashes the coordinator or the shard in its commit.
func (c *cluster) crashDuring(at moment, coordinator bool, id int64, write func() error) error {
	c.T.Helper()
	held, result := at.hold(c.nodeOf(id).proxy), inBackground(c.T, write)
	select {
	case <-held:
	case err := <-result:
		c.T.Fatalf("the write ended before its commit was held: %v", err)
	}
	c.crash(c.victim(coordinator, id))
	err := testdb.Receive(c.T, result)
	c.recover()
	return err
}

// everyCrash calls try for each victim and moment, with an id of its own.
func everyCrash(try func(at moment, coordinator bool, id int64)) {
	id := int64(0)
	for _, coordinator := range []bool{true, false} {
		for _, at := range []moment{afterFirstStep, beforeLastStep} {
			id++
			try(at, coordinator, id)
		}
	}
}

// once is a call of the ledger that charges id, under a key of the id's own.
type once func(ctx context.Context, id int64) error

func scope(id int64) ledger.Option { return ledger.Scope(fmt.Sprint("invoice:", id)) }

func chargeOnce(ctx context.Context, id int64) error {
	return ledger.Once(ctx, "charge", charge(id), scope(id))
}

func (c *cluster) chargeOnceSQL() once {
	db, err := sql.Open("pgx", c.URL)
	harness.Must(c.T, err)
	c.T.Cleanup(func() { _ = db.Close() })
	return func(ctx context.Context, id int64) error {
		return ledger.OnceSQL(ctx, db, "charge", func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, insertCharge, id)
			return err
		}, scope(id))
	}
}

// outside returns a context for the ledger outside a job.
func (c *cluster) outside() context.Context {
	return ledger.With(c.T.Context(), c.DB, ledger.Logger(c.Logs.Logger()))
}

// inJob starts a worker, and returns the context of a handler that runs until the test ends. It is never cancelled.
func (c *cluster) inJob() context.Context {
	c.Enqueue()
	c.Start(worker.Config{}, c.Steered)
	return context.WithoutCancel(c.NextAttempt().Ctx)
}

// chargesAfterCrash crashes a server in the call's commit, repeats the call until it succeeds, and counts the charges.
func (c *cluster) chargesAfterCrash(ctx context.Context, call once, at moment, coordinator bool, id int64) int {
	c.T.Helper()
	if c.crashDuring(at, coordinator, id, func() error { return call(ctx, id) }) == nil && c.charges(id) == 0 {
		c.T.Errorf("the call for %d returned nil and has no effect", id)
	}
	// A connection to a node may have been broken by the crash.
	testdb.Eventually(c.T, "a retry that succeeds", func() bool { return call(ctx, id) == nil })
	return c.charges(id)
}

func TestP4OnceCommitsOnceThroughACrash(t *testing.T) {
	c := newCluster(t)
	inJob, outside, onceSQL := c.inJob(), c.outside(), c.chargeOnceSQL()
	for i, caller := range []struct {
		name string
		ctx  context.Context
		call once
	}{
		{"Once in a job", inJob, chargeOnce},
		{"OnceSQL in a job", inJob, onceSQL},
		{"Once outside a job", outside, chargeOnce},
		{"OnceSQL outside a job", outside, onceSQL},
	} {
		everyCrash(func(at moment, coordinator bool, id int64) {
			if n := c.chargesAfterCrash(caller.ctx, caller.call, at, coordinator, int64(10*i)+id); n != 1 {
				t.Errorf("%s, crash %s (of the coordinator: %t): %d charges", caller.name, at.name, coordinator, n)
			}
		})
	}
}

// This is the experiment in docs/citus.md. The half without the set-up shows that the crashes strike where it matters.
func TestCoordinatorCrashes(t *testing.T) {
	c := newCluster(t)
	ctx, id := c.inJob(), int64(0)
	outcomes := func() map[int]int {
		counts := map[int]int{}
		for range *crashes {
			id++
			counts[c.chargesAfterCrash(ctx, chargeOnce, afterFirstStep, true, id)]++
		}
		return counts
	}
	with := outcomes()
	c.Exec(`DROP FUNCTION fencepost.commit_in_two_phases CASCADE`)
	without := outcomes()
	t.Logf("with the set-up: %d crashes, %d charged once, %d twice", *crashes, with[1], with[2])
	t.Logf("without it:      %d crashes, %d charged once, %d twice", *crashes, without[1], without[2])
	harness.WantEqual(t, "single charges with the set-up", with[1], *crashes)
	harness.WantEqual(t, "double charges without it", without[2], *crashes)
}

func TestP1JobAndShardRowCommitTogetherThroughACrash(t *testing.T) {
	c := newCluster(t)
	committed := 0
	everyCrash(func(at moment, coordinator bool, id int64) {
		err := c.crashDuring(at, coordinator, id, func() error { return c.chargeAndEnqueue(t.Context(), id) })
		jobs := testdb.Value[int](t, c.DB, `SELECT count(*) FROM fencepost.jobs WHERE args::bigint = $1`, id)
		if jobs != c.charges(id) || err == nil && jobs != 1 {
			t.Errorf("crash %s (of the coordinator: %t): %d jobs and %d charges after the error %v", at.name, coordinator, jobs, c.charges(id), err)
		}
		committed += jobs
	})
	harness.WantEqual(t, "the commits, which are those that the coordinator had decided", committed, 2)
}

func (c *cluster) chargeAndEnqueue(ctx context.Context, id int64) error {
	return pgx.BeginFunc(ctx, c.DB, func(tx pgx.Tx) error {
		if err := charge(id)(ctx, tx); err != nil {
			return err
		}
		_, err := c.Kind.Enqueue(ctx, tx, int(id))
		return err
	})
}

func TestP3StaleWorkerWritesToNoShard(t *testing.T) {
	c := newCluster(t)
	for _, statements := range [][]string{{harness.Untagged}, nil} { // stopped by the gate, and by eviction
		id := c.Enqueue()
		first := c.Start(harness.OneSlotNoPoll, c.Steered)
		stale := c.NextAttempt()
		commit := stale.HoldCharge(statements...)
		c.ExpireLease(id)
		second := c.Start(worker.Config{}, harness.Charge)
		c.Await(`SELECT fencing_token = 2 FROM fencepost.jobs WHERE id = $1`, id)
		if statements == nil {
			c.AwaitState(id, "completed")
		}
		harness.WantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
		c.AwaitJob(id, "completed attempt=2 token=2")
		c.WantCharges(id, "2")
		stale.Return(nil)
		_, _ = first.Stop(), second.Stop()
	}
}

// The old owner has passed the gate and prepared its write when the coordinator crashes.
func TestP3PreparedWriteOfAnOldOwnerNeverCommits(t *testing.T) {
	c := newCluster(t)
	id := c.Enqueue()
	c.Start(harness.OneSlotNoPoll, c.Steered)
	stale := c.NextAttempt()
	held := afterFirstStep.hold(c.nodeOf(id).proxy)
	result := inBackground(t, stale.Charge)
	testdb.Receive(t, held)
	c.crash(c.coordinator)
	harness.WantError(t, testdb.Receive(t, result))

	c.ExpireLease(id)
	c.Start(worker.Config{}, harness.Charge)
	c.AwaitJob(id, "completed attempt=2 token=2")
	testdb.Want(t, c.nodeOf(id).db, "1", `SELECT count(*) FROM pg_prepared_xacts`)
	c.recover()
	c.WantCharges(id, "2")
}
