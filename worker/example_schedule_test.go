package worker_test

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func ExampleSetSchedule() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()
	type Digest struct{ Customer int64 }
	digest := worker.Kind[Digest]{Name: "digest"}

	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// The customer's settings are saved here too.
		when := worker.Recurring{Name: "digest:customer:42", Spec: "0 9 * * mon", Zone: "America/Chicago"}
		return worker.SetSchedule(ctx, tx, digest, when, Digest{Customer: 42}, worker.Tag("customer:42"))
	})
	fmt.Println(err)
	fmt.Println(worker.PauseSchedule(ctx, pool, "digest:customer:42"))
	fmt.Println(worker.RemoveSchedule(ctx, pool, "digest:customer:7"))
	// Output:
	// <nil>
	// <nil>
	// fencepost: remove schedule "digest:customer:7": there is no such run-time schedule
}
