package dashboard_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/dashboard"
)

// fail stores n jobs that have failed once, each with its number in place of the message's %s.
func (s *site) fail(n int, state, message string) {
	s.exec(`INSERT INTO fencepost.jobs (kind, state, attempt, fencing_token, run_at, finished_at, history)
		SELECT 'charge', $2::text, 1, 1, now() + interval '1 hour', CASE $2::text WHEN 'dead' THEN now() END, jsonb_build_array(jsonb_build_object(
			'event', 'error', 'at', now(), 'token', 1, 'attempt', 1, 'owner', 'w', 'message', format($3::text, i)))
		FROM generate_series(1, $1::integer) i`, n, state, message)
}

func TestFailuresAreNamedGroupedAndActedOn(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.fail(30, "queued", "charge invoice %s: "+strings.Repeat("wrapped again: ", 30)+"connection refused")
	s.fail(2, "queued", "invoice %s: status 402")
	s.fail(4, "dead", "no customer cus_%s")
	s.exec(`INSERT INTO fencepost.jobs (kind, run_at) VALUES ('charge', now() + interval '30 days');
		INSERT INTO fencepost.schedules (name, spec, zone, catch_up, next_at, kind, queue, args, max_attempts, priority)
		VALUES ('nightly', '@daily', 'UTC', 0, now() - interval '14 hours', 'charge', 'default', '{}', 1, 0)`)
	groups := s.get("/").omits("Nothing is stuck").shows("No worker is live", "“charge” is failing: 32 jobs are being retried", "connection refused",
		"“nightly” is 14h overdue", "4 jobs are dead", "no customer", "Retrying 32 Scheduled 1").
		open("/failures?").shows("retrying 30", "connection refused", "retrying 2", "status 402", "dead 4")
	s.get("/jobs?state=scheduled").shows("#37").omits("#1 ")
	s.get("/jobs/cancel?state=queued").shows("Cancel 33 queued jobs?", "includes 1 job that is scheduled for later")
	s.get("/jobs/cancel?state=queued&kind=charge").shows("Cancel 33 queued jobs?", "includes 1 job that is scheduled for later")

	groups.open("/jobs/run-now?").shows("Run 30 queued jobs now?", "connection refused").submit().follow().shows("Made 30 jobs due")
	cancel := groups.open("/jobs/cancel?").shows("Cancel 30 queued jobs?")
	s.exec(`UPDATE fencepost.jobs SET attempt = 2, fencing_token = 2, started_at = now() WHERE id <= 30;
		UPDATE fencepost.jobs SET state = 'completed', finished_at = now() WHERE id = 1; DELETE FROM fencepost.jobs WHERE id = 2`)
	cancel.submit().follow().shows("Cancelled 28 jobs", "1 job was left out, because it had completed", "1 job was left out, because it had been pruned")
	s.holds("SELECT array_agg(id ORDER BY id) = '{31,32,37}' FROM fencepost.jobs WHERE state = 'queued'")
	s.holds("SELECT array_agg(action ORDER BY id) = '{run_now,cancel}' FROM fencepost.audit_log")
}

func TestAFormSentTwiceActsOnceAndSaysSo(t *testing.T) {
	t.Parallel()
	for path, want := range map[string]string{"/jobs/1/retry": "Queued 1 job", "/jobs/retry?state=dead": "Queued 3 jobs"} {
		s := newSite(t, dashboard.Config{})
		s.fail(3, "dead", "no %s")
		question := s.get(path)
		question.submit().follow().shows(want).omits("earlier click")
		s.exec("UPDATE fencepost.jobs SET state = 'dead', finished_at = now() WHERE id = 1")
		before := s.snapshot()
		question.submit().follow().shows(want, "earlier click")
		s.unchanged(before)
	}
}

func TestALargeBulkActionGoesOnInRounds(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.fail(5007, "dead", "no %s")
	progress := s.get("/jobs/retry?state=dead").shows("Retry 5,007 dead jobs?").submit("note", "fixed").is(http.StatusOK).shows("5,000 of 5,007")
	s.fail(1, "dead", "later %s")
	progress.submit().follow().shows("Queued 5,007 jobs")
	s.holds("SELECT bool_and((state = 'dead') = (id = 5008) AND (id = 5008 OR history -> -1 ->> 'message' = 'fixed')) FROM fencepost.jobs")
}

