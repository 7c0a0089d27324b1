package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/fencepost-go/fencepost/internal/parse"
)

// eachFlag visits every flag, with the words that name its command.
func eachFlag(visit func(command []string, f *pflag.Flag)) {
	eachCommand(new(app).root(), func(cmd *cobra.Command) {
		cmd.LocalFlags().VisitAll(func(f *pflag.Flag) { visit(strings.Fields(cmd.CommandPath())[1:], f) })
	})
}

// parsed returns the value that a command's flag has after the given arguments.
func parsed(command []string, name string, args ...string) (string, error) {
	cmd, _, err := new(app).root().Find(command)
	if err != nil {
		return "", err
	}
	err = cmd.ParseFlags(args)
	return cmd.Flag(name).Value.String(), err
}

func TestNoFlagDropsOneOfTwoValues(t *testing.T) {
	t.Parallel()
	samples := map[string][2]string{
		"string": {"a", "b"}, "bool": {"true", "false"}, "int": {"1", "2"}, "int64": {"1", "2"},
		"duration": {"1h", "2h"}, "time": {"2031-01-01T00:00Z", "2032-01-01T00:00Z"}, "stringArray": {"a=1", "b=2"},
	}
	eachFlag(func(command []string, f *pflag.Flag) {
		values, known := samples[f.Value.Type()]
		if !known {
			t.Fatalf("there are no sample values of type %s", f.Value.Type())
		}
		first, second := "--"+f.Name+"="+values[0], "--"+f.Name+"="+values[1]
		if _, err := parsed(command, f.Name, first, first); err != nil {
			t.Errorf("%s %s, twice: %v", command, first, err)
		}
		if got, err := parsed(command, f.Name, first, second); err == nil && !strings.Contains(got, values[0]) {
			t.Errorf("%s %s %s is read as %s", command, first, second, got)
		}
	})
}

func TestEveryNumberFlagIsDecimal(t *testing.T) {
	t.Parallel()
	eachFlag(func(command []string, f *pflag.Flag) {
		if !strings.Contains(f.Value.Type(), "int") {
			return
		}
		for text, want := range map[string]string{"010": "10", "08": "8", "7\r\n": "7", "+7": "7"} {
			if got, err := parsed(command, f.Name, "--"+f.Name, text); err != nil || got != want {
				t.Errorf("%s --%s %q is read as %s, %v", command, f.Name, text, got, err)
			}
		}
		if _, err := parsed(command, f.Name, "--"+f.Name, "1.5"); err == nil || !strings.Contains(err.Error(), "whole number") {
			t.Errorf("%s --%s 1.5: %v", command, f.Name, err)
		}
	})
}

func TestEveryDurationFlagReadsWordsAndRefusesMonths(t *testing.T) {
	t.Parallel()
	eachFlag(func(command []string, f *pflag.Flag) {
		if f.Value.Type() != "duration" {
			return
		}
		for text, want := range map[string]string{"90 min": "1h30m0s", "2 hours": "2h0m0s", "1 day": "24h0m0s", "1w": "168h0m0s", "1.5d": "36h0m0s"} {
			if got, err := parsed(command, f.Name, "--"+f.Name, text); err != nil || got != want {
				t.Errorf("%s --%s %q is read as %s, %v", command, f.Name, text, got, err)
			}
		}
		if got, err := parsed(command, f.Name, "--"+f.Name, "6M"); err == nil || !strings.Contains(err.Error(), "months or minutes") {
			t.Errorf("%s --%s 6M is read as %s, %v", command, f.Name, got, err)
		}
	})
}

func TestACommandLineThatWouldBeMisreadChangesNothing(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.ok("enqueue", "a")
	c.ok("enqueue", "b")
	for line, want := range map[string]string{
		"jobs cancel --state queued --kind a --kind b -y": "--kind was given twice",
		"jobs cancel 2,001 -y":                            `"2,001" could be one id or two`,
		"jobs list -n 1 --limit 2":                        "--limit was given twice",
		"effects list --job 1,002":                        "is not a job id",
		"enqueue k --metadata a=1 --metadata a=2":         `--metadata gives "a" two values`,
		"enqueue k --unique-key --dry-run":                "--unique-key has no value",
		"jobs cancel 1 -y --note -y":                      "--note has no value",
		"enqueue k --unique-key k --debounce false":       "write --debounce=false",
		"enqueue k --database-url=":                       "--database-url is empty",
		"queues pause mail --until 0001-01-01T00:00:00Z":  "--until is in the past",
	} {
		c.fails(exitUsage, want, strings.Fields(line)...)
	}
	c.expect("2 queued, 0 pauses", `SELECT format('%s queued, %s pauses', count(*), (SELECT count(*) FROM fencepost.pauses))
		FROM fencepost.jobs WHERE state = 'queued'`)
	if r := c.fails(exitUsage, "--database-url was given twice", "stats", "--database-url", "a", "--database-url", "hunter2"); strings.Contains(r.stderr, "hunter2") {
		t.Errorf("the URL is in %q", r.stderr)
	}

	c.ok("effects", "list", "--job", "#1", "--limit", "1,000")
	c.ok("enqueue", "k", "true", "--unique-key=--dry-run", "--dry-run=no", "--priority", "010")
	c.expect("true --dry-run 10", `SELECT concat_ws(' ', args, unique_key, priority) FROM fencepost.jobs WHERE kind = 'k'`)
}

