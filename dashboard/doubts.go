package dashboard

import (
	"bytes"
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/parse"
)

// mostExported is how many calls one sheet holds.
const mostExported = 1000

type doubtsView struct {
	page
	pager
	Query   url.Values
	Effects []admin.Effect
	Reports admin.Page[admin.AuditEntry]
}

// only returns the named parameters that are set, without the blanks around them.
func only(query url.Values, names ...string) url.Values {
	kept := url.Values{}
	for _, name := range names {
		if value := strings.TrimFunc(query.Get(name), stray); value != "" {
			kept.Set(name, value)
		}
	}
	return kept
}

// timeRange reads since and until. Without a zone they are in UTC, as the forms say.
func timeRange(query url.Values) (since, until time.Time, err error) {
	read := func(text string) time.Time {
		for _, rest := range []string{"", "Z", "T00:00Z"} {
			if t, bad := parse.Time(text + rest); bad == nil || text == "" {
				return t
			}
		}
		err = refuse(http.StatusBadRequest, "“%.40s” is not a time such as 2030-01-31 09:00.", text)
		return time.Time{}
	}
	since, until = read(query.Get("since")), read(query.Get("until"))
	return since, until, err
}

func doubtQuery(query url.Values) url.Values {
	return only(query, "scope", "key", "outlook", "since", "until")
}

func doubtFilter(query url.Values) (f admin.DoubtFilter, err error) {
	f = admin.DoubtFilter{ScopePrefix: query.Get("scope"), Key: query.Get("key"), Outlook: admin.Outlook(query.Get("outlook"))}
	f.Since, f.Until, err = timeRange(query)
	return f, err
}

// pairsOf is the query as withQuery takes it.
func pairsOf(query url.Values) (pairs []string) {
	for name := range query {
		pairs = append(pairs, name, query.Get(name))
	}
	return pairs
}

func (h *handler) doubts(ctx context.Context, r *http.Request) (view, error) {
	// Not live: a list that moves under the pointer invites an answer for the wrong call.
	v := &doubtsView{page: page{template: "doubts", Section: "doubts", Title: "Calls in doubt"}, Query: doubtQuery(r.URL.Query())}
	v.List = v.Query.Encode()
	var err error
	if v.Reports, err = admin.ListAudit(ctx, h.pool, admin.AuditFilter{Uncleared: true}, admin.Paging{Limit: 5}); err != nil {
		return nil, err
	}
	filter, err := doubtFilter(v.Query)
	if err != nil {
		return v, v.keepInput(err)
	}
	found, err := admin.FindInDoubt(ctx, h.pool, filter, paging(r))
	v.Effects = found.Items
	v.pager = newPager(r, found.Next, func(pairs ...string) string { return withQuery("/doubts", append(pairs, pairsOf(v.Query)...)...) })
	return v, v.keepInput(err)
}

// ExportURL links to the sheet of the calls that match.
func (v *doubtsView) ExportURL() string { return v.URL("/doubts/export", pairsOf(v.Query)...) }

// nextDoubt is the route to the call that follows e in the list with this query, or else to the list.
func (h *handler) nextDoubt(ctx context.Context, e admin.Effect, list string, done []string) string {
	query, _ := url.ParseQuery(list) // what cannot be read filters nothing
	query = doubtQuery(query)
	if filter, err := doubtFilter(query); err == nil {
		filter.Since = e.CreatedAt
		// The answer stands, and the list will show an error that persists.
		found, _ := admin.FindInDoubt(ctx, h.pool, filter, admin.Paging{Limit: 2})
		for _, next := range found.Items {
			if next.Scope != e.Scope || next.Key != e.Key {
				return entryRoute(next.Scope, next.Key, append(done, "list", list, "next", "1")...)
			}
		}
	}
	return withQuery("/doubts", append(done, pairsOf(query)...)...)
}

func (h *handler) exportDoubts(w http.ResponseWriter, r *http.Request) {
	var sheet bytes.Buffer
	_, err := h.read(r, func(ctx context.Context, r *http.Request) (view, error) {
		filter, err := doubtFilter(doubtQuery(r.URL.Query()))
		var calls []admin.Effect
		for found := (admin.Page[admin.Effect]{}); err == nil; {
			found, err = admin.FindInDoubt(ctx, h.pool, filter, admin.Paging{Limit: mostExported - len(calls), Cursor: found.Next})
			if calls = append(calls, found.Items...); found.Next == "" || len(calls) == mostExported {
				break
			}
		}
		return &page{}, cmp.Or(err, admin.WriteAnswerSheet(&sheet, calls))
	})
	if err != nil {
		h.send(w, r, h.problem(r, err))
		return
	}
	w.Header().Set("Content-Type", "text/csv; charset=utf-8")
	w.Header().Set("Content-Disposition", `attachment; filename="calls-in-doubt.csv"`)
	_, _ = sheet.WriteTo(w) // fails only if the reader has left
}

type entryView struct {
	page
	Effect admin.Effect
	// Kept holds the answers that changed nothing, and Reports those that nobody has cleared.
	Kept    []admin.AuditEntry
	Reports admin.Page[admin.AuditEntry]
	// IsNext is set if the operator has just answered for another call.
	IsNext bool
}

func (h *handler) loadEffect(ctx context.Context, r *http.Request) (admin.Effect, error) {
	return admin.GetEffect(ctx, h.pool, r.URL.Query().Get("scope"), r.URL.Query().Get("key"))
}

func (h *handler) entry(ctx context.Context, r *http.Request) (view, error) {
	e, err := h.loadEffect(ctx, r)
	if err != nil {
		return nil, err
	}
	// An update would point the answers at a later try while the operator is away at the provider.
	v := &entryView{page: page{template: "entry", Section: "ledger", Title: e.Scope + " · " + e.Key, Live: !e.InDoubt}, Effect: e}
	v.List, v.IsNext = r.URL.Query().Get("list"), r.URL.Query().Has("next")
	log, err := admin.ListAudit(ctx, h.pool, admin.AuditFilter{Scope: e.Scope, Key: e.Key}, admin.Paging{})
	for _, entry := range log.Items {
		if entry.Uncleared {
			v.Reports.Items = append(v.Reports.Items, entry)
		} else if entry.Action != "resolve" {
			v.Kept = append(v.Kept, entry)
		}
	}
	return v, err
}
