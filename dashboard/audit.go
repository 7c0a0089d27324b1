package dashboard

import (
	"context"
	"net/http"
	"net/url"

	"github.com/fencepost-go/fencepost/admin"
)

type auditView struct {
	page
	pager
	Query   url.Values
	Entries []admin.AuditEntry
}

func (h *handler) audit(ctx context.Context, r *http.Request) (view, error) {
	query := only(r.URL.Query(), "text", "operator", "action", "job", "scope", "key", "since", "until")
	v := &auditView{page: page{template: "audit", Section: "audit", Title: "Audit log"}, Query: query}
	filter := admin.AuditFilter{
		Search: query.Get("text"), Operator: query.Get("operator"), Action: query.Get("action"), Scope: query.Get("scope"), Key: query.Get("key"),
	}
	var err error
	if filter.Since, filter.Until, err = timeRange(query); err == nil && query.Has("job") {
		filter.JobID, err = jobID(query.Get("job"))
	}
	if err != nil {
		return v, v.keepInput(err)
	}
	found, err := admin.ListAudit(ctx, h.pool, filter, paging(r))
	v.Entries = found.Items
	v.pager = newPager(r, found.Next, func(pairs ...string) string { return withQuery("/audit", append(pairs, pairsOf(query)...)...) })
	return v, v.keepInput(err)
}
