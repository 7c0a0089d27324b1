package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/encryption"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

func about(e admin.Effect, a admin.Answer, note string) admin.Answer {
	a.IfUpdatedAt, a.Note = e.UpdatedAt, note
	return a
}

func TestAStaleAnswerIsRefusedAndKept(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	day, night := admin.WithOperator(t.Context(), "day"), admin.WithOperator(t.Context(), "night")
	enqueue(t, pool, task, 0)
	first := park(t, pool)
	for range 2 {
		try(admin.Resolve(night, pool, scope, key, about(first, didNotHappen, "not in the log"))).must(t)
		try(admin.Resolve(day, pool, scope, key, about(first, didNotHappen, "support agrees"))).must(t)
	}
	second := park(t, pool)
	err := try(admin.Resolve(day, pool, scope, key, about(first, didNotHappen, "still nothing"))).err
	harness.WantIs(t, err, admin.ErrStale)
	if !strings.Contains(err.Error(), `night answered "did not happen"`) {
		t.Errorf("the refusal is %v", err)
	}
	harness.WantEqual(t, "key", try(admin.GetEffect(day, pool, scope, key)).must(t).IdempotencyKey, second.IdempotencyKey)
	harness.WantEqual(t, "log", audited(t, pool, admin.AuditFilter{Scope: scope}),
		"resolve night not in the log; answer_agreed day support agrees; answer_refused day still nothing")
}

func TestALateReportIsRaisedUntilItIsCleared(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	enqueue(t, pool, task, 0)
	first := park(t, pool)
	try(admin.Resolve(ctx, pool, scope, key, didNotHappen)).must(t)
	park(t, pool)
	webhook := func() {
		harness.WantIs(t, try(admin.ResolveByIdempotencyKey(ctx, pool, first.IdempotencyKey, happened("1"))).err, admin.ErrLateReport)
	}
	webhook()
	webhook()
	harness.WantIs(t, try(admin.Resolve(ctx, pool, scope, key, didNotHappen)).err, admin.ErrAlreadyDone)

	// An equal result from the second try is a second effect all the same.
	harness.WantEqual(t, "marked", try(admin.Resolve(ctx, pool, scope, key, happened("1"))).must(t).Effect.MayBeTwice, true)
	harness.WantIs(t, try(admin.Resolve(ctx, pool, scope, key, about(first, happened("1"), "on the statement"))).err, admin.ErrLateReport)

	testdb.Exec(t, pool, "DELETE FROM fencepost.jobs")
	reports := try(admin.ListAudit(ctx, pool, admin.AuditFilter{Uncleared: true}, admin.Paging{})).must(t).Items
	harness.WantEqual(t, "reports", len(reports), 2)
	for _, r := range reports {
		finding(t, pool, "late_reports", admin.SeverityWarning, fmt.Sprint("effects clear ", r.ID))
		harness.WantEqual(t, "report", r.IdempotencyKey+" "+string(r.Result), first.IdempotencyKey+" 1")
		harness.Must(t, admin.ClearLateReport(admin.WithOperator(ctx, "day"), pool, r.ID, "refunded"))
		harness.WantIs(t, admin.ClearLateReport(ctx, pool, r.ID, ""), admin.ErrNotFound)
	}
	webhook()
	harness.WantEqual(t, "marked", try(admin.GetEffect(ctx, pool, scope, key)).must(t).MayBeTwice, false)
	harness.WantEqual(t, "log", audited(t, pool, admin.AuditFilter{Operator: "day"}), "clear_report day refunded; clear_report day refunded")
}

func TestABatchOfCallsStoresItsShape(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for range 2 { // the second try writes the row again
		_, _ = ledger.ExternalEach(ledger.With(t.Context(), pool), key, []string{scope}, strings.Clone,
			func(context.Context, []ledger.Pending[string, int64]) error { return errors.New("no reply") })
		harness.WantEqual(t, "shape", try(admin.GetEffect(t.Context(), pool, scope, key)).must(t).ResultShape, `"integer"`)
	}
}

func TestErasureReachesAnswersAndLateReports(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	enqueue(t, pool, task, 0, worker.Tag("customer:7"))
	first := park(t, pool)
	try(admin.Resolve(ctx, pool, scope, key, about(first, didNotHappen, "secret"))).must(t)
	try(admin.Resolve(ctx, pool, scope, key, about(park(t, pool), happened("4242"), "secret"))).must(t)
	harness.WantIs(t, try(admin.Resolve(ctx, pool, scope, key, about(first, happened("4242"), "secret"))).err, admin.ErrLateReport)
	drain(t, pool, task, harness.Succeed[int64])
	testdb.Exec(t, pool, "DELETE FROM fencepost.jobs")
	try(admin.Erase(ctx, pool, "customer:7")).must(t)
	testdb.Want(t, pool, "3 0 0", "SELECT concat_ws(' ', count(*), count(note), count(result)) FROM fencepost.audit_log WHERE scope IS NOT NULL")
	harness.WantEqual(t, "still raised", audited(t, pool, admin.AuditFilter{Uncleared: true}), "late_report")
}

