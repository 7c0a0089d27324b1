package dashboard_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestEmptyPagesSayWhatComesNext(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.get("/").is(http.StatusOK).shows("Nothing is stuck", "No queues yet", "No worker is running")
	s.get("/jobs").is(http.StatusOK).shows("No jobs yet")
	s.get("/jobs?kind=charge").is(http.StatusOK).shows("No job matches")
	s.get("/dead").is(http.StatusOK).shows("No dead jobs").omits("Retry all")
	s.get("/doubts").is(http.StatusOK).shows("No call is in doubt")
	s.get("/ledger").is(http.StatusOK).shows("The ledger is empty")
}

func TestOverviewSaysWhatIsStuck(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	s.exec(`INSERT INTO fencepost.jobs (kind, queue, run_at) VALUES ('export', 'reports', now()), ('charge', 'billing', now() - interval '3 hours');
		UPDATE fencepost.workers SET stuck = 2`)
	s.get("/").is(http.StatusOK).omits("Nothing is stuck").omits("estimate").shows(
		"1 call is in doubt", "No live worker handles “export” in “reports”", "A job in “billing” has been due for 3h", "“mail” is paused",
		"2 handlers have ignored", "2 jobs are dead",
		"Due 3 Oldest wait 3h Running 1 Retrying 0 Scheduled 0 Waiting 0 In doubt 1 Dead 2", "1,234 in the last hour", "7 in the last hour",
		"billing behind 1 3h 1 0 0 0 2 1,200 7 Pause", "mail paused", "34 0 Resume", "reports needs a worker", "worker-b 2 stuck", "1 of 8")
	s.exec("DELETE FROM fencepost.workers")
	s.get("/").shows("1 job is marked as running, but no worker is live")
}

func TestLargeCountsAreLabelledAsEstimates(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.exec("INSERT INTO fencepost.jobs (kind) SELECT 'export' FROM generate_series(1, 21000)")
	s.get("/").shows("An estimated", "Due ~an estimated", "A count with ~ is an estimate")
	s.get("/jobs?kind=rare").shows("None so far", "Next page").omits("No job matches")
	s.get("/jobs/cancel?state=queued").shows("Cancel 20,000 queued jobs?", "More jobs may match", "Count them all")
	s.get("/jobs/cancel?state=queued&all=1").shows("Cancel 21,000 queued jobs?").omits("More jobs")
}

func TestTimelineSaysWhichAttemptCharged(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	s.get("/jobs/1").is(http.StatusOK).shows("Enqueued", "Attempt 1 lost its lease", "Token 1 · worker-a", "the lease expired",
		"Attempt 2 completed", "Token 2 · worker-b", "done charge in invoice:1", "ch_1").omits("wrote to the ledger")
	s.get("/search?q=invoice:1").shows("invoice:1 · charge scope done job 1, attempt 2, token 2")

	// Another job's token 1 is not this job's token 1.
	s.exec("UPDATE fencepost.side_effects SET parked_jobs = '{2,3}' WHERE job_id = 2")
	s.get("/jobs/3").shows("The call charge is in doubt", "no such customer", "This job waits on a call made by job 2", "invoice:2")
}

func TestSearchesForgiveWhatPeopleType(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	s.exec(`INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state)
		SELECT 9, 1, 1, unnest('{" padded ",bare,order:ord_7,order:2,fencepost.job:3}'::text[]), 'k', 'once', 'done'`)
	search := func(text string) reply { return s.get("/search?q=" + url.QueryEscape(text)) }
	search(" 3\n").shows("#3 job id", "no such customer").omits("fencepost.job:3")
	search("\ufeffidem-2\u00a0").shows("invoice:2 · charge idempotency key in doubt")
	search("  Invoice 2 ").shows("invoice:2", "args.invoice: 2").omits("invoice:1").omits("order:2")
	search("ord_7").shows("order:ord_7 · k")
	search("#2").is(http.StatusOK).shows("invoice:2", "order:2", "#2 job id")
	search("404").shows("Nothing matches", "looked through everything: 5 jobs")
	search("").is(http.StatusOK).omits("Nothing matches")
	s.get("/ledger?scope=ord_7").shows("These end with it: order:ord_7")
	s.get("/ledger?scope=+invoice:&key=charge+&state=Done").shows("invoice:1").omits("invoice:2")
	s.get("/ledger?scope=order:ord").shows("None of these has exactly the scope", "order:ord_7")
	s.get("/ledger?scope=invoice:1").omits("None of these")
	s.get("/jobs?kind=receipt%C2%A0").shows("#4")
	s.get("/ledger?scope=+padded+").shows("padded · k")
	s.get("/jobs?state=+DEAD&kind=charge+&queue=%09billing").shows("#3", "#2").omits("#1")
}

