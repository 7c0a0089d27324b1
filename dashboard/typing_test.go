package dashboard_test

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/fencepost-go/fencepost/dashboard"
)

func TestAPausesLengthIsReadAsTheCLIReadsIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	const pause = "/queues/pause?queue=billing"
	for text, hours := range map[string]int{"2 Hours": 2, "1.5d": 36, "1w": 168} {
		s.exec("DELETE FROM fencepost.pauses")
		s.post(pause, url.Values{"length": {text}}).is(http.StatusSeeOther)
		s.holds("SELECT round(extract(epoch FROM paused_until - now()) / 3600) = $1 FROM fencepost.pauses", hours)
	}
	s.post(pause, url.Values{"length": {"6M"}}).is(http.StatusBadRequest).shows("months or minutes")
}

func TestAFieldWithTwoValuesIsRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	before := s.snapshot()
	s.post("/queues/pause?queue=billing&queue=reports", nil).is(http.StatusBadRequest).shows("“queue” was given twice")
	s.post("/queues/pause?queue=billing", url.Values{"length": {"", "1h"}}).is(http.StatusBadRequest).shows("“length” was given twice")
	s.get("/jobs/cancel?state=queued&kind=a&kind=b").is(http.StatusBadRequest).shows("“kind” was given twice")
	s.get("/jobs?kind=a&kind=a").is(http.StatusOK)
	s.unchanged(before)
}
