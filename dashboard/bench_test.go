package dashboard_test

import (
	"flag"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
)

var storedJobs = flag.Int("jobs", 5_000_000, "how many jobs BenchmarkPages stores, at least 10,000")

// loadJobs stores jobs $1 to $2 of $3, in 8 queues and 16 kinds, of which one has limit keys. The newest 8%
// are queued, and the 500 before those run. Of the queued, a ninth each are retrying, waiting and scheduled.
// Of the rest, 2% are dead and 1% cancelled. One job in five has a tag that they all share, and a customer's.
const loadJobs = `
INSERT INTO fencepost.jobs (id, kind, queue, state, args, attempt, fencing_token, suspended_token, created_at, run_at, started_at, finished_at,
	limit_key, lease_token, lease_owner, lease_expires_at, last_owner, tags, history)
SELECT i, 'kind-' || i % 16, 'queue-' || i % 8, state, jsonb_build_object('invoice', i, 'cents', i % 9000, 'customer', md5(i::text)),
	tried, tried, CASE WHEN state = 'queued' AND i % 9 = 3 THEN 1 END,
	at, CASE WHEN state = 'queued' AND i % 3 = 0 THEN now() + interval '1 day' ELSE at END,
	CASE WHEN tried > 0 THEN at END, CASE WHEN state NOT IN ('queued', 'running') THEN at END,
	CASE WHEN i % 16 = 15 THEN 'tenant-' || i % 1000 END,
	CASE WHEN state = 'running' THEN i END, CASE WHEN state = 'running' THEN 'worker-1' END,
	CASE WHEN state = 'running' THEN now() + interval '1 day' END, CASE WHEN tried > 0 THEN 'worker-1' END,
	CASE WHEN i % 5 = 0 THEN ARRAY['customer:' || i % 10000, 'plan:pro'] END,
	CASE WHEN state = 'dead' OR state = 'queued' AND i % 9 = 0 THEN jsonb_build_array(jsonb_build_object('event', 'error', 'at', at,
		'started_at', at, 'token', 1, 'attempt', 1, 'owner', 'worker-1', 'message', 'charge invoice ' || i || ': 503 Service Unavailable')) END
FROM generate_series($1::bigint, $2::bigint) i,
	LATERAL (SELECT now() - ($3::bigint - i) * interval '10 ms' AS at, CASE
		WHEN i > $3::bigint * 92 / 100 THEN 'queued' WHEN i > $3::bigint * 92 / 100 - 500 THEN 'running'
		WHEN i % 101 < 2 THEN 'dead' WHEN i % 101 = 2 THEN 'cancelled' ELSE 'completed' END AS state) s,
	LATERAL (SELECT (state <> 'queued' OR i % 9 IN (0, 3))::integer AS tried) t`

// loadWorkflows makes the last job, $1, wait for a signal and for its children, which are one job in fifty.
const loadWorkflows = `
WITH parent AS (
	UPDATE fencepost.jobs SET in_workflow = true, fencing_token = 1, suspended_token = 1, run_at = now() + interval '1 day' WHERE id = $1
), waits AS (
	INSERT INTO fencepost.waits (job_id, key, type, open_token) VALUES ($1, 'settle', 'signal', 1), ($1, 'parts', 'children', 1)
), subscription AS (
	INSERT INTO fencepost.subscriptions (job_id, key, name, topic) VALUES ($1, 'settle', 'paid', 'order:1')
)
INSERT INTO fencepost.children (child_id, parent_id, detached, key, state)
SELECT id, $1, false, 'parts', CASE WHEN finished_at IS NOT NULL THEN state END FROM fencepost.jobs WHERE id % 50 = 1 AND id < $1`

// loadSchedules stores a run-time schedule for one job in fifty, of which every hundredth is overdue.
const loadSchedules = `
INSERT INTO fencepost.runtime_schedules (name, spec, zone, catch_up, next_at, last_job_id, kind, queue, priority, max_attempts, args)
SELECT 'digest:' || i, '@daily', 'UTC', 0, now() + CASE i % 100 WHEN 0 THEN interval '-1 hour' ELSE '1 day' END, i, 'kind-1', 'queue-1', 0, 1, '{}'
FROM generate_series(1, $1::bigint / 50) i`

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
	// Unlike s.exec, it has no deadline: one statement can take minutes.
	exec := func(sql string, args ...any) {
		_, err := s.pool.Exec(s.t.Context(), sql, args...)
		harness.Must(s.t, err)
	}
	exec("ALTER TABLE fencepost.jobs DISABLE TRIGGER USER") // no worker is there to be woken
	for first := 1; first <= jobs; first += chunk {
		last := min(first+chunk-1, jobs)
		exec(loadJobs, first, last, jobs)
		exec(loadLedger, first, last)
	}
	exec(`INSERT INTO fencepost.activity SELECT date_trunc('minute', now()) - m * interval '1 minute', 'queue-' || q, 700 + m % 90, m % 7
			FROM generate_series(-60, 1440) m, generate_series(0, 7) q;
		INSERT INTO fencepost.workers (id, expires_at, host, pid, pool_id, kinds, queues, concurrency, running, stuck)
		SELECT 'worker-' || w, now() + interval '1 day', 'host', w, w, ARRAY(SELECT 'kind-' || generate_series(0, 15)), '{}', 25, 25, 0
		FROM generate_series(1, 20) w`)
	exec("INSERT INTO fencepost.job_tags (tag, job_id) SELECT unnest(tags), id FROM fencepost.jobs ORDER BY 1, 2")
	for _, rows := range []string{loadAudit, loadWorkflows, loadSchedules} {
		exec(rows, jobs)
	}
	exec("VACUUM ANALYZE")
}

