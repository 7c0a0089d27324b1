package e2e_test

import (
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// The server blocks in writing such a reply, before COMMIT, and no timeout of its own ends that.
func TestWorkerFrozenInALargeClaimReplyIsEvicted(t *testing.T) {
	t.Parallel()
	const jobs = 24
	s := newScene(t)
	s.exec(`INSERT INTO fencepost.jobs (kind, metadata, args)
		SELECT 'task', jsonb_build_object('padding', repeat('x', 1000000)), '0' FROM generate_series(1, $1)`, jobs)
	pool, network := s.proxied()
	frozen := network.FreezeReply(faultproxy.Contains(query("Claim")))
	s.startOn(pool, worker.Config{Lease: shortLease, Concurrency: jobs}, succeed)
	testdb.Receive(t, frozen)
	network.Pause()
	defer network.Resume()
	s.await(`SELECT true FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'ClientWrite'`)

	s.drain(worker.Config{}, succeed)
	s.want("24", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed' AND attempt = 1`)
	if tag := s.logs.Await(t, "transaction_evicted").Attrs["tag"].String(); !strings.HasPrefix(tag, "fencepost:until:") {
		t.Fatalf("evicted %q, which is not a worker's own transaction", tag)
	}
}

func TestEvictionSparesLiveLeasesAndOtherDatabases(t *testing.T) {
	t.Parallel()
	here, elsewhere := newScene(t), newScene(t)
	var healthy []func() <-chan error
	for _, s := range []*scene{here, elsewhere} {
		s.enqueue()
		s.start(worker.Config{}, s.puppet)
		healthy = append(healthy, s.next().hold())
	}
	// A reaper that evicts this one has seen the other two.
	id := here.enqueue(worker.MaxAttempts(1))
	stale := here.next().hold()
	here.expire(id)
	here.logs.Await(t, "transaction_evicted")

	wantIs(t, testdb.Receive(t, stale()), ledger.ErrLeaseLost)
	for _, commit := range healthy {
		must(t, testdb.Receive(t, commit()))
	}
	here.wantCharges(1, "1")
	elsewhere.wantCharges(1, "1")
	here.wantCharges(id, "")
}

func TestEvictionSparesABackendThatMovedOn(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	tx := s.begin()
	testdb.Exec(t, tx, `SET LOCAL application_name = 'fencepost:job:2:2'`)
	evict := func(tag string) bool {
		evicted, err := store.New(s.db).Evict(t.Context(), store.EvictParams{Pid: int32(tx.Conn().PgConn().PID()), Tag: tag})
		must(t, err)
		return evicted
	}
	wantEqual(t, "evicted under its earlier tag", evict("fencepost:job:1:1"), false)
	testdb.Exec(t, tx, `SELECT`)
	wantEqual(t, "evicted under its tag", evict("fencepost:job:2:2"), true)
}

// Roles belong to a whole server, so this test has one of its own.
func TestWithoutTheRightToEvictTheTimeoutFreesTheLocks(t *testing.T) {
	t.Parallel()
	s, _ := privateScene(t)
	s.exec(`CREATE ROLE app LOGIN PASSWORD 'app';
		GRANT USAGE ON SCHEMA fencepost TO app;
		GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA fencepost, public TO app;
		GRANT USAGE ON ALL SEQUENCES IN SCHEMA fencepost TO app`)
	id := s.enqueue()

	s.kind.Timeout = 4 * time.Second
	pool, network := s.proxied()
	s.startOn(pool, deaf, s.puppet)
	commit := s.next().hold()
	network.Pause()
	defer network.Resume()

	s.kind.Timeout = 0
	s.expire(id)
	app := s.startOn(s.pool(asRole("app", "app")), worker.Config{}, charge)
	s.logs.Await(t, "eviction_denied")
	s.awaitJob(id, "completed attempt=2 token=2")
	s.wantNoLog("transaction_evicted")
	wantEqual(t, "complaints", len(s.logs.Find("eviction_denied")), 1)
	must(t, app.Health())

	network.Resume()
	wantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
	s.wantCharges(id, "2")
}
