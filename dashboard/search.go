package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/input"
)

// typed returns a search field without the spaces that come along with a paste.
func typed(r *http.Request, field string) string {
	return strings.TrimFunc(r.URL.Query().Get(field), stray)
}

// name returns a kind or a queue. It trims only what no name can start or end
// with, so that an action never lands on a lookalike of its target.
func name(r *http.Request, field string) string {
	return strings.Trim(r.URL.Query().Get(field), " \t\r\n")
}

// refuseRepeats refuses a field that has two values, of which only the first would be read.
// Other names in an address may belong to the application that the dashboard is mounted in.
func refuseRepeats(r *http.Request) error {
	query := r.URL.Query()
	for _, field := range []string{"state", "kind", "queue", "scope", "key", "q", "outcome", "length", "result", "note", "name", "source"} {
		if len(slices.Compact(query[field])) > 1 || len(slices.Compact(slices.Clone(r.PostForm[field]))) > 1 {
			return refuse(http.StatusBadRequest, "“%s” was given twice with different values, and takes only one.", field)
		}
	}
	return nil
}

type searchView struct {
	page
	Text    string
	Matches []link
}

// search goes straight to what the text names, and asks if it names several
// things: 42 may be a job and an invoice.
func (h *handler) search(ctx context.Context, r *http.Request) (view, error) {
	text := typed(r, "q")
	matches, err := h.lookUp(ctx, text)
	switch len(matches) {
	case 0:
		return &page{redirect: withQuery("/ledger", "scope", text)}, err
	case 1:
		return &page{redirect: matches[0].Route}, err
	}
	return &searchView{page{template: "search", Title: "Search"}, text, matches}, err
}

func (h *handler) lookUp(ctx context.Context, text string) ([]link, error) {
	if input.Key("", text) != nil {
		return nil, nil // the ledger's page says what is wrong
	}
	var matches []link
	if id, err := jobID(text); err == nil {
		if job, err := admin.GetJob(ctx, h.pool, id); err == nil {
			matches = append(matches, link{Label: fmt.Sprintf("Job %d, of kind %s", id, job.Kind), Route: jobRoute(id)})
		} else if !errors.Is(err, admin.ErrNotFound) {
			return nil, err
		}
	}
	if call, err := admin.GetCall(ctx, h.pool, text); err == nil {
		matches = append(matches, link{Label: "The call with this idempotency key", Route: entryRoute(call.Scope, call.Key)})
	} else if !errors.Is(err, admin.ErrNotFound) {
		return nil, err
	}
	scopes, err := admin.FindScopes(ctx, h.pool, text)
	if err != nil {
		return nil, err
	}
	starting, err := admin.ListEffects(ctx, h.pool, admin.EffectFilter{ScopePrefix: text}, admin.Paging{Limit: 1})
	if len(starting.Items) > 0 {
		scopes = append(scopes, text)
	}
	for _, scope := range scopes {
		matches = append(matches, link{Label: "The ledger for " + scope, Route: withQuery("/ledger", "scope", scope)})
	}
	return matches, err
}
