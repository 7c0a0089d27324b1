package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf16"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	countJobs = `SELECT count(*) FROM fencepost.jobs`
	allArgs   = `SELECT string_agg(args::text, ' ' ORDER BY id) FROM fencepost.jobs`
)

func TestEnqueueOneJobWithOptions(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	r := c.run("enqueue", "charge", `{"n": 9007199254740993}`, "--queue", "billing", "--priority", "-5", "--max-attempts", "3",
		"--run-at", "2031-01-31 09:00 +01:00", "--metadata", "by=a=b,c", "--unique-key", "k", "--unique-for", "1D 2h")
	mentions(t, r.stdout+r.stderr, "Enqueued job 1.", `no worker has declared kind "charge"`)
	c.expect(`charge|{"n": 9007199254740993}|billing|-5|3|t|{"by": "a=b,c"}|k|26:00:00`, `SELECT concat_ws('|', kind, args, queue, priority,
		max_attempts, run_at = '2031-01-31 08:00Z', metadata, unique_key, unique_for) FROM fencepost.jobs`)
	mentions(t, c.ok("enqueue", "charge", "--unique-key", "k"), "Job 1 holds that unique key")

	c.ok("enqueue", "sync", "1", "--unique-key", "k", "--debounce")
	c.ok("enqueue", "sync", "2", "--unique-key", "k", "--debounce", "--delay", "1h")
	c.expect("2 t", `SELECT concat_ws(' ', args, run_at > now() + interval '50 min') FROM fencepost.jobs WHERE kind = 'sync'`)
}

func TestEnqueueHonoursWhatWorkersDeclared(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	var ran atomic.Int32
	register := func(w *worker.Worker) {
		for _, kind := range []worker.Kind[string]{
			{Name: "plain", Queue: "a", MaxAttempts: 2},
			{Name: "capped", Queue: "b", MaxAttempts: 3, Limits: worker.Limits[string]{Concurrency: 2}},
			{Name: "keyed", Queue: "c", MaxAttempts: 4, Limits: worker.Limits[string]{Key: strings.ToUpper, Ordered: true}},
		} {
			worker.Handle(w, kind, func(context.Context, worker.Job[string]) error { ran.Add(1); return nil })
		}
	}
	c.drain(register)

	c.fails(exitFailure, "needs --limit-key", "enqueue", "keyed", `"x"`)
	c.fails(exitFailure, "takes no limit key", "enqueue", "capped", `"x"`, "--limit-key", "X")
	c.fails(exitFailure, "leave the limit key out", "enqueue", "new", `"x"`, "--limit-key", "X")
	c.fails(exitFailure, `cannot go to "z"`, "enqueue", "capped", `"x"`, "--queue", "z")
	r := c.piping(`{"kind": "plain", "args": "x"}
		{"kind": "capped", "args": "x"}
		{"kind": "keyed", "args": "x", "limit_key": "X"}`).run("enqueue", "-f", "-", "-y")
	if r.status != 0 || r.stderr != "" {
		t.Fatalf("%+v", r)
	}
	c.expect("plain a 2 NULL,capped b 3 '',keyed c 4 'X'",
		`SELECT string_agg(concat_ws(' ', kind, queue, max_attempts, quote_nullable(limit_key)), ',' ORDER BY id) FROM fencepost.jobs`)
	if c.drain(register); ran.Load() != 3 {
		t.Errorf("%d jobs ran, want 3", ran.Load())
	}
}

func TestALinesOptionsOverrideTheFlagsForThatLineAlone(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	got := decoded[enqueueResult](c.piping(`{"kind": "a", "max_attempts": 9.0, "unique_key": 9007199254740993, "metadata": {"y": "2"}}
		{"Kind": " b ", "max_attempts": "5", "priority": null}
		{"kind": "a"}
		{"kind": "b"}`), "enqueue", "-f", "-", "-y", "--max-attempts", "5", "--unique-key", "k", "--metadata", "x=1")
	if fmt.Sprint(got) != "{3 1 [{1 false} {3 false} {2 false} {3 true}]}" {
		t.Errorf("result: %v", got)
	}
	c.expect(`a 9 9007199254740993 {"x": "1", "y": "2"};a 5 k {"x": "1"};b 5 k {"x": "1"}`,
		`SELECT string_agg(concat_ws(' ', kind, max_attempts, unique_key, metadata), ';' ORDER BY id) FROM fencepost.jobs`)
}

