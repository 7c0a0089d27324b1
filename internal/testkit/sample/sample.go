// Package sample holds the rows that the dashboard's tests look at, with and without a browser.
package sample

import (
	"net/url"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// Seed stores five jobs: 1 charged on its second attempt, 2 parked on a call in
// doubt, 3 dead, 4 queued in a paused queue, and 5 running.
func Seed(t testing.TB, db testdb.DB) {
	t.Helper()
	testdb.Exec(t, db, `
		INSERT INTO fencepost.jobs (kind, queue, state, attempt, fencing_token, args, created_at, started_at, finished_at, last_owner, history)
		SELECT 'charge', 'billing', state, attempt, attempt, jsonb_build_object('invoice', id), now() - interval '9 min',
			now() - interval '2 min', now() - interval '1 min', 'worker-b', jsonb_build_array(jsonb_build_object(
				'event', event, 'at', now() - interval '7 min', 'started_at', now() - interval '8 min',
				'token', 1, 'attempt', 1, 'owner', 'worker-a', 'message', message))
		FROM (VALUES (1, 'completed', 2, 'lease_expired', 'the lease expired'), (2, 'dead', 1, 'in_doubt', 'the call is in doubt'),
			(3, 'dead', 1, 'error', 'no such customer')) v (id, state, attempt, event, message) ORDER BY id;
		INSERT INTO fencepost.jobs (kind, queue) VALUES ('receipt', 'mail');
		INSERT INTO fencepost.jobs (kind, queue, state, attempt, fencing_token, started_at, lease_token, lease_owner, lease_expires_at)
		VALUES ('charge', 'billing', 'running', 1, 1, now(), 7, 'worker-b', now() + interval '1 hour');
		INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, result,
			idempotency_key, tries, first_try_at, last_error, parked_jobs)
		VALUES (1, 2, 2, 'invoice:1', 'charge', 'external', 'done', '{"id": "ch_1"}', 'idem-1', 2, now(), NULL, NULL),
			(2, 1, 1, 'invoice:2', 'charge', 'external', 'unknown', NULL, 'idem-2', 1, now(), 'read: connection reset', '{2}');
		INSERT INTO fencepost.pauses (queue, paused_until) VALUES ('mail', 'infinity');
		INSERT INTO fencepost.workers (id, expires_at, host, pid, pool_id, kinds, queues, concurrency, running, stuck)
		VALUES ('worker-b', now() + interval '1 hour', 'b', 1, 'p', '{charge,receipt}', '{}', 8, 1, 0);
		INSERT INTO fencepost.activity VALUES (date_trunc('minute', now()) - interval '2 min', 'billing', 1200, 7),
			(date_trunc('minute', now()) - interval '2 min', 'mail', 34, 0), (date_trunc('minute', now()) - interval '2 hours', 'mail', 99, 99)`)
}

// Hostile tries to leave text, attributes and form fields, and to reverse what follows it.
const Hostile = `"'></textarea></title><img src=x onerror="window.ran=1"><script>window.ran=1</script>` + "\u202e\u2066"

// SeedHostile puts that text into every field that a job's author controls, and
// returns the pages that show it. Job 6 is parked on the call.
func SeedHostile(t testing.TB, db testdb.DB) (paths []string) {
	t.Helper()
	name, text := Hostile, Hostile+"\x1b[2J\r\n"+strings.Repeat("W", 300)
	testdb.Exec(t, db, `WITH job AS (
			INSERT INTO fencepost.jobs (kind, queue, state, attempt, fencing_token, finished_at, args, metadata, unique_key, limit_key, history)
			VALUES ($1::text, $1::text, 'dead', 1, 1, now(), jsonb_build_object($2::text, $2::text), jsonb_build_object($2::text, $2::text), $2::text, $2::text,
				jsonb_build_array(jsonb_build_object('event', $2::text, 'at', now(), 'token', 1, 'attempt', 1, 'owner', $2::text, 'message', $2::text))),
				($1::text, $1::text, 'queued', 0, 0, NULL, '{}', NULL, NULL, NULL, NULL)
		), worker AS (
			INSERT INTO fencepost.workers (id, expires_at, host, pid, pool_id, kinds, queues, concurrency, running, stuck)
			VALUES ($2::text, now() + interval '1 hour', $2::text, 1, 'p', ARRAY[$2::text], ARRAY[$2::text], 1, 0, 0))
		INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, idempotency_key, tries, last_error, parked_jobs, resolutions)
		VALUES (6, 1, 1, $2::text, $2::text, 'external', 'unknown', $2::text, 1, $2::text, '{6}', jsonb_build_array(
			jsonb_build_object('at', now(), 'outcome', 'did_not_happen', 'note', $2::text, 'role', $2::text, 'idempotency_key', $2::text)))`, name, text)
	call := url.Values{"scope": {text}, "key": {text}}.Encode()
	return []string{
		"/", "/jobs", "/dead", "/failures", "/search?q=6", "/doubts", "/ledger", "/jobs/6", "/jobs/6/retry", "/ledger/entry?" + call,
		"/queues/pause?queue=" + url.QueryEscape(name), "/jobs/retry?state=dead&kind=" + url.QueryEscape(name),
		"/ledger/resolve?outcome=happened&" + call,
	}
}
