package admin

import (
	"context"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

const mostScopeTypes = 500

// FindScopes returns the ledger's named scopes that consist of a type, a colon
// and this id: "invoice:42" and "order:42" for "42". It tries the first 500
// types, and a scope without a colon counts as one.
func FindScopes(ctx context.Context, db DB, id string) ([]string, error) {
	if err := invalid(input.Key("id", id)); err != nil {
		return nil, err
	}
	return read(ctx, db, func(q *store.Queries) ([]string, error) {
		return q.AdminFindScopes(ctx, store.AdminFindScopesParams{ID: id, MostTypes: mostScopeTypes})
	})
}
