package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

const states = `SELECT string_agg(state, ' ' ORDER BY id) FROM fencepost.jobs`

// kill runs the jobs of these kinds, each to its death with message.
func (c cli) kill(message string, kinds ...string) {
	c.drain(func(w *worker.Worker) {
		for _, kind := range kinds {
			worker.Handle(w, worker.Kind[json.RawMessage]{Name: kind}, func(context.Context, worker.Job[json.RawMessage]) error {
				return retry.Permanent(errors.New(message))
			})
		}
	})
}

func (c cli) add(kind string, n int, flags ...string) {
	c.t.Helper()
	c.piping(strings.Repeat("{}\n", n)).ok(append([]string{"enqueue", kind, "-f", "-", "-y"}, flags...)...)
}

func TestJobsListFiltersAndPages(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	mentions(t, c.ok("jobs", "list"), "No job matches.")
	mentions(t, c.ok("jobs", "list", "--json"), `"items": []`)
	c.add("rare", 1)
	c.kill("card declined\nsecond line", "rare")
	c.add("common", 10_500) // more than one call to admin looks at

	mentions(t, c.ok("jobs", "list", "--kind", "rare"), "1 rare default dead 1/25", "card declined; second line")
	mentions(t, c.ok("jobs", "list", "--state", " DEAD "), "1 rare")
	first := decoded[admin.Page[admin.Job]](c, "jobs", "list", "--limit", "1200")
	second := decoded[admin.Page[admin.Job]](c, "jobs", "list", "--cursor", first.Next)
	if len(first.Items) != 1200 || len(second.Items) != 50 || second.Items[0].ID != first.Items[1199].ID-1 {
		t.Errorf("pages of %d and %d jobs", len(first.Items), len(second.Items))
	}
	mentions(t, c.run("jobs", "list").stderr, "There may be more")
	c.fails(exitUsage, "must be queued, running", "jobs", "list", "--state", "gone")
	c.fails(exitUsage, "from 1 to 100000", "jobs", "list", "--limit", "0")
	c.fails(exitFailure, "there is no job 9007199254740993", "jobs", "show", "9007199254740993")
	c.fails(exitUsage, `"x" is not a job id`, "jobs", "show", "x")
}

func TestRetryAndCancelByID(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.add("k", 3)
	c.kill("broken", "k")
	mentions(t, c.ok("jobs", "retry", "#1", "--note", "fixed upstream"), "Retried 1 job.")
	c.fails(exitFailure, "would retry 2 jobs", "jobs", "retry", "2,3", "3")
	c.fails(exitFailure, `would cancel 1 job: job 1, of kind "k", which is queued`, "jobs", "cancel", "1")
	c.expect("queued dead dead", states)

	r := c.fails(exitFailure, "there is no job 9", "jobs", "retry", "1", "9", "2", "--yes")
	mentions(t, r.stdout+r.stderr, "Retried 1 job.", "job 1 is queued")
	c.typing("y\n").ok("jobs", "cancel", "1")
	c.expect("cancelled queued dead", states)
	mentions(t, c.ok("jobs", "show", "1"), "State cancelled", "error broken", "retried fixed upstream", "cancelled_by_operator")
}

func TestBulkActionsStateTheirCountAndKeepToTheFilter(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.add("a", 2)
	c.add("a", 1, "--unique-key", "twin")
	c.add("b", 1)
	c.kill("broken", "a", "b")
	c.add("a", 1, "--unique-key", "twin", "--queue", "other")

	c.fails(exitFailure, `would retry 3 dead jobs of kind "a"`, "jobs", "retry", "--state", "Dead", "--kind", "a")
	c.typing("n\n").fails(exitFailure, "This will cancel 4 dead jobs.", "jobs", "cancel", "--state", "dead")
	c.fails(exitUsage, "--kind is empty", "jobs", "cancel", "--state", "dead", "--kind", " ", "--yes")
	c.fails(exitUsage, "needs ids, or --state", "jobs", "cancel", "--yes")
	c.fails(exitUsage, "the job id is empty", "jobs", "cancel", "", "--state", "dead", "--yes")
	c.fails(exitUsage, "not both", "jobs", "cancel", "1", "--state", "dead", "--yes")
	c.fails(exitUsage, "does not apply to queued jobs", "jobs", "retry", "--state", "queued")
	mentions(t, c.ok("jobs", "cancel", "--state", "running"), "Cancelled 0 jobs.")
	c.expect("dead dead dead dead queued", states)

	r := c.fails(exitFailure, "job 3 cannot be retried: job 5", "jobs", "retry", "--state", "dead", "--kind", "a", "--yes", "--json")
	mentions(t, r.stdout, `"changed": 2`, `"job_id": 3`)
	c.ok("jobs", "cancel", "--state", "queued", "--queue", "other", "-y")
	c.expect("queued queued dead dead cancelled", states)
}

