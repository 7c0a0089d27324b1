package dashboard_test

import (
	"flag"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/dashboard"
)

var storedJobs = flag.Int("jobs", 5_000_000, "how many jobs BenchmarkPages stores, at least 10,000")

// loadJobs stores jobs $1 to $2 of $3, in 8 queues and 16 kinds, of which one has
// limit keys. The newest 8% are queued, a third of them for later, and the 500
// before those run. Of the rest, 2% are dead and 1% cancelled.
const loadJobs = `
INSERT INTO fencepost.jobs (id, kind, queue, state, args, attempt, fencing_token, created_at, run_at, started_at, finished_at,
	limit_key, lease_token, lease_owner, lease_expires_at, last_owner, history)
SELECT i, 'kind-' || i % 16, 'queue-' || i % 8, state, jsonb_build_object('invoice', i, 'cents', i % 9000, 'customer', md5(i::text)),
	tried, tried, at, CASE WHEN state = 'queued' AND i % 3 = 0 THEN now() + interval '1 day' ELSE at END,
	CASE WHEN tried > 0 THEN at END, CASE WHEN state NOT IN ('queued', 'running') THEN at END,
	CASE WHEN i % 16 = 15 THEN 'tenant-' || i % 1000 END,
	CASE WHEN state = 'running' THEN i END, CASE WHEN state = 'running' THEN 'worker-1' END,
	CASE WHEN state = 'running' THEN now() + interval '1 day' END, CASE WHEN tried > 0 THEN 'worker-1' END,
	CASE WHEN state = 'dead' THEN jsonb_build_array(jsonb_build_object(
		'event', 'error', 'at', at, 'started_at', at, 'token', 1, 'attempt', 1, 'owner', 'worker-1', 'message', '503 Service Unavailable')) END
FROM generate_series($1::bigint, $2::bigint) i,
	LATERAL (SELECT now() - ($3::bigint - i) * interval '10 ms' AS at, CASE
		WHEN i > $3::bigint * 92 / 100 THEN 'queued' WHEN i > $3::bigint * 92 / 100 - 500 THEN 'running'
		WHEN i % 101 < 2 THEN 'dead' WHEN i % 101 = 2 THEN 'cancelled' ELSE 'completed' END AS state) s,
	LATERAL (SELECT (state <> 'queued')::integer AS tried) t`

// loadLedger gives each of those jobs that completed a row, and one dead job in 50 a call in doubt.
const loadLedger = `
INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, created_at, updated_at, scope, key, method, state, result,
	idempotency_key, tries, first_try_at, parked_jobs)
SELECT id, 1, 1, finished_at, finished_at, CASE WHEN external THEN 'invoice:' ELSE 'fencepost.job:' END || id, 'charge',
	CASE WHEN external THEN 'external' ELSE 'once' END, CASE state WHEN 'dead' THEN 'unknown' ELSE 'done' END,
	CASE WHEN state <> 'dead' THEN json_build_object('id', 'ch_' || id) END,
	CASE WHEN external THEN md5(id::text) END, CASE WHEN external THEN 1 END, CASE WHEN external THEN finished_at END,
	CASE state WHEN 'dead' THEN ARRAY[id] END
FROM fencepost.jobs, LATERAL (SELECT id % 2 = 0 AS external) m
WHERE id BETWEEN $1 AND $2 AND (state = 'completed' OR state = 'dead' AND id % 50 = 0)`

// loadAudit gives one job in ten an entry in the audit log, and every hundredth entry a whole batch of jobs.
const loadAudit = `
INSERT INTO fencepost.audit_log (action, operator, target, job_ids, scope, key, note, uncleared)
SELECT 'resolve', 'operator-' || i % 7, '', ARRAY(SELECT generate_series(i, i + CASE i % 1000 WHEN 0 THEN 499 ELSE 0 END)),
	'invoice:' || i, 'charge', md5(i::text), i % 100000 = 5050
FROM generate_series(10, $1::bigint, 10) i`

