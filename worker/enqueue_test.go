package worker_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	_ "github.com/lib/pq"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

var (
	enqueueInt  = worker.Kind[int]{Name: "int"}
	enqueueText = worker.Kind[string]{Name: "text"}
	enqueueRaw  = worker.Kind[json.RawMessage]{Name: "raw"}
)

func TestEnqueueEachKeepsOrderAndAppliesOptionsLast(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	// A batch with a unique key takes another path, on which rows go in by key.
	for _, unique := range []bool{false, true} {
		items := make([]worker.Item[int], 300)
		for i := range items {
			items[i].Args = i
			if i%2 == 1 {
				items[i].Options = []worker.Option{worker.Priority(i), worker.Metadata(map[string]string{"own": "yes"})}
			}
			if unique && i%3 == 0 {
				items[i].Options = append(items[i].Options, worker.Unique(fmt.Sprint(1000-i)))
			}
		}
		jobs, err := enqueueInt.EnqueueEach(t.Context(), pool, items, worker.Priority(-1), worker.Metadata(map[string]string{"all": "yes"}))
		harness.Must(t, err)
		var ids []int64
		for _, job := range jobs {
			ids = append(ids, job.ID)
		}
		if !slices.IsSorted(ids) || slices.ContainsFunc(jobs, func(j worker.Enqueued) bool { return j.Duplicate }) {
			t.Errorf("results = %v", jobs)
		}
		testdb.Want(t, pool, "300", `SELECT count(*) FROM unnest($1::bigint[]) WITH ORDINALITY r (id, n) JOIN fencepost.jobs USING (id)
			WHERE args::int = n - 1 AND CASE n % 2 WHEN 0 THEN priority = n - 1 AND metadata = '{"all":"yes","own":"yes"}'
				ELSE priority = -1 AND metadata = '{"all":"yes"}' END`, ids)
	}
	if jobs, err := enqueueInt.EnqueueMany(t.Context(), pool, nil); err != nil || len(jobs) != 0 {
		t.Errorf("an empty batch gave %v, %v", jobs, err)
	}
}

func TestEnqueueRefusesBadInputAndLeavesTheTransactionUsable(t *testing.T) {
	t.Parallel()
	tx := testdb.Begin(t, testdb.New(t))
	text := func(args string, opts ...worker.Option) error {
		_, err := enqueueText.Enqueue(t.Context(), tx, args, opts...)
		return err
	}
	raw := func(args ...json.RawMessage) error {
		_, err := enqueueRaw.EnqueueMany(t.Context(), tx, args)
		return err
	}
	kind := func(k worker.Kind[string], args string) error {
		_, err := k.Enqueue(t.Context(), tx, args)
		return err
	}
	keyed := worker.Kind[string]{Name: "keyed", Limits: worker.Limits[string]{Key: func(s string) string { return s }}}
	_, tooMany := enqueueInt.EnqueueMany(t.Context(), tx, make([]int, 100_001))
	_, tooLarge := enqueueText.EnqueueMany(t.Context(), tx, slices.Repeat([]string{strings.Repeat("x", 1<<20-2)}, 33))
	_, notJSON := worker.Kind[func()]{Name: "func"}.Enqueue(t.Context(), tx, func() {})
	_, noDB := enqueueInt.Enqueue(t.Context(), nil, 1)

	for _, c := range []struct {
		want string
		err  error
	}{
		{"holds a NUL", text("a\x00b")},
		{"not valid UTF-8", text("a\xffb")},
		{"1048577 bytes", text(strings.Repeat("x", 1<<20-1))},
		{"holds a NUL", text("", worker.Unique("a\x00"))},
		{"not valid UTF-8", text("", worker.Unique("\xff"))},
		{"the limit is 512", text("", worker.Unique(strings.Repeat("k", 10<<20)))},
		{"metadata key", text("", worker.Metadata(map[string]string{"\x00": ""}))},
		{"metadata value", text("", worker.Metadata(map[string]string{"k": "\xc3"}))},
		{"queue", text("", worker.InQueue("\xff"))},
		{"index 1: args: a string holds half", raw([]byte(`1`), []byte(`"\ud800"`))},
		{"holds a NUL", raw([]byte(`{"\u0000":1}`))},
		{"not valid UTF-8", raw([]byte("\"\xff\""))},
		{"1000 digits", raw([]byte(`1e200000`))},
		{"written out", raw([]byte("[" + strings.Repeat("1e1000,", 2000) + "0]"))},
		{"args: json", raw([]byte(`{`))},
		{"Limits.Key", kind(keyed, strings.Repeat("k", 513))},
		{"Limits.Key", kind(keyed, "")},
		{"Middleware holds a nil", kind(worker.Kind[string]{Name: "k", Middleware: []worker.EnqueueMiddleware{nil}}, "")},
		{"100001 jobs; the limit is 100000", tooMany},
		{"limit of 33554432 bytes", tooLarge},
		{"unsupported type", notJSON},
		{"db is nil", noDB},
	} {
		harness.WantError(t, c.err, c.want)
		if len(c.err.Error()) > 500 {
			t.Errorf("the error about %q is %d bytes long", c.want, len(c.err.Error()))
		}
	}
	testdb.Want(t, tx, "0", "SELECT count(*) FROM fencepost.jobs")
}