func inUTF16(order binary.AppendByteOrder, s string) string {
	var data []byte
	for _, unit := range utf16.Encode([]rune(s)) {
		data = order.AppendUint16(data, unit)
	}
	return string(data)
}

func TestJSONLinesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	const one, two = `{"n": 9007199254740993}`, `{"s": "Zoë 東京 🙂"}`
	for name, text := range map[string]string{
		"plain":            one + "\n" + two + "\n",
		"no last newline":  one + "\n" + two,
		"BOM and CRLF":     byteOrderMark + one + "\r\n" + two + "\r\n",
		"CR":               one + "\r" + two + "\r",
		"blank lines":      "\n \t\n  " + one + "  \n\r\n" + two + "\n\n",
		"joined files":     byteOrderMark + one + "\n" + byteOrderMark + two,
		"PowerShell":       inUTF16(binary.LittleEndian, byteOrderMark+one+"\r\n"+two+"\r\n"),
		"UTF-16BE":         inUTF16(binary.BigEndian, byteOrderMark+one+"\n"+two),
		"UTF-16LE, no BOM": inUTF16(binary.LittleEndian, one+"\n"+two),
		"UTF-16BE, no BOM": inUTF16(binary.BigEndian, one+"\n"+two),
	} {
		c.ok("enqueue", name, "--yes", "--file", c.file(text))
		c.expect(one+" "+two, allArgs+" WHERE kind = '"+name+"'")
	}
	mentions(t, c.ok("enqueue", "k", "--file", c.file("\n")), "Enqueued 0 jobs.")
}

func TestABadLineIsNamedAndNothingIsEnqueued(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	for line, want := range map[string]string{
		`{"kind": "k",}`:                   "not JSON at column 14",
		`{"kind": "k"} {"kind": "k"}`:      "not JSON at column 15",
		"{\"kind\": \"caf\xe9\"}":          "the text is not UTF-8",
		`[1]`:                              "a job is an object",
		`{"args": 1}`:                      `the job has no "kind"`,
		`{"kind": "k", "prio": 1}`:         `a job has no field "prio"`,
		`{"kind": "k", "priority": 1.5}`:   "priority and max_attempts are small whole numbers, which 1.5 is not",
		`{"kind": "k", "priority": 1001}`:  "priority is 1001",
		`{"kind": "k", "max_attempts": 0}`: "MaxAttempts is 0",
		`{"kind": "k", "delay": 5}`:        "delay cannot be a JSON number",
		`{"kind": "k", "delay": "soon"}`:   `"soon" is not a duration`,
		`{"kind": "k", "debounce": true}`:  "unique_for and debounce need a unique_key",
		`{"kind": "k", "unique_key": ""}`:  "unique key is empty",
		`{"kind": "k", "args": "\u0000"}`:  "args: a string holds a NUL",
		`{"kind": "a\u001bb"}`:             `kind name "a\x1bb" must be`,

		`{"kind": "k", "unique_key": "\ud800"}`:                       "unique_key: a string holds half",
		`{"kind": "k", "run_at": "2031-01-31 09:00"}`:                 `"2031-01-31 09:00" is not a time with a zone`,
		`{"kind": "k", "run_at": "2031-01-31T09:00Z", "delay": "1s"}`: "run_at and delay exclude each other",
		`{"kind": "k", "args": "` + strings.Repeat("x", 1<<20) + `"}`: "args are 1048578 bytes as JSON; the limit is 1048576",
	} {
		c.piping("{\"kind\": \"k\"}\r\n\r\n"+line+"\r\n").fails(exitFailure, "line 3: "+want, "enqueue", "-f", "-", "-y")
	}
	r := c.piping(strings.Repeat("x\n", 100)).fails(exitFailure, "later lines were not checked", "enqueue", "k", "-f", "-", "-y")
	if n := strings.Count(r.stderr, "not JSON"); n != maxComplaints {
		t.Errorf("%d lines were reported", n)
	}
	c.piping("[\n  1,\n  2\n]\n").fails(exitFailure, "one JSON value over several lines", "enqueue", "k", "-f", "-", "-y")
	c.fails(exitFailure, "read "+t.Name(), "enqueue", "k", "-f", t.Name())
	c.fails(exitUsage, "ARGS: not JSON", "enqueue", "k", "{id: 1}")
	c.fails(exitUsage, "not both", "enqueue", "k", "1", "-f", "-")
	c.fails(exitUsage, "--file is empty", "enqueue", "k", "-f", "")
	mentions(t, c.piping(`{"kind": "k", "args": 1}`).run("enqueue", "k", "-f", "-", "--dry-run").stderr, "the whole line is taken as args")
	c.expect("0", countJobs)
}

