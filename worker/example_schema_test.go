package worker_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

func ExampleUseSchema() {
	ctx := context.Background()
	shared, drop := testdb.Example()
	defer drop()
	url := testdb.URLOf(shared)
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}

	cfg, err := pgxpool.ParseConfig(url)
	check(err)
	if err := worker.UseSchema(cfg, "billing"); err != nil {
		log.Panic(err)
	}
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	check(err)
	defer pool.Close()
	check(migrations.Up(ctx, pool))

	charge := worker.Kind[int]{Name: "charge"}
	_, err = charge.Enqueue(ctx, pool, 41)
	check(err)

	db, err := sql.Open("pgx", url)
	check(err)
	defer func() { _ = db.Close() }()
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	_, err = charge.Enqueue(ctx, worker.InSchema(worker.SQL(tx), "billing"), 42)
	check(err)
	check(tx.Commit())

	var ours, theirs int
	check(pool.QueryRow(ctx, `SELECT (SELECT count(*) FROM billing.jobs), (SELECT count(*) FROM fencepost.jobs)`).Scan(&ours, &theirs))
	fmt.Println(ours, "jobs in billing, and", theirs, "in the default schema")
	// Output: 2 jobs in billing, and 0 in the default schema
}
