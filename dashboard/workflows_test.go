package dashboard_test

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func (r reply) linkTo(part string) string {
	r.t.Helper()
	links := r.links()
	i := slices.IndexFunc(links, func(link string) bool { return strings.Contains(link, part) })
	if i < 0 {
		r.t.Fatalf("%s has no link with %q: %q", r.asked, part, links)
	}
	return links[i]
}

func TestAWorkflowIsShownSignalledAndBroughtForward(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	w := sample.RunWorkflow(t, s.pool, worker.Config{})
	order, sleeper := fmt.Sprint("/jobs/", w.Order), fmt.Sprint("/jobs/", w.Sleeper)

	s.get("/").shows("Due 0", "Scheduled 0 Waiting 2")
	s.get("/jobs?state=queued").shows("#1 waiting", "Waiting for children: 1 unfinished", "Waiting for sleep")
	page := s.get(order).shows("#1 waiting", "children: 1 unfinished, 1 completed, 1 dead", "signal paid for "+sample.Topic, "until 2",
		`"box 1"`, "out of stock", "give back registered refund", "reserve", "2 of 5: packing").omits("Run now")
	if strings.Contains(page.body, "<b>7") {
		t.Error("the topic went into the page as markup")
	}
	s.get(s.get(page.linkTo("/children?group=pack")).shows("box 1").linkTo("state=dead")).shows("out of stock").omits("box 1")
	s.get("/jobs/99/children").is(http.StatusNotFound)

	form := s.get(page.linkTo("/signal")).shows("cannot be replaced", sample.Topic)
	form.submit("payload", "{oops").is(http.StatusBadRequest).shows("not JSON", "{oops")
	form.submit("payload", " 900\r\n").follow().shows("The signal was sent.")
	form.submit("payload", "900").follow().shows("already had this signal")
	form.submit("payload", "12345").is(http.StatusConflict).shows("not waiting for this signal", "12345")
	testdb.Await(t, s.pool, `SELECT state = 'queued' AND run_at > now() + interval '1 year' FROM fencepost.jobs WHERE id = $1`, w.Order)
	s.get(order).shows("Waiting, with no deadline").omits("Send…")

	stale := s.get(order + "/run-now")
	s.get(s.get(sleeper).shows("job 1, group pack").linkTo("/run-now")).shows("sleep ends early").submit().follow().shows("was made due", "Made due by an operator")
	testdb.Await(t, s.pool, `SELECT j.state = 'queued' FROM fencepost.jobs j JOIN fencepost.waits w ON w.job_id = j.id WHERE w.key = 'warranty'`)
	stale.submit().is(http.StatusBadRequest).shows("Nothing was changed")
	s.get(order + "/run-now").submit().follow()
	testdb.Await(t, s.pool, `SELECT state = 'completed' FROM fencepost.jobs WHERE id = $1`, w.Order)
	s.get(order).shows("Result900")
}

func TestWorkflowActionsNeedWriteAccessAndTheSameOrigin(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	w := sample.RunWorkflow(t, s.pool, worker.Config{})
	reader := mount(t, s.pool, dashboard.Config{Authorize: grant(dashboard.ReadAccess)})
	before := s.snapshot()
	for id, action := range map[int64]string{w.Order: "/signal", w.Sleeper: "/run-now"} {
		page := fmt.Sprint("/jobs/", id)
		if strings.Contains(reader.get(page).is(http.StatusOK).body, action) {
			t.Errorf("a reader is offered %s", action)
		}
		path, form := s.get(s.get(page).linkTo(action)).form()
		form.Set("payload", "900")
		reader.post(path, form).is(http.StatusForbidden)
		crossSite := formRequest(path, form)
		crossSite.Header.Set("Sec-Fetch-Site", "cross-site")
		s.do(crossSite).is(http.StatusForbidden)
	}
	s.post(fmt.Sprintf("/jobs/%d/signal?name=paid&topic=other", w.Order), url.Values{"payload": {"900"}}).is(http.StatusConflict)
	s.unchanged(before)
	s.holds(`SELECT NOT EXISTS (SELECT FROM fencepost.signals WHERE sent_at IS NOT NULL)`)
}

func TestAnUndoneJobIsNotRetriedAndSaysWhy(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	order := fmt.Sprint("/jobs/", sample.RunWorkflow(t, s.pool, worker.Config{}).Order)
	s.get(order + "/cancel").submit().follow()
	testdb.Await(t, s.pool, `SELECT ended FROM fencepost.undos`)
	s.get(order).omits("Retry…").shows("cannot be retried", "not awaited", "give back completed", "undone reserve")
	s.get("/jobs/retry?state=cancelled&kind=order").submit().follow().shows("1 job was left out, because its undos have begun").omits("unique key")
}
