package main

import (
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestFindAndMendFailingJobs(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	sample.Seed(t, c.pool)
	mentions(t, c.ok("search", "invoice", "2"), "invoice:2", "args.invoice: 2", "Looked through 5 jobs")
	if jobs := decoded[admin.Page[admin.Job]](c, "jobs", "list", "--search", "Invoice:3").Items; len(jobs) != 1 || jobs[0].ID != 3 {
		t.Errorf("found %+v", jobs)
	}
	testdb.Exec(t, c.pool, "UPDATE fencepost.jobs SET state = 'queued', finished_at = NULL, attempt = 2, run_at = now() + interval '1 hour' WHERE id = 3")
	if out := c.run("doctor").stdout; !strings.Contains(out, `kind "charge" is failing, with 1 job being retried: no such customer`) || strings.HasPrefix(out, "ok") {
		t.Errorf("doctor says %s", out)
	}
	group := decoded[admin.Failures](c, "jobs", "failures").Groups[0].Filter
	mentions(t, c.ok("jobs", "run-now", "--state", group.State, "--kind", group.Kind, "--error", group.Error, "--yes"), "Brought forward 1 job")
	c.ok("jobs", "reschedule", "4", "--delay", "2h", "--priority", "7")
	c.expect("true", "SELECT priority = 7 AND run_at > now() + interval '1 hour' FROM fencepost.jobs WHERE id = 4")
	mentions(t, c.ok("jobs", "list", "--state", "scheduled"), "queue paused")
	c.fails(1, "including 1 scheduled for later", "jobs", "cancel", "--state", "queued")
	c.fails(1, "shorten the pause", "queues", "pause", "mail", "--for", "5m")
	c.expect("true", "SELECT paused_until = 'infinity' FROM fencepost.pauses")
}