func TestALargeInputIsStoredInOrderOrNotAtAll(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	const n = chunkJobs + 5
	var text strings.Builder
	for i := range n {
		fmt.Fprintln(&text, i)
	}
	path := c.file(text.String())
	testdb.Exec(t, c.pool, fmt.Sprintf(`ALTER TABLE fencepost.jobs ADD CONSTRAINT refuse_last CHECK (args <> '%d')`, n-1))
	r := c.fails(exitFailure, "nothing was enqueued", "enqueue", "k", "-f", path, "-y")
	mentions(t, r.stderr, "Sent 10000 of 10005 jobs")
	c.expect("0", countJobs)

	testdb.Exec(t, c.pool, `ALTER TABLE fencepost.jobs DROP CONSTRAINT refuse_last`)
	mentions(t, c.ok("enqueue", "k", "-f", path, "-y"), "Enqueued 10005 jobs.")
	c.expect("10005", `SELECT count(*) FROM (SELECT args, row_number() OVER (ORDER BY id) - 1 AS n FROM fencepost.jobs) j WHERE args::bigint = n`)
}

func TestChunksStayWithinTheirSize(t *testing.T) {
	t.Parallel()
	p := newPlan(nil)
	for range 10 {
		// Each < takes six bytes on the wire.
		must(t, p.add(t.Context(), request{Kind: "k", Args: []byte(`"` + strings.Repeat("<", 170_000) + `"`)}))
	}
	if end := p.batches[0].chunkEnd(0); end != 9 {
		t.Errorf("the first chunk has %d jobs of about 1 MB, want 9", end)
	}
	if _, err := readText(strings.NewReader(strings.Repeat("1\n", 1<<19)+"1"), 1<<20); err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
		t.Errorf("reading past the limit: %v", err)
	}
}

func TestABulkEnqueueStatesItsCountAndAsks(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	path := c.file("1\n2\n")
	c.piping("y\n").fails(exitFailure, "this would enqueue 2 jobs, and there is no terminal to ask at; pass --yes", "enqueue", "k", "-f", path)
	for _, answer := range []string{"n\n", "\n", "", "y", "yes please\n"} {
		c.typing(answer).fails(exitFailure, "nothing was changed", "enqueue", "k", "-f", path)
	}
	mentions(t, c.ok("enqueue", "k", "-f", path, "--dry-run"), "Checked 2 jobs")
	c.expect("0", countJobs)
	for _, answer := range []string{"y\n", " YES \r\n"} {
		mentions(t, c.typing(answer).run("enqueue", "k", "-f", path).stderr, "This will enqueue 2 jobs. Go ahead? [y/N]")
	}
	c.expect("4", countJobs)
}

func TestALostReplyToCommitIsReportedAsUnknown(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	testdb.Exec(t, c.pool, `
		CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS $$
			BEGIN PERFORM pg_terminate_backend(pg_backend_pid()); PERFORM pg_sleep(30); RETURN NULL; END $$;
		CREATE CONSTRAINT TRIGGER hang_up AFTER INSERT ON fencepost.jobs INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION hang_up()`)
	c.fails(exitFailure, `all of the jobs exist or none: "fencepost jobs show 1" tells which`, "enqueue", "k")
}
