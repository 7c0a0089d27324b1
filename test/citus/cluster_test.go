//go:build unix

// Package citus_test runs Fencepost on a Citus coordinator and two worker nodes.
package citus_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
)

const (
	envBin = "FENCEPOST_CITUS_BIN"
	notRun = "NOT RUN on Citus: set " + envBin + " to the directory that holds initdb and postgres of a server with Citus"
)

var binDir = strings.TrimSpace(os.Getenv(envBin))

func TestMain(m *testing.M) {
	if binDir == "" {
		fmt.Println(notRun)
	}
	testdb.Main(m)
}

// cluster is a database on three servers of one test's own. Its Env is on the coordinator.
type cluster struct {
	*harness.Env
	coordinator *devdb.Server
	nodes       []node
}

// node is a Citus worker node, which the coordinator reaches through a proxy.
type node struct {
	*devdb.Server
	proxy *faultproxy.Proxy
	db    *pgxpool.Pool
}

// never leaves the recovery of prepared transactions to cluster.recover.
const never = "-1"

// newServers starts servers that have loaded Citus, and does not create the extension.
func newServers(t *testing.T, recoverEvery string) *cluster {
	t.Helper()
	if binDir == "" {
		t.Skip(notRun)
	}
	t.Parallel()
	servers, err := devdb.StartGroup(t.Context(), binDir, 3, devdb.Options{Fast: true, Settings: map[string]string{
		"shared_preload_libraries":           "citus",
		"citus.node_conninfo":                "sslmode=disable",
		"citus.local_hostname":               "127.0.0.1",
		"citus.enable_statistics_collection": "off",
		"citus.shard_count":                  "4",
		"citus.recover_2pc_interval":         recoverEvery,
		"max_connections":                    "100",
	}})
	harness.Must(t, err)
	for _, s := range servers {
		t.Cleanup(s.Stop)
	}
	c := &cluster{coordinator: servers[0]}
	for _, s := range servers[1:] {
		proxy, err := faultproxy.Start(s.URL)
		harness.Must(t, err)
		t.Cleanup(proxy.Close)
		c.nodes = append(c.nodes, node{s, proxy, testdb.Connect(t, s.URL)})
	}
	c.Env = harness.On(t, testdb.Connect(t, c.coordinator.URL))
	return c
}

// newCluster returns a migrated cluster whose table charges is distributed by job_id.
func newCluster(t *testing.T) *cluster {
	t.Helper()
	return newServers(t, never).setUp()
}

func (c *cluster) setUp() *cluster {
	c.T.Helper()
	c.installCitus()
	c.registerCoordinator()
	c.addNodes()
	c.migrate()
	c.distributeCharges()
	return c
}

func (c *cluster) everyNode() []*pgxpool.Pool {
	return []*pgxpool.Pool{c.DB, c.nodes[0].db, c.nodes[1].db}
}

func (c *cluster) address(url string) *pgconn.Config {
	cfg, err := pgconn.ParseConfig(url)
	harness.Must(c.T, err)
	return cfg
}

func (c *cluster) installCitus() {
	for _, db := range c.everyNode() {
		testdb.Exec(c.T, db, `CREATE EXTENSION citus`)
	}
	c.sharePassword("postgres", c.address(c.URL).Password)
}

// sharePassword lets the nodes connect to each other as role.
func (c *cluster) sharePassword(role, password string) {
	for _, db := range c.everyNode() {
		testdb.Exec(c.T, db, `INSERT INTO pg_dist_authinfo VALUES (0, $1, $2)`, role, "password="+password)
	}
}

func (c *cluster) registerCoordinator() {
	c.Exec(`SELECT citus_set_coordinator_host('127.0.0.1', $1)`, int(c.address(c.URL).Port))
}

func (c *cluster) addNodes() {
	for _, n := range c.nodes {
		c.Exec(`SELECT citus_add_node('127.0.0.1', $1)`, int(c.address(n.proxy.URL()).Port))
	}
}

func (c *cluster) migrate() {
	c.T.Helper()
	harness.Must(c.T, migrations.Up(c.T.Context(), c.DB))
}

func (c *cluster) distributeCharges() {
	c.CreateCharges()
	c.Exec(`SELECT create_distributed_table('charges', 'job_id')`)
}

// newRole creates a role that is no superuser, and returns a pool that logs in as it.
func (c *cluster) newRole(name string) *pgxpool.Pool {
	password := rand.Text()
	c.Exec(fmt.Sprintf(`CREATE ROLE %s LOGIN PASSWORD '%s'`, name, password))
	c.sharePassword(name, password)
	return c.Pool(func(cfg *pgxpool.Config) { cfg.ConnConfig.User, cfg.ConnConfig.Password = name, password })
}

// nodeOf returns the node that holds the charges with this id.
func (c *cluster) nodeOf(id int64) node {
	port := testdb.Value[uint16](c.T, c.DB, `SELECT nodeport FROM pg_dist_shard_placement
		WHERE shardid = get_shard_id_for_distribution_column('charges', $1::bigint)`, id)
	if port == c.address(c.nodes[0].proxy.URL()).Port {
		return c.nodes[0]
	}
	return c.nodes[1]
}

// victim returns the coordinator, or else the node that holds the charges with this id.
func (c *cluster) victim(coordinator bool, id int64) *devdb.Server {
	if coordinator {
		return c.coordinator
	}
	return c.nodeOf(id).Server
}

// crash kills a server, drops what is on its way to or from a node, and starts the server again.
func (c *cluster) crash(s *devdb.Server) {
	c.T.Helper()
	harness.Must(c.T, s.Crash(c.T.Context()))
	for _, n := range c.nodes {
		n.proxy.Reset()
	}
	harness.Must(c.T, s.Resume(c.T.Context()))
	for _, db := range c.everyNode() {
		db.Reset()
	}
}

// recover ends the transactions that a crash left prepared, as Citus does by itself once a minute.
func (c *cluster) recover() {
	c.T.Helper()
	testdb.Eventually(c.T, "no prepared transaction", func() bool {
		c.Exec(`SELECT recover_prepared_transactions()`)
		const none = `SELECT NOT EXISTS (SELECT FROM pg_prepared_xacts)`
		return testdb.Value[bool](c.T, c.nodes[0].db, none) && testdb.Value[bool](c.T, c.nodes[1].db, none)
	})
}

func (c *cluster) charges(id int64) int {
	c.T.Helper()
	return testdb.Value[int](c.T, c.DB, `SELECT count(*) FROM charges WHERE job_id = $1`, id)
}

const insertCharge = `INSERT INTO charges VALUES ($1, 0)`

// charge returns a function that writes to one shard.
func charge(id int64) func(context.Context, pgx.Tx) error {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, insertCharge, id)
		return err
	}
}

// inBackground calls fn on another goroutine, and returns the channel that gets its result.
func inBackground(t testing.TB, fn func() error) <-chan error {
	result := make(chan error, 1)
	var running sync.WaitGroup
	running.Go(func() { result <- fn() })
	t.Cleanup(running.Wait)
	return result
}
