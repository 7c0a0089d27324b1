package conn

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	codeTooManyConnections = "53300"
	// codeCannotConnectNow is a server that is starting, recovering or stopping.
	codeCannotConnectNow = "57P03"
)

// Poolers use one SQLSTATE for all their errors, so only the words tell.
var (
	poolerFull    = []string{"no more connections allowed", "client connections exceeded", "max client connections reached", "max clients reached"}
	poolerWaiting = []string{"server login has been failing"}
)

// full reports whether err says that a server or a pooler is at its limit of connections.
func full(err error) bool { return says(err, codeTooManyConnections, poolerFull) }

// refused reports whether err turns a connection down for now, through no fault of the caller.
func refused(err error) bool { return full(err) || says(err, codeCannotConnectNow, poolerWaiting) }

// says looks at every branch of err, since pgx joins the errors of all the hosts that it tried.
func says(err error, code string, phrases []string) bool {
	for ; err != nil; err = errors.Unwrap(err) {
		switch e := err.(type) { //nolint:errorlint // errors.As would stop at the first host's error
		case *pgconn.PgError:
			message := strings.ToLower(e.Message)
			return e.Code == code || slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(message, p) })
		case interface{ Unwrap() []error }:
			return slices.ContainsFunc(e.Unwrap(), func(err error) bool { return says(err, code, phrases) })
		}
	}
	return false
}
