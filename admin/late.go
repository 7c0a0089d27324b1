package admin

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/display"
	"github.com/fencepost-go/fencepost/internal/store"
)

// ErrLateReport means that an answer of [Happened] was about a try which had been answered with
// [DidNotHappen], so the call may happen twice. The report is kept: see [ClearLateReport]. It is an [ErrStale].
var ErrLateReport = fmt.Errorf("call may have happened twice: %w", ErrStale)

// The audit log's actions for an answer that changed nothing.
const (
	actionLateReport = "late_report"
	actionAgreed     = "answer_agreed"
	actionRefused    = "answer_refused"
)

// answersSince returns the answers that were given after the call's UpdatedAt was t.
func (e Effect) answersSince(t time.Time) []Resolution {
	return slices.DeleteFunc(slices.Clone(e.Resolutions), func(r Resolution) bool { return !r.At.After(t) })
}

// about returns the idempotency key of the try that the answer is about. named is the one that its caller gave, if any.
func (a Answer) about(e Effect, named string) string {
	if named != "" {
		return named
	}
	if later := e.answersSince(a.IfUpdatedAt); len(later) > 0 && !a.IfUpdatedAt.IsZero() {
		return later[0].IdempotencyKey
	}
	return e.IdempotencyKey
}

// judge reports whether the answer changes the call, or why it is refused.
func (a Answer) judge(e Effect, named string) (bool, error) {
	switch about := a.about(e, named); {
	// Even if the results agree: the one that is stored came from a later try.
	case about != e.IdempotencyKey && a.Outcome == Happened:
		return false, refuse(ErrLateReport, "idempotency key %s was replaced by %s after %s; check whether %s took effect twice",
			about, e.IdempotencyKey, e.answerTo(about), e.name())
	case about != e.IdempotencyKey && named != "":
		return false, nil
	}
	return a.news(e)
}

func (e Effect) answerTo(idempotencyKey string) string {
	if i := slices.IndexFunc(e.Resolutions, func(r Resolution) bool { return r.IdempotencyKey == idempotencyKey }); i >= 0 {
		return e.Resolutions[i].summary()
	}
	return "an answer that the call did not happen"
}

// summary leaves out the note, since errors end up in logs.
func (r Resolution) summary() string {
	return fmt.Sprintf("%s answered %q at %s", display.Actor(r.Operator, r.Role), display.Words(r.Outcome), display.Web.Time(r.At))
}

// meanwhile is the end of a refusal, which tells who has answered since the call was read.
func (a Answer) meanwhile(e Effect) string {
	later := e.answersSince(a.IfUpdatedAt)
	if len(later) == 0 {
		return ""
	}
	return " (" + strings.Join(collect(later[max(0, len(later)-3):], Resolution.summary), "; ") + ")"
}

// keepAnswer puts an answer that changed nothing into the audit log, if it tells something new.
func keepAnswer(ctx context.Context, q *store.Queries, e Effect, a Answer, named string, refused error) error {
	entry := AuditEntry{Action: actionAgreed, Scope: e.Scope, Key: e.Key, IdempotencyKey: a.about(e, named), Outcome: a.Outcome, Note: a.Note, Result: a.Result}
	if e.JobID != 0 {
		entry.JobIDs = []int64{e.JobID}
	}
	switch {
	case errors.Is(refused, ErrLateReport):
		entry.Action, entry.Uncleared = actionLateReport, true
	case a.Note == "" && (refused == nil || operatorOf(ctx) == ""):
		return nil
	case refused != nil:
		entry.Action, entry.Detail = actionRefused, errors.Unwrap(refused).Error()
	}
	// A webhook is delivered again, and a button is tapped twice.
	earlier, err := listAudit(ctx, q, AuditFilter{Scope: e.Scope, Key: e.Key}, position{ID: math.MaxInt64}, defaultLimit)
	if err != nil || slices.ContainsFunc(earlier.Items, func(old AuditEntry) bool {
		sameTry := old.Action == entry.Action && old.IdempotencyKey == entry.IdempotencyKey
		return (sameTry || refused == nil && old.Action == "resolve") && old.Operator == operatorOf(ctx) && old.Outcome == a.Outcome && old.Note == a.Note
	}) {
		return err
	}
	return record(ctx, q, entry)
}

// ClearLateReport records that someone has dealt with a report that a call may have happened twice.
// [AuditFilter.Uncleared] lists the reports. An id that is not among them gives [ErrNotFound].
func ClearLateReport(ctx context.Context, db DB, id int64, note string) error {
	_, err := write(ctx, db, func(q *store.Queries) (bool, error) {
		r, err := q.AdminClearReport(ctx, id)
		if errors.Is(err, pgx.ErrNoRows) {
			err = refuse(ErrNotFound, "there is no report %d to clear; someone may have cleared it", id)
		}
		if err != nil {
			return false, err
		}
		return true, record(ctx, q, AuditEntry{
			Action: "clear_report", JobIDs: r.JobIds, Scope: r.Scope, Key: r.Key, IdempotencyKey: r.IdempotencyKey, Detail: fmt.Sprint("report ", id), Note: note,
		})
	})
	return err
}

func checkLateReports(ctx context.Context, db DB) ([]Finding, error) {
	reports, err := ListAudit(ctx, db, AuditFilter{Uncleared: true}, Paging{})
	return collect(reports.Items, func(r AuditEntry) Finding {
		return warning(fmt.Sprintf(`Look at the provider's records, undo any second effect, and run "fencepost effects clear %d".`, r.ID),
			"key %.80q in scope %.80q may have happened twice: %s reported that an earlier try did happen", r.Key, r.Scope, display.Actor(r.Operator, r.Role))
	}), err
}