func (s *site) load(jobs int) {
	const chunk = 250_000
	s.exec("ALTER TABLE fencepost.jobs DISABLE TRIGGER USER") // no worker is there to be woken
	for first := 1; first <= jobs; first += chunk {
		last := min(first+chunk-1, jobs)
		s.exec(loadJobs, first, last, jobs)
		s.exec(loadLedger, first, last)
	}
	s.exec(`INSERT INTO fencepost.activity SELECT date_trunc('minute', now()) - m * interval '1 minute', 'queue-' || q, 700 + m % 90, m % 7
			FROM generate_series(-60, 1440) m, generate_series(0, 7) q;
		INSERT INTO fencepost.workers (id, expires_at, host, pid, pool_id, kinds, queues, concurrency, running, stuck)
		SELECT 'worker-' || w, now() + interval '1 day', 'host', w, w, ARRAY(SELECT 'kind-' || generate_series(0, 15)), '{}', 25, 25, 0
		FROM generate_series(1, 20) w`)
	s.exec(loadAudit, jobs)
	s.exec("VACUUM ANALYZE")
}

// BenchmarkPages times every page, from request to finished HTML. It reports the
// mean and the worst, which counts the first request.
func BenchmarkPages(b *testing.B) {
	if *storedJobs < 10_000 {
		b.Fatal("-jobs must be at least 10,000")
	}
	s := newSite(b, dashboard.Config{})
	s.load(*storedJobs)
	// Job 5050 is dead with a call in doubt, and job 1000 completed.
	const call = "scope=invoice:5050&key=charge"
	links := s.get("/failures").links()
	group := links[slices.IndexFunc(links, func(link string) bool { return strings.HasPrefix(link, "/jobs/retry?") })]
	for _, page := range [][2]string{
		{"overview", "/"},
		{"jobs", "/jobs"},
		{"jobs next page", s.get("/jobs").matches(nextPattern)[0]},
		{"jobs queued", "/jobs?state=queued"},
		{"jobs queued in a queue", "/jobs?state=queued&queue=queue-7"},
		{"jobs running", "/jobs?state=running"},
		{"jobs completed", "/jobs?state=completed"},
		{"jobs completed of a kind", "/jobs?state=completed&kind=kind-3"},
		{"jobs cancelled", "/jobs?state=cancelled"},
		{"jobs no match", "/jobs?kind=absent"},
		{"dead", "/dead"},
		{"dead no match", "/dead?queue=absent"},
		{"job", "/jobs/1000"},
		{"doubts", "/doubts"},
		{"doubts no match", "/doubts?outlook=caller"},
		{"doubts export", "/doubts/export"},
		{"doubts load", "/doubts/load"},
		{"audit", "/audit"},
		{"audit of a job", "/audit?job=5050"},
		{"audit of a scope", "/audit?scope=invoice:5050"},
		{"audit no match", "/audit?text=absent"},
		{"confirm clear", "/ledger/clear?report=505&" + call},
		{"ledger", "/ledger"},
		{"ledger by scope", "/ledger?scope=invoice:1000"},
		{"ledger no match", "/ledger?key=absent"},
		{"ledger entry", "/ledger/entry?" + call},
		{"search", "/search?q=1000"},
		{"search in args", "/search?q=invoice+1000"},
		{"search no match", "/search?q=ch_absent"},
		{"jobs matching", "/jobs?search=invoice+1000"},
		{"jobs retrying", "/jobs?state=retrying"},
		{"jobs scheduled", "/jobs?state=scheduled"},
		{"failures", "/failures"},
		{"confirm retry a group", group},
		{"confirm move", fmt.Sprintf("/jobs/%d/move", *storedJobs)},
		{"confirm retry", "/jobs/5050/retry"},
		{"confirm cancel", fmt.Sprintf("/jobs/%d/cancel", *storedJobs)},
		{"confirm resolve", "/ledger/resolve?outcome=happened&" + call},
		{"confirm pause", "/queues/pause?queue=queue-1"},
		{"confirm resume", "/queues/resume?queue=queue-1"},
		{"confirm retry all dead", "/jobs/retry?state=dead"},
		{"confirm cancel all queued", "/jobs/cancel?state=queued"},
	} {
		b.Run(page[0], func(b *testing.B) {
			s := &site{b, s.pool, s.handler}
			var worst time.Duration
			for b.Loop() {
				start := time.Now()
				s.get(page[1]).is(http.StatusOK)
				worst = max(worst, time.Since(start))
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(b.Elapsed().Seconds()*1000/float64(b.N), "mean-ms")
			b.ReportMetric(worst.Seconds()*1000, "worst-ms")
		})
	}
}
