package worker_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// enqueueCase is one job, said in Go and in SQL.
type enqueueCase struct {
	kind, args string
	opts       []worker.Option
	sql        string
	// refusal is part of both errors, or empty if the job is sound.
	refusal string
}

func enqueueCases() []enqueueCase {
	const century = 36500 * 24 * time.Hour
	x := func(n int) string { return strings.Repeat("x", n) }
	nested := func(n int) string { return strings.Repeat("[", n) + strings.Repeat("]", n) }
	with := func(opt worker.Option, sql, refusal string) enqueueCase {
		return enqueueCase{opts: []worker.Option{opt}, sql: sql, refusal: refusal}
	}
	return []enqueueCase{
		{}, {kind: "declared"}, {kind: "serial"}, {kind: "serial", sql: "limit_key => 'of no use'"},
		{kind: "keyed", args: `"acme"`, sql: "limit_key => 'acme'"},
		{kind: "keyed", args: `""`, sql: "limit_key => ''", refusal: "1 to 512"},
		{kind: "serial", opts: []worker.Option{worker.InQueue("other")}, sql: "queue => 'other'", refusal: "cannot go to"},
		{kind: x(128)}, {kind: "naïve kind"},
		{kind: x(129), refusal: "1 to 128"}, {kind: " padded", refusal: "1 to 128"}, {kind: "a\tb", refusal: "1 to 128"},
		{args: "null"}, {args: "9007199254740993"}, {args: `"` + x(1<<20-2) + `"`}, {args: nested(500)},
		{args: `"` + x(1<<20-1) + `"`, refusal: "1048577 bytes"}, {args: nested(501), refusal: "more than 500 deep"},
		{args: "[" + strings.Repeat("1e1000,", 2000) + "0]", refusal: "the limit is 1048576"},
		with(worker.InQueue("mail"), "queue => 'mail'", ""),
		with(worker.InQueue(""), "queue => ''", "1 to 128"),
		with(worker.InQueue("mail "), "queue => 'mail '", "1 to 128"),
		with(worker.Priority(1000), "priority => 1000", ""),
		with(worker.Priority(-1000), "priority => -1000", ""),
		with(worker.Priority(1001), "priority => 1001", "from -1000 to 1000"),
		with(worker.MaxAttempts(1_000_000), "max_attempts => 1000000", ""),
		with(worker.MaxAttempts(0), "max_attempts => 0", "from 1 to 1000000"),
		with(worker.MaxAttempts(1_000_001), "max_attempts => 1000001", "from 1 to 1000000"),
		with(worker.RunAt(time.Unix(0, 0).In(time.FixedZone("", -3600))), "run_at => 'epoch'", ""),
		with(worker.RunAt(time.Unix(-1, 0)), "run_at => '1969-12-31 23:59:59Z'", "1970 to 9998"),
		with(worker.RunAt(time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC)), "run_at => '9999-01-01Z'", "1970 to 9998"),
		with(worker.Delay(90*time.Minute+time.Microsecond), "delay => '01:30:00.000001'", ""),
		with(worker.Delay(century), "delay => '876000 hours'", ""),
		with(worker.Delay(century+time.Hour), "delay => '876001 hours'", "from 0"),
		with(worker.Delay(-time.Second), "delay => '-1 second'", "from 0"),
		with(worker.Metadata(map[string]string{"k": x(8191)}), "metadata => jsonb_build_object('k', repeat('x', 8191))", ""),
		with(worker.Metadata(map[string]string{"k": x(8192)}), "metadata => jsonb_build_object('k', repeat('x', 8192))", "8193 bytes"),
		with(worker.Metadata(nil), "metadata => '{}'", ""),
		with(worker.Unique(x(512)), "unique_key => repeat('x', 512)", ""),
		with(worker.Unique(x(513)), "unique_key => repeat('x', 513)", "513 bytes"),
		with(worker.Unique(""), "unique_key => ''", "1 to 512"),
		with(worker.UniqueFor("k", time.Hour), "unique_key => 'k', unique_for => '1 hour'", ""),
		with(worker.UniqueFor("k", 0), "unique_key => 'k', unique_for => '0'", "must be"),
		with(worker.Debounce("k"), "unique_key => 'k', debounce => true", ""),
	}
}

