// Package model tests the state machines of jobs and of the ledger. It takes random steps, in the
// names of current and stale owners alike, on the database and on a model in memory, and compares
// the two after each.
package model
