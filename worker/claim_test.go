package worker_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// onFirstClaim runs a PL/pgSQL statement inside the COMMIT of job 1's first claim.
func (e *dispatchEnv) onFirstClaim(statement string) {
	e.Exec(`CREATE FUNCTION on_first_claim() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ` + statement + `; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER on_first_claim AFTER UPDATE ON fencepost.jobs INITIALLY DEFERRED
			FOR EACH ROW WHEN (OLD.id = 1 AND OLD.fencing_token = 0) EXECUTE FUNCTION on_first_claim()`)
}

func TestAClaimThatOutlastsItsLeaseStartsNoHandler(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{Lease: 1500 * time.Millisecond, PollInterval: time.Hour})
	e.add(e.DB, e.handle("job", "", nil), 1)
	e.onFirstClaim(`PERFORM pg_sleep(1.6)`)
	harness.Run(t, e.w)
	e.awaitCompleted(1)
	if first := e.starts()[0]; first.FencingToken == 1 {
		t.Errorf("the handler started under token 1, whose lease had already run out")
	}
}

func TestASlowClaimHalvesTheNext(t *testing.T) {
	t.Parallel()
	e := newDispatchEnv(t, testdb.New(t), worker.Config{Concurrency: 2000, Lease: time.Hour})
	e.add(e.DB, e.handle("job", "", func(context.Context, worker.Job[int]) { <-t.Context().Done() }), 2000)
	e.onFirstClaim(`PERFORM pg_sleep(2.6)`) // over a quarter of the claim's ten seconds
	harness.Run(t, e.w)
	e.Await(`SELECT bool_and(state = 'running') FROM fencepost.jobs`)
	sizes := testdb.Value[[]int](t, e.DB, `SELECT ARRAY(SELECT count(*) FROM fencepost.jobs GROUP BY lease_token ORDER BY min(id))`)
	if sizes[0] != 1000 || sizes[1] != 500 {
		t.Errorf("the claims took %v jobs, want 1000 and then 500", sizes)
	}
}

// withoutCancels loses the request by which pgx cancels the query of a broken connection.
func withoutCancels(cfg *pgxpool.Config) {
	dial := cfg.ConnConfig.DialFunc
	cfg.ConnConfig.DialFunc = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := dial(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return cancelDropper{conn}, nil
	}
}

type cancelDropper struct{ net.Conn }

func (c cancelDropper) Write(packet []byte) (int, error) {
	if len(packet) > 4 && new(pgproto3.CancelRequest).Decode(packet[4:]) == nil {
		return 0, net.ErrClosed
	}
	return c.Conn.Write(packet)
}

func TestAClaimThatCommitsAfterItsConnectionBrokeIsHandedBack(t *testing.T) {
	t.Parallel()
	direct := harness.New(t)
	pool, proxy := direct.ProxiedPool(withoutCancels)
	e := newDispatchEnv(t, pool, worker.Config{Lease: time.Hour, PollInterval: 50 * time.Millisecond})
	e.add(direct.DB, e.handle("job", "", nil), 1, worker.MaxAttempts(1))
	direct.Exec(`CREATE TABLE released ()`)
	e.onFirstClaim(`WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.01); END LOOP`)
	harness.Run(t, e.w)

	direct.Await(`SELECT true FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'`)
	proxy.Reset()
	testdb.Eventually(t, "the worker to search for the lost claim", func() bool { return proxy.Executed("name: ClaimedJobs") > 0 })
	scans := proxy.Executed("name: ScanHeads")
	testdb.Eventually(t, "that search to end", func() bool { return proxy.Executed("name: ScanHeads") > scans })
	direct.Exec(`INSERT INTO released DEFAULT VALUES`)

	direct.Await(`SELECT state = 'completed' FROM fencepost.jobs`)
	if job := e.starts()[0]; job.FencingToken != 2 || job.Attempt != 1 {
		t.Errorf("the job ran as attempt %d with token %d, want the first attempt after one lost claim", job.Attempt, job.FencingToken)
	}
}
