// Package idempotency is net/http middleware that makes a request with an
// Idempotency-Key header safe to retry.
//
// The first request with a key runs the handler, and its response is stored. A
// repeat gets that response, with the header Idempotent-Replayed: true. A key
// belongs to its caller, and stands for one method, path, query and body.
//
// Under the middleware, a ledger call on the request's context needs no scope:
// its key belongs to the request. If the server dies or answers 5xx, no response
// is stored, and the client's retry runs the handler again, whose finished ledger
// calls then replay. A server that was only frozen can neither write nor answer
// once a retry has taken the request over. What a handler does outside the ledger
// may be done again by such a retry.
//
// The middleware's own answers are application/problem+json:
//
//	400  the key is malformed, or missing although Config.Required is set
//	403  Config.Caller returned ""
//	409  a request with the key is running; a dead server's counts for 10 seconds
//	410  admin.Erase has erased the request; the handler does not run again
//	413  the body is longer than Config.MaxBody
//	422  the key was first used for another request
//	500  Config.Tags returned a tag that is not valid
//	503  the database did not answer
//
// A 409 or 503 has a Retry-After header. GET, HEAD, OPTIONS and TRACE pass through.
package idempotency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/request"
	"github.com/fencepost-go/fencepost/ledger"
)

const (
	defaultRetention = 24 * time.Hour
	mostRetention    = 3650 * 24 * time.Hour
	defaultMaxBody   = 1 << 20
	mostMaxBody      = 64 << 20
)

// Config configures [New]. Only Caller is required.
type Config struct {
	// Caller returns who sent the request, such as the id of the authenticated
	// account. Callers never see each other's responses. A replay does not reach
	// the handler, so authenticate before this middleware. A request with a key
	// and no caller is refused; for a service with one client, return a constant.
	Caller func(*http.Request) string
	// Tags returns whose data a request is, such as "customer:42", so that admin.Erase finds its
	// stored response and ledger rows. The rules are those of worker.Tag. It is called for every
	// request, with or without a key, and must not read the body.
	Tags func(*http.Request) []string
	// Required refuses a request that has no key. Otherwise it goes straight to
	// the handler, whose ledger calls work but are new to every such request.
	Required bool
	// Retention is how long after its request has ended a key is remembered: 24
	// hours by default. A key whose external call is in doubt does not expire.
	Retention time.Duration
	// MaxBody is the longest body of a request with a key, in bytes: 1 MiB by
	// default, and at most 64 MiB. A response that is longer than both MaxBody and
	// 1 MiB is sent but not stored, so that a repeat runs the handler again.
	MaxBody int64
	// Namespace goes into the idempotency keys of external calls. Give it the
	// value of worker.Config.Namespace.
	Namespace string
	// Logger receives log events. By default, warnings and errors go to slog.Default().
	Logger *slog.Logger
	// Observer is told of ledger calls, and of requests if it is a [RequestObserver].
	Observer ledger.Observer
}

// RequestObserver is a Config.Observer that is also told of requests.
type RequestObserver interface {
	// RequestEnded is called for each request that does not pass through. The outcome is "stored",
	// "not_stored", "replayed", "in_progress", "mismatch", "erased", "invalid", "lease_lost" or "unavailable".
	RequestEnded(ctx context.Context, outcome string)
}

// New returns the middleware, which may wrap any number of handlers. It does not
// touch the database, and needs neither a worker nor closing. While a request
// runs for seconds, it keeps one connection beside the pool to renew leases.
func New(pool *pgxpool.Pool, cfg Config) (func(http.Handler) http.Handler, error) {
	if err := cfg.check(pool); err != nil {
		return nil, fmt.Errorf("fencepost: idempotency.New: %w", err)
	}
	cfg.MaxBody = cmp.Or(cfg.MaxBody, defaultMaxBody)
	calls := effect.CallerSettings{Namespace: cfg.Namespace, Timeout: effect.CallerTimeout, Logger: cfg.Logger, Observer: cfg.Observer}
	env := calls.NewEnv(pool)
	records := request.NewStore(env, cmp.Or(cfg.Retention, defaultRetention))
	return func(next http.Handler) http.Handler {
		return &middleware{Config: cfg, calls: calls, env: env, records: records, next: next}
	}, nil
}

func (c Config) check(pool *pgxpool.Pool) error {
	var errs []error
	if pool == nil {
		errs = append(errs, errors.New("the pool is nil"))
	}
	errs = append(errs, effect.CheckSchema(pool))
	if c.Caller == nil {
		errs = append(errs, errors.New("the Caller is nil; it must say who sent a request, so that nobody gets another's response"))
	}
	if c.Retention != 0 && (c.Retention < time.Millisecond || c.Retention > mostRetention) {
		errs = append(errs, fmt.Errorf("the Retention %s must be from a millisecond to 3650 days", c.Retention))
	}
	if c.MaxBody < 0 || c.MaxBody > mostMaxBody {
		errs = append(errs, fmt.Errorf("the MaxBody %d must be from 1 to %d bytes", c.MaxBody, mostMaxBody))
	}
	if c.Namespace != "" {
		errs = append(errs, input.Label("Namespace", c.Namespace))
	}
	return errors.Join(errs...)
}
