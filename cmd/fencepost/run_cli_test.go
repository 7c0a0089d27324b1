package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// cli runs commands with an environment of its own, so that none can reach
// another database than the test's.
type cli struct {
	t    *testing.T
	pool *pgxpool.Pool
	env  map[string]string
	// stdin is piped in, or typed if terminal is set.
	stdin    string
	terminal bool
}

func newCLI(t *testing.T) cli { return cliOn(t, testdb.New(t)) }

func cliOn(t *testing.T, pool *pgxpool.Pool) cli {
	return cli{t: t, pool: pool, env: map[string]string{"DATABASE_URL": testdb.URLOf(pool)}}
}

func (c cli) piping(text string) cli {
	c.stdin = text
	return c
}

func (c cli) typing(text string) cli {
	c.stdin, c.terminal = text, true
	return c
}

type result struct {
	status         int
	stdout, stderr string
}

func (c cli) run(args ...string) result {
	var stdout, stderr strings.Builder
	a := &app{stdin: strings.NewReader(c.stdin), stdout: &stdout, stderr: &stderr, canAsk: c.terminal,
		getenv: func(name string) string { return c.env[name] }}
	status := a.run(c.t.Context(), args)
	return result{status, stdout.String(), stderr.String()}
}

// ok runs a command that must succeed, and returns its standard output.
func (c cli) ok(args ...string) string {
	c.t.Helper()
	r := c.run(args...)
	if r.status != 0 {
		c.t.Fatalf("%q: exit status %d\n%s%s", args, r.status, r.stdout, r.stderr)
	}
	return r.stdout
}

// fails runs a command that must end with status and mention want.
func (c cli) fails(status int, want string, args ...string) result {
	c.t.Helper()
	r := c.run(args...)
	if r.status != status || !strings.Contains(r.stderr, want) {
		c.t.Errorf("%.200q: exit status %d, want %d and %q in:\n%s", args, r.status, status, want, r.stderr)
	}
	return r
}

// decoded runs a command with --json.
func decoded[T any](c cli, args ...string) T {
	c.t.Helper()
	var v T
	must(c.t, json.Unmarshal([]byte(c.ok(append(args, "--json")...)), &v))
	return v
}

// expect checks the one value that sql selects, as text. NULL reads as empty.
func (c cli) expect(want, sql string) {
	c.t.Helper()
	testdb.Want(c.t, c.pool, want, "SELECT coalesce(("+sql+")::text, '')")
}

func (c cli) file(content string) string {
	path := filepath.Join(c.t.TempDir(), "jobs.jsonl")
	must(c.t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// drain runs the jobs of the kinds that register gives a worker.
func (c cli) drain(register func(w *worker.Worker)) {
	c.t.Helper()
	w := harness.NewWorker(c.t, c.pool, worker.Config{})
	register(w)
	harness.Drain(c.t, w)
}

var must = harness.Must

// mentions checks that text holds each of wants, whatever the spacing.
func mentions(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}
