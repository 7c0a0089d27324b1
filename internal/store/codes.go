package store

import "errors"

// Version is the schema version that these queries need.
const Version = 5

// The SQLSTATE codes that Fencepost acts on.
const (
	CodeFenced          = "FP001" // the gate: the claim no longer owns the job
	CodeTampered        = "FP002" // a handler ended the ledger's transaction
	CodeBadEncoding     = "22021"
	CodeUntranslatable  = "22P05"
	CodeUniqueViolation = "23505"
	CodeReadOnly        = "25006"
	CodeNoSchema        = "3F000"
	CodeSerialization   = "40001"
	CodeDeadlock        = "40P01"
	CodeNoPrivilege     = "42501"
	CodeNoFunction      = "42883"
	CodeNoTable         = "42P01"
	CodeLockTimeout     = "55P03"
	CodeCanceled        = "57014"
)

// Code returns the SQLSTATE in err, or "" if it is not the server's error.
func Code(err error) string {
	// Not a PgError, so that the errors of database/sql drivers count too.
	if coded, ok := errors.AsType[interface {
		error
		SQLState() string
	}](err); ok {
		return coded.SQLState()
	}
	return ""
}

// MigrateHint ends every error about a missing or outdated schema.
const MigrateHint = `call migrations.Up, or run "fencepost migrate up"`

// SchemaMissing reports whether err says that part of the schema does not exist.
func SchemaMissing(err error) bool {
	code := Code(err)
	return code == CodeNoSchema || code == CodeNoTable || code == CodeNoFunction
}
