package dashboard

import (
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/admin"
)

func (h *handler) askResolve(ctx context.Context, r *http.Request) (*question, error) {
	e, err := h.loadEffect(ctx, r)
	switch {
	case err != nil:
		return nil, err
	case e.InProgress:
		return nil, refuse(http.StatusConflict, "This call is being made now, by %s. Look again when it has ended.", writerName(e))
	case !e.InDoubt:
		return nil, refuse(http.StatusConflict, "This call is not in doubt: the ledger has it as “%s”.", effectBadge(e).Label)
	}
	q := &question{
		Back:   entryRoute(e.Scope, e.Key),
		Facts:  []fact{{"Scope", e.Scope}, {"Key", e.Key}, {"Idempotency key", e.IdempotencyKey}, {"Last changed", stamp(e.UpdatedAt)}},
		Hidden: map[string]string{"seen": e.UpdatedAt.UTC().Format(time.RFC3339Nano)},
	}
	switch outcome := admin.Outcome(r.URL.Query().Get("outcome")); {
	case outcome == admin.Happened:
		q.page, q.Fields, q.Button = ask("doubts", "Record that the call happened?"), "result", "Record that it happened"
		q.Consequences = []string{
			"The call is never made again. Jobs that wait on it go on with the result that you give here.",
			"If it did not in fact happen, nothing will make up for it: a charge is never collected, a message never sent. This cannot be undone.",
		}
	case outcome == admin.DidNotHappen && e.ResultLost:
		return nil, refuse(http.StatusConflict, "This call is known to have happened. Only its result is missing.")
	case outcome == admin.DidNotHappen:
		q.page, q.Fields, q.Button, q.Tone = ask("doubts", "Make the call again?"), "note", "It did not happen: call again", "bad"
		q.Consequences = []string{
			"Jobs that wait on the call make it again now, under a new idempotency key, so the provider takes it for a new request.",
			"If it did in fact happen, it happens twice: a customer is charged twice, a message sent twice. This cannot be undone.",
		}
	default:
		return nil, refuse(http.StatusBadRequest, "The outcome must be happened or did_not_happen.")
	}
	if e.JobID == 0 {
		q.Consequences = slices.Insert(q.Consequences, 1,
			"The call was made outside a job, so its caller gets this answer only when the request or message is sent again.")
	}
	return q, nil
}

func (h *handler) resolve(ctx context.Context, r *http.Request) (string, error) {
	// Without it, an answer about one try could settle a later one.
	seen, err := time.Parse(time.RFC3339Nano, r.PostForm.Get("seen"))
	if err != nil || seen.IsZero() {
		return "", errUnconfirmed
	}
	query := r.URL.Query()
	scope, key, outcome := query.Get("scope"), query.Get("key"), query.Get("outcome")
	resolved, err := admin.Resolve(ctx, h.pool, scope, key, admin.Answer{
		Outcome: admin.Outcome(outcome), Result: json.RawMessage(r.PostForm.Get("result")), Note: r.PostForm.Get("note"), IfUpdatedAt: seen,
	})
	if !resolved.Changed {
		outcome = "agreed"
	} else if resolved.Effect.JobID == 0 && len(resolved.Resumed) == 0 {
		outcome = "answered"
	}
	return entryRoute(scope, key, tally(outcome, int64(len(resolved.Resumed)), resolved.Refused)...), err
}