func TestEnqueueFromSQLAgreesWithGo(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	kinds := map[string]worker.Kind[json.RawMessage]{
		"declared": {Name: "declared", Queue: "own", MaxAttempts: 3},
		"serial":   {Name: "serial", Limits: worker.Limits[json.RawMessage]{Ordered: true}},
		"keyed": {Name: "keyed", Limits: worker.Limits[json.RawMessage]{
			Key: func(args json.RawMessage) string { return strings.Trim(string(args), `"`) }}},
	}
	w := harness.NewWorker(t, pool, worker.Config{})
	for _, kind := range kinds {
		worker.Handle(w, kind, harness.Succeed)
	}
	harness.Drain(t, w)

	stored := func(enqueue func(pgx.Tx) error) (string, error) {
		tx := testdb.Begin(t, pool)
		defer tx.Rollback(t.Context())
		if err := enqueue(tx); err != nil {
			return "", err
		}
		return testdb.Value[string](t, tx, `SELECT (kind, queue, priority, max_attempts, md5(args::text), md5(metadata::text),
			unique_key, unique_for, debounced, limit_key, (SELECT array_agg(key) FROM fencepost.turns),
			CASE WHEN run_at < created_at THEN run_at::text ELSE (run_at - created_at)::text END)::text FROM fencepost.jobs`), nil
	}
	for i, c := range enqueueCases() {
		name, args := cmp.Or(c.kind, "plain"), cmp.Or(c.args, "{}")
		kind := kinds[name]
		kind.Name = name
		fromGo, goErr := stored(func(tx pgx.Tx) error {
			_, err := kind.Enqueue(t.Context(), tx, json.RawMessage(args), c.opts...)
			return err
		})
		fromSQL, sqlErr := stored(func(tx pgx.Tx) error {
			_, err := tx.Exec(t.Context(), "SELECT fencepost.enqueue(kind => $1, args => $2, "+cmp.Or(c.sql, "queue => NULL")+")", name, args)
			return err
		})
		if c.refusal != "" {
			harness.WantError(t, goErr, c.refusal)
			harness.WantError(t, sqlErr, c.refusal)
		} else if goErr != nil || sqlErr != nil || fromGo != fromSQL {
			t.Errorf("case %d, %s:\n Go: %s %v\nSQL: %s %v", i, c.sql, fromGo, goErr, fromSQL, sqlErr)
		}
	}

	// What Go has no way to say.
	for call, want := range map[string]string{
		"NULL":                               "1 to 128",
		"'k', NULL":                          "args is SQL NULL",
		"'k', run_at => 'infinity'":          "1970 to 9998",
		"'k', run_at => now(), delay => '1'": "exclude each other",
		"'k', unique_for => '1 hour'":        "need a unique_key",
		"'k', debounce => true":              "need a unique_key",
		"'k', metadata => '[]'":              "object of strings",
		`'k', metadata => '{"n": 1}'`:        "object of strings",
		"'keyed'":                            "needs a limit_key",
		"'k', unique_key => 'k', unique_for => '1', debounce => true": "exclude each other",
	} {
		_, err := pool.Exec(t.Context(), "SELECT fencepost.enqueue("+call+")")
		harness.WantError(t, err, want)
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != "22023" {
			t.Errorf("%s: %v, want SQLSTATE 22023", call, err)
		}
	}
}

func TestEnqueueFromATriggerWakesAWorker(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `CREATE TABLE orders (id bigint);
		CREATE FUNCTION ship() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			PERFORM fencepost.enqueue(kind => 'ship', args => to_jsonb(NEW.id), unique_key => NEW.id::text);
			RETURN NULL;
		END $$;
		CREATE TRIGGER ship AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION ship()`)
	listener, err := pgx.Connect(t.Context(), testdb.URLOf(pool))
	harness.Must(t, err)
	defer func() { _ = listener.Close(context.Background()) }()
	testdb.Exec(t, listener, "LISTEN fencepost")

	// Notifications come in order, so the first shows that the quiet enqueue sent none.
	testdb.Exec(t, pool, "SET LOCAL fencepost.notify = off; SELECT fencepost.enqueue('quiet')")
	testdb.Exec(t, pool, "INSERT INTO orders VALUES (9007199254740993), (9007199254740993)")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if n, err := listener.WaitForNotification(ctx); err != nil || n.Payload != "kind:ship" {
		t.Fatalf("notification = %+v, %v", n, err)
	}

	shipped := make(chan int64, 3)
	w := harness.NewWorker(t, pool, worker.Config{PollInterval: time.Hour})
	worker.Handle(w, worker.Kind[int64]{Name: "ship"}, func(_ context.Context, job worker.Job[int64]) error {
		shipped <- job.Args
		return nil
	})
	harness.Run(t, w)
	first := testdb.Receive(t, shipped)
	testdb.Exec(t, pool, "INSERT INTO orders VALUES (2)")
	if second := testdb.Receive(t, shipped); first != 1<<53+1 || second != 2 {
		t.Errorf("shipped %d and %d", first, second)
	}
}
