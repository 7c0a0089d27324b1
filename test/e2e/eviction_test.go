package e2e_test

import (
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// The server blocks in writing such a reply, before COMMIT, and no timeout of its own ends that.
func TestWorkerFrozenInALargeClaimReplyIsEvicted(t *testing.T) {
	t.Parallel()
	const jobs = 24
	e := harness.New(t)
	e.Exec(`INSERT INTO fencepost.jobs (kind, metadata, args)
		SELECT 'task', jsonb_build_object('padding', repeat('x', 1000000)), '0' FROM generate_series(1, $1)`, jobs)
	pool, network := e.ProxiedPool()
	frozen := network.FreezeReply(faultproxy.Contains(harness.Query("Claim")))
	e.StartOn(pool, worker.Config{Lease: shortLease, Concurrency: jobs}, harness.Succeed)
	testdb.Receive(t, frozen)
	network.Pause()
	defer network.Resume()
	e.Await(`SELECT true FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'ClientWrite'`)

	e.Drain(worker.Config{}, harness.Succeed)
	e.Want("24", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed' AND attempt = 1`)
	if tag := e.Logs.Await(t, "transaction_evicted").Attrs["tag"].String(); !strings.HasPrefix(tag, "fencepost:until:") {
		t.Fatalf("evicted %q, which is not a worker's own transaction", tag)
	}
}

func TestEvictionSparesLiveLeasesAndOtherDatabases(t *testing.T) {
	t.Parallel()
	here, elsewhere := harness.New(t), harness.New(t)
	var healthy []func() <-chan error
	for _, e := range []*harness.Env{here, elsewhere} {
		e.Enqueue()
		e.Start(worker.Config{}, e.Steered)
		healthy = append(healthy, e.NextAttempt().HoldCharge())
	}
	// A reaper that evicts this one has seen the other two.
	id := here.Enqueue(worker.MaxAttempts(1))
	stale := here.NextAttempt().HoldCharge()
	here.ExpireLease(id)
	here.Logs.Await(t, "transaction_evicted")

	harness.WantIs(t, testdb.Receive(t, stale()), ledger.ErrLeaseLost)
	for _, commit := range healthy {
		harness.Must(t, testdb.Receive(t, commit()))
	}
	here.WantCharges(1, "1")
	elsewhere.WantCharges(1, "1")
	here.WantCharges(id, "")
}

func TestEvictionSparesABackendThatMovedOn(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	tx := e.Begin()
	testdb.Exec(t, tx, `SET LOCAL application_name = 'fencepost:job:2:2'`)
	evict := func(tag string) bool {
		evicted, err := store.New(e.DB).Evict(t.Context(), store.EvictParams{Pid: int32(tx.Conn().PgConn().PID()), Tag: tag})
		harness.Must(t, err)
		return evicted
	}
	harness.WantEqual(t, "evicted under its earlier tag", evict("fencepost:job:1:1"), false)
	testdb.Exec(t, tx, `SELECT`)
	harness.WantEqual(t, "evicted under its tag", evict("fencepost:job:2:2"), true)
}

// Roles belong to a whole server, so this test has one of its own.
func TestWithoutTheRightToEvictTheTimeoutFreesTheLocks(t *testing.T) {
	t.Parallel()
	e, _ := onPrivateServer(t)
	e.Exec(`CREATE ROLE app LOGIN PASSWORD 'app';
		GRANT USAGE ON SCHEMA fencepost TO app;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA fencepost, public TO app;
		GRANT USAGE ON ALL SEQUENCES IN SCHEMA fencepost TO app`)
	id := e.Enqueue()

	e.Kind.Timeout = 4 * time.Second
	pool, network := e.ProxiedPool()
	e.StartOn(pool, harness.OneSlotNoPoll, e.Steered)
	commit := e.NextAttempt().HoldCharge()
	network.Pause()
	defer network.Resume()

	e.Kind.Timeout = 0
	e.ExpireLease(id)
	app := e.StartOn(e.Pool(asRole("app", "app")), worker.Config{}, harness.Charge)
	e.Logs.Await(t, "eviction_denied")
	e.AwaitJob(id, "completed attempt=2 token=2")
	e.WantNoLog("transaction_evicted")
	harness.WantEqual(t, "complaints", len(e.Logs.Find("eviction_denied")), 1)
	harness.Must(t, app.Health())

	network.Resume()
	harness.WantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
	e.WantCharges(id, "2")
}
