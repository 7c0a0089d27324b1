package main

import (
	"errors"
	"fmt"

	"github.com/fencepost-go/fencepost/internal/store"
)

// chosenSchema returns the schema that --schema names, or else the one of the database's URL.
// It does not connect, and needs no database to be named.
func (a *app) chosenSchema() (store.Schema, error) {
	if a.schema != nil {
		return *a.schema, nil
	}
	cfg, err := a.poolConfig()
	if _, unnamed := errors.AsType[usageError](err); unnamed {
		return store.Schema{}, nil
	} else if err != nil {
		return store.Schema{}, err
	}
	return store.SchemaIn(&cfg.ConnConfig.Config), nil
}

// program starts a command that is printed for the operator to run next. Without
// the flag, that command would act on another service's job of the same id.
func (a *app) program() string {
	if a.schema == nil {
		return "fencepost"
	}
	return "fencepost --schema " + a.schema.Name()
}

func (a *app) migrateFirst() string {
	return fmt.Sprintf(`the %s schema is missing or outdated in this database; run "%s migrate up"`, store.SchemaOf(a.pool).Name(), a.program())
}
