package faultproxy_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const (
	insert    = "-- name: Insert :exec\nINSERT INTO rows VALUES ($1)"
	countRows = "SELECT count(*) FROM rows"
	alive     = "SELECT EXISTS (SELECT FROM pg_stat_activity WHERE pid = $1)"
)

// setup returns a proxy and a pool that bypasses it.
func setup(t *testing.T) (*faultproxy.Proxy, *pgxpool.Pool) {
	t.Helper()
	direct := testdb.Empty(t)
	testdb.Exec(t, direct, "CREATE TABLE rows (n int)")
	return start(t, testdb.URLOf(direct)), direct
}

func start(t *testing.T, target string) *faultproxy.Proxy {
	t.Helper()
	p, err := faultproxy.Start(target)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(p.Close)
	return p
}

func dial(t *testing.T, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.PgConn().Conn().Close() })
	return conn
}

func background(ctx context.Context, db testdb.DB, sql string, args ...any) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, err := db.Exec(ctx, sql, args...)
		done <- err
	}()
	return done
}

// wantPending fails if done is ready after the server has had time for real work. A slow machine
// can only make it miss a fault, never report a false one.
func wantPending(t *testing.T, direct *pgxpool.Pool, done <-chan error) {
	t.Helper()
	testdb.Exec(t, direct, "SELECT pg_sleep(0.1)")
	if len(done) > 0 {
		t.Fatalf("the call returned (%v); want it held", <-done)
	}
}

func wantRows(t *testing.T, direct *pgxpool.Pool, want int) {
	t.Helper()
	if got := testdb.Value[int](t, direct, countRows); got != want {
		t.Fatalf("%d rows, want %d", got, want)
	}
}

func pipeline(ctx context.Context, conn *pgx.Conn) error {
	var b pgx.Batch
	b.Queue("begin")
	b.Queue(insert, 1)
	b.Queue("commit")
	return conn.SendBatch(ctx, &b).Close()
}

func TestCountsRoundTripsAndStatements(t *testing.T) {
	t.Parallel()
	p, _ := setup(t)
	conn := dial(t, p.URL())
	for range 2 {
		if err := pipeline(t.Context(), conn); err != nil {
			t.Fatal(err)
		}
	}
	testdb.Exec(t, conn, "SELECT 1")
	// One round trip prepares, two run the batch, one is a simple query.
	if got, want := p.Stats(), (faultproxy.Stats{Connections: 1, RoundTrips: 4, Statements: 7}); got != want {
		t.Errorf("Stats = %+v, want %+v", got, want)
	}
	if got := p.Executed("name: Insert "); got != 2 {
		t.Errorf("Executed = %d, want 2", got)
	}
}

func TestCarriesLargeValuesCopyAndNotifications(t *testing.T) {
	t.Parallel()
	p, direct := setup(t)
	conn := dial(t, p.URL())
	big := strings.Repeat("fencepost", 300_000)
	if testdb.Value[string](t, conn, "SELECT $1::text", big) != big {
		t.Error("a large value changed on the way")
	}
	rows := pgx.CopyFromSlice(20_000, func(i int) ([]any, error) { return []any{i}, nil })
	if _, err := conn.CopyFrom(t.Context(), pgx.Identifier{"rows"}, []string{"n"}, rows); err != nil {
		t.Fatal(err)
	}
	wantRows(t, direct, 20_000)
	testdb.Exec(t, conn, "LISTEN news")
	testdb.Exec(t, direct, "NOTIFY news, 'hello'")
	if n, err := conn.WaitForNotification(t.Context()); err != nil || n.Payload != "hello" {
		t.Errorf("notification = %v, %v", n, err)
	}
}

func TestLoseReplyStrikesExecutionNotPreparation(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			p, direct := setup(t)
			url := p.URL() + "&default_query_exec_mode=" + mode
			warm, cold := dial(t, url), dial(t, url)
			if err := pipeline(t.Context(), warm); err != nil {
				t.Fatal(err)
			}
			struck := p.LoseReplies(2, faultproxy.Contains("name: Insert ", "commit"))
			testdb.Exec(t, warm, insert, 0) // has only one of the two texts
			for i, conn := range []*pgx.Conn{warm, cold} {
				if err := pipeline(t.Context(), conn); err == nil {
					t.Fatal("the client got its reply")
				}
				testdb.Receive(t, struck)
				wantRows(t, direct, 3+i)
			}
			if err := pipeline(t.Context(), dial(t, url)); err != nil {
				t.Errorf("a spent fault struck again: %v", err)
			}
		})
	}
}

func TestCommitsMatchesOnlyTheTransactionThatRanTheText(t *testing.T) {
	t.Parallel()
	p, direct := setup(t)
	conn := dial(t, p.URL())
	struck := p.LoseReply(faultproxy.Commits("name: Insert "))
	testdb.Exec(t, conn, insert, 1)
	testdb.Exec(t, conn, "begin")
	testdb.Exec(t, conn, "commit")

	testdb.Exec(t, conn, "begin isolation level read committed")
	testdb.Exec(t, conn, insert, 2)
	testdb.Exec(t, conn, "SELECT 'no commit here'")
	if _, err := conn.Exec(t.Context(), "COMMIT"); err == nil {
		t.Fatal("the client got its reply")
	}
	testdb.Receive(t, struck)
	wantRows(t, direct, 2)
}

