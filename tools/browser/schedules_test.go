package browser_test

import "testing"

func TestTheSchedulesPageFitsAndActs(t *testing.T) {
	t.Parallel()
	b := openTab(t, chromium(t))
	b.exec(`INSERT INTO fencepost.runtime_schedules (name, spec, zone, catch_up, next_at, kind, queue, priority, max_attempts, args)
		SELECT name, '*/15 9-17 * * mon-fri', 'America/Los_Angeles', 0, now() + due, 'report', 'default', 0, 1, '{}'
		FROM (VALUES ('digest:customer:42', interval '3 hours'), ('digest:customer:7', '-14 hours'), (repeat('x', 128), '2 days')) s (name, due)`)
	b.resize(320, 700)
	b.visit("/schedules").click("Run now…").click("Enqueue a job now").sure(saying("The schedule enqueued this job"))
	b.visit("/schedules").tabTo("#schedule-name").write("customer:42").enter().click("Pause…").click("Pause the schedule").sure(saying("Resume…"))
	b.holds("SELECT paused_at IS NOT NULL AND last_job_id IS NOT NULL FROM fencepost.runtime_schedules WHERE name = 'digest:customer:42'")
	for _, width := range []int{320, 1000, 1280} {
		b.resize(width, 1100)
		b.visit("/schedules").shown("schedules", "1 schedule is overdue")
	}
}
