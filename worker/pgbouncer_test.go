//go:build pgbouncer

package worker_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

// bouncerServers is fewer than the clients, so that they do share connections.
const bouncerServers = 4

// startBouncer puts PgBouncer, in transaction mode, in front of the pool's database, and returns its URL.
func startBouncer(t *testing.T, pool *pgxpool.Pool) string {
	t.Helper()
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			t.Fatal("the build tag pgbouncer needs the program: apt-get install pgbouncer")
		}
	}
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	port := probe.Addr().(*net.TCPAddr).Port
	_ = probe.Close()

	server := pool.Config().ConnConfig
	target := fmt.Sprintf("host=%s port=%d dbname=%s user=%s", server.Host, server.Port, server.Database, server.User)
	if server.Password != "" {
		target += " password='" + strings.ReplaceAll(server.Password, "'", "''") + "'"
	}
	config := filepath.Join(t.TempDir(), "pgbouncer.ini")
	if err := os.WriteFile(config, fmt.Appendf(nil, `[databases]
app = %s
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = %d
server_round_robin = 1
`, target, port, bouncerServers), 0o600); err != nil {
		t.Fatal(err)
	}

	args := []string{config}
	if os.Geteuid() == 0 {
		args = []string{"-u", "nobody", config} // it refuses to run as root
	}
	var output bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Stdout, cmd.Stderr = &output, &output
	harness.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // reports the kill
		if t.Failed() {
			t.Log(output.String())
		}
	})
	address := fmt.Sprint("127.0.0.1:", port)
	testdb.Eventually(t, "PgBouncer to listen", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return "postgres://app@" + address + "/app?sslmode=disable&default_query_exec_mode=exec"
}

func TestEveryFeatureThroughPgBouncer(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"PollOnly", "DirectPool"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			owner := testdb.New(t)
			pooled := testdb.Connect(t, startBouncer(t, owner))
			cfg := worker.Config{PollOnly: true}
			if name == "DirectPool" {
				cfg = worker.Config{DirectPool: testdb.Connect(t, testdb.URLOf(owner), testdb.MaxConns(2))}
			}
			takeTour(t, owner, pooled, pooled, cfg)

			// Open transactions take one server connection each, and so see them all.
			var open []pgx.Tx
			for range bouncerServers {
				open = append(open, testdb.Begin(t, pooled))
			}
			for _, tx := range open {
				testdb.Want(t, tx, "NULL", `SELECT string_agg(leak, ', ') FROM (
					SELECT name || ' = ' || setting FROM pg_settings WHERE source = 'session' AND setting <> reset_val
					UNION ALL SELECT name FROM unnest('{fencepost.gate,fencepost.announced}'::text[]) name WHERE current_setting(name, true) <> ''
					UNION ALL SELECT 'LISTEN ' || pg_listening_channels()
					UNION ALL SELECT 'PREPARE ' || name FROM pg_prepared_statements
					UNION ALL SELECT 'advisory lock' FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()) s (leak)`)
			}
		})
	}
}

func TestAnOwnSchemaThroughPgBouncer(t *testing.T) {
	t.Parallel()
	owner := testdb.Empty(t)
	billing := func(cfg *pgxpool.Config) { harness.Must(t, worker.UseSchema(cfg, "billing")) }
	harness.Must(t, migrations.Up(t.Context(), testdb.Connect(t, testdb.URLOf(owner), billing)))
	e := harness.On(t, testdb.Connect(t, startBouncer(t, owner), billing))
	e.CreateCharges()
	tx := e.Begin()
	id := harness.Enqueue(t, tx, e.Kind, 0).ID
	harness.Must(t, tx.Commit(t.Context()))
	harness.Drain(t, e.Worker(e.DB, worker.Config{PollOnly: true}, harness.Charge))
	e.Want("completed", `SELECT state FROM billing.jobs WHERE id = $1`, id)
	e.WantCharges(id, "1")
}
