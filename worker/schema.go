package worker

import (
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
)

// UseSchema gives a service a PostgreSQL schema of its own, in place of "fencepost". Every
// package follows the pool that is made from cfg, and its connections and transactions:
// migrations, enqueueing, workers, the ledger, admin and the dashboard.
//
// It does what the URL parameter fencepost.schema=name does, but sends nothing to the
// server, so it works behind any pooler. Call it after setting cfg.BeforeConnect.
//
// A name has up to 40 ASCII letters, digits and underscores, and is folded to lower case.
func UseSchema(cfg *pgxpool.Config, name string) error {
	if cfg == nil || cfg.ConnConfig == nil {
		return errors.New("fencepost: worker.UseSchema: the config must come from pgxpool.ParseConfig")
	}
	schema := store.SchemaNamed(name)
	if err := schema.Err(); err != nil {
		return fmt.Errorf("fencepost: worker.UseSchema: %w", err)
	}
	schema.Configure(cfg)
	return nil
}

// InSchema returns db for use in the named schema, whatever its connection says. It is for
// what [SQL] returns, since database/sql hides a connection's settings, and for sending
// another service a job or a signal. An invalid name is reported by each use.
//
// Inside a job, a request under package idempotency, or ledger.With, what SQL returns
// is in that schema already.
//
// Values are still encrypted with db's keys. For a service that has other keys, or none,
// use a context from encryption.Keys.Context or encryption.Without.
func InSchema(db DB, name string) DB {
	if db == nil {
		return nil
	}
	return schemaDB{db, store.SchemaNamed(name)}
}

type schemaDB struct {
	DB
	schema store.Schema
}

func (db schemaDB) Schema() store.Schema { return db.schema }

func (db schemaDB) Unwrap() store.RowQuerier { return db.DB }

// checkSchemas refuses a worker that would claim in one schema and keep its ledger in another.
func checkSchemas(pool, direct *pgxpool.Pool) error {
	schema := store.SchemaOf(pool)
	if direct == nil || schema.Err() != nil {
		return schema.Err()
	}
	other := store.SchemaOf(direct)
	if other.Err() == nil && other != schema {
		return fmt.Errorf("the pool has the schema %q, but DirectPool has %q", schema.Name(), other.Name())
	}
	return other.Err()
}
