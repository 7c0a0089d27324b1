package encryption_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/encryption"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

var Welcome = worker.Kind[string]{Name: "welcome"}

func connect(ctx context.Context, url, keyText string) (*pgxpool.Pool, *encryption.Keys, error) {
	ring, err := encryption.ParseKeyring(keyText)
	if err != nil {
		return nil, nil, err
	}
	keys, err := encryption.New(ctx, ring)
	if err != nil {
		return nil, nil, err
	}
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, nil, err
	}
	keys.Configure(cfg.ConnConfig)
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	return pool, keys, err
}

func signUp(ctx context.Context, keys *encryption.Keys, tx *sql.Tx, email string) error {
	_, err := Welcome.Enqueue(keys.Context(ctx), worker.SQL(tx), email)
	return err
}

func Example() {
	ctx := context.Background()
	withoutKeys, drop := testdb.Example()
	defer drop()
	check := func(err error) {
		if err != nil {
			log.Panic(err)
		}
	}

	// A real program takes its keys from the environment or a secret store.
	pool, keys, err := connect(ctx, testdb.URLOf(withoutKeys), "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8=")
	check(err)
	defer pool.Close()
	_, err = Welcome.Enqueue(ctx, pool, "a@example.com")
	check(err)

	db := stdlib.OpenDBFromPool(pool)
	defer func() { check(db.Close()) }()
	tx, err := db.BeginTx(ctx, nil)
	check(err)
	check(signUp(ctx, keys, tx, "b@example.com"))
	check(tx.Commit())

	for _, operator := range []*pgxpool.Pool{pool, withoutKeys} {
		jobs, err := admin.ListJobs(ctx, operator, admin.JobFilter{}, admin.Paging{})
		check(err)
		fmt.Printf("%s %s\n", jobs.Items[1].Args, jobs.Items[0].Args)
	}
	// Output:
	// "a@example.com" "b@example.com"
	// "encrypted" "encrypted"
}
