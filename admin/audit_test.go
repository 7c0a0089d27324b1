package admin_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// audited returns the entries that match, oldest first, each as its action, operator and note.
func audited(t *testing.T, db admin.DB, filter admin.AuditFilter) string {
	t.Helper()
	var words []string
	for _, e := range slices.Backward(try(admin.ListAudit(t.Context(), db, filter, admin.Paging{})).must(t).Items) {
		words = append(words, strings.Join(strings.Fields(e.Action+" "+e.Operator+" "+e.Note), " "))
	}
	return strings.Join(words, "; ")
}

func TestTheAuditLogOutlivesTheJobAndIsSearchable(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	day, night := admin.WithOperator(t.Context(), " day "), admin.WithOperator(t.Context(), "night")
	id, other := enqueue(t, pool, task, 1, worker.Delay(time.Hour)), enqueueDead(t, pool)
	harness.Must(t, admin.RunNow(day, pool, id, "urgent"))
	harness.Must(t, admin.Cancel(night, pool, id, "(by day)"))
	if last := job(t, pool, id).History[1]; last.Operator != "night" || last.Message != "(by day)" {
		t.Errorf("the history has %+v", last)
	}
	if err := admin.Cancel(night, pool, id, "again"); !errors.Is(err, admin.ErrWrongState) {
		t.Fatal(err)
	}
	try(admin.RetryJobs(day, pool, try(admin.SelectJobs(day, pool, admin.JobFilter{State: "dead"}, 0)).must(t), "Outage")).must(t)
	harness.Must(t, admin.Pause(admin.WithNote(night, "deploy"), pool, "mail", time.Time{}))
	try(admin.Resume(t.Context(), pool, "mail")).must(t)
	try(admin.Resume(t.Context(), pool, "mail")).must(t)
	try(admin.SendSignal(day, pool, admin.Signal{Name: "paid", Topic: "invoice:42", Payload: json.RawMessage(`"ch_9"`)}, 0)).must(t)
	testdb.Exec(t, pool, "DELETE FROM fencepost.jobs")

	for filter, want := range map[admin.AuditFilter]string{
		{}:                                  "run_now day urgent; cancel night (by day); retry day Outage; pause night deploy; resume; signal day",
		{JobID: id}:                         "run_now day urgent; cancel night (by day)",
		{JobID: other}:                      "retry day Outage",
		{Operator: "Night"}:                 "cancel night (by day); pause night deploy",
		{Action: "Run now"}:                 "run_now day urgent",
		{Search: "outage"}:                  "retry day Outage",
		{Search: "CH_9"}:                    "signal day",
		{Scope: "invoice:42"}:               "signal day",
		{Scope: "invoice:4"}:                "",
		{Since: time.Now().Add(time.Hour)}:  "",
		{Until: time.Now().Add(-time.Hour)}: "",
	} {
		if got := audited(t, pool, filter); got != want {
			t.Errorf("%+v: got %q, want %q", filter, got, want)
		}
	}
}

func TestAnAuditEntrySharesItsActionsTransaction(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	id := enqueue(t, pool, task, 1)
	tx := try(pool.Begin(ctx)).must(t)
	defer tx.Rollback(ctx)
	harness.Must(t, admin.Cancel(admin.WithOperator(ctx, "day"), tx, id, ""))
	harness.Must(t, admin.Retry(ctx, tx, id, ""))
	if history := job(t, tx, id).History; history[0].Operator != "day" || history[1].Operator != "" {
		t.Errorf("the name must cover one action only: %+v", history)
	}
	harness.Must(t, tx.Rollback(ctx))
	if err := admin.Cancel(admin.WithOperator(ctx, "a\nb"), pool, id, ""); !errors.Is(err, admin.ErrInvalid) {
		t.Errorf("a name with a line break: %v", err)
	}
	testdb.Want(t, pool, "0", "SELECT count(*)::text FROM fencepost.audit_log")
}

func TestASearchOfTheAuditLogStopsAndGoesOn(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `INSERT INTO fencepost.audit_log (action, operator, target, note)
		SELECT 'cancel', '', '', CASE i WHEN 1 THEN 'needle' END FROM generate_series(1, 10100) i`)
	first := try(admin.ListAudit(t.Context(), pool, admin.AuditFilter{Search: "needle"}, admin.Paging{})).must(t)
	second := try(admin.ListAudit(t.Context(), pool, admin.AuditFilter{Search: "needle"}, admin.Paging{Cursor: first.Next})).must(t)
	if got := fmt.Sprint(len(first.Items), len(second.Items), second.Next == ""); got != "0 1 true" {
		t.Errorf("got %s", got)
	}
}