func TestACountThatStoppedEarlyOffersToGoOn(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.exec(`INSERT INTO fencepost.jobs (kind, state, finished_at, args) SELECT 'charge', 'dead', now(), jsonb_build_object('plan',
		CASE WHEN i = 1 THEN 'free' WHEN i IN (2, 10100) THEN 'pro' END) FROM generate_series(1, 10100) i`)
	s.get("/jobs/retry?state=dead&kind=charge").shows("Retry 10,100 dead jobs?").omits("More jobs may match")
	s.get("/jobs/retry?state=dead&search=pro").shows("Retry 1 dead job?", "More jobs may match").open("all=1").shows("Retry 2 dead jobs?")
	s.get("/jobs/retry?state=dead&search=free").shows("None matches so far", "Count them all").omits("Note").
		open("all=1").omits("More jobs may match").submit().follow().shows("Queued 1 job")
	s.holds("SELECT array_agg(id) = '{1}' FROM fencepost.jobs WHERE state = 'queued'")
}

func TestAPauseIsNotShortenedUnseen(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	s.get("/jobs/4").shows("The queue “mail” is paused until someone resumes it")
	s.get("/jobs").shows("due queue paused")
	stale := s.get("/queues/pause?queue=billing")
	stale.submit().follow()
	again := stale.submit("length", "15m").is(http.StatusConflict).shows("already paused until someone resumes it")
	s.holds("SELECT paused_until = 'infinity' FROM fencepost.pauses WHERE queue = 'billing'")
	if !strings.Contains(again.body, `value="15m" list`) {
		t.Error("the length was lost")
	}
	done := again.submit("length", "15m")
	done.follow().shows("The queue is paused")
	s.holds("SELECT paused_until < 'infinity' FROM fencepost.pauses WHERE queue = 'billing'")
	s.exec("UPDATE fencepost.pauses SET paused_until = now()")
	done.follow().omits("The queue is paused")
}

func TestMovingAJob(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	question := s.get("/jobs/4/move")
	if again := question.submit("when", "soon").is(http.StatusBadRequest); !strings.Contains(again.body, `value="soon"`) {
		t.Error("the time was lost")
	}
	question.submit("priority", "1001").is(http.StatusBadRequest).shows("from -1000 to 1000")
	question.submit("when", "2001-01-01 09:00 UTC").is(http.StatusBadRequest).shows("must be in the future")
	question.submit("when", "in 2h", "priority", "-5", "note", "after lunch").follow().shows("The job was moved", "scheduled", "after lunch")
	s.holds("SELECT priority = -5 AND run_at BETWEEN now() + interval '1 hour' AND now() + interval '2 hours' FROM fencepost.jobs WHERE id = 4")
	s.get("/jobs/3/move").is(http.StatusConflict)
}

func TestSearchListsEveryMatchAndGoesOn(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.exec(`INSERT INTO fencepost.jobs (kind, args, unique_key, tags) VALUES ('charge', '{"InvoiceID": 42}', NULL, NULL), ('charge', '{"InvoiceID": 420}', NULL, NULL),
			('mail', '{}', 'invoice-42', NULL), ('mail', '["$encrypted", {"v1": "42"}]', NULL, '{invoice:42}');
		INSERT INTO fencepost.jobs (kind) SELECT 'filler' FROM generate_series(1, 10000);
		INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, result) VALUES
			(1, 1, 1, 'invoice:42', 'charge', 'once', 'done', '{"id": "ch_9", "status": "declined"}'), (2, 1, 1, 'invoice:420', 'charge', 'once', 'done', '1'),
			(2, 1, 1, 'fencepost.job:2', 'book', 'once', 'done', '"ch_9"'), (0, 1, 1, 'fencepost.job:request:a:b', 'refund', 'once', 'done', '["ch_9"]')`)
	first := s.get("/search?q=Invoice:42").shows("invoice:42 · charge", "status: declined, id: ch_9", "#4 tag invoice:42", "not finished", "10,000 jobs").omits("420")
	first.open("/search?after").shows("#3 unique key invoice-42", "#1 args.InvoiceID: 42", "everything: 10,004 jobs", "Encrypted args").omits("420")
	s.get("/search?q=ch_9").shows("result.id: ch_9", "fencepost.job:2", "refund")
	s.get("/jobs?search=invoice+42&kind=charge&state=queued").shows("#1").omits("#2")
	s.get("/jobs/4").shows("Tag", "invoice:42").open("/jobs?tag=").shows("mail #4").omits("#3")
	s.get("/jobs/cancel?state=queued&tag=invoice:42").shows("Cancel 1 queued job?")
	s.get("/ledger?scope=invoice:42").omits("invoice:420").open("/ledger?match=prefix").shows("invoice:420")
}