// benchmarkedPages names an address for each page, and for each way that a page reads the database.
// Job 5050 is dead with a call in doubt, and job 1000 completed.
func benchmarkedPages() [][2]string {
	const call = "scope=invoice:5050&key=charge"
	last := fmt.Sprint("/jobs/", *storedJobs)
	return [][2]string{
		{"overview", "/"},
		{"jobs", "/jobs"},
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
		{"job with children", last},
		{"children", last + "/children"},
		{"children dead", last + "/children?state=dead"},
		{"schedules", "/schedules"},
		{"schedules overdue", "/schedules?state=overdue"},
		{"schedules no match", "/schedules?q=absent"},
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
		{"search a tag", "/search?q=plan:pro"},
		{"jobs matching", "/jobs?search=invoice+1000"},
		{"jobs retrying", "/jobs?state=retrying"},
		{"jobs scheduled", "/jobs?state=scheduled"},
		{"jobs due", "/jobs?state=due"},
		{"jobs waiting", "/jobs?state=waiting"},
		{"jobs tagged", "/jobs?tag=plan:pro"},
		{"jobs tagged no match", "/jobs?tag=plan:pro&kind=absent"},
		{"failures", "/failures"},
		{"confirm move", last + "/move"},
		{"confirm retry", "/jobs/5050/retry"},
		{"confirm cancel", last + "/cancel"},
		{"confirm run now", last + "/run-now"},
		{"confirm signal", last + "/signal?name=paid&topic=order:1"},
		{"confirm run a schedule", "/schedules/run-now?name=digest:1"},
		{"confirm pause a schedule", "/schedules/pause?name=digest:1"},
		{"confirm resume a schedule", "/schedules/resume?name=digest:1"},
		{"confirm resolve", "/ledger/resolve?outcome=happened&" + call},
		{"confirm pause", "/queues/pause?queue=queue-1"},
		{"confirm resume", "/queues/resume?queue=queue-1"},
		{"confirm retry all dead", "/jobs/retry?state=dead"},
		{"confirm cancel all queued", "/jobs/cancel?state=queued"},
		{"confirm run all retrying", "/jobs/run-now?state=retrying"},
		{"confirm cancel a kind", "/jobs/cancel?state=queued&kind=kind-3"},
		{"confirm cancel a customer", "/jobs/cancel?state=queued&tag=customer:5"},
		{"confirm cancel a large tag", "/jobs/cancel?state=queued&tag=plan:pro"},
		{"confirm retry all matching", "/jobs/retry?state=dead&search=invoice+5050"},
	}
}

func TestTheBenchmarkLeavesOutNoPage(t *testing.T) {
	t.Parallel()
	mux, missing := http.NewServeMux(), map[string]bool{}
	for _, pattern := range dashboard.Routes() {
		mux.Handle(pattern, http.NotFoundHandler())
		if strings.HasPrefix(pattern, "GET ") && pattern != "GET /" && pattern != "GET /assets/{name}" {
			missing[pattern] = true
		}
	}
	for _, page := range benchmarkedPages() {
		_, pattern := mux.Handler(httptest.NewRequest(http.MethodGet, page[1], nil))
		delete(missing, pattern)
	}
	if len(missing) > 0 {
		t.Errorf("benchmarkedPages lacks %v", slices.Sorted(maps.Keys(missing)))
	}
}

// BenchmarkPages times every page, from request to finished HTML. It reports the
// mean and the worst, which counts the first request.
func BenchmarkPages(b *testing.B) {
	if *storedJobs < 10_000 {
		b.Fatal("-jobs must be at least 10,000")
	}
	s := newSite(b, dashboard.Config{})
	s.load(*storedJobs)
	failures := s.get("/failures")
	for _, page := range append(benchmarkedPages(), [][2]string{
		{"jobs next page", s.get("/jobs").matches(nextPattern)[0]},
		{"jobs of a group", failures.link("/dead?error=")},
		{"confirm retry a group", failures.link("/jobs/retry?")},
		{"confirm run a group", failures.link("/jobs/run-now?")},
	}...) {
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
