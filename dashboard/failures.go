package dashboard

import (
	"context"
	"net/http"
	"slices"

	"github.com/fencepost-go/fencepost/admin"
)

type failuresView struct {
	page
	admin.Failures
	Kind string
	Tabs []link
}

func (h *handler) failures(ctx context.Context, r *http.Request) (view, error) {
	found, err := admin.GroupFailures(ctx, h.pool)
	v := &failuresView{
		page: page{template: "failures", Section: "jobs", Title: "Failures"}, Failures: found, Kind: name(r, "kind"),
	}
	v.Tabs = stateTabs(admin.JobFilter{Kind: v.Kind}, true)
	v.Groups = slices.DeleteFunc(v.Groups, func(g admin.FailureGroup) bool { return v.Kind != "" && g.Filter.Kind != v.Kind })
	return v, err
}

func failureBadge(g admin.FailureGroup) badge {
	switch g.Filter.State {
	case admin.StateQueued:
		return badge{"retrying", "warn"}
	case admin.StateRunning:
		return badge{"running again", "busy"}
	}
	return jobBadge(g.Filter.State)
}
