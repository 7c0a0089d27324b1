package main

import (
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestAWorkflowIsShownSignalledAndBroughtForward(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	w := sample.RunWorkflow(t, c.pool, worker.Config{})
	order, sleeper := number(w.Order), number(w.Sleeper)

	job := decoded[admin.JobDetail](c, "jobs", "show", order)
	harness.WantEqual(t, "the topic in JSON", job.WaitingFor[1].Signals[0].Topic, sample.Topic)
	shown := c.ok("jobs", "show", order)
	t.Log("\n", shown, c.ok("jobs", "list"))
	mentions(t, shown, "State queued (waiting)", `Waiting for signal "paid" for "order:<b>7&x=1" until `+moment(job.WaitingFor[1].Until),
		"Waiting for children: 1 unfinished, 1 completed, 1 dead", "Progress 2 of 5: packing", `pack pack completed "box 1"`,
		"give back refund - registered", "order:7 reserve done")
	mentions(t, c.ok("jobs", "show", sleeper), `Parent job 1, group "pack"`, "Waiting for sleep until 2")
	mentions(t, c.ok("jobs", "list"), "order default queued (waiting)", "children: 1 unfinished")
	mentions(t, c.ok("stats"), "DUE SCHEDULED RETRYING WAITING RUNNING DEAD", "default 0 0 0 2 0 1")
	if dead := c.ok("jobs", "children", order, "--state", "dead"); !strings.Contains(dead, "out of stock") || strings.Contains(dead, "box 1") {
		t.Errorf("the dead children are:\n%s", dead)
	}

	c.fails(exitFailure, "would only wait again", "jobs", "run-now", order)
	mentions(t, c.piping("900\n").ok("signal", "send", "paid", sample.Topic, "--file", "-"), `Sent signal "paid"`)
	mentions(t, c.ok("signal", "send", "paid", sample.Topic, "1"), "Duplicate:")
	// Only its children can wake it now.
	testdb.Await(t, c.pool, `SELECT state = 'queued' AND run_at > now() + interval '1 year' FROM fencepost.jobs WHERE id = $1`, w.Order)
	if shown := c.ok("jobs", "show", order); strings.Contains(shown, "Due ") {
		t.Errorf("a job with no deadline has a time:\n%s", shown)
	}
	mentions(t, c.ok("jobs", "run-now", sleeper), "Brought forward 1 job.")
	testdb.Await(t, c.pool, `SELECT j.state = 'queued' FROM fencepost.jobs j JOIN fencepost.waits w ON w.job_id = j.id WHERE w.key = 'warranty'`)
	c.ok("jobs", "run-now", order, "--note", "waived")
	testdb.Await(t, c.pool, `SELECT state = 'completed' FROM fencepost.jobs WHERE id = $1`, w.Order)
	mentions(t, c.ok("jobs", "show", order), "Result 900", `x=1": 900`, "run_now waived")
}

func TestSignalSendReportsLateAndRefusesBadInput(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.fails(exitUsage, "either PAYLOAD or --file", "signal", "send", "paid", "t")
	c.fails(exitUsage, "not JSON", "signal", "send", "paid", "t", "{cents: 1}")
	c.fails(exitUsage, "topic", "signal", "send", "paid", "", "1")
	c.fails(exitUsage, "needs ids", "jobs", "run-now")
	c.expect("0", `SELECT count(*) FROM fencepost.signals`)

	w := sample.RunWorkflow(t, c.pool, worker.Config{})
	testdb.Exec(t, c.pool, `UPDATE fencepost.waits SET deadline = now() WHERE key = 'settle'; UPDATE fencepost.jobs SET run_at = now() WHERE kind = 'order'`)
	testdb.Await(t, c.pool, `SELECT outcome = 'timeout' FROM fencepost.waits WHERE key = 'settle'`)
	mentions(t, c.ok("signal", "send", "paid", sample.Topic, "900", "--keep", "1h"), "Sent signal", "Late:")
	c.expect("true", `SELECT kept_until < now() + interval '2 hours' FROM fencepost.signals`)
	harness.WantEqual(t, "JSON", decoded[admin.Sent](c, "signal", "send", "paid", sample.Topic, "900"), admin.Sent{Duplicate: true, Late: true})
	mentions(t, c.ok("jobs", "show", number(w.Order)), "settle timed_out")
}
