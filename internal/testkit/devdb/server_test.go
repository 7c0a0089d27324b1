package devdb

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startPrivate(t *testing.T, opts Options) *Server {
	t.Helper()
	opts.Private = true
	s, err := Start(t.Context(), opts)
	must(t, err)
	t.Cleanup(s.Stop)
	return s
}

// ask runs sql on a new connection and returns the text of the first value of its last result.
func ask(t *testing.T, url, sql string) string {
	t.Helper()
	conn, err := connect(t.Context(), url, "test")
	must(t, err)
	defer disconnect(conn)
	results, err := conn.PgConn().Exec(t.Context(), sql).ReadAll()
	must(t, err)
	if rows := results[len(results)-1].Rows; len(rows) > 0 {
		return string(rows[0][0])
	}
	return ""
}

func eventually(t *testing.T, what string, cond func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !cond(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute for %s", what)
		}
	}
}

func TestPrivateServerRestartsAndRecovers(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	s := startPrivate(t, Options{Settings: map[string]string{"work_mem": "7MB"}})
	if got := ask(t, s.URL, "SELECT current_setting('fsync') || ' ' || current_setting('work_mem')"); got != "on 7MB" {
		t.Errorf("fsync and work_mem = %s", got)
	}
	cfg, err := pgx.ParseConfig(s.URL)
	must(t, err)
	_, err = connect(ctx, loopbackURL(int(cfg.Port), "wrong"), "test")
	wantError(t, err, "28P01")

	// Recovery empties an unlogged table; a clean restart keeps it.
	ask(t, s.URL, "CREATE TABLE kept AS SELECT 1; CREATE UNLOGGED TABLE lost AS SELECT 1")
	const counts = "SELECT (SELECT count(*) FROM kept) || ' ' || (SELECT count(*) FROM lost)"
	must(t, s.Restart(ctx))
	if got := ask(t, s.URL, counts); got != "1 1" {
		t.Errorf("rows after a restart = %s", got)
	}
	must(t, s.Crash(ctx))
	_, err = connect(ctx, s.URL, "test")
	wantError(t, err, "failed to connect")
	must(t, s.Resume(ctx))
	if got := ask(t, s.URL, counts); got != "1 0" {
		t.Errorf("rows after a crash = %s", got)
	}
	s.Stop()
	wantError(t, s.Resume(ctx), "stopped for good")
}

func TestSharedServerKeepsOnlyWhatIsNotOurs(t *testing.T) {
	host := startPrivate(t, Options{Fast: true})
	ask(t, host.URL, "CREATE DATABASE fencepost_tmp_mine")
	t.Setenv(envSource, "url")
	t.Setenv(envURL, host.URL+"&pool_max_conns=4")
	join := func() (*Server, string) {
		s, err := Start(t.Context(), Options{})
		must(t, err)
		t.Cleanup(s.Stop)
		url, _, err := s.CreateDatabase(t.Context(), "")
		must(t, err)
		return s, url
	}
	wantDatabases := func(want string) {
		t.Helper()
		if got := ask(t, host.URL, "SELECT count(*) FROM pg_database WHERE datname LIKE 'fencepost%'"); got != want {
			t.Fatalf("%s databases, want %s", got, want)
		}
	}

	living, livingURL := join()
	killed, _ := join()
	wantDatabases("3")
	if err := living.Crash(t.Context()); !errors.Is(err, ErrShared) {
		t.Errorf("Crash = %v, want ErrShared", err)
	}
	disconnect(killed.beacon)
	eventually(t, "the beacon to go", func() bool {
		return ask(t, host.URL, "SELECT count(*) FROM pg_stat_activity WHERE application_name = '"+killed.owner+"'") == "0"
	})

	var out strings.Builder
	url, stop, err := Open(t.Context(), &out)
	must(t, err)
	wantDatabases("3") // one made, one orphan dropped
	cfg, err := pgx.ParseConfig(url)
	must(t, err)
	if !strings.Contains(out.String(), envURL) || strings.Contains(out.String(), cfg.Password) {
		t.Errorf("Open printed %q", &out)
	}
	stop()
	ask(t, livingURL, "CREATE TABLE t AS SELECT 'copied'")
	copyURL, drop, err := living.CreateDatabase(t.Context(), livingURL)
	must(t, err)
	if got := ask(t, copyURL, "TABLE t"); got != "copied" {
		t.Errorf("the copy holds %q", got)
	}
	drop()
	wantDatabases("2")
	living.Stop()
	wantDatabases("1")
}