// meanwhile is a person who answers yes, after something else has happened.
type meanwhile func()

func (m meanwhile) Read(p []byte) (int, error) {
	m()
	return copy(p, "y\n"), io.EOF
}

func (c cli) slowly(happens func(), args ...string) result {
	var out strings.Builder
	a := &app{stdin: meanwhile(happens), stdout: &out, stderr: &out, canAsk: true, getenv: func(name string) string { return c.env[name] }}
	status := a.run(c.t.Context(), args)
	return result{status: status, stderr: out.String()}
}

func TestABulkActionTakesOnlyTheJobsThatItCounted(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.add("k", 2)
	r := c.slowly(func() { c.run("enqueue", "k"); c.run("jobs", "cancel", "1", "-y") }, "jobs", "cancel", "--state", "queued")
	mentions(t, r.stderr, "cancel 2 queued jobs", "Left out 1 job", "Cancelled 1 job.")
	c.expect("cancelled cancelled queued", states)
}

// charging runs the jobs of kind "charge", whose args are a scope. It returns what
// each got from the ledger; provider is what a call does.
func (c cli) charging(provider func(ledger.Call) (json.RawMessage, error)) (results chan string) {
	results = make(chan string, 10)
	c.drain(func(w *worker.Worker) {
		kind := worker.Kind[string]{Name: "charge", Retry: retry.Constant(0)}
		worker.Handle(w, kind, func(ctx context.Context, job worker.Job[string]) error {
			got, err := ledger.External(ctx, "charge", func(_ context.Context, call ledger.Call) (json.RawMessage, error) {
				return provider(call)
			}, ledger.Scope(job.Args), ledger.AtMostOnce())
			if err == nil {
				results <- string(got)
			}
			return err
		})
	})
	close(results)
	return results
}

func timesOut(ledger.Call) (json.RawMessage, error) { return nil, errors.New("read timed out") }

func charges(ledger.Call) (json.RawMessage, error) { return []byte(`"new"`), nil }

func TestWasThisInvoiceCharged(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.ok("enqueue", "charge", `"invoice:42"`)
	c.ok("enqueue", "charge", `"invoice:43"`)
	c.charging(charges)
	mentions(t, c.ok("effects", "list", "--scope", "invoice:42"), `invoice:42 charge done 1 1 1`, `"new"`)
	mentions(t, c.ok("effects", "show", "invoice:43", "charge"), "Written by job 2, attempt 1, fencing token 1")
	c.ok("enqueue", "charge", `"invoice:44"`)
	c.charging(timesOut)
	for flags, want := range map[string]int{
		"--scope invoice:4": 0, "--scope-prefix invoice:4": 3, "--job 2": 1, "--key charge": 3, "--key other": 0, "--state DONE": 2,
		"--state Not-Applied": 0, "--state in_doubt": 1, "--in-doubt": 1, "--in-doubt --key other": 0, "--in-doubt --scope invoice:42": 0,
		"--in-doubt --scope-prefix invoice": 1, "--in-doubt --job 1": 0, "--scope-prefix invoice --limit 2": 2,
	} {
		if got := decoded[admin.Page[admin.Effect]](c, strings.Fields("effects list "+flags)...); len(got.Items) != want {
			t.Errorf("%s: %d effects, want %d", flags, len(got.Items), want)
		}
	}
	c.fails(exitUsage, "--scope is empty", "effects", "list", "--scope", "")
	c.fails(exitFailure, `no key "charge" in scope "invoice:4"`, "effects", "show", "invoice:4", "charge")
}

