package worker_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

type Mail struct{ To string }

var SendMail = worker.Kind[Mail]{Name: "send_mail"}

// printMail works off the jobs of SendMail, one at a time.
func printMail(ctx context.Context, w *worker.Worker) {
	worker.Handle(w, SendMail, func(ctx context.Context, job worker.Job[Mail]) error {
		fmt.Println("mail to", job.Args.To)
		return nil
	})
	if err := w.Drain(ctx); err != nil {
		panic(err)
	}
}

func ExampleKind_Enqueue() {
	ctx := context.Background()
	pool, done := testdb.Example() // a *pgxpool.Pool on a migrated database
	defer done()

	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		// The application's own writes go here. The job commits with them, or not at all.
		_, err := SendMail.Enqueue(ctx, tx, Mail{To: "new@example.com"}, worker.Priority(10))
		return err
	})
	if err != nil {
		panic(err)
	}

	w, err := worker.New(pool, worker.Config{})
	if err != nil {
		panic(err)
	}
	printMail(ctx, w)
	// Output: mail to new@example.com
}

func ExampleKind_EnqueueEach() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()

	jobs, err := SendMail.EnqueueEach(ctx, pool, []worker.Item[Mail]{
		{Args: Mail{To: "now@example.com"}},
		{Args: Mail{To: "tomorrow@example.com"}, Options: []worker.Option{worker.Delay(24 * time.Hour)}},
	}, worker.Metadata(map[string]string{"campaign": "spring"}))
	fmt.Println(jobs, err)
	// Output: [{1 false} {2 false}] <nil>
}

func ExampleUnique() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()

	for range 2 {
		job, err := SendMail.Enqueue(ctx, pool, Mail{To: "new@example.com"}, worker.Unique("welcome:42"))
		fmt.Println(job.ID, job.Duplicate, err)
	}
	// Output:
	// 1 false <nil>
	// 1 true <nil>
}

// A webhook that is delivered again after its job has completed makes no second job.
func ExampleUniqueFor() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()

	for range 2 {
		if _, err := SendMail.Enqueue(ctx, pool, Mail{To: "paid@example.com"}, worker.UniqueFor("event:7", 72*time.Hour)); err != nil {
			panic(err)
		}
		w, err := worker.New(pool, worker.Config{})
		if err != nil {
			panic(err)
		}
		printMail(ctx, w)
	}
	// Output: mail to paid@example.com
}

func ExampleDebounce() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()

	for _, to := range []string{"typo@example.com", "right@example.com"} {
		if _, err := SendMail.Enqueue(ctx, pool, Mail{To: to}, worker.Debounce("confirm:42"), worker.Delay(time.Minute)); err != nil {
			panic(err)
		}
	}

	var waiting []Mail
	err := pool.QueryRow(ctx, "SELECT json_agg(args) FROM fencepost.jobs").Scan(&waiting)
	fmt.Println(waiting, err)
	// Output: [{right@example.com}] <nil>
}

func ExampleSQL() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()
	db := stdlib.OpenDBFromPool(pool) // any *sql.DB on PostgreSQL
	defer func() { _ = db.Close() }()

	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		panic(err)
	}
	defer func() { _ = tx.Rollback() }()
	job, err := SendMail.Enqueue(ctx, worker.SQL(tx), Mail{To: "new@example.com"})
	if err != nil {
		panic(err)
	}
	fmt.Println(job.ID, tx.Commit())
	// Output: 1 <nil>
}

// Triggers and programs in other languages enqueue through a function.
func Example_enqueueFromSQL() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()

	if _, err := pool.Exec(ctx, `SELECT fencepost.enqueue(kind => 'send_mail', args => '{"To": "new@example.com"}')`); err != nil {
		panic(err)
	}

	w, err := worker.New(pool, worker.Config{})
	if err != nil {
		panic(err)
	}
	printMail(ctx, w)
	// Output: mail to new@example.com
}

// Middleware on both sides carries a request's id from the enqueue to the handler.
func ExampleMiddleware() {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()

	stamp := func(next worker.EnqueueFunc) worker.EnqueueFunc {
		return func(ctx context.Context, jobs []worker.NewJob) ([]worker.Enqueued, error) {
			for i := range jobs {
				if jobs[i].Metadata == nil {
					jobs[i].Metadata = map[string]string{}
				}
				jobs[i].Metadata["request"] = "r-17"
			}
			return next(ctx, jobs)
		}
	}
	stamped := worker.Kind[Mail]{Name: "send_mail", Middleware: []worker.EnqueueMiddleware{stamp}}
	if _, err := stamped.Enqueue(ctx, pool, Mail{To: "new@example.com"}); err != nil {
		panic(err)
	}

	announce := func(next worker.HandlerFunc) worker.HandlerFunc {
		return func(ctx context.Context, job worker.Job[json.RawMessage]) error {
			fmt.Println(job.Kind, "for request", job.Metadata["request"])
			return next(ctx, job)
		}
	}
	w, err := worker.New(pool, worker.Config{Middleware: []worker.Middleware{announce}})
	if err != nil {
		panic(err)
	}
	printMail(ctx, w)
	// Output:
	// send_mail for request r-17
	// mail to new@example.com
}

// workOneMail enqueues one job, gives it to handler, and prints what became of it.
func workOneMail(cfg worker.Config, handler func(context.Context, worker.Job[Mail]) error) {
	ctx := context.Background()
	pool, done := testdb.Example()
	defer done()
	cfg.Logger = slog.New(slog.DiscardHandler)
	w, err := worker.New(pool, cfg)
	if err != nil {
		panic(err)
	}
	worker.Handle(w, SendMail, handler)
	_, err = SendMail.Enqueue(ctx, pool, Mail{To: "new@example.com"}, worker.MaxAttempts(1))
	var state string
	var attempts int
	if err = errors.Join(err, w.Drain(ctx), pool.QueryRow(ctx, "SELECT state, attempt FROM fencepost.jobs").Scan(&state, &attempts)); err != nil {
		panic(err)
	}
	fmt.Printf("%s, attempts spent: %d\n", state, attempts)
}

func ExampleSnooze() {
	workOneMail(worker.Config{}, func(ctx context.Context, job worker.Job[Mail]) error {
		return worker.Snooze(8 * time.Hour) // it is night where the reader lives
	})
	// Output: queued, attempts spent: 0
}

func ExampleCancel() {
	workOneMail(worker.Config{}, func(ctx context.Context, job worker.Job[Mail]) error {
		return worker.Cancel(errors.New("the reader has unsubscribed"))
	})
	// Output: cancelled, attempts spent: 1
}

func ExampleConfig_onDead() {
	cfg := worker.Config{OnDead: func(ctx context.Context, job worker.Job[json.RawMessage], cause error) {
		fmt.Printf("alert: %s job %d died: %v\n", job.Kind, job.ID, cause)
	}}
	workOneMail(cfg, func(ctx context.Context, job worker.Job[Mail]) error {
		return errors.New("mailbox full")
	})
	// Output:
	// alert: send_mail job 1 died: mailbox full
	// dead, attempts spent: 1
}
