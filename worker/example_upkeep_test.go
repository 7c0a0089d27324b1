package worker_test

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func ExampleSchedule() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	pool, done := testdb.Example()
	defer done()
	w, err := worker.New(pool, worker.Config{})
	if err != nil {
		panic(err)
	}

	report := worker.Kind[string]{Name: "report"}
	worker.Schedule(w, report, worker.Recurring{Name: "nightly sales", Spec: "30 2 * * *", Zone: "Europe/Paris", CatchUp: 3}, "sales")
	worker.Schedule(w, report, worker.Recurring{Name: "pulse", Spec: "@every 1s"}, "pulse", worker.Priority(10))

	ticks := make(chan time.Time, 100)
	worker.Handle(w, report, func(ctx context.Context, job worker.Job[string]) error {
		if job.Args == "pulse" {
			ticks <- job.TickAt
			stop()
		}
		return nil
	})
	if err := w.Run(ctx); err != nil {
		panic(err)
	}
	fmt.Println("the tick fell on a whole second:", (<-ticks).Nanosecond() == 0)
	// Output: the tick fell on a whole second: true
}

func ExampleRetention() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()
	if _, err := pool.Exec(ctx, `INSERT INTO fencepost.jobs (kind, state, finished_at)
		VALUES ('old', 'completed', now() - interval '2 days'), ('old', 'dead', now() - interval '2 years')`); err != nil {
		panic(err)
	}

	w, err := worker.New(pool, worker.Config{
		Retention: worker.Retention{Completed: 24 * time.Hour, Dead: worker.Forever},
	})
	if err != nil {
		panic(err)
	}
	printMail(ctx, w) // a worker prunes as it starts

	var left []string
	err = pool.QueryRow(ctx, "SELECT array_agg(state::text) FROM fencepost.jobs").Scan(&left)
	fmt.Println(left, err)
	// Output: [dead] <nil>
}

// Behind a transaction-mode pooler, the worker's own two connections go around it.
func ExampleConfig_directPool() {
	ctx := context.Background()
	pooled, done := testdb.Example() // in production, this one leads to the pooler
	defer done()
	cfg := pooled.Config()
	cfg.MaxConns = 2
	direct, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		panic(err)
	}
	defer direct.Close()

	w, err := worker.New(pooled, worker.Config{DirectPool: direct})
	if err != nil {
		panic(err)
	}
	if _, err := SendMail.Enqueue(ctx, pooled, Mail{To: "new@example.com"}); err != nil {
		panic(err)
	}
	printMail(ctx, w)
	// Output: mail to new@example.com
}