func TestBadInputIsExplainedAndKept(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	long := strings.Repeat("k", 200)
	got := s.get("/jobs?queue=billing&kind="+long).is(http.StatusBadRequest).shows("Kind", "must be 1 to 128 bytes")
	if !strings.Contains(got.body, `value="`+long+`"`) || !strings.Contains(got.body, `value="billing"`) {
		t.Error("the filter lost what was typed")
	}
	s.get("/jobs?state=asleep").is(http.StatusBadRequest).shows("must be queued, running")
	s.get("/jobs?after=%21").is(http.StatusBadRequest).shows("Cursor")
	s.get("/ledger?scope=a%00b").is(http.StatusBadRequest).shows("NUL")
	s.get("/ledger?key=%ff").is(http.StatusBadRequest).shows("UTF-8")
	s.get("/ledger/entry").is(http.StatusBadRequest).shows("Scope is empty")
	s.get("/ledger/entry?scope=a&key=b").is(http.StatusNotFound).shows("The ledger has no key")
	s.get("/search?q=%00").is(http.StatusBadRequest).shows("NUL")
	s.get("/jobs/404").is(http.StatusNotFound).shows("There is no job 404")
	s.get("/jobs/99999999999999999999").is(http.StatusNotFound).shows("not a job ID")
	s.get("/nowhere").is(http.StatusNotFound).shows("no page")
	s.get("/assets/layout.html").is(http.StatusNotFound)
	s.get("/?done=Call+this+number&refused=1").is(http.StatusOK).omits("Call this").omits("left out")
	s.post("/jobs", nil).is(http.StatusMethodNotAllowed)
}

func TestPagingKeepsTheFilterAndShowsEachJobOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{Prefix: "/ops"})
	s.exec("INSERT INTO fencepost.jobs (kind) SELECT CASE WHEN i % 2 = 0 THEN 'a&b' ELSE 'other' END FROM generate_series(1, 240) i")
	var got, want []string
	for id := 240; id > 0; id -= 2 {
		want = append(want, fmt.Sprint(id))
	}
	jobLink := regexp.MustCompile(`href="/ops/jobs/(\d+)"`)
	for next := []string{"/ops/jobs?kind=a%26b"}; len(next) > 0 && len(got) <= len(want); {
		page := s.get(next[0]).is(http.StatusOK)
		got, next = append(got, page.matches(jobLink)...), page.matches(nextPattern)
	}
	if !slices.Equal(got, want) {
		t.Errorf("the pages list %v", got)
	}
}

func TestLargeNumbersKeepEveryDigit(t *testing.T) {
	t.Parallel()
	const n = "9007199254740993"
	s := newSite(t, dashboard.Config{}).seed()
	s.exec(`INSERT INTO fencepost.jobs (id, fencing_token, kind, args) VALUES (` + n + `, ` + n + `, 'big', '{"n": ` + n + `}')`)
	s.get("/jobs").shows("#"+n, `{"n": `+n+`}`)
	s.get("/search?q="+n).shows("#"+n, "job id; args.n: "+n)
	s.get("/jobs/"+n).shows("#"+n, `"n": `+n, "Fencing token"+n)
	s.get(happened).submit("result", `{"n":`+n+`}`).follow().shows(`"n": ` + n)
}

func TestJobTextIsOnlyEverText(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	paths := sample.SeedHostile(t, s.pool)
	for _, path := range paths {
		got := s.get(path).is(http.StatusOK).shows(`<script>window.ran=1</script>[U+202E][U+2066]`)
		if strings.Contains(got.body, "<script>") || strings.Contains(got.body, "<img src=x") || strings.ContainsAny(got.body, "\u202e\u2066\x1b\r") {
			t.Errorf("%.60s lets job text through:\n%s", path, got.body)
		}
	}
	// A key with a line break still names its own row.
	again := s.get(paths[len(paths)-1]).submit("result", sample.Hostile, "note", sample.Hostile).is(http.StatusBadRequest)
	if strings.Contains(again.body, "<script>") {
		t.Error("the form lets typed text through")
	}
	again.submit("result", "null").follow().shows("1 job can go on")
}

func TestABlockedQueryEndsAtTheTimeLimit(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{Logger: slog.New(slog.DiscardHandler)})
	dashboard.SetPageTimeout(s.handler, 50*time.Millisecond)
	tx, err := s.pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer tx.Rollback(t.Context())
	testdb.Exec(t, tx, "LOCK fencepost.jobs")
	answer := make(chan reply, 1)
	go func() { answer <- s.get("/jobs") }()
	testdb.Receive(t, answer).is(http.StatusServiceUnavailable).shows("took too long")
}

func TestDatabaseErrorsGoToTheLog(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	s := mount(t, testdb.Empty(t), dashboard.Config{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	s.get("/").is(http.StatusServiceUnavailable).shows("schema is missing", "migrat")
	s.pool.Close()
	s.get("/").is(http.StatusServiceUnavailable).shows("log has the cause").omits("closed pool")
	s.post("/jobs/1/retry", url.Values{"note": {"asked by support"}}).shows("may have taken effect", "asked by support")
	if !strings.Contains(log.String(), "closed pool") {
		t.Errorf("the log holds %s", &log)
	}
}
