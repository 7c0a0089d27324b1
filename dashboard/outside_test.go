package dashboard_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/request"
)

func TestEffectsWithoutAJobAreShownAndAnswered(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{})
	s.exec(`INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, idempotency_key, tries, first_try_at, request)
		VALUES (0, 0, 0, 'event:1', 'mail', 'external', 'unknown', 'idem-caller', 1, now(), NULL),
			(0, 2, 2, $1::text, 'refund', 'external', 'unknown', 'idem-request', 1, now(), $1::text)`, request.Scope("shop", "<b>order-7"))

	s.get("/ledger").shows("event:1", "a caller outside a job", "refund", "an HTTP request, attempt 2")
	doubts := s.get("/doubts").shows("waits for its caller", "a caller outside a job", "The caller stopped", "an HTTP request, attempt 2", "<b>order-7")
	var answers []string
	for _, link := range append(doubts.links(), "/doubts") {
		if !strings.HasPrefix(link, "/ledger") && link != "/doubts" {
			continue
		}
		page := s.get(link).is(http.StatusOK).omits("job 0").omits("token 0").omits("the job goes on").omits("The job calls")
		if strings.Contains(page.body, "/jobs/0") {
			t.Errorf("%s links to job 0", link)
		}
		if strings.HasPrefix(link, "/ledger/resolve") {
			answers = append(answers, link)
		}
	}
	if len(answers) != 4 {
		t.Fatalf("the answers on offer are %q", answers)
	}
	s.get(answers[0]).shows("outside a job").submit("result", "null").follow().shows("The caller gets the answer").omits("0 jobs")
	s.get(answers[3]).shows("outside a job").submit().follow().shows("The caller gets the answer", "<b>order-7")
	s.holds(`SELECT array_agg(state::text ORDER BY scope) = '{done,not_applied}' FROM fencepost.side_effects`)
}

func TestAJobThatWaitsOnACallersCallNamesTheCaller(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	s.exec(`UPDATE fencepost.side_effects SET job_id = 0, fencing_token = 0, attempt = 0 WHERE scope = 'invoice:2'`)
	s.get("/jobs/2").shows("waits on a call made by a caller outside a job")
	s.get(didNotHappen).submit().follow().shows("1 job can go on")
}
