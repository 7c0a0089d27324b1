package dashboard

import (
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/display"
)

// A badge is a state in words, with the class that colours it.
type badge struct{ Label, Tone string }

func effectBadge(e admin.Effect) badge {
	switch {
	case e.MayBeTwice:
		return badge{"may have happened twice", "bad"}
	case e.ResultLost:
		return badge{"done, result lost", "warn"}
	case e.InDoubt:
		return badge{"in doubt", "warn"}
	case e.InProgress:
		return badge{"calling", "busy"}
	case e.Undone:
		return badge{"undone", "plain"}
	case e.State == admin.EffectNotApplied:
		return badge{"did not happen", "plain"}
	}
	// Not green: done says that the step has its result, and that may be a decline.
	return badge{e.State, "plain"}
}

func writerName(e admin.Effect) string { return display.Writer(e.JobID, e.FencingToken) }

func entryRoute(scope, key string, pairs ...string) string {
	return withQuery("/ledger/entry", append([]string{"scope", scope, "key", key}, pairs...)...)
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
	// Similar holds the scopes that end in what was typed, if none starts with it.
	Similar []string
	// Longer is true if scopes that only start with what was typed have been left out.
	Longer bool
}

// Inexact reports that the search found only longer scopes: invoice:42's charge
// must not be read as invoice:4's.
func (v *effectsView) Inexact() bool {
	return v.First == "" && v.Filter.ScopePrefix != "" && !strings.HasSuffix(v.Filter.ScopePrefix, ":") && len(v.Effects) > 0 &&
		!slices.ContainsFunc(v.Effects, func(e admin.Effect) bool { return e.Scope == v.Filter.ScopePrefix })
}

func (h *handler) ledger(ctx context.Context, r *http.Request) (view, error) {
	query := r.URL.Query()
	// Keys are stored as given, so spaces are dropped only if nothing has them.
	filter := admin.EffectFilter{ScopePrefix: query.Get("scope"), Key: query.Get("key"), State: strings.ToLower(typed(r, "state"))}
	found, err := admin.ListEffects(ctx, h.pool, filter, paging(r))
	tidy := admin.EffectFilter{ScopePrefix: typed(r, "scope"), Key: typed(r, "key"), State: filter.State}
	if err == nil && len(found.Items) == 0 && tidy != filter {
		filter = tidy
		found, err = admin.ListEffects(ctx, h.pool, filter, paging(r))
	}
	v := &effectsView{page: page{template: "ledger", Section: "ledger", Title: "Ledger"}, Filter: filter, Effects: found.Items}
	if err == nil && len(found.Items) == 0 && filter.ScopePrefix != "" {
		v.Similar, err = admin.FindScopes(ctx, h.pool, filter.ScopePrefix)
	}
	// invoice:420 is no part of invoice:42. Calls that are not settled come by age, and are few.
	match := query.Get("match")
	if match == "" && len(v.Effects) > 0 && v.Effects[0].Scope == filter.ScopePrefix && filter.State != admin.EffectCalling && filter.State != admin.EffectUnknown {
		match = "exact"
	}
	if i := slices.IndexFunc(v.Effects, func(e admin.Effect) bool { return e.Scope != filter.ScopePrefix }); i >= 0 && match == "exact" {
		v.Effects, v.Longer, found.Next = v.Effects[:i], true, ""
	}
	v.pager = newPager(r, found.Next, func(pairs ...string) string {
		return withQuery("/ledger", append(pairs, "match", match, "scope", filter.ScopePrefix, "key", filter.Key, "state", filter.State)...)
	})
	return v, v.keepInput(err)
}
