package store

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"strings"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// unmapped are the texts that stay the same in every schema.
var unmapped = []string{
	"'fencepost: ",                             // an error's message
	"'fencepost.job:",                          // the scope of a job's own ledger rows
	"'fencepost.dead_job_",                     // keys in a follow-up's metadata
	"current_setting('fencepost.notify'",       // the application sets it
	"current_setting('fencepost.discard_data'", // whoever migrates down sets it
	"fencepost.discard_data=on",                // and is told so
}

// SQL returns the text of one of Fencepost's own statements or migrations for s.
// It must never be given a user's text.
func (s Schema) SQL(text string) string {
	if s.name == "" {
		return text
	}
	key := [2]string{s.name, text}
	if mapped, ok := mappedTexts.Load(key); ok {
		return mapped.(string)
	}
	mapped := s.replacer().Replace(text)
	mappedTexts.Store(key, mapped)
	return mapped
}

// mappedTexts holds an entry for each static text that a schema has used.
var mappedTexts sync.Map

// replacer renames everything that is shared by a whole database. Where two texts
// match at one place, the first that is listed wins.
func (s Schema) replacer() *strings.Replacer {
	var pairs []string
	for _, text := range unmapped {
		pairs = append(pairs, text, text)
	}
	quoted := `"` + s.name + `"` // it may be a keyword, such as order
	return strings.NewReplacer(append(pairs,
		"current_setting('fencepost.", "current_setting('fencepost."+s.name+".",
		"set_config('fencepost.", "set_config('fencepost."+s.name+".",
		"pg_notify('fencepost'", "pg_notify('"+s.Channel()+"'",
		"LISTEN fencepost", `LISTEN "`+s.Channel()+`"`,
		"SCHEMA fencepost", "SCHEMA "+quoted,
		"'fencepost'", "'"+s.name+"'",
		"fencepost:", s.tag()+":",
		"fencepost.", quoted+".",
	)...)
}

// Channel is where the schema's notifications go.
func (s Schema) Channel() string {
	if s.name == "" {
		return defaultSchema
	}
	return defaultSchema + "." + s.name
}

// tag starts the names of advisory locks, and the application_name by which a backend
// is evicted. That has 63 bytes, of which a job's id and lease token can take 42.
func (s Schema) tag() string {
	const room = 63 - 42 - len("fencepost/")
	if len(s.name) <= room {
		return "fencepost/" + s.name
	}
	sum := sha256.Sum256([]byte(s.name))
	return "fencepost#" + hex.EncodeToString(sum[:])[:room]
}

// On returns the queries for db, in db's schema. Outside this package, use it instead of New.
func On(db DBTX) *Queries {
	s := SchemaOf(db)
	if _, bound := db.(inSchema); bound || s.IsDefault() {
		return New(db)
	}
	return New(inSchema{db, s})
}

// Bind returns db, which hides its connection, as a handle for [On] in schema s.
func (s Schema) Bind(db DBTX) DBTX { return inSchema{db, s} }

// inSchema maps each statement before it passes it on.
type inSchema struct {
	db     DBTX
	schema Schema
}

func (d inSchema) Schema() Schema { return d.schema }

func (d inSchema) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	if err := d.schema.err; err != nil {
		return pgconn.CommandTag{}, err
	}
	return d.db.Exec(ctx, d.schema.SQL(sql), args...)
}

func (d inSchema) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	if err := d.schema.err; err != nil {
		return nil, err
	}
	return d.db.Query(ctx, d.schema.SQL(sql), args...)
}

func (d inSchema) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	if err := d.schema.err; err != nil {
		return firstRow{err: err}
	}
	return d.db.QueryRow(ctx, d.schema.SQL(sql), args...)
}
