package faultproxy

import (
	"regexp"
	"slices"
	"strings"
)

// Trip is what one round trip executes: a simple query, or everything up to a Sync. A round trip
// that only prepares statements is never offered to a Match.
type Trip struct {
	// Statements holds the SQL of each execution, in order. A simple query is one, whatever is in it.
	Statements []string
	// Earlier holds what the transaction that is open on this connection executed before.
	Earlier []string
}

// Match chooses the round trips that a fault strikes. It must not call the Proxy.
type Match func(Trip) bool

// Contains matches a round trip whose statements, taken together, contain every one of texts.
func Contains(texts ...string) Match {
	return func(t Trip) bool { return containsAll(t.Statements, texts) }
}

var commitStatement = regexp.MustCompile(`(?im)(^|;)\s*commit\s*(;|$)`)

// Commits matches a round trip that executes COMMIT, if the transaction's statements, in this round
// trip or before it, contain every one of texts.
func Commits(texts ...string) Match {
	return func(t Trip) bool {
		return slices.ContainsFunc(t.Statements, commitStatement.MatchString) &&
			containsAll(slices.Concat(t.Earlier, t.Statements), texts)
	}
}

func containsAll(statements, texts []string) bool {
	for _, text := range texts {
		if !slices.ContainsFunc(statements, func(sql string) bool { return strings.Contains(sql, text) }) {
			return false
		}
	}
	return true
}
