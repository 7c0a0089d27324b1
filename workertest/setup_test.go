package workertest_test

import (
	"context"
	"crypto/rand"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/workertest"
)

// newDatabase gives a test a migrated database of its own, on the server at url.
func newDatabase(t *testing.T, url string) *pgxpool.Pool {
	ctx := context.Background()
	server, name := must(pgxpool.New(ctx, url)), "test_"+strings.ToLower(rand.Text())
	must(server.Exec(ctx, "CREATE DATABASE "+name))
	cfg := server.Config()
	cfg.ConnConfig.Database = name
	pool := must(pgxpool.NewWithConfig(ctx, cfg))
	t.Cleanup(func() {
		pool.Close()
		must(server.Exec(ctx, "DROP DATABASE "+name+" WITH (FORCE)"))
		server.Close()
	})
	if err := migrations.Up(ctx, pool); err != nil {
		t.Fatal(err)
	}
	return pool
}

func TestTheManualsSetUpGivesPrivateDatabases(t *testing.T) {
	t.Parallel()
	url := testdb.URL(t)
	first, second := newDatabase(t, url), newDatabase(t, url)
	must(Charge.Enqueue(t.Context(), first, Invoice{ID: 1}))
	workertest.AssertEnqueued(t, first, Charge, Invoice{ID: 1})
	workertest.AssertEnqueued(t, second, Charge)
}
