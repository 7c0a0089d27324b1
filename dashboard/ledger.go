package dashboard

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/fencepost-go/fencepost/admin"
)

// A badge is a state in words, with the class that colours it.
type badge struct{ Label, Tone string }

func effectBadge(e admin.Effect) badge {
	switch {
	case e.ResultLost:
		return badge{"done, result lost", "warn"}
	case e.InDoubt:
		return badge{"in doubt", "warn"}
	case e.InProgress:
		return badge{"calling", "busy"}
	case e.State == admin.EffectNotApplied:
		return badge{"did not happen", "plain"}
	}
	return badge{e.State, "good"}
}

func entryRoute(scope, key string, pairs ...string) string {
	return withQuery("/ledger/entry", append([]string{"scope", scope, "key", key}, pairs...)...)
}

// typed returns a search field without the spaces that come along with a paste.
func typed(r *http.Request, name string) string {
	return strings.TrimFunc(r.URL.Query().Get(name), stray)
}

// A pager links to the neighbours of a page in a list.
type pager struct{ First, Next string }

func newPager(r *http.Request, next string, route func(pairs ...string) string) (p pager) {
	if r.URL.Query().Get("after") != "" {
		p.First = route()
	}
	if next != "" {
		p.Next = route("after", next)
	}
	return p
}

func paging(r *http.Request) admin.Paging { return admin.Paging{Cursor: r.URL.Query().Get("after")} }

type effectsView struct {
	page
	pager
	Filter  admin.EffectFilter
	Effects []admin.Effect
}

func (h *handler) ledger(ctx context.Context, r *http.Request) (view, error) {
	filter := admin.EffectFilter{ScopePrefix: typed(r, "scope"), Key: typed(r, "key"), State: strings.ToLower(typed(r, "state"))}
	found, err := admin.ListEffects(ctx, h.pool, filter, paging(r))
	// Keys are stored as given, so the spaces may be part of one.
	exact := admin.EffectFilter{ScopePrefix: r.URL.Query().Get("scope"), Key: r.URL.Query().Get("key"), State: filter.State}
	if err == nil && len(found.Items) == 0 && exact != filter {
		if other, err := admin.ListEffects(ctx, h.pool, exact, paging(r)); err == nil && len(other.Items) > 0 {
			filter, found = exact, other
		}
	}
	v := &effectsView{page: page{template: "ledger", Section: "ledger", Title: "Ledger"}, Filter: filter, Effects: found.Items}
	v.pager = newPager(r, found.Next, func(pairs ...string) string {
		return withQuery("/ledger", append(pairs, "scope", filter.ScopePrefix, "key", filter.Key, "state", filter.State)...)
	})
	return v, v.keepInput(err)
}

func (h *handler) doubts(ctx context.Context, r *http.Request) (view, error) {
	found, err := admin.ListInDoubt(ctx, h.pool, paging(r))
	// Not live: a list that moves under the pointer invites an answer for the wrong call.
	return &effectsView{
		page: page{template: "doubts", Section: "doubts", Title: "Calls in doubt"}, Effects: found.Items,
		pager: newPager(r, found.Next, func(pairs ...string) string { return withQuery("/doubts", pairs...) }),
	}, err
}

type entryView struct {
	page
	Effect admin.Effect
}

func (h *handler) loadEffect(ctx context.Context, r *http.Request) (admin.Effect, error) {
	return admin.GetEffect(ctx, h.pool, r.URL.Query().Get("scope"), r.URL.Query().Get("key"))
}

func (h *handler) entry(ctx context.Context, r *http.Request) (view, error) {
	e, err := h.loadEffect(ctx, r)
	return &entryView{page{template: "entry", Section: "ledger", Title: e.Scope + " · " + e.Key, Live: true}, e}, err
}

// search goes to the job with that ID, the call with that idempotency key, or
// else the scopes that start so.
func (h *handler) search(ctx context.Context, r *http.Request) (view, error) {
	text := typed(r, "q")
	if id, err := jobID(text); err == nil {
		if _, err := admin.GetJob(ctx, h.pool, id); !errors.Is(err, admin.ErrNotFound) {
			return &page{redirect: jobRoute(id)}, err
		}
	}
	call, err := admin.GetCall(ctx, h.pool, text)
	if _, refused := asRefusal(err); !refused {
		return &page{redirect: entryRoute(call.Scope, call.Key)}, err
	}
	return &page{redirect: withQuery("/ledger", "scope", text)}, nil
}
