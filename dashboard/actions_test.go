package dashboard_test

import (
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/dashboard"
)

func TestRetryAndCancelOneJob(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	retry := s.get("/jobs/3/retry").shows("Retry job 3?", "runs again now").omits("has a call in doubt")
	retry.submit("note", " customer restored ").follow().shows("Queued 1 job", "queued", "Queued again", "customer restored")
	s.holds("SELECT state = 'queued' FROM fencepost.jobs WHERE id = 3")
	retry.submit("note", "second click").is(http.StatusConflict).shows("Job 3 is queued", "second click")
	s.get("/jobs/2/retry").shows("has a call in doubt")

	s.get("/jobs/5/cancel").shows("may still take effect").submit().follow().shows("Cancelled 1 job", "was cancelled by an operator")
	s.holds("SELECT state = 'cancelled' FROM fencepost.jobs WHERE id = 5")
	s.get("/jobs/1/cancel").is(http.StatusConflict).shows("Job 1 is completed")
}

func TestBulkActionsTakeOnlyWhatTheyCounted(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	const die = "INSERT INTO fencepost.jobs (kind, state, finished_at, unique_key) VALUES ($1, 'dead', now(), nullif($2, ''))"
	for _, job := range [][2]string{{"mail", ""}, {"mail", "twin"}, {"mail", "twin"}, {"other", ""}} {
		s.exec(die, job[0], job[1])
	}
	question := s.get("/jobs/retry?state=dead&kind=mail").shows("Retry 3 dead jobs?")
	s.exec(die, "mail", "")
	s.post("/jobs/retry?state=dead&kind=mail", nil).is(http.StatusBadRequest).shows("Retry 4 dead jobs?", "Nothing was changed")
	question.submit().follow().shows("Queued 2 jobs", "1 job was left out")
	s.holds("SELECT array_agg(id ORDER BY id) = '{1,2}' FROM fencepost.jobs WHERE state = 'queued'")

	s.get("/jobs/cancel?state=queued").shows("Cancel 2 queued jobs?").submit().follow().shows("Cancelled 2 jobs")
	s.holds("SELECT array_agg(id ORDER BY id) = '{1,2}' FROM fencepost.jobs WHERE state = 'cancelled'")
	s.get("/jobs/cancel?state=queued").is(http.StatusConflict).shows("nothing to do")
	s.get("/jobs/cancel").is(http.StatusBadRequest)
	s.get("/jobs/retry?state=completed").is(http.StatusBadRequest)
}

func TestPauseAndResume(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	question := s.get("/queues/pause?queue=billing").shows("Pause the queue “billing”?", "Running1 job")
	question.submit("length", "soon").is(http.StatusBadRequest).shows(`"soon" must be a time`)
	question.submit("length", "1h").follow().shows("The queue is paused", "“billing” is paused", "UTC")
	s.holds("SELECT paused_until - paused_at BETWEEN '55 min' AND '60 min' FROM fencepost.pauses WHERE queue = 'billing'")
	question.submit("length", "").follow()
	s.holds("SELECT paused_until = 'infinity' FROM fencepost.pauses WHERE queue = 'billing'")
	s.get("/queues/resume?queue=mail").shows("Due1 job").submit().follow().omits("“mail” is paused")
	s.holds("SELECT array_agg(queue::text) = '{billing}' FROM fencepost.pauses")
	s.get("/queues/resume?queue=billing%E2%80%8B").shows("billing[U+200B]").submit().follow().shows("“billing” is paused")
	s.get("/queues/pause").is(http.StatusBadRequest)
}

func TestAnsweringThatACallHappened(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	s.get("/doubts").shows("invoice:2 · charge", "1 job waits", "idem-2", "connection reset", "It happened", "It did not happen").omits("invoice:1")
	again := s.get(happened).shows("never made again", "cannot be undone").
		submit("result", `{"id": ch_2}`, "note", "seen at the provider").is(http.StatusBadRequest).shows("not JSON", `{"id": ch_2}`)
	if !strings.Contains(again.body, `value="seen at the provider"`) {
		t.Error("the note was lost")
	}
	again.submit("result", "\r\n"+`{"id": "ch_2"}`+"\r\n").follow().shows("Recorded that the call happened", "done", "ch_2", "It happened")
	s.holds("SELECT e.state = 'done' AND e.result->>'id' = 'ch_2' AND j.state = 'queued' FROM fencepost.side_effects e, fencepost.jobs j WHERE j.id = 2 AND e.job_id = 2")

	before := s.snapshot()
	again.submit("result", `{"id": "ch_2"}`).follow().shows("nothing changed")
	again.submit("result", `{"id": "ch_3"}`).is(http.StatusConflict).shows("another result", "ch_3")
	s.get(didNotHappen).is(http.StatusConflict).shows("not in doubt")
	s.unchanged(before)
}

func TestAnsweringThatACallDidNotHappen(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	s.get(didNotHappen).shows("new idempotency key", "charged twice").submit().follow().shows("1 job can go on", "did not happen")
	s.holds("SELECT state = 'not_applied' AND idempotency_key <> 'idem-2' FROM fencepost.side_effects WHERE job_id = 2")
	s.get("/jobs/2").shows("A call in doubt was answered", "Next attempt due")
	s.get("/doubts").shows("No call is in doubt")
}

func TestAnAnswerIsAboutTheTryThatWasShown(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	question := s.get(didNotHappen)
	s.exec("UPDATE fencepost.side_effects SET tries = 2, updated_at = now() WHERE job_id = 2")
	before := s.snapshot()
	question.submit().is(http.StatusConflict).shows("has changed since")
	question.submit("seen", "0001-01-01T00:00:00Z").is(http.StatusBadRequest)
	s.post(didNotHappen, nil).is(http.StatusBadRequest).shows("Nothing was changed")
	s.unchanged(before)
}

func TestOnlyAnswersThatCanBeTrueAreOffered(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	s.get("/ledger/resolve?outcome=maybe&" + doubtful).is(http.StatusBadRequest)
	s.exec("UPDATE fencepost.side_effects SET state = 'done' WHERE job_id = 2")
	s.get("/doubts").shows("went through", "It happened").omits("It did not happen")
	s.get(didNotHappen).is(http.StatusConflict).shows("known to have happened")
	s.exec("UPDATE fencepost.side_effects SET state = 'calling', job_id = 5, lease_token = 7 WHERE job_id = 2")
	s.get("/ledger/entry?" + doubtful).shows("being made now").omits("It happened")
	s.get(happened).is(http.StatusConflict).shows("being made now, by job 5")
}

func TestActionsAreSignedAndLoggedWithoutSecrets(t *testing.T) {
	t.Parallel()
	var log strings.Builder
	open := newSite(t, dashboard.Config{}).seed()
	s := mount(t, open.pool, dashboard.Config{Authorize: dashboard.BasicAuth("ops", "secret-password"), Logger: slog.New(slog.NewTextHandler(&log, nil))})
	action, form := open.get(happened).form()
	r := formRequest(action, url.Values{"seen": form["seen"], "result": {`"secret-result"`}, "note": {"secret-note"}})
	r.SetBasicAuth("ops", "secret-password")
	s.do(r).is(http.StatusSeeOther)
	open.get("/ledger/entry?"+doubtful).shows("Recorded by ops", "secret-note")
	if got := log.String(); !strings.Contains(got, "dashboard_action") || !strings.Contains(got, "user=ops") || strings.Contains(got, "secret") {
		t.Errorf("the log holds %s", got)
	}
}