func TestLoseReplyWaitsForTheWholeAnswer(t *testing.T) {
	t.Parallel()
	p, direct := setup(t)
	holder := dial(t, testdb.URLOf(direct))
	testdb.Exec(t, holder, "SELECT pg_advisory_lock(1)")
	struck := p.LoseReply(faultproxy.Contains("INSERT"))
	conn := dial(t, p.URL())
	done := background(t.Context(), conn, "SELECT repeat('x', 100000); SELECT pg_advisory_lock(1); INSERT INTO rows VALUES (1)")
	testdb.Await(t, direct, "SELECT wait_event = 'advisory' FROM pg_stat_activity WHERE pid = $1", conn.PgConn().PID())
	wantPending(t, direct, done)
	testdb.Exec(t, holder, "SELECT pg_advisory_unlock(1)")
	testdb.Receive(t, struck)
	wantRows(t, direct, 1)
	if testdb.Receive(t, done) == nil {
		t.Error("the client got its reply")
	}
}

func TestPauseHoldsOldAndNewConnections(t *testing.T) {
	t.Parallel()
	p, direct := setup(t)
	conn := dial(t, p.URL())
	p.Pause()
	old := background(t.Context(), conn, insert, 1)
	fresh := background(t.Context(), testdb.Connect(t, p.URL()), insert, 2)
	wantPending(t, direct, old)
	wantPending(t, direct, fresh)
	wantRows(t, direct, 0)
	p.Resume()
	if err := errors.Join(testdb.Receive(t, old), testdb.Receive(t, fresh)); err != nil {
		t.Fatal(err)
	}
	wantRows(t, direct, 2)
}

func TestBlackholeSilencesOnlyMatchingConnections(t *testing.T) {
	t.Parallel()
	p, direct := setup(t)
	listener, other := dial(t, p.URL()), dial(t, p.URL()+"&application_name=bystander")
	testdb.Exec(t, listener, "LISTEN news")
	if n := p.Blackhole("LISTEN"); n != 1 {
		t.Fatalf("Blackhole took %d connections, want 1", n)
	}
	done := background(t.Context(), listener, "INSERT INTO rows VALUES (1)")
	testdb.Exec(t, other, insert, 2)
	wantPending(t, direct, done)
	wantRows(t, direct, 1)

	// The client does not learn that the server has gone.
	testdb.Exec(t, direct, "SELECT pg_terminate_backend($1, 60000)", listener.PgConn().PID())
	wantPending(t, direct, done)

	// Nor the server that the client has.
	if n := p.Blackhole("bystander"); n != 1 {
		t.Fatalf("Blackhole took %d connections, want 1", n)
	}
	_ = other.Close(t.Context())
	wantPending(t, direct, done)
	if !testdb.Value[bool](t, direct, alive, other.PgConn().PID()) {
		t.Error("a close crossed the black hole")
	}

	testdb.Exec(t, dial(t, p.URL()), insert, 3)
	if n := p.Blackhole(); n != 1 {
		t.Errorf("Blackhole took %d connections, want the new one", n)
	}
	p.Reset()
	if testdb.Receive(t, done) == nil {
		t.Error("a silenced statement succeeded")
	}
	testdb.Await(t, direct, "SELECT NOT ("+alive+")", other.PgConn().PID())
}

func TestResetClosesBothEndsAndAllowsNewConnections(t *testing.T) {
	t.Parallel()
	p, direct := setup(t)
	conn := dial(t, p.URL())
	p.Reset()
	if _, err := conn.Exec(t.Context(), "INSERT INTO rows VALUES (1)"); err == nil {
		t.Error("the connection survived")
	}
	testdb.Await(t, direct, "SELECT NOT ("+alive+")", conn.PgConn().PID())
	testdb.Exec(t, dial(t, p.URL()), insert, 2)
	wantRows(t, direct, 1)
}

func TestServersLastWordsReachTheClient(t *testing.T) {
	t.Parallel()
	p, direct := setup(t)
	conn := dial(t, p.URL())
	testdb.Exec(t, direct, "SELECT pg_terminate_backend($1, 60000)", conn.PgConn().PID())
	_, err := conn.WaitForNotification(t.Context())
	if e, ok := errors.AsType[*pgconn.PgError](err); !ok || e.Code != "57P01" {
		t.Errorf("got %v, want 57P01", err)
	}
}

func TestDelayHoldsEachRoundTrip(t *testing.T) {
	t.Parallel()
	p, direct := setup(t)
	conn := dial(t, p.URL())
	p.Delay(time.Millisecond)
	testdb.Exec(t, conn, insert, 1)
	p.Delay(time.Hour)
	done := background(t.Context(), conn, insert, 2)
	wantPending(t, direct, done)
	p.Close()
	if testdb.Receive(t, done) == nil {
		t.Error("a delayed statement survived Close")
	}
	wantRows(t, direct, 1)
}

func TestFreezeReplyBlocksTheServerInWrite(t *testing.T) {
	t.Parallel()
	p, direct := setup(t)
	conn := dial(t, p.URL())
	struck := p.FreezeReply(faultproxy.Contains("generate_series"))
	done := background(t.Context(), conn, "SELECT repeat('x', 10000) FROM generate_series(1, 4000)")
	testdb.Receive(t, struck)
	testdb.Await(t, direct, "SELECT wait_event = 'ClientWrite' FROM pg_stat_activity WHERE pid = $1", conn.PgConn().PID())
	testdb.Exec(t, dial(t, p.URL()), insert, 1)
	wantPending(t, direct, done)
	p.Thaw()
	if err := testdb.Receive(t, done); err != nil {
		t.Errorf("after Thaw: %v", err)
	}
}
