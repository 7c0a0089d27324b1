package admin

import (
	"context"
	"strings"

	"github.com/fencepost-go/fencepost/internal/store"
)

func checkCitus(ctx context.Context, db DB) ([]Finding, error) {
	return read(ctx, db, func(q *store.Queries) ([]Finding, error) {
		if installed, err := q.HasCitus(ctx); err != nil || !installed {
			return nil, err
		}
		status, err := q.CitusStatus(ctx)
		if problem, remedy := status.Problem(); err == nil && problem != "" {
			return []Finding{failure(strings.ToUpper(remedy[:1])+remedy[1:]+".", "%s", problem)}, nil
		}
		return nil, err
	})
}
