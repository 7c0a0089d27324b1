package browser_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestBulkActions(t *testing.T) {
	t.Parallel()
	browser := chromium(t)
	for _, width := range []int{1280, 360} {
		for name, run := range map[string]func(*tab){"retrying": cancelRetryingJobs, "outage": retryThroughAnOutage} {
			t.Run(fmt.Sprint(name, " at ", width), func(t *testing.T) {
				b := openTab(t, browser)
				b.resize(width, 800)
				run(b)
			})
		}
	}
}

func cancelRetryingJobs(b *tab) {
	kind := worker.Kind[int]{Name: "charge", MaxAttempts: 10_000, Retry: retry.Constant(200 * time.Millisecond)}
	w := harness.NewWorker(b.t, testdb.Connect(b.t, testdb.URLOf(b.pool)), worker.Config{PollInterval: 50 * time.Millisecond, Logger: slog.New(slog.DiscardHandler)})
	worker.Handle(w, kind, func(_ context.Context, j worker.Job[int]) error {
		return fmt.Errorf("charge invoice %d: dial tcp: connection refused", j.ID)
	})
	_, err := kind.EnqueueMany(b.t.Context(), b.pool, make([]int, 30))
	b.must(err)
	harness.Run(b.t, w)
	// The queue is paused while they are counted, so that none is running just then.
	testdb.Await(b.t, b.pool, "SELECT min(attempt) >= 1 FROM fencepost.jobs")
	b.exec("INSERT INTO fencepost.pauses (queue, paused_until) VALUES ('default', 'infinity')")
	testdb.Await(b.t, b.pool, "SELECT bool_and(state = 'queued' AND run_at < now()) FROM fencepost.jobs")
	b.visit("/").sure(saying("“charge” is failing")).sure(saying("connection refused")).shown("failing")
	b.click("See errors").shown("failures").click("Cancel…").sure(saying("Cancel 30 queued jobs?")).shown("cancel")

	most := testdb.Value[int](b.t, b.pool, "SELECT max(attempt) FROM fencepost.jobs")
	b.exec("DELETE FROM fencepost.pauses")
	late := harness.Enqueue(b.t, b.pool, kind, 0).ID
	testdb.Await(b.t, b.pool, "SELECT min(attempt) > $1 FROM fencepost.jobs", most)
	b.click("Cancel 30 queued jobs").sure(saying("Cancelled 30 jobs.")).shown("cancelled")
	b.holds(fmt.Sprintf("SELECT bool_and((state = 'cancelled') = (id <> %d)) FROM fencepost.jobs", late))
}

func retryThroughAnOutage(b *tab) {
	proxy, err := faultproxy.Start(testdb.URLOf(b.pool))
	b.must(err)
	handler, err := dashboard.New(testdb.Connect(b.t, proxy.URL()), dashboard.Config{Authorize: dashboard.Loopback(), Logger: slog.New(slog.DiscardHandler)})
	b.must(err)
	b.t.Cleanup(proxy.Close)
	b.server = httptest.NewServer(http.StripPrefix("/ops", handler))
	b.t.Cleanup(b.server.Close)
	b.exec("INSERT INTO fencepost.jobs (kind, state, finished_at) SELECT 'mail', 'dead', now() FROM generate_series(1, 5010)")

	// The first batch commits unseen, and then nothing answers at the database's address.
	b.visit("/dead").click("Retry all")
	proxy.LoseReply(faultproxy.Commits(harness.Query("AdminRequeue")))
	b.click("Retry 5,010 dead jobs").sure(saying("Stopped after 0 of 5,010")).shown("outage")
	testdb.Await(b.t, b.pool, "SELECT count(*) = 500 FROM fencepost.jobs WHERE state = 'queued'")
	down, err := faultproxy.Start(testdb.URLOf(b.pool))
	b.must(err)
	down.Close()
	b.must(proxy.Retarget(down.URL()))
	proxy.Reset()
	b.click("Go on").sure(saying("Stopped after 0 of 5,010"))

	b.must(proxy.Retarget(testdb.URLOf(b.pool)))
	b.click("Go on") // the progress page then asks for the second round by itself
	b.page.MustElement("#notice")
	b.sure(saying("Queued 5,010 jobs")).sure(saying("includes 500"))
	b.holds("SELECT bool_and(state = 'queued' AND jsonb_array_length(history) = 1) FROM fencepost.jobs")
	for _, complaint := range slices.DeleteFunc(b.takeComplaints(), func(c string) bool { return strings.Contains(c, "status of 503") }) {
		b.complain(complaint)
	}
}
