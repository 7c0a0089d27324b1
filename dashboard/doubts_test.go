package dashboard_test

import (
	"bytes"
	"mime/multipart"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
)

// as is the same dashboard, for an operator whom the application's authorizer names.
func (s *site) as(name string) *site {
	return mount(s.t, s.pool, dashboard.Config{Authorize: func(r *http.Request) dashboard.Access {
		dashboard.SetOperator(r, name)
		return dashboard.WriteAccess
	}})
}

func TestAnOldListOrFormCannotAnswerForANewTry(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	charges := sample.ChargeInDoubt(t, s.pool, 1)
	s.get("/").shows("1 job is dead", "stopped on a call in doubt").omits("Most often")
	list := s.as("day").get("/doubts")
	entry, form := list.open("/ledger/entry"), list.open("did_not_happen")
	if strings.Contains(entry.body, `tabindex="-1" data-live`) {
		t.Error("the call's page would update its links")
	}
	s.as("night").get("/doubts").open("did_not_happen").submit("note", "not in the log").follow()
	charges.Run()

	before := s.snapshot()
	for _, refused := range []reply{list.open("did_not_happen"), entry.open("did_not_happen"), form.submit("note", "nothing there")} {
		refused.is(http.StatusConflict).shows("has changed since", "Recorded by night", "not in the log", "Look again")
		if _, fields := refused.form(); strings.Contains(refused.body, "<button class") {
			t.Errorf("%s is ready to submit %v", refused.asked, fields)
		}
		refused.submit().is(http.StatusConflict)
	}
	s.unchanged(before)

	list.open("outcome=happened").shows("Report that the earlier try happened?", charges.Sent[0]).submit("result", `{"id": "ch_1"}`).follow().
		shows("May have happened twice", "day reported", "ch_1", "answer refused", "nothing there")
	s.get("/").shows("A call may have happened twice")
	s.get("/doubts").omits("It did not happen…")
	s.get("/ledger/resolve?outcome=did_not_happen&key=charge&scope=invoice:1").submit().is(http.StatusConflict).shows("reported to have happened")
	s.unchanged(before)
	clearing := s.as("day").get("/doubts").open("/ledger/clear")
	clearing.submit("note", "refunded").follow().omits("May have happened twice")
	clearing.submit("note", "refunded").follow().shows("The report is cleared")
	clearing.submit("note", "nothing to refund").is(http.StatusNotFound).shows("someone may have cleared it", "nothing to refund")
	s.get("/audit?operator=Day&scope=invoice:1").shows("clear report", "refunded", "late report: happened", "ch_1").omits("night")
}

func TestAnAnswerSentTwiceIsNoErrorOnceTheCallIsMadeAgain(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	sample.ChargeInDoubt(t, s.pool, 1)
	mine, theirs := s.as("day").get("/doubts").open("did_not_happen"), s.as("night").get("/doubts").open("did_not_happen")
	mine.submit().follow()
	s.exec(`UPDATE fencepost.side_effects SET state = 'done', result = '{"id": "ch_1"}', updated_at = now()`)
	before := s.snapshot()
	mine.submit().follow().shows("already recorded", "ch_1")
	theirs.submit().is(http.StatusConflict).shows("day answered")
	s.unchanged(before)
}

func TestAResultThatDoesNotFitIsQuestioned(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	sample.ChargeInDoubt(t, s.pool, 2)
	before := s.snapshot()
	form := s.get(happened).shows(`{"cents":"integer","id":"string"}`).omits("although")
	form.submit("result", "null").is(http.StatusBadRequest).shows("is null")
	again := form.submit("result", `{"charge_id": "ch_2"}`).is(http.StatusBadRequest).shows("would ignore", `{"charge_id": "ch_2"}`, "although it does not fit")
	s.unchanged(before)
	again.submit("result", "null", "accept", "yes").follow().shows("Recorded that the call happened")
}

func TestAnswerAndNextKeepsToTheFilter(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	sample.ChargeInDoubt(t, s.pool, 3)
	s.get("/jobs/2/cancel").submit().follow()
	s.get("/doubts").shows("invoice:1", "1 job waits", "invoice:2", "its job was cancelled", "invoice:3")
	s.get("/doubts?since=soon").is(http.StatusBadRequest).shows("not a time")
	s.get("/doubts?until=2001-01-01T09:00").shows("No call in doubt matches")
	s.get("/doubts?outlook=needs_answer&since=2001-01-01").omits("invoice:2").
		open("did_not_happen").submit("then", "next").follow().shows("Recorded", "The next call in doubt", "invoice:3").
		open("did_not_happen").submit("then", "next").follow().shows("Recorded", "No call in doubt matches")
}

