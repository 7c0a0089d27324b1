// Package schema keeps current.sql, the schema after the last migration, for people to read.
// After changing a migration, run:
//
//	go generate ./db/schema
package schema

//go:generate go test -run TestCurrentSQLIsUpToDate -update
