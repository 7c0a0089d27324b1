package dashboard

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/display"
	"github.com/fencepost-go/fencepost/internal/parse"
)

// seenAt is the revision of the call that the operator looked at. It comes with the link from a
// list, stays in the form, and is never replaced by a newer one, or the answer would settle another try.
func seenAt(r *http.Request) (time.Time, bool) {
	seen, err := parse.Revision(cmp.Or(r.PostForm.Get("seen"), r.URL.Query().Get("seen")))
	return seen, err == nil
}

func (h *handler) askResolve(ctx context.Context, r *http.Request) (*question, error) {
	e, err := h.loadEffect(ctx, r)
	if err != nil {
		return nil, err
	}
	outcome := admin.Outcome(r.URL.Query().Get("outcome"))
	if outcome != admin.Happened && outcome != admin.DidNotHappen {
		return nil, refuse(http.StatusBadRequest, "The outcome must be happened or did_not_happen.")
	}
	seen, pinned := seenAt(r)
	if !pinned {
		seen = e.UpdatedAt
	}
	q := &question{
		Back:    entryRoute(e.Scope, e.Key, "list", r.URL.Query().Get("list")),
		Facts:   []fact{{"Scope", e.Scope}, {"Key", e.Key}, {"Idempotency key", e.IdempotencyKey}, {"Last changed", stamp(e.UpdatedAt)}},
		Hidden:  map[string]string{"seen": seen.UTC().Format(time.RFC3339Nano)},
		Answers: e.Resolutions,
	}
	switch {
	case !seen.Equal(e.UpdatedAt):
		askStale(q, r, e, outcome, answersSince(e, seen))
		return q, nil
	case e.InProgress:
		return nil, refuse(http.StatusConflict, "This call is being made now, by %s. Look again when it has ended.", writerName(e))
	case !e.InDoubt && (e.State != admin.EffectNotApplied || outcome != admin.Happened):
		return nil, refuse(http.StatusConflict, "This call is not in doubt: the ledger has it as “%s”.", effectBadge(e).Label)
	case outcome == admin.DidNotHappen && e.ResultLost:
		return nil, refuse(http.StatusConflict, "This call is known to have happened. Only its result is missing.")
	}
	askAnswer(q, r, e, outcome)
	return q, nil
}

func askAnswer(q *question, r *http.Request, e admin.Effect, outcome admin.Outcome) {
	q.OfferNext = true
	if outcome == admin.Happened {
		q.page, q.Fields, q.Button = ask("doubts", "Record that the call happened?"), "result", "Record that it happened"
		q.Consequences = []string{
			"The call is never made again. Jobs that wait on it go on with the result that you give here.",
			"If it did not in fact happen, nothing will make up for it: a charge is never collected, a message never sent. This cannot be undone.",
		}
		q.Shape, q.Misfit = e.ResultShape, misfit(e, r.PostForm.Get("result")) != nil
	} else {
		q.page, q.Fields, q.Button, q.Tone = ask("doubts", "Make the call again?"), "note", "It did not happen: call again", "bad"
		q.Consequences = []string{
			"Jobs that wait on the call make it again now, under a new idempotency key, so the provider takes it for a new request.",
			"If it did in fact happen, it happens twice: a customer is charged twice, a message sent twice. This cannot be undone.",
		}
	}
	if aside := map[admin.Outlook]string{
		admin.OutlookCaller:       "The call was made outside a job, so its caller gets this answer only when the request or message is sent again.",
		admin.OutlookJobCancelled: "The call's job was cancelled, and stays so. It gets this answer only if someone retries it.",
		admin.OutlookJobEnded:     "The call's job has ended, so this answer resumes nothing.",
	}[e.Outlook]; aside != "" {
		q.Consequences = slices.Insert(q.Consequences, 1, aside)
	}
}

// askStale explains that the call has moved on. The only answer that it takes is a late report about the try that was seen.
func askStale(q *question, r *http.Request, e admin.Effect, outcome admin.Outcome, since []admin.Resolution) {
	q.Answers = since
	if outcome == admin.Happened && len(since) > 0 && since[0].Outcome == admin.DidNotHappen {
		q.page, q.Fields, q.Button, q.Tone = ask("doubts", "Report that the earlier try happened?"), "result", "Report that it happened", "bad"
		q.Facts, q.Shape = []fact{q.Facts[0], q.Facts[1], {"The try that you looked at", since[0].IdempotencyKey}}, e.ResultShape
		q.Consequences = []string{
			"Since you looked, someone has answered that this try did not happen, which lets the call be made again.",
			"If the provider does have it, report that here. The call is then marked “may have happened twice” until someone clears it. The ledger does not change.",
		}
		return
	}
	q.page = ask("doubts", "This call has changed since you looked")
	q.status = http.StatusConflict
	q.Facts = append(q.Facts, fact{"The call is now", effectBadge(e).Label})
	q.Consequences = []string{"Your answer was about an earlier state of the call, so it does not count."}
	if e.InDoubt {
		q.Consequences = append(q.Consequences, "The call is in doubt for a later try. Look that one up at the provider before you answer.")
	}
	for _, field := range []fact{{"Your result", r.PostForm.Get("result")}, {"Your note", r.PostForm.Get("note")}} {
		if field.Value != "" {
			q.Facts = append(q.Facts, field)
		}
	}
}

