// Package books is an application's table, and the database/sql code that sqlc generates for it.
package books

import _ "embed"

// Schema creates the table.
//
//go:embed schema.sql
var Schema string
