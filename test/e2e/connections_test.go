package e2e_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// workerRole creates a role that has a worker's grants, and returns its name and the option that logs in as it.
func workerRole(e *harness.Env, attributes string) (string, func(*pgxpool.Config)) {
	role := "role_" + strings.ToLower(rand.Text())
	e.Exec(fmt.Sprintf(`CREATE ROLE %[1]s LOGIN PASSWORD '%[1]s' %[2]s; GRANT USAGE ON SCHEMA fencepost TO %[1]s;
		GRANT ALL ON ALL TABLES IN SCHEMA fencepost, public TO %[1]s; GRANT ALL ON ALL SEQUENCES IN SCHEMA fencepost, public TO %[1]s;
		GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA fencepost TO %[1]s`, role, attributes))
	e.T.Cleanup(func() {
		_, err := e.DB.Exec(context.Background(), fmt.Sprintf(`DROP OWNED BY %[1]s; DROP ROLE %[1]s`, role))
		harness.Must(e.T, err)
	})
	return role, func(cfg *pgxpool.Config) { cfg.ConnConfig.User, cfg.ConnConfig.Password = role, role }
}

func TestP9JobsWaitForAServerThatIsOutOfConnections(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kind.MaxAttempts = 1
	_, login := workerRole(e, "CONNECTION LIMIT 12")
	e.EnqueueMany(600)
	harness.Drain(t, e.Worker(e.Pool(login, testdb.MaxConns(20)), worker.Config{}, func(ctx context.Context, j harness.Job) error {
		return ledger.Once(ctx, "charge", func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, `SELECT pg_sleep(0.01)`)
			return err
		})
	}))
	e.Want("600", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
}

func TestP9WaitingForAConnectionSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.Kind.MaxAttempts, e.Kind.Timeout = 1, 4*time.Second
	role, login := workerRole(e, "CONNECTION LIMIT 0")
	w := e.StartOn(e.Pool(login), worker.Config{DirectPool: e.Pool()}, harness.Charge)
	id := e.Enqueue()
	e.Await(`SELECT fencing_token > 1 OR state = 'dead' FROM fencepost.jobs`)
	e.Want("false", `SELECT (state = 'dead')::text FROM fencepost.jobs`)
	awaitHealth(t, w, "too many connections")

	e.Exec(`ALTER ROLE ` + role + ` CONNECTION LIMIT -1`)
	e.AwaitState(id, "completed")
	testdb.Eventually(t, "Health to recover", func() bool { return w.Health() == nil })
}

func TestP9ThePoolMakesRoomForTheWorkersOwnConnections(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	role, login := workerRole(e, "")
	pool := e.Pool(login, testdb.MaxConns(10))
	e.StartOn(pool, worker.Config{}, harness.Charge)
	var held []*pgxpool.Conn
	var pids []uint32
	for range 4 {
		c, err := pool.Acquire(t.Context())
		harness.Must(t, err)
		held, pids = append(held, c), append(pids, c.Conn().PgConn().PID())
	}
	for _, c := range held {
		c.Release()
	}
	e.Exec(`ALTER ROLE ` + role + ` CONNECTION LIMIT 4`)
	e.Exec(`SELECT pg_terminate_backend(pid, 30000) FROM pg_stat_activity WHERE usename = $1 AND pid <> ALL ($2)`, role, pids)
	e.AwaitState(e.Enqueue(), "completed")
}

func TestWorkerPassesOverASilentHost(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	harness.Must(t, err)
	t.Cleanup(func() { _ = silent.Close() })
	var failedOver atomic.Bool
	pool, proxy := e.ProxiedPool(func(cfg *pgxpool.Config) {
		cfg.ConnConfig.ConnectTimeout = shortLease + time.Second
		cfg.BeforeConnect = func(_ context.Context, c *pgx.ConnConfig) error {
			if failedOver.Load() {
				c.Fallbacks = []*pgconn.FallbackConfig{{Host: c.Host, Port: c.Port}}
				c.Host, c.Port = "127.0.0.1", uint16(silent.Addr().(*net.TCPAddr).Port)
			}
			return nil
		}
	})
	e.StartOn(pool, worker.Config{Lease: shortLease}, harness.Succeed)
	failedOver.Store(true)
	proxy.Reset()
	e.AwaitState(e.Enqueue(), "completed")
}

func TestWorkerStartsOnAServerThatIsSlowToResume(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	pool, proxy := e.ProxiedPool()
	proxy.Pause()
	defer time.AfterFunc(shortLease+2*time.Second, proxy.Resume).Stop()
	id := e.Enqueue()
	harness.Drain(t, e.Worker(pool, worker.Config{Lease: shortLease}, harness.Succeed))
	e.AwaitState(id, "completed")
}