func TestOneNumberIsOneKey(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	var text string
	for _, key := range []string{`41`, `41.0`, `4.1e1`, `"41"`, `"41.0"`, `41.5`, `90071992547409930001`} {
		text += `{"kind": "k", "unique_key": ` + key + "}\n"
	}
	c.piping(text).ok("enqueue", "-f", "-", "-y")
	c.expect("41 41.0 41.5 90071992547409930001", `SELECT string_agg(unique_key, ' ' ORDER BY id) FROM fencepost.jobs`)
}

func TestALinesOptionReplacesTheFlagThatItExcludes(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	const stored = `SELECT concat_ws(' ', CASE WHEN run_at = '2131-01-01Z' THEN 'at' ELSE (run_at - created_at)::interval hour::text END,
		unique_for, debounced, nullif(max_attempts, 25), metadata) FROM fencepost.jobs ORDER BY id DESC LIMIT 1`
	for _, job := range []struct{ flags, fields, want string }{
		{"--delay 1h", `"run_at": "2131-01-01T00:00Z"`, "at"},
		{"--run-at 2131-01-01T00:00Z", `"delay": "150 min"`, "02:00:00"},
		{"--run-at 2131-01-01T00:00Z", `"delay": "0s"`, "00:00:00"},
		{"--run-at 2131-01-01T00:00Z", `"delay": null`, "at"},
		{"--unique-for 1h", `"unique_key": "a", "debounce": "TRUE"`, "00:00:00 t"},
		{"--unique-for 1h", `"unique_key": "b", "debounce": false`, "00:00:00 01:00:00"},
		{"--debounce", `"unique_key": "c", "unique_for": "2 hours"`, "00:00:00 02:00:00"},
		{"--max-attempts 3 --metadata a=1", `"max_attempts": null, "metadata": null`, `00:00:00 3 {"a": "1"}`},
	} {
		r := c.piping(`{"kind": "k", ` + job.fields + "}").run(strings.Fields("enqueue -f - -y " + job.flags)...)
		if r.status != 0 {
			t.Errorf("%s with %s: %s", job.flags, job.fields, r.stderr)
			continue
		}
		c.expect(job.want, stored)
	}
}

func TestAFieldThatWouldBeMisreadIsRefused(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	for fields, want := range map[string]string{
		`"Kind": "other"`:                      `"kind" is given twice`,
		`"args": 1, "args": 2`:                 `"args" is given twice`,
		`"metadata": {"a": "1", "a": "2"}`:     `"a" is given twice`,
		`"metadata": {"a": "\ud800"}`:          "half of a UTF-16 surrogate pair",
		`"queue": "\ud800"`:                    "half of a UTF-16 surrogate pair",
		`"delay": "6M"`:                        "months or minutes",
		`"priority": "1.000"`:                  "could be",
		`"priority": 1.00000000000000000001`:   "whole number",
		`"unique_key": 1.23457E+11`:            "may have been rounded",
		`"unique_key": 9007199254740993.0`:     "may have been rounded",
		`"unique_key": 1.10`:                   "write it as a string",
		`"unique_key": "a", "debounce": "wed"`: "is not true or false",
	} {
		c.piping(`{"kind": "k", `+fields+"}").fails(exitFailure, want, "enqueue", "-f", "-", "-y")
	}
	c.expect("0", countJobs)
}

func TestAnArrayOnOneLineIsNotOneJobWithoutAWord(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	for _, array := range []string{`[{"n": 1}, {"n": 2}]` + "\n", `[{"kind": "k"}]`, "[]"} {
		c.piping(array).fails(exitFailure, "jq -c '.[]'", "enqueue", "k", "-f", "-", "-y")
		c.piping(array).fails(exitFailure, "jq -c '.[]'", "enqueue", "-f", "-", "-y")
	}
	c.expect("0", countJobs)
	c.piping("[1, 2]\n").fails(0, "is taken as one job's args", "enqueue", "k", "-f", "-", "-y")
	if r := c.piping("[{}]\n[{}, {}]\n").run("enqueue", "k", "-f", "-", "-y"); strings.Contains(r.stderr, "array") {
		t.Errorf("arrays on several lines: %s", r.stderr)
	}
	c.expect("[1, 2] [{}] [{}, {}]", allArgs)
}

func FuzzNumberKey(f *testing.F) {
	for _, text := range []string{"41", "41.0", "4.1e1", "-0.0", "41.5", "1.10", "1e3", "1e-999", "9007199254740993.0"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := parse.Decimal(text)
		k, err := numberKey(text)
		if want == nil || err != nil {
			return
		}
		if again, err := numberKey(string(k)); err != nil || again != k || parse.Decimal(string(k)).Cmp(want) != 0 {
			t.Fatalf("%s has the key %s, which has the key %s, %v", text, k, again, err)
		}
	})
}