func TestEnqueuedArgsArriveExactly(t *testing.T) {
	t.Parallel()
	type args struct {
		ID    int64
		Loose any
		Text  string
		Bytes []byte
	}
	pool, kind := testdb.New(t), worker.Kind[args]{Name: "exact"}
	sent := args{1<<53 + 1, int64(1<<53 + 1), "'); -- $1 \\u0000 \\ \ufffd <😀>\r\n", []byte{0, 0xff}}
	harness.Enqueue(t, pool, kind, sent, worker.Metadata(map[string]string{sent.Text: sent.Text}))
	testdb.Want(t, pool, "9007199254740993", "SELECT args ->> 'ID' FROM fencepost.jobs")

	jobs := make(chan worker.Job[args], 1)
	w := harness.NewWorker(t, pool, worker.Config{})
	worker.Handle(w, kind, func(_ context.Context, job worker.Job[args]) error {
		jobs <- job
		return nil
	})
	harness.Drain(t, w)
	if got := testdb.Receive(t, jobs); fmt.Sprint(got.Args) != fmt.Sprint(sent) || got.Metadata[sent.Text] != sent.Text || !got.TickAt.IsZero() {
		t.Errorf("got %+v, want %+v", got, sent)
	}
}

func TestEnqueueThroughDatabaseSQL(t *testing.T) {
	t.Parallel()
	for _, driver := range []string{"pgx", "postgres"} {
		t.Run(driver, func(t *testing.T) {
			t.Parallel()
			pool := testdb.New(t)
			db, err := sql.Open(driver, testdb.URLOf(pool))
			harness.Must(t, err)
			t.Cleanup(func() { _ = db.Close() })
			for _, end := range []func(*sql.Tx) error{(*sql.Tx).Rollback, (*sql.Tx).Commit} {
				tx, err := db.BeginTx(t.Context(), nil)
				harness.Must(t, err)
				harness.Enqueue(t, worker.SQL(tx), enqueueInt, 1)
				jobs, err := enqueueInt.EnqueueMany(t.Context(), worker.SQL(tx), []int{2, 3}, worker.Unique("k"), worker.Delay(time.Hour))
				if err != nil || jobs[0].Duplicate || jobs[1] != (worker.Enqueued{ID: jobs[0].ID, Duplicate: true}) {
					t.Errorf("results = %v, %v", jobs, err)
				}
				testdb.Want(t, pool, "0", "SELECT count(*) FROM fencepost.jobs")
				harness.Must(t, end(tx))
			}
			harness.Enqueue(t, worker.SQL(db), enqueueInt, 4)
			testdb.Want(t, pool, "[1, 2, 4]", "SELECT jsonb_agg(args ORDER BY id) FROM fencepost.jobs")

			// Outside a transaction, the rows come before the commit that then fails.
			testdb.Exec(t, pool, "ALTER TABLE fencepost.jobs ADD UNIQUE (args) DEFERRABLE INITIALLY DEFERRED")
			_, err = enqueueInt.Enqueue(t.Context(), worker.SQL(db), 4)
			harness.WantError(t, err, "duplicate key")

			testdb.Exec(t, pool, "DROP SCHEMA fencepost CASCADE")
			_, err = enqueueInt.Enqueue(t.Context(), worker.SQL(db), 5)
			harness.WantError(t, err, "call migrations.Up")
		})
	}
}

func TestEnqueueMiddleware(t *testing.T) {
	t.Parallel()
	tx := testdb.Begin(t, testdb.New(t))
	editing := func(edit func(*worker.NewJob)) worker.EnqueueMiddleware {
		return func(next worker.EnqueueFunc) worker.EnqueueFunc {
			return func(ctx context.Context, jobs []worker.NewJob) ([]worker.Enqueued, error) {
				edit(&jobs[0])
				return next(ctx, jobs)
			}
		}
	}
	marking := func(name string) worker.EnqueueMiddleware {
		return editing(func(j *worker.NewJob) { j.Metadata["path"] += name })
	}
	answering := func(err error) worker.EnqueueMiddleware {
		return func(worker.EnqueueFunc) worker.EnqueueFunc {
			return func(context.Context, []worker.NewJob) ([]worker.Enqueued, error) { return nil, err }
		}
	}
	shared := map[string]string{"path": ">"}
	enqueue := func(middleware ...worker.EnqueueMiddleware) error {
		_, err := worker.Kind[int]{Name: "k", Middleware: middleware}.Enqueue(t.Context(), tx, 1, worker.Metadata(shared), worker.Priority(3))
		return err
	}

	harness.WantError(t, enqueue(editing(func(j *worker.NewJob) { j.Args = []byte(`1,"queue":"other"`) })), "not JSON")
	harness.WantError(t, enqueue(editing(func(j *worker.NewJob) { j.Args = []byte(`"\u0000"`) })), "holds a NUL")
	harness.WantError(t, enqueue(marking(strings.Repeat("x", 9000))), "the limit is 8192")
	harness.WantError(t, enqueue(answering(nil)), "0 results for 1 jobs")
	if veto := errors.New("veto"); !errors.Is(enqueue(answering(veto)), veto) {
		t.Error("the middleware's error was lost")
	}
	harness.Must(t, enqueue(marking("outer "), marking("inner"), editing(func(j *worker.NewJob) { j.Args = []byte("2") })))
	testdb.Want(t, tx, "2 3 >outer inner", "SELECT concat_ws(' ', args, priority, metadata ->> 'path') FROM fencepost.jobs")
}
