package worker_test

import (
	"fmt"
	"net/url"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

func replicaRole(cfg *pgxpool.Config) {
	cfg.ConnConfig.RuntimeParams["session_replication_role"] = "replica"
}

func TestLimitsWorkUnderTheReplicaRole(t *testing.T) {
	t.Parallel()
	e := newLimitEnv(t, replicaRole)
	kind := limited(limitSet{Key: limitKey, KeyConcurrency: 1})
	e.run(worker.Config{}, e.block, kind)
	e.add(kind, "aaa")
	e.awaitOnly("running", 1)
	e.awaitNoTurns()
	e.release(1)
	e.awaitOnly("running", 2)
}

func TestEveryTriggerOnJobsAndKindsFiresUnderTheReplicaRole(t *testing.T) {
	t.Parallel()
	e := newLimitEnv(t, replicaRole)
	e.Want("NULL", `SELECT string_agg(tgname, ' ') FROM pg_trigger
		WHERE tgrelid IN ('fencepost.jobs'::regclass, 'fencepost.kinds'::regclass) AND NOT tgisinternal AND tgenabled <> 'A'`)

	// This is how a data-only restore with --disable-triggers leaves them.
	e.Exec("ALTER TABLE fencepost.jobs ENABLE TRIGGER ALL")
	harness.WantEqual(t, "the remedy", e.diagnosis("triggers").Remedy, "ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER announce;")
}

func TestASubscriberGetsAnExactCopy(t *testing.T) {
	t.Parallel()
	server, err := devdb.Start(t.Context(), devdb.Options{Fast: true, Settings: map[string]string{"wal_level": "logical"}})
	harness.Must(t, err)
	t.Cleanup(server.Stop)
	e := &limitEnv{Env: harness.On(t, testdb.Connect(t, server.URL))}
	e.Exec("CREATE DATABASE subscriber")
	address, err := url.Parse(server.URL)
	harness.Must(t, err)
	address.Path = "subscriber"
	subscriber := harness.On(t, testdb.Connect(t, address.String()))
	harness.Must(t, migrations.Up(t.Context(), e.DB))
	harness.Must(t, migrations.Up(t.Context(), subscriber.DB))

	e.Exec("CREATE PUBLICATION p FOR TABLE fencepost.jobs, fencepost.turns, fencepost.kinds, fencepost.buckets")
	e.Exec("SELECT pg_create_logical_replication_slot('s', 'pgoutput')") // CREATE SUBSCRIPTION would wait for itself
	self := e.DB.Config().ConnConfig
	subscriber.Exec(fmt.Sprintf(`CREATE SUBSCRIPTION s CONNECTION $$host=127.0.0.1 port=%s dbname=%s user=%s password='%s'$$
		PUBLICATION p WITH (create_slot = false, copy_data = false)`, testdb.Value[string](t, e.DB, "SHOW port"), self.Database, self.User, self.Password))

	kind := limited(limitSet{Key: limitKey, Ordered: true})
	e.add(kind, "aab")
	e.drain(nil, kind)
	e.add(kind, "c", worker.Debounce("k"))
	e.drain(nil, limited(limitSet{Key: limitKey, KeyRate: worker.Rate{Limit: 100}}))
	e.add(kind, "d")

	const contents = `SELECT concat(ARRAY(SELECT (id, state, limit_key) FROM fencepost.jobs ORDER BY id),
		ARRAY(SELECT (id, key) FROM fencepost.turns ORDER BY id), ARRAY(SELECT (name, key) FROM fencepost.buckets))`
	subscriber.Await("SELECT ("+contents+") = $1", testdb.Value[string](t, e.DB, contents))
}
