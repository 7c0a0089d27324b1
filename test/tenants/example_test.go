package tenants_test

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

var Charge = worker.Kind[int64]{Name: "charge"}

func bill(ctx context.Context, pool *pgxpool.Pool, invoice int64) error {
	_, err := Charge.Enqueue(ctx, pool, invoice, worker.Tag("customer:42"))
	return err
}

func forget(ctx context.Context, pool *pgxpool.Pool) error {
	done, err := admin.Erase(ctx, pool, "customer:42")
	if err != nil {
		return err
	}
	for _, left := range done.Left {
		fmt.Println("not erased yet:", left.Reason, left.JobID, left.Scope, left.Key)
	}
	fmt.Println("jobs erased:", done.Jobs)
	return nil
}

func Example() {
	pool, cleanUp := testdb.Example()
	defer cleanUp()
	ctx := context.Background()
	if err := bill(ctx, pool, 7); err != nil {
		panic(err)
	}
	if err := forget(ctx, pool); err != nil {
		panic(err)
	}
	// Output: jobs erased: 1
}
