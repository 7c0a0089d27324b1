package dashboard_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/worker"
)

func (s *site) setSchedule(t *testing.T, name string) {
	harness.Must(t, worker.SetSchedule(t.Context(), s.pool, worker.Kind[int]{Name: "report"}, worker.Recurring{Name: name, Spec: "@yearly"}, 0))
}

func TestSchedulesAreFoundRunAndPaused(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.get("/schedules").shows("No schedules yet")
	const odd = `<b>a&b="c"/é`
	s.setSchedule(t, odd)
	for n := range 60 {
		s.setSchedule(t, fmt.Sprint("customer:", n))
	}
	first := s.get("/schedules").shows(odd, "@yearly", "None yet").omits("customer:9").omits("is overdue")
	if strings.Contains(first.body, "<b>a") {
		t.Error("the name went into the page as markup")
	}
	s.get(first.linkTo("after=")).shows("customer:9")
	s.get("/schedules?q=+Customer:42").shows("customer:42").omits("customer:41")
	s.get("/schedules?source=declared").shows("No schedule matches")
	s.get("/schedules?source=other").is(http.StatusBadRequest).shows("must be declared or runtime")
	s.get("/schedules/pause?name=gone").is(http.StatusNotFound)

	run := s.get(first.linkTo("/schedules/run-now")).shows(odd, "one extra job")
	run.submit().follow().shows("The schedule enqueued this job", "report #1")
	run.submit().follow().shows("no second job", "due job 1")
	s.post(first.linkTo("/schedules/run-now"), nil).is(http.StatusBadRequest)
	s.holds("SELECT count(*) = 1 FROM fencepost.jobs")

	paused := s.get(first.linkTo("/schedules/pause")).submit().follow().shows("Paused the schedule", odd).omits("Pause…")
	s.get(paused.linkTo("/schedules/resume")).submit().follow().shows("Resumed the schedule", "Pause…")

	s.exec("UPDATE fencepost.runtime_schedules SET next_at = now() - interval '14 hours' WHERE name = 'customer:9'")
	s.get(s.get("/schedules").shows("1 schedule is overdue", "customer:9").linkTo("state=overdue")).shows("customer:9").omits("customer:1")
}

func TestScheduleActionsNeedWriteAccessAndTheSameOrigin(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.setSchedule(t, "active")
	s.setSchedule(t, "paused")
	harness.Must(t, worker.PauseSchedule(t.Context(), s.pool, "paused"))
	reader := mount(t, s.pool, dashboard.Config{Authorize: grant(dashboard.ReadAccess)})
	for _, action := range []string{"/schedules/run-now", "/schedules/pause", "/schedules/resume"} {
		if strings.Contains(reader.get("/schedules").shows("active").body, action) {
			t.Errorf("a reader is offered %s", action)
		}
		path, form := s.get(s.get("/schedules").linkTo(action)).form()
		reader.post(path, form).is(http.StatusForbidden)
		crossSite := formRequest(path, form)
		crossSite.Header.Set("Sec-Fetch-Site", "cross-site")
		s.do(crossSite).is(http.StatusForbidden)
	}
	s.holds("SELECT bool_and((name = 'paused') = (paused_at IS NOT NULL) AND ran_at IS NULL) FROM fencepost.runtime_schedules")
}