// misfit says why a result that is JSON is not what the handler expects.
func misfit(e admin.Effect, result string) error {
	if !json.Valid([]byte(result)) {
		return nil
	}
	return e.CheckResult(json.RawMessage(result))
}

func (h *handler) resolve(ctx context.Context, r *http.Request) (string, error) {
	seen, pinned := seenAt(r)
	if !pinned {
		return "", errUnconfirmed
	}
	e, err := h.loadEffect(ctx, r)
	if err != nil {
		return "", err
	}
	outcome, list, result := r.URL.Query().Get("outcome"), r.URL.Query().Get("list"), r.PostForm.Get("result")
	if outcome == string(admin.DidNotHappen) && answeredBefore(r, e, seen) {
		return entryRoute(e.Scope, e.Key, "done", "answered_before", "list", list), nil
	}
	// A stale answer settles nothing, and admin keeps whatever it says.
	if err := misfit(e, result); err != nil && seen.Equal(e.UpdatedAt) && r.PostForm.Get("accept") == "" {
		return "", err
	}
	resolved, err := admin.Resolve(ctx, h.pool, e.Scope, e.Key, admin.Answer{
		Outcome: admin.Outcome(outcome), Result: json.RawMessage(result), Note: r.PostForm.Get("note"), IfUpdatedAt: seen,
	})
	switch {
	case errors.Is(err, admin.ErrLateReport):
		return entryRoute(e.Scope, e.Key, "done", "reported", "list", list), nil
	case err != nil:
		return "", err
	case !resolved.Changed:
		outcome = "agreed"
	case len(resolved.Resumed) > 0:
	case e.JobID == 0:
		outcome = "answered"
	default:
		outcome = "recorded"
	}
	done := tally(outcome, int64(len(resolved.Resumed)), resolved.Refused)
	if r.PostForm.Get("then") == "next" {
		return h.nextDoubt(ctx, e, list, done), nil
	}
	return entryRoute(e.Scope, e.Key, append(done, "list", list)...), nil
}

// answeredBefore reports whether this form's "did not happen" is already recorded. A worker makes the call again
// within moments, so admin would refuse a second tap. If the call is in doubt again, that refusal is what the operator needs.
func answeredBefore(r *http.Request, e admin.Effect, seen time.Time) bool {
	since := answersSince(e, seen)
	return !e.InDoubt && len(since) == 1 && since[0].Outcome == admin.DidNotHappen &&
		since[0].Operator == visitOf(r).user && since[0].Note == strings.TrimSpace(r.PostForm.Get("note"))
}

func answersSince(e admin.Effect, seen time.Time) []admin.Resolution {
	return slices.DeleteFunc(slices.Clone(e.Resolutions), func(r admin.Resolution) bool { return !r.At.After(seen) })
}

// AnswerURL links to an answer about the call as this page shows it.
func (p *page) AnswerURL(e admin.Effect, outcome string) string {
	return p.URL("/ledger/resolve", "scope", e.Scope, "key", e.Key, "outcome", outcome, "seen", display.Revision(e.UpdatedAt), "list", p.List)
}

func (h *handler) askClear(ctx context.Context, r *http.Request) (*question, error) {
	query := r.URL.Query()
	reports, err := admin.ListAudit(ctx, h.pool, admin.AuditFilter{Scope: query.Get("scope"), Key: query.Get("key"), Uncleared: true}, admin.Paging{})
	id, _ := parse.Whole(query.Get("report")) // no report has the id 0
	i := slices.IndexFunc(reports.Items, func(e admin.AuditEntry) bool { return e.ID == id })
	if err != nil || i < 0 {
		return nil, cmp.Or(err, refuse(http.StatusNotFound, "There is no such report to clear. If someone has cleared it, the audit log says who."))
	}
	e := reports.Items[i]
	return &question{
		page: ask("doubts", "Clear this report?"), Fields: "note", Button: "Clear the report", Back: "/doubts",
		Consequences: []string{"Clear it once you have checked the provider's records, and undone any second effect. It stays in the audit log."},
		Facts: []fact{
			{"Scope", e.Scope}, {"Key", e.Key}, {"The earlier try", e.IdempotencyKey}, {"Reported by", display.Actor(e.Operator, e.Role)}, {"Result", brief(string(e.Result))},
		},
	}, nil
}

func (h *handler) clear(ctx context.Context, r *http.Request) (string, error) {
	id, _ := parse.Whole(r.URL.Query().Get("report")) // no report has the id 0
	note := strings.TrimSpace(r.PostForm.Get("note"))
	err := admin.ClearLateReport(ctx, h.pool, id, note)
	if errors.Is(err, admin.ErrNotFound) {
		// If the log cannot be read, the first error stands.
		log, _ := admin.ListAudit(ctx, h.pool, admin.AuditFilter{Scope: r.URL.Query().Get("scope"), Action: "clear_report"}, admin.Paging{})
		if slices.ContainsFunc(log.Items, func(e admin.AuditEntry) bool { return e.Detail == fmt.Sprint("report ", id) && e.Note == note }) {
			err = nil // the form was sent twice
		}
	}
	return withQuery("/doubts", "done", "cleared"), err
}
