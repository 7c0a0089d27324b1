package testdb_test

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const hasSchema = "SELECT to_regclass('fencepost.jobs') IS NOT NULL"

func TestDatabasesAreMigratedAndPrivate(t *testing.T) {
	t.Parallel()
	a, b := testdb.New(t), testdb.New(t, testdb.MaxConns(3))
	if !testdb.Value[bool](t, a, hasSchema) {
		t.Error("New did not migrate")
	}
	if testdb.Value[bool](t, testdb.Empty(t), hasSchema) {
		t.Error("Empty migrated")
	}
	if got := [2]int32{a.Config().MaxConns, b.Config().MaxConns}; got != [2]int32{10, 3} {
		t.Errorf("MaxConns = %v, want 10 and 3", got)
	}
	testdb.Exec(t, a, "CREATE TABLE mine ()")
	const seen = "SELECT to_regclass('mine') IS NOT NULL"
	if testdb.Value[bool](t, b, seen) {
		t.Error("one database sees another's table")
	}
	if !testdb.Value[bool](t, testdb.Connect(t, testdb.URLOf(a)), seen) {
		t.Error("a second pool reached a different database")
	}
}

func TestDatabaseIsDroppedWithItsTest(t *testing.T) {
	t.Parallel()
	var name string
	t.Run("owner", func(t *testing.T) {
		name = testdb.Value[string](t, testdb.New(t), "SELECT current_database()")
	})
	if testdb.Value[bool](t, testdb.Empty(t), "SELECT EXISTS (SELECT FROM pg_database WHERE datname = $1)", name) {
		t.Errorf("%s outlived its test", name)
	}
}

func TestAwaitWaitsThroughNoRowNullAndFalse(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	testdb.Exec(t, pool, "CREATE SEQUENCE polls")
	testdb.Await(t, pool, "SELECT nullif(n, 2) >= $1 FROM nextval('polls') n WHERE n > 1", 4)
	if got := testdb.Value[int](t, pool, "SELECT last_value FROM polls"); got != 4 {
		t.Errorf("polled %d times, want 4", got)
	}
}

// fatalSpy stands in for a test that is meant to fail.
type fatalSpy struct {
	testing.TB
	message chan string
}

func (s fatalSpy) Fatalf(format string, args ...any) {
	s.message <- fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestBadSQLEndsTheTest(t *testing.T) {
	t.Parallel()
	pool := testdb.Empty(t)
	for name, call := range map[string]func(testing.TB){
		"Exec":  func(tb testing.TB) { testdb.Exec(tb, pool, "SELECT missing") },
		"Value": func(tb testing.TB) { testdb.Value[int](tb, pool, "SELECT missing") },
		"Await": func(tb testing.TB) { testdb.Await(tb, pool, "SELECT missing") },
	} {
		spy := fatalSpy{t, make(chan string, 1)}
		go func() {
			defer close(spy.message)
			call(spy)
		}()
		if got := testdb.Receive(t, spy.message); !strings.Contains(got, "42703") {
			t.Errorf("%s reported %q, want the server's error", name, got)
		}
	}
}

func TestLogsFindByMessageAndAttributes(t *testing.T) {
	t.Parallel()
	logs := testdb.NewLogs(t)
	log := logs.Logger().With("job_id", int64(7))
	log.Debug("claimed", "token", int64(1))
	log.WithGroup("lease").Info("claimed", slog.Group("owner", "name", "b"))
	go log.Warn("late", "token", 2)

	if got := logs.Await(t, "late", "job_id", 7); got.Level != slog.LevelWarn {
		t.Errorf("Await = %v, want the warning", got)
	}
	for _, c := range []struct {
		attrs []any
		want  int
	}{
		{nil, 2},
		{[]any{"job_id", 7, "token", 1}, 1},
		{[]any{"lease.owner.name", "b"}, 1},
		{[]any{"token", 2}, 0},
		{[]any{"absent", nil}, 0},
	} {
		if got := logs.Find("claimed", c.attrs...); len(got) != c.want {
			t.Errorf("Find(%v) = %v, want %d records", c.attrs, got, c.want)
		}
	}
	if got := logs.String(); !strings.Contains(got, "DEBUG claimed job_id=7 token=1\n") {
		t.Errorf("String() = %q", got)
	}
}

func ExampleExample() {
	pool, done := testdb.Example()
	defer done()
	var jobs int
	err := pool.QueryRow(context.Background(), "SELECT count(*) FROM fencepost.jobs").Scan(&jobs)
	fmt.Println(jobs, err)
	// Output: 0 <nil>
}
