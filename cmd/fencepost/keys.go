package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/crypt"
)

// keysVariable has no flag, because other users of a machine can read a command line.
const keysVariable = "FENCEPOST_KEYS"

// configureKeys gives the pool the operator's encryption keys, if there are any.
func (a *app) configureKeys(ctx context.Context, cfg *pgxpool.Config) error {
	text := a.getenv(keysVariable)
	if text == "" {
		return nil
	}
	ring, err := crypt.ParseKeyring(text)
	if err != nil {
		return fmt.Errorf("%s: %w", keysVariable, err)
	}
	keys, err := crypt.New(ctx, ring)
	if err == nil {
		keys.Configure(cfg.ConnConfig)
	}
	return err
}
