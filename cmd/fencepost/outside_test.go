package main

import (
	"testing"

	requests "github.com/fencepost-go/fencepost/internal/request"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestEffectsWithoutAJobAreShownAndAnswered(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	testdb.Exec(t, c.pool, `INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, idempotency_key, tries, first_try_at, request)
		VALUES (0, 0, 0, 'event:1', 'mail', 'external', 'unknown', 'idem-caller', 1, now(), NULL),
			(0, 2, 2, $1::text, 'refund', 'external', 'unknown', 'idem-request', 1, now(), $1::text)`, requests.Scope("shop", "<b>order-7"))

	mentions(t, c.ok("effects", "list", "--in-doubt"), "event:1 mail in_doubt (caller) - -", "order-7 refund in_doubt (request) 2 2")
	mentions(t, c.ok("effects", "show", "event:1", "mail"), "Written by a caller outside a job Created", "--idempotency-key idem-caller")
	mentions(t, c.ok("effects", "show", "--idempotency-key", "idem-request"), "Written by an HTTP request, attempt 2", "Request key <b>order-7")
	mentions(t, c.run("doctor").stdout, "made outside a job: 2")

	mentions(t, c.ok("effects", "resolve", "event:1", "mail", "--happened", "--result", "null", "--yes"), "Recorded. The call was made outside a job")
	mentions(t, c.ok("effects", "resolve", requests.Scope("shop", "<b>order-7"), "refund", "--did-not-happen", "--yes"), "is sent again")
	c.expect("{done,not_applied}", `SELECT array_agg(state::text ORDER BY scope) FROM fencepost.side_effects`)
}
