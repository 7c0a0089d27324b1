package admin

import (
	"context"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
)

// withKeys returns the context for an action that stores an operator's JSON, from which [keysIn] gets db's keys.
func withKeys(ctx context.Context, db DB) context.Context {
	return crypt.With(ctx, effect.KeysFor(ctx, db))
}

func keysIn(ctx context.Context) *crypt.Keys {
	keys, _ := crypt.From(ctx)
	return keys
}