func TestWorkersOwnConnectionsFollowThePoolsHooks(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	var opened, prepared, closed atomic.Int64
	direct, proxy := e.ProxiedPool(testdb.MaxConns(2), func(cfg *pgxpool.Config) {
		cfg.MaxConnLifetime = time.Second
		cfg.AfterConnect = func(context.Context, *pgx.Conn) error { opened.Add(1); return nil }
		cfg.PrepareConn = func(context.Context, *pgx.Conn) (bool, error) { prepared.Add(1); return true, nil }
		cfg.BeforeClose = func(*pgx.Conn) { closed.Add(1) }
	})
	w := e.Start(worker.Config{DirectPool: direct}, harness.Succeed)
	testdb.Eventually(t, "old connections to be replaced", func() bool { return prepared.Load() >= 8 })
	e.WantNoLog("database_error")
	proxy.Reset()
	e.AwaitState(e.Enqueue(), "completed")
	harness.Must(t, w.Stop())
	direct.Close()
	harness.WantEqual(t, "calls of BeforeClose", closed.Load(), opened.Load())
}

func TestMissingSchemaIsReportedOnce(t *testing.T) {
	t.Parallel()
	e := harness.On(t, testdb.Empty(t))
	harness.WantError(t, e.Worker(e.Pool(), worker.Config{}, harness.Succeed).Run(t.Context()), "no fencepost schema")
	e.WantNoLog("database_error")
}

func TestALoginThatSwitchesRoleEvicts(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	app, _ := workerRole(e, "")
	name, login := workerRole(e, "IN ROLE "+app)
	e.Exec(`ALTER ROLE ` + name + ` SET role = ` + app)
	id := e.Enqueue()
	e.StartOn(e.Pool(login), harness.OneSlotNoPoll, e.Steered)
	e.NextAttempt().HoldCharge()

	wantEviction := func(want admin.Severity) {
		t.Helper()
		findings, err := admin.Doctor(t.Context(), e.Pool(login))
		harness.Must(t, err)
		for _, f := range findings {
			if f.Check == "eviction" {
				harness.WantEqual(t, f.Message, f.Severity, want)
			}
		}
	}
	wantEviction(admin.SeverityOK)
	e.ExpireLease(id)
	e.StartOn(e.Pool(login), worker.Config{}, harness.Charge)
	e.AwaitJob(id, "completed attempt=2 token=2")
	e.WantNoLog("eviction_denied")

	// Now one role may call the function, and only the other may end the login's backends.
	e.Exec(`REVOKE EXECUTE ON FUNCTION pg_terminate_backend(integer, bigint) FROM PUBLIC;
		GRANT EXECUTE ON FUNCTION pg_terminate_backend(integer, bigint) TO ` + app + `;
		ALTER ROLE ` + name + ` NOINHERIT; REVOKE ` + app + ` FROM ` + name + `; GRANT ` + app + ` TO ` + name)
	wantEviction(admin.SeverityWarning)
}

func TestOutputStylesDoNotMatterInTextModes(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			pool := e.Pool(func(cfg *pgxpool.Config) {
				cfg.ConnConfig.DefaultQueryExecMode = mode
				for name, value := range map[string]string{
					"DateStyle": "SQL, DMY", "IntervalStyle": "sql_standard", "TimeZone": "Asia/Kathmandu", "bytea_output": "escape",
				} {
					cfg.ConnConfig.RuntimeParams[name] = value
				}
			})
			due := time.Date(2020, 3, 4, 5, 6, 7, 0, time.UTC)
			harness.Enqueue(t, pool, e.Kind, 0, worker.RunAt(due))
			e.LeaseToDeadWorker(e.Enqueue(), 0)
			harness.Drain(t, e.Worker(pool, worker.Config{}, func(ctx context.Context, j harness.Job) error {
				if j.ID == 1 && !j.RunAt.Equal(due) {
					t.Errorf("RunAt is %s, want %s", j.RunAt, due)
				}
				for range 2 { // the second call replays
					if _, err := ledger.External(ctx, "send", func(context.Context, ledger.Call) ([]byte, error) { return []byte{0, 255}, nil }); err != nil {
						return err
					}
				}
				return harness.Charge(ctx, j)
			}))
			e.Want("2", `SELECT count(*) FROM charges`)
			e.WantNoLog("database_error")
		})
	}
}
