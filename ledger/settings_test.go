package ledger_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

func TestTheGateHoldsUnderTheReplicaRole(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	e.pool = e.Pool(func(cfg *pgxpool.Config) { cfg.ConnConfig.RuntimeParams["session_replication_role"] = "replica" })
	a := e.start()
	refused(t, ledger.Once(a.ctx, "early", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, "INSERT INTO entries VALUES ('half'); COMMIT")
		return err
	}), "COMMIT")
	e.wantEntries()
	a.at(effect.OnceBeforeCommit, a.loseJob)
	harness.WantIs(t, ledger.Once(a.ctx, "k", write("stale")), ledger.ErrLeaseLost)
	e.wantEntries()
}

// tenantRole returns a role that may only add entries, and must still be set when they commit.
func (e *env) tenantRole() string {
	t := e.T
	tenant := "tenant_" + strings.ToLower(rand.Text())
	e.Exec(fmt.Sprintf(`CREATE ROLE %[1]s; GRANT INSERT ON entries TO %[1]s;
		CREATE FUNCTION as_tenant() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ASSERT current_user = '%[1]s'; RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER as_tenant AFTER INSERT ON entries INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION as_tenant()`, tenant))
	t.Cleanup(func() {
		_, err := e.DB.Exec(context.Background(), fmt.Sprintf("DROP OWNED BY %[1]s; DROP ROLE %[1]s", tenant))
		harness.Must(t, err)
	})
	return tenant
}

func TestOnceCommitsUnderARoleThatItsFunctionSets(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	tenant := e.tenantRole()
	as := func(set string) func(context.Context, pgx.Tx) (int, error) {
		return func(ctx context.Context, tx pgx.Tx) (int, error) {
			_, err := tx.Exec(ctx, set+" "+tenant)
			return 7, errors.Join(err, write("row")(ctx, tx))
		}
	}
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec,
		pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		e.inMode(mode)
		a := e.start()
		for _, set := range []string{"SET LOCAL ROLE", "SET ROLE"} {
			_, err := ledger.OnceValue(a.ctx, set, as(set))
			harness.Must(t, err)
			e.Want("7", "SELECT result::text FROM fencepost.side_effects WHERE job_id = $1 AND key = $2", a.claim.JobID, set)
		}
		a.at(effect.OnceBeforeCommit, a.loseJob)
		_, err := ledger.OnceValue(a.ctx, "stale", as("SET LOCAL ROLE"))
		harness.WantIs(t, err, ledger.ErrLeaseLost)
		a.finish(err)
	}
	e.Want("10", "SELECT count(*) FROM entries")
}

func TestUnrelatedSerializableCallsDoNotConflict(t *testing.T) {
	t.Parallel()
	e := newEnv(t)
	const n = 3
	attempts := []*attempt{e.start(), e.start(), e.start()}
	harness.Must(t, ledger.Once(attempts[0].ctx, "first", write("first")))
	e.Exec("ANALYZE")
	// A deferred check holds every transaction between storing its result and committing.
	e.Exec(`CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_advisory_xact_lock_shared(1); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER hold AFTER INSERT ON entries INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hold()`)
	holder := e.Begin()
	testdb.Exec(t, holder, "SELECT pg_advisory_xact_lock(1)")
	opened, proceed, results := make(chan struct{}, n), make(chan struct{}), make(chan error, n)
	for _, a := range attempts {
		a.at(effect.OnceBeforeCommit, func() { opened <- struct{}{}; <-proceed })
		go func() {
			_, err := ledger.OnceValue(a.ctx, "k", yield("row", 1), ledger.Isolation(pgx.Serializable))
			results <- err
		}()
		testdb.Receive(t, opened)
	}
	close(proceed)
	testdb.Eventually(t, "the commits to wait", func() bool { return len(results) > 0 || testdb.Value[bool](t, e.DB, waiters, n) })
	harness.Must(t, holder.Rollback(t.Context()))
	for range n {
		harness.Must(t, testdb.Receive(t, results))
	}
}
