package admin

import (
	"context"
	"strings"

	"github.com/fencepost-go/fencepost/internal/store"
)

// checkGrants checks this role in full. An upgrade is often checked by the role that migrated,
// so it also names any role whose grants were not repeated for the tables added since.
func checkGrants(ctx context.Context, db DB) ([]Finding, error) {
	return read(ctx, db, func(q *store.Queries) (found []Finding, err error) {
		me, err := q.AdminRole(ctx)
		if err != nil {
			return nil, err
		}
		missing, err := q.AdminMissingGrants(ctx)
		if err != nil {
			return nil, err
		}
		if len(missing) > 0 {
			grants := collect(missing, func(m string) string { return "GRANT " + m + " TO " + me.Role + ";" })
			found = append(found, failure("If workers run as this role: "+strings.Join(grants, " "),
				"role %s lacks %d of the grants that a worker needs", me.Role, len(missing)))
		}
		roles, err := q.AdminGrantsNotRepeated(ctx)
		for _, r := range roles {
			if r.IsCurrent && len(missing) > 0 {
				found[0].Message += ", among them those on tables that an upgrade added: " + r.Tables
			} else {
				found = append(found, warning("Repeat its grants: GRANT SELECT, INSERT, UPDATE, DELETE ON "+r.Tables+" TO "+r.Role+";",
					"role %s lacks grants on tables that an upgrade added: %s", r.Role, r.Tables))
			}
		}
		return found, err
	})
}
