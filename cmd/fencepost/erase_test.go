package main

import (
	"testing"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestTagsFromFlagsAndLinesPickJobs(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.ok("enqueue", "task", "--tag", " a,b ", "--tag", "c")
	c.piping(`{"kind": "task", "tags": ["x", "c"]}
		{"kind": "task", "tags": "y"}
		{"kind": "task", "tags": null}`).ok("enqueue", "--file", "-", "--tag", "all", "--yes")
	c.expect("a,b c; all c x; all y; all", `SELECT string_agg(array_to_string(tags, ' '), '; ' ORDER BY id) FROM fencepost.jobs`)
	c.piping(`{"kind": "task", "tags": [42]}`).fails(exitFailure, "array of strings", "enqueue", "--file", "-", "--yes")
	c.fails(exitFailure, "1 to 128 bytes", "enqueue", "task", "--tag", "")

	harness.WantEqual(t, "listed", len(decoded[admin.Page[admin.Job]](c, "jobs", "list", "--tag", "c").Items), 2)
	mentions(t, c.ok("jobs", "show", "1"), "a,b")
	c.fails(exitUsage, "--tag is empty", "jobs", "cancel", "--state", "queued", "--tag", "")
	c.fails(exitFailure, `cancel 2 queued jobs with the tag "c"`, "jobs", "cancel", "--state", "queued", "--tag", "c")
	mentions(t, c.ok("jobs", "cancel", "--state", "queued", "--tag", "c", "--yes"), "Cancelled 2 jobs")
	mentions(t, c.ok("jobs", "retry", "--state", "cancelled", "--tag", "x", "--yes"), "Retried 1 job")
}

func TestEraseAsksFirstAndSaysWhatIsLeft(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.ok("enqueue", "task", `"secret"`, "--tag", "c")
	c.ok("signal", "send", "paid", "t", `"secret"`, "--tag", "c")
	testdb.Exec(t, c.pool, `INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, idempotency_key)
		VALUES (1, 1, 1, 'invoice:7', 'charge', 'external', 'unknown', 'k')`)
	c.fails(exitUsage, "needs --tag", "erase", "--yes")
	c.fails(exitFailure, "pass --yes", "erase", "--tag", "c")
	c.expect(`"secret"`, `SELECT args FROM fencepost.jobs`)

	mentions(t, c.fails(exitFailure, "erase again", "erase", "--tag", "c", "--yes").stdout, "Cancelled 1 job", "1 signal", "invoice:7", "in doubt")
	c.expect("{}", `SELECT args FROM fencepost.jobs`)
	mentions(t, c.ok("jobs", "show", "1"), "Erased")
	mentions(t, c.ok("erase", "--tag", "C", "--yes"), "Nothing to erase")
}