func TestKeptAnswersAreEncryptedAndStillFound(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	ring := try(encryption.ParseKeyring(strings.Repeat("ab", 32))).must(t)
	ctx := try(encryption.New(t.Context(), ring)).must(t).Context(t.Context())
	enqueue(t, pool, task, 0)
	first := park(t, pool)
	try(admin.Resolve(ctx, pool, scope, key, didNotHappen)).must(t)
	try(admin.Resolve(ctx, pool, scope, key, happened(`"ch_secret"`))).must(t)
	try(admin.Resolve(ctx, pool, scope, key, admin.Answer{Outcome: admin.Happened, Result: []byte(`"ch_secret"`), Note: "agreed"})).must(t)
	harness.WantIs(t, try(admin.Resolve(ctx, pool, scope, key, about(first, happened(`"ch_secret"`), ""))).err, admin.ErrLateReport)
	testdb.Want(t, pool, "0", "SELECT count(*)::text FROM fencepost.audit_log a WHERE a::text LIKE '%ch_secret%'")
	harness.WantEqual(t, "found", len(try(admin.ListAudit(ctx, pool, admin.AuditFilter{Search: "ch_secret"}, admin.Paging{})).must(t).Items), 3)
}

func TestOutlooksFollowTheJobs(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	sample.ChargeInDoubt(t, pool, 6)
	harness.Must(t, admin.Cancel(ctx, pool, 2, ""))
	harness.Must(t, admin.Retry(ctx, pool, 3, ""))
	harness.Must(t, admin.Retry(ctx, pool, 4, ""))
	testdb.Exec(t, pool, `UPDATE fencepost.side_effects SET parked_jobs = NULL WHERE job_id IN (1, 4); DELETE FROM fencepost.jobs WHERE id = 5;
		UPDATE fencepost.side_effects SET job_id = 0, parked_jobs = NULL WHERE job_id = 6`)
	third := try(admin.GetEffect(ctx, pool, "invoice:3", key)).must(t).CreatedAt
	for filter, want := range map[admin.DoubtFilter]string{
		{Outlook: "Needs answer"}: "13", {Outlook: admin.OutlookJobCancelled}: "2", {Outlook: admin.OutlookMayResend}: "4",
		{Outlook: admin.OutlookJobEnded}: "5", {Outlook: admin.OutlookCaller}: "6", {Key: "other"}: "", {ScopePrefix: "invoice:2"}: "2",
		{Since: third}: "3456", {Until: third}: "12", {Since: third.Add(time.Hour)}: "",
	} {
		var got string
		for _, e := range try(admin.FindInDoubt(ctx, pool, filter, admin.Paging{})).must(t).Items {
			got += strings.TrimPrefix(e.Scope, "invoice:")
		}
		harness.WantEqual(t, fmt.Sprintf("%+v", filter), got, want)
	}
}

func TestASheetAnswersOnlyForWhatWasExported(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	charges := sample.ChargeInDoubt(t, pool, 8)
	calls := try(admin.ListInDoubt(ctx, pool, admin.Paging{})).must(t).Items
	harness.WantEqual(t, "shape", calls[0].ResultShape, `{"cents":"integer","id":"string"}`)
	harness.WantIs(t, calls[0].CheckResult(json.RawMessage("null")), admin.ErrInvalid)
	var sheet strings.Builder
	harness.Must(t, admin.WriteAnswerSheet(&sheet, append(calls, calls[7])))
	harness.WantIs(t, try(admin.ReadAnswerSheet(strings.NewReader(sheet.String()))).err, admin.ErrInvalid)
	rows := try(admin.ReadAnswerSheet(strings.NewReader(sample.FillIn(t, sheet.String(),
		[3]string{"Happened", `{"id": "ch_1"}`, "statement"}, [3]string{"did not happen"}, [3]string{"yes", `{"charge_id": "ch_3"}`},
		[3]string{"no"}, [3]string{"happened", `{"id": "ch_5"}`}, [3]string{}, [3]string{"maybe"}, [3]string{"no"}, [3]string{"yes", `{"id": "ch_8"}`},
	)))).must(t)

	// Meanwhile the fourth call is sent again under its key, and the fifth is answered and sent under a new one.
	testdb.Exec(t, pool, "UPDATE fencepost.side_effects SET tries = 2, updated_at = now() WHERE job_id = 4")
	try(admin.Resolve(ctx, pool, "invoice:5", key, didNotHappen)).must(t)
	charges.Run()
	statuses := func(answers []admin.SheetAnswer) (words string) {
		for _, a := range answers {
			words += fmt.Sprintf("%d %s, ", a.Row.Line, a.Status)
		}
		return words
	}
	const rest = "4 refused, 5 refused, 6 late_report, 8 refused, 9 refused, 10 refused, "
	harness.WantEqual(t, "preview", statuses(try(admin.PreviewAnswerSheet(ctx, pool, rows)).must(t)), "2 answers, 3 answers, "+rest)
	harness.WantEqual(t, "log", audited(t, pool, admin.AuditFilter{}), "resolve")
	harness.WantEqual(t, "loaded", statuses(try(admin.ResolveAnswerSheet(ctx, pool, rows)).must(t)), "2 answers, 3 answers, "+rest)
	charges.Run()
	harness.WantEqual(t, "loaded again", statuses(try(admin.ResolveAnswerSheet(ctx, pool, rows)).must(t)), "2 agrees, 3 agrees, "+rest)
	harness.WantEqual(t, "sent and booked", fmt.Sprint(len(charges.Run().Sent), charges.Booked), "10 [{ch_1 0}]")
	harness.WantEqual(t, "log", audited(t, pool, admin.AuditFilter{}), "resolve; resolve statement; resolve; late_report")
}