func TestACallThatHappenedIsNotMadeAgain(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.ok("enqueue", "charge", `"invoice:42"`)
	c.charging(timesOut)
	mentions(t, c.ok("stats"), "Calls in doubt: 1")
	mentions(t, c.ok("jobs", "show", "1"), "invoice:42 charge in_doubt", "read timed out", "--did-not-happen")

	mentions(t, c.run("jobs", "retry", "1").stderr, "job 1 has a call in doubt")
	c.charging(timesOut)

	resolve := func(flags ...string) []string {
		return append([]string{"effects", "resolve", "invoice:42", "charge"}, flags...)
	}
	c.fails(exitUsage, "either --happened or --did-not-happen", resolve("-y")...)
	c.fails(exitUsage, "either --happened or --did-not-happen", resolve("-y", "--happened", "--did-not-happen")...)
	c.fails(exitUsage, "needs either --result", resolve("-y", "--happened")...)
	c.fails(exitUsage, "a string needs its quotes", resolve("-y", "--happened", "--result", "ch_1")...)
	c.fails(exitUsage, "has no result", resolve("-y", "--did-not-happen", "--result", "1")...)
	c.fails(exitFailure, "pass --yes", resolve("--did-not-happen")...)
	r := c.slowly(func() { _, _ = c.pool.Exec(t.Context(), `UPDATE fencepost.side_effects SET updated_at = now()`) }, resolve("--did-not-happen")...)
	mentions(t, r.stderr, "Last error read timed out", "has changed since it was read")
	c.expect("dead", states)

	const big = `{"id":9007199254740993}`
	mentions(t, c.ok(resolve("-y", "--happened", "--note", "in the log", "--result-file", c.file(byteOrderMark+big+"\r\n"))...), "Resumed 1 job: 1.")
	if got := <-c.charging(charges); got != big {
		t.Errorf("the handler got %s", got)
	}
	mentions(t, c.ok("effects", "show", "invoice:42", "charge"), "State done", big, "in the log")
	mentions(t, c.ok("effects", "list", "--json"), `"id": 9007199254740993`)
	mentions(t, c.ok(resolve("-y", "--happened", "--result", big)...), "already says so")
	c.fails(exitFailure, "known to have happened", resolve("-y", "--did-not-happen")...)
}

func TestThePrintedCommandForACallThatDidNotHappenWorks(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.ok("enqueue", "charge", `"it's invoice 42"`)
	c.charging(timesOut)
	shown := strings.Split(strings.TrimSpace(c.ok("effects", "show", "it's invoice 42", "charge")), "\n")
	command := strings.Fields(shown[len(shown)-1])[1:]
	c.typing("y\n").ok(command...)
	if got := <-c.charging(charges); got != `"new"` {
		t.Errorf("the handler got %s", got)
	}
	mentions(t, c.typing("y\n").ok(command...), "nothing was changed")
}

func TestJobsTextIsOnlyEverDisplayed(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	const name, forged = "k\u202e\u009b", "\nState completed"
	text, err := json.Marshal(nasty + forged)
	must(t, err)
	c.ok("enqueue", name, `{"n": 9007199254740993, "s": `+string(text)+`}`, "--queue", name, "--metadata", nasty+"="+nasty+forged, "--unique-key", nasty)
	c.kill(nasty+forged, name)
	c.ok("jobs", "retry", "1", "--note", nasty+forged)
	c.ok("enqueue", "charge", string(text))
	c.charging(func(ledger.Call) (json.RawMessage, error) { return nil, errors.New(nasty + forged) })

	for _, args := range [][]string{
		{"stats"}, {"doctor"}, {"queues", "list"}, {"queues", "pause", name}, {"jobs", "list"}, {"jobs", "show", "1"}, {"jobs", "show", "2"},
		{"jobs", "cancel", "1"}, {"effects", "list"}, {"effects", "show", nasty + forged, "charge"},
		{"effects", "resolve", nasty + forged, "charge", "--happened", "--result", string(text)}, {"enqueue", name + "2"}, {"--" + nasty + forged},
	} {
		for _, r := range []result{c.typing("n\n").run(args...), c.run(append(args, "--json")...)} {
			if out := r.stdout + r.stderr; strings.ContainsAny(out, nasty) || strings.Contains(out, forged) || !strings.Contains(out, `\u202e`) {
				t.Errorf("%q printed %q", args, out)
			}
		}
	}
	mentions(t, c.ok("jobs", "show", "1"), `"n": 9007199254740993`)
	mentions(t, c.ok("jobs", "show", "1", "--json"), `"n": 9007199254740993`)
}

