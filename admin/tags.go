package admin

import (
	"context"

	"github.com/fencepost-go/fencepost/internal/store"
)

// stepTagged is one stretch of a tag's jobs, newest first.
func (f JobFilter) stepTagged(ctx context.Context, q *store.Queries, at position) (leg, error) {
	rows, err := q.AdminWalkTagged(ctx, store.AdminWalkTaggedParams{Tag: f.Tag, ID: at.ID, Most: stretch})
	l := leg{last: len(rows) < stretch}
	for _, r := range rows {
		l.next = position{ID: r.ID}
		if (f.State == "" || r.State == f.State) && (f.Kind == "" || r.Kind == f.Kind) && (f.Queue == "" || r.Queue == f.Queue) {
			l.matches = append(l.matches, l.next)
		}
	}
	return l, err
}

// selectJobs reads through the tag's jobs if there is a tag, and otherwise through those of the state.
func selectJobs(ctx context.Context, q *store.Queries, tag string, p store.AdminSelectJobsParams) (store.AdminSelectJobsRow, error) {
	if tag == "" {
		return q.AdminSelectJobs(ctx, p)
	}
	found, err := q.AdminSelectTagged(ctx, store.AdminSelectTaggedParams{
		Tag: tag, State: p.State, Kind: p.Kind, Queue: p.Queue, AsOf: p.AsOf, StopAt: p.StopAt, Most: p.Most,
	})
	return store.AdminSelectJobsRow(found), err
}
