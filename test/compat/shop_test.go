package main

import (
	"net/http"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
)

// order returns the job that has the name as its tag.
func (r restored) order(s shop, name string) admin.Job {
	r.Helper()
	found, err := admin.ListJobs(r.Context(), s.pool, admin.JobFilter{Kind: s.order.Name, Tag: s.of(name)}, admin.Paging{})
	if r.must(err); len(found.Items) == 0 {
		r.Fatalf("no order has the tag %s", s.of(name))
	}
	return found.Items[len(found.Items)-1] // the oldest, since children inherit tags
}

// repeatCalls does again what the shop did outside its workflows, and what can no longer be done.
func (r restored) repeatCalls(s shop) {
	ctx := r.Context()
	for key, want := range map[string]string{"answered": `201 post answered, replayed: "true"`, "failed": `200 post failed, replayed: ""`} {
		got, err := s.post(ctx, key, http.StatusOK)
		r.must(err)
		harness.WantEqual(r, "the response", got, want)
	}
	script := ledger.With(ctx, s.pool)
	got, err := s.charge(script, "script")
	r.must(err)
	harness.WantEqual(r, "the replay", got, "charge script")
	_, err = s.step(script, "charge", "script", ledger.Scope(s.of("script")), ledger.Fingerprint("other"))
	harness.WantIs(r, err, ledger.ErrMismatch)
	_, err = s.charge(script, "erased")
	harness.WantIs(r, err, ledger.ErrErased)
	_, err = s.charge(script, "doomed")
	harness.WantIs(r, err, ledger.ErrUndone)
	harness.WantIs(r, admin.Retry(ctx, s.pool, r.order(s, "doomed").ID, ""), admin.ErrWrongState)

	_, err = s.meter.EnqueueMany(ctx, s.pool, []string{"second use", "third use"})
	r.must(err)
	schedule, err := admin.GetSchedule(ctx, s.pool, admin.ScheduleRef{Name: s.of("renewal")})
	r.must(err)
	harness.WantEqual(r, "the schedule is paused", !schedule.PausedAt.IsZero(), true)
	_, err = admin.RunSchedule(ctx, s.pool, schedule)
	r.must(err)
}

// finishShop ends every wait, and checks that each step was made once and that each workflow has its result.
func (r restored) finishShop(s shop) {
	ctx := r.Context()
	harness.WantEqual(r, "the progress", *r.order(s, "unpaid").Progress, admin.Progress{Done: 1, Total: 2, Message: "unpaid"})
	r.repeatCalls(s)
	for _, topic := range []string{"unpaid", "paid", "timed out"} {
		sent, err := s.paid.Send(ctx, s.pool, topic, "new money")
		r.must(err)
		harness.WantEqual(r, "duplicate and late", [2]bool{sent.Duplicate, sent.Late}, [2]bool{topic == "paid", topic == "timed out"})
	}
	w, err := s.worker(testdb.NewLogs(r).Logger())
	r.must(err)
	r.must(workertest.MakeDue(ctx, s.pool))
	r.must(w.Drain(ctx))
	r.want("0", `SELECT count(*) FROM fencepost.jobs WHERE queue = '`+s.name+`' AND finished_at IS NULL`)

	for name, want := range map[string]string{
		"completed": "charge completed", "unpaid": "new money", "paid": "money for paid", "paid early": "money for paid early", "timed out": "no payment",
		"parent": "completed: charge quick child, dead: out of stock, completed: charge sleeping child",
	} {
		got, err := worker.Await[string](ctx, s.pool, r.order(s, name).ID)
		r.must(err)
		harness.WantEqual(r, "the result of "+name, got, want)
	}
	r.want(`answered: post
child doomed: charge, notice, refund of charge child doomed
completed: charge
doomed: charge, notice, refund of charge doomed
erased: charge
failed: post
first use: count
paid: charge
paid early: charge
parent: charge
quick child: charge
renewal: notice
script: charge
second use: count
sleeping child: charge
sleeping doomed: charge, notice, refund of charge sleeping doomed
third use: count
timed out: charge
unpaid: charge`, `SELECT string_agg(name || ': ' || keys, E'\n' ORDER BY name COLLATE "C")
		FROM (SELECT name, string_agg(key, ', ' ORDER BY key) AS keys FROM steps WHERE shop = '`+s.name+`' GROUP BY name) made`)
}

func (r restored) finishShops() {
	shops, err := openShops(r.Context(), testdb.URLOf(r.pool))
	r.must(err)
	for _, s := range shops {
		r.Cleanup(s.pool.Close)
	}
	r.want("privacy privacy", `SELECT string_agg(operator, ' ') FROM fencepost.audit_log WHERE action = 'erase'`)
	for _, s := range shops {
		r.finishShop(s)
	}
}
