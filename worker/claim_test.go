package worker_test

import (
	"context"
	"net"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// onFirstClaim runs a PL/pgSQL statement inside the COMMIT of job 1's first claim.
func (b *dispatchBed) onFirstClaim(statement string) {
	testdb.Exec(b.t, b.pool, `CREATE FUNCTION dawdle() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN `+statement+`; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER dawdle AFTER UPDATE ON fencepost.jobs INITIALLY DEFERRED
			FOR EACH ROW WHEN (OLD.id = 1 AND OLD.fencing_token = 0) EXECUTE FUNCTION dawdle()`)
}

func TestAClaimThatOutlastsItsLeaseStartsNoHandler(t *testing.T) {
	t.Parallel()
	b := newDispatchBed(t, testdb.New(t), worker.Config{Lease: 1500 * time.Millisecond, PollInterval: time.Hour})
	b.add(b.pool, b.handle("job", "", nil), 1)
	b.onFirstClaim(`PERFORM pg_sleep(1.6)`)
	b.run()
	b.awaitCompleted(1)
	if first := b.jobs()[0]; first.FencingToken == 1 {
		t.Errorf("the handler started under token 1, whose lease had already run out")
	}
}

func TestASlowClaimHalvesTheNext(t *testing.T) {
	t.Parallel()
	b := newDispatchBed(t, testdb.New(t), worker.Config{Concurrency: 2000, Lease: time.Hour})
	b.add(b.pool, b.handle("job", "", func(context.Context, worker.Job[int]) { <-t.Context().Done() }), 2000)
	b.onFirstClaim(`PERFORM pg_sleep(2.6)`) // over a quarter of the claim's ten seconds
	b.run()
	testdb.Await(t, b.pool, `SELECT bool_and(state = 'running') FROM fencepost.jobs`)
	sizes := testdb.Value[[]int](t, b.pool, `SELECT ARRAY(SELECT count(*) FROM fencepost.jobs GROUP BY lease_token ORDER BY min(id))`)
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
	direct := testdb.New(t)
	proxy := proxyTo(t, direct)
	b := newDispatchBed(t, testdb.Connect(t, proxy.URL(), withoutCancels), worker.Config{Lease: time.Hour, PollInterval: 50 * time.Millisecond})
	b.add(direct, b.handle("job", "", nil), 1, worker.MaxAttempts(1))
	testdb.Exec(t, direct, `CREATE TABLE released ()`)
	b.onFirstClaim(`WHILE NOT EXISTS (SELECT FROM released) LOOP PERFORM pg_sleep(0.01); END LOOP`)
	b.run()

	testdb.Await(t, direct, `SELECT true FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'`)
	proxy.Reset()
	testdb.Eventually(t, "the worker to look for the lost claim", func() bool { return proxy.Executed("name: Unclaim") > 0 })
	surveys := proxy.Executed("name: Survey")
	testdb.Eventually(t, "that look to end", func() bool { return proxy.Executed("name: Survey") > surveys })
	testdb.Exec(t, direct, `INSERT INTO released DEFAULT VALUES`)

	testdb.Await(t, direct, `SELECT state = 'completed' FROM fencepost.jobs`)
	if job := b.jobs()[0]; job.FencingToken != 2 || job.Attempt != 1 {
		t.Errorf("the job ran as attempt %d with token %d, want the first attempt after one lost claim", job.Attempt, job.FencingToken)
	}
}
