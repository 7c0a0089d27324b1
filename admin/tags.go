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
