package dashboard

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/admin"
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
	for _, field := range []string{"state", "kind", "queue", "scope", "key", "q", "outcome", "length", "when", "priority", "tag", "error", "search", "result", "note", "name", "source"} {
		if len(slices.Compact(query[field])) > 1 || len(slices.Compact(slices.Clone(r.PostForm[field]))) > 1 {
			return refuse(http.StatusBadRequest, "“%s” was given twice with different values, and takes only one.", field)
		}
	}
	return nil
}

type searchView struct {
	page
	admin.SearchResult
	Text    string
	Resumed bool
}

// longSearch is how long a search reads on, once the operator has asked for that, while it finds nothing.
const longSearch = 3 * time.Second

// search lists every match, even a single one: 42 may be a job, and an invoice that has none.
func (h *handler) search(ctx context.Context, r *http.Request) (view, error) {
	cursor := paging(r).Cursor
	v := &searchView{page: page{template: "search", Title: "Search"}, Text: typed(r, "q"), Resumed: cursor != ""}
	if v.Text == "" {
		return v, nil
	}
	var err error
	v.SearchResult, err = admin.Search(ctx, h.pool, v.Text, cursor)
	for start := time.Now(); err == nil && v.Resumed && v.Next != "" && len(v.Jobs)+len(v.Effects) == 0 && time.Since(start) < longSearch; {
		v.SearchResult, err = admin.Search(ctx, h.pool, v.Text, v.Next)
	}
	return v, v.keepInput(err)
}