func (s *site) upload(name, filename, content string) reply {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	if filename == "" {
		harness.Must(s.t, form.WriteField(name, content))
	} else {
		part, err := form.CreateFormFile(name, filename)
		harness.Must(s.t, err)
		_, _ = part.Write([]byte(content))
	}
	harness.Must(s.t, form.Close())
	r := httptest.NewRequest(http.MethodPost, "/doubts/load", &body)
	r.Header.Set("Content-Type", form.FormDataContentType())
	return s.do(r)
}

func TestASheetIsPreviewedAndThenLoaded(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).as("day")
	sample.ChargeInDoubt(t, s.pool, 3)
	sheet := sample.FillIn(t, s.get("/doubts").open("/doubts/export").is(http.StatusOK).body,
		[3]string{"happened", `{"id": "ch_1"}`}, [3]string{"did not happen"}, [3]string{"happened", "null", "<b>note"})
	before := s.snapshot()
	s.upload("sheet", "a.xlsx", "PK\x03\x04").is(http.StatusBadRequest).shows("save the file as CSV")
	s.upload("rows", "", "[").is(http.StatusBadRequest)
	_, form := s.upload("sheet", "a.csv", sheet).shows("Record 2 answers?", "1 row is refused", "<b>note", "is null", "1 call will be made again").form()
	mount(t, s.pool, dashboard.Config{ReadOnly: true}).upload("rows", "", form.Get("rows")).is(http.StatusForbidden)
	s.unchanged(before)

	s.exec("UPDATE fencepost.side_effects SET tries = 2, updated_at = now() WHERE job_id = 2")
	s.upload("rows", "", form.Get("rows")).shows("Recorded 1 answer", "invoice:2", "has changed since")
	s.get("/audit?text=ch_1").shows("resolve: happened", "day", "invoice:1")
}

func TestACancelShowsWhoAndWhen(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	s.exec("UPDATE fencepost.jobs SET created_at = '2001-01-01 08:00Z', started_at = '2001-01-01 09:00Z' WHERE id = 5")
	s.as("day").get("/jobs/5/cancel").submit("note", "(by night)").follow().
		shows("2001-01-01 09:00:00", "Cancelled by day", "(by night)").omits("Cancelled by day 2001")
	s.exec("DELETE FROM fencepost.jobs")
	s.get("/audit?job=%235").shows("cancel", "day", "job 5", "(by night)")
}

func TestAuthorizersNameTheOperator(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	users := dashboard.BasicAuthUsers(map[string]string{"day": "one", "night": "two"})
	proxy := dashboard.ProxyHeader("X-User", netip.MustParsePrefix("192.0.2.0/24"))
	for _, c := range []struct {
		authorize dashboard.Authorizer
		prepare   func(*http.Request)
		want      string
	}{
		{users, func(r *http.Request) { r.SetBasicAuth("night", "two") }, "night"},
		{users, func(r *http.Request) { r.SetBasicAuth("night", "one") }, ""},
		{proxy, func(r *http.Request) { r.Header.Set("X-User", "day@example.com") }, "day@example.com"},
		{proxy, func(r *http.Request) { r.Header.Set("X-User", "day"); r.RemoteAddr = "198.51.100.1:9" }, ""},
		{proxy, func(r *http.Request) { r.Header["X-User"] = []string{"day", "night"} }, ""},
		{proxy, func(*http.Request) {}, ""},
		{dashboard.AlreadyAuthorized(), func(r *http.Request) { *r = *r.WithContext(admin.WithOperator(r.Context(), "app")) }, "app"},
	} {
		s.exec("DELETE FROM fencepost.audit_log; DELETE FROM fencepost.pauses")
		action, form := s.get("/queues/pause?queue=mail").form()
		r := formRequest(action, with(form, "note", "deploy"))
		c.prepare(r)
		mount(t, s.pool, dashboard.Config{Authorize: c.authorize}).do(r)
		s.holds("SELECT coalesce(string_agg(operator, '') FILTER (WHERE note = 'deploy'), '') = $1 AND (count(*) = 0) = ($1 = '') FROM fencepost.audit_log", c.want)
	}
	if dashboard.ProxyHeader("X-User") != nil || dashboard.BasicAuthUsers(nil) != nil || dashboard.BasicAuthUsers(map[string]string{"day": ""}) != nil {
		t.Error("an authorizer that trusts too much was made")
	}
}

func with(form url.Values, name, value string) url.Values {
	form.Set(name, value)
	return form
}