func TestPauseAndResume(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	mentions(t, c.ok("queues", "list"), "no queues yet")
	c.add("k", 2, "--queue", "mail")
	mentions(t, c.ok("queues", "pause", "mail"), "until it is resumed")
	c.kill("ran", "k")
	mentions(t, c.ok("queues", "list"), "mail 2 0 0 0", "until resumed")

	c.ok("queues", "pause", "mail", "--for", "2h", "--yes")
	c.expect("true", `SELECT paused_until - now() BETWEEN '100 min' AND '2 h' FROM fencepost.pauses`)
	c.ok("queues", "pause", "mail", "--until", "2999-01-31 09:00 UTC")
	mentions(t, c.ok("queues", "list"), "until 2999-01-31T09:00:00Z")
	c.fails(exitUsage, "more than zero", "queues", "pause", "mail", "--for", "0")
	c.fails(exitUsage, "in the future", "queues", "pause", "mail", "--until", "2001-01-01T00:00Z")

	r := c.run("queues", "resume", "Mail")
	mentions(t, r.stdout+r.stderr, "was not paused", "Check its spelling")
	mentions(t, c.ok("queues", "resume", "mail"), "Resumed")
	c.kill("ran", "k")
	c.expect("dead dead", states)
}

func TestStatsAndDoctorNameWhatIsStuck(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	mentions(t, c.ok("doctor"), "ok schema", "ok in_doubt")
	c.ok("enqueue", "charge", `"invoice:1"`)
	c.charging(timesOut)
	mentions(t, c.ok("doctor"), "warning in_doubt", "fencepost effects resolve")
	c.fails(exitFailure, "found 0 errors and", "doctor", "--strict")

	c.add("orphan", 3)
	mentions(t, c.fails(exitFailure, "found 1 error", "doctor").stdout, `error unserved no live worker handles kind "orphan"`, "Start a worker")
	c.drain(func(w *worker.Worker) {
		c.ok("enqueue", "look")
		worker.Handle(w, worker.Kind[struct{}]{Name: "look"}, func(context.Context, worker.Job[struct{}]) error {
			r := c.run("stats")
			mentions(t, r.stdout, "default 3 0 0 0 1 1", "Live workers: 1", "all look", "orphan default 3")
			return nil
		})
	})
	if s := decoded[statsResult](c, "stats"); s.InDoubt.N != 1 || s.Queues[0].Due.N != 3 {
		t.Errorf("stats: %+v", s)
	}
	mentions(t, cliOn(t, testdb.Empty(t)).fails(exitFailure, "1 error", "doctor").stdout, "fencepost migrate up")
}

func TestSchedules(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	mentions(t, c.ok("schedules", "list"), "no schedules")
	c.drain(func(w *worker.Worker) {
		kind := worker.Kind[int]{Name: "report"}
		worker.Handle(w, kind, func(context.Context, worker.Job[int]) error { return nil })
		worker.Schedule(w, kind, worker.Recurring{Name: "nightly", Spec: "30 2 * * *"}, 0)
	})
	mentions(t, c.ok("schedules", "list"), "nightly 30 2 * * * UTC report default")
	c.fails(exitFailure, "would remove 1 schedule", "schedules", "remove", "nightly")
	c.ok("schedules", "remove", "nightly", "-y")
	c.fails(exitFailure, "no schedule", "schedules", "remove", "nightly", "-y")
}

func TestMistakesEndWithStatusTwo(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	for line, want := range map[string]string{
		"stat": "Did you mean this?", "jobs": "needs a command", "jobs lsit --state dead": `no command "lsit"`, "stats --jsno": "unknown flag",
		"jobs show": "takes ID", "effects show x": "takes SCOPE and KEY", "completion fsh": "fish",
	} {
		c.fails(exitUsage, want, strings.Fields(line)...)
	}
	mentions(t, c.ok("JOBS", "List"), "No job matches.")
}

func TestShellCompletion(t *testing.T) {
	t.Parallel()
	c := cli{t: t}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		mentions(t, c.ok("completion", shell), "__complete")
	}
	mentions(t, c.ok("__complete", "jobs", "re"), "retry")
	mentions(t, c.ok("__complete", "jobs", "retry", "--state", ""), "dead cancelled")
}

func TestDurationsAsPeopleTypeThem(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]time.Duration{"90s": 90 * time.Second, "2H 30M": 150 * time.Minute, "7d": 168 * time.Hour, "1d12h": 36 * time.Hour, "0": 0} {
		var d duration
		if err := d.Set(text); err != nil || time.Duration(d) != want {
			t.Errorf("%q: %v, %v", text, time.Duration(d), err)
		}
	}
	for _, text := range []string{"", "5", "-1s", "d", "6M", "1d-1h", "1d5", fmt.Sprint(1<<31, "d")} {
		if new(duration).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}
