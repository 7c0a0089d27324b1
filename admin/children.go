package admin

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Parent is a job that has another in one of its groups.
type Parent struct {
	JobID int64  `json:"job_id"`
	Group string `json:"group"`
	// Detached is true if cancelling the parent leaves the child alone.
	Detached bool `json:"detached"`
}

// Child is a member of one of a job's groups.
type Child struct {
	JobID int64  `json:"job_id"`
	Group string `json:"group"`
	// Kind is empty once the child has been pruned.
	Kind string `json:"kind,omitempty"`
	// State is how the child ended, as its parent sees it. Until Ended, it is the job's own state.
	State    string `json:"state"`
	Ended    bool   `json:"ended"`
	Detached bool   `json:"detached"`
	Error    string `json:"error,omitempty"`
	// Result is nil if it takes more than 2 kB to store; [GetJob] has it.
	Result json.RawMessage `json:"result,omitempty"`
}

// ChildUnfinished is the [ChildFilter] state of children that their parent would wait for.
const ChildUnfinished = "unfinished"

// ChildFilter picks children. An empty field matches all.
type ChildFilter struct {
	Group string `json:"group,omitempty"`
	// State is "unfinished", "completed", "dead" or "cancelled".
	State string `json:"state,omitempty"`
}

// ListChildren returns a page of a job's children, by group and id, or [ErrNotFound].
func ListChildren(ctx context.Context, db DB, parentID int64, filter ChildFilter, paging Paging) (Page[Child], error) {
	if filter.State = strings.ToLower(strings.TrimSpace(filter.State)); filter.State == "canceled" {
		filter.State = StateCancelled
	}
	if !slices.Contains([]string{"", ChildUnfinished, StateCompleted, StateDead, StateCancelled}, filter.State) {
		return Page[Child]{}, refuse(ErrInvalid, "state %.40q must be unfinished, completed, dead or cancelled", filter.State)
	}
	if err := invalid(input.Text("group", filter.Group)); err != nil {
		return Page[Child]{}, err
	}
	limit, start, err := paging.open(position{Key: filter.Group})
	if err != nil {
		return Page[Child]{}, err
	}
	return read(ctx, db, func(q *store.Queries) (Page[Child], error) {
		if _, err := jobRow(ctx, q, parentID, false); err != nil {
			return Page[Child]{}, err
		}
		return listChildren(ctx, q, parentID, filter, start, limit)
	})
}

func listChildren(ctx context.Context, q *store.Queries, parent int64, f ChildFilter, start position, limit int) (Page[Child], error) {
	found, next, err := walk(start, limit, func(at position) (leg, error) { return f.step(ctx, q, parent, at) })
	if err != nil || len(found) == 0 {
		return Page[Child]{[]Child{}, next}, err
	}
	rows, err := q.AdminChildren(ctx, store.AdminChildrenParams{
		ParentID: parent, Ids: collect(found, func(p position) int64 { return p.ID }), Keys: collect(found, func(p position) string { return p.Key }),
	})
	return Page[Child]{collect(rows, func(r store.AdminChildrenRow) Child {
		return Child{JobID: r.ChildID, Group: r.Key, Kind: r.Kind, State: r.State, Ended: r.Ended, Detached: r.Detached, Error: r.Error, Result: rawJSON(r.Result)}
	}), next}, err
}

// step reads a stretch of one group, and at its end moves on to the next.
func (f ChildFilter) step(ctx context.Context, q *store.Queries, parent int64, at position) (l leg, err error) {
	rows, err := q.AdminWalkChildren(ctx, store.AdminWalkChildrenParams{
		ParentID: parent, Key: at.Key, AfterID: at.ID, Most: stretch,
		Ended: f.State != ChildUnfinished, Unfinished: f.State == "" || f.State == ChildUnfinished,
	})
	for _, r := range rows {
		l.next = position{Key: at.Key, ID: r.ChildID}
		if f.State == "" || r.Ending == "" || r.Ending == f.State {
			l.matches = append(l.matches, l.next)
		}
	}
	if err != nil || len(rows) == stretch {
		return l, err
	}
	l.next = position{}
	if f.Group == "" {
		l.next.Key, err = q.AdminNextGroup(ctx, store.AdminNextGroupParams{ParentID: parent, Key: at.Key})
	}
	l.last = l.next.Key == ""
	return l, err
}
