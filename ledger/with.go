package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/input"
)

// With returns a context for ledger calls outside a job: in an HTTP handler, a
// broker's consumer, a script or OnDead. The process need not run a worker. Each
// call needs a [Scope], and shares its key, result, fingerprint and idempotency
// key with every job and caller that uses the same one.
//
// A call's function has 30 seconds to run; see [Timeout]. The context may be
// kept, and used by many goroutines. An invalid argument is reported by each call.
//
// Inside a job, or a request under package idempotency, calls keep acting for
// that job or request, behind its fence and with its settings. They are refused
// if pool leads to another database or schema, or if [Namespace] names another namespace.
func With(ctx context.Context, pool *pgxpool.Pool, opts ...WithOption) context.Context {
	s := effect.CallerSettings{Timeout: effect.CallerTimeout}
	if outer := effect.CallerFrom(ctx); outer != nil && outer.Env.Pool == pool {
		s = outer.CallerSettings
	}
	var invalid error
	if pool == nil {
		invalid = errors.New("the pool is nil")
	} else {
		invalid = effect.CheckSchema(pool)
	}
	outerTags := s.Tags
	s.Tags = ""
	for _, opt := range opts {
		if opt.apply != nil {
			invalid = errors.Join(invalid, opt.apply(&s))
		}
	}
	s.Tags = cmp.Or(s.Tags, outerTags)
	return effect.WithCaller(ctx, &effect.Caller{CallerSettings: s, Env: s.NewEnv(pool), Invalid: invalid})
}

// WithOption adjusts [With]. A second With on the same pool keeps the options of the first that it does not repeat.
type WithOption struct {
	apply func(*effect.CallerSettings) error
}

// Namespace goes into the idempotency keys of external calls. Give it the value
// of worker.Config.Namespace, which may be empty.
func Namespace(name string) WithOption {
	return WithOption{func(s *effect.CallerSettings) error {
		if s.Namespace = name; name == "" {
			return nil
		}
		return input.Label("Namespace", name)
	}}
}

// Timeout is how long the function of each call may run: 30 seconds by default,
// and at most 24 hours. An earlier deadline of the call's context also counts.
// The time starts once the call has its key, and ends the function's context.
//
// It also bounds how long a frozen caller can hold a key. PostgreSQL ends a transaction
// that has been idle for d and a second, and a running worker ends one that is past its
// time. A second after d, an external call goes from in progress to in doubt.
func Timeout(d time.Duration) WithOption {
	return WithOption{func(s *effect.CallerSettings) error {
		if s.Timeout = d; d <= 0 || d > 24*time.Hour {
			return fmt.Errorf("Timeout(%s) must be positive and at most 24h", d)
		}
		return nil
	}}
}

// Logger receives the calls' log events. By default, warnings and errors go to slog.Default().
func Logger(logger *slog.Logger) WithOption {
	return WithOption{func(s *effect.CallerSettings) error {
		s.Logger = logger
		return nil
	}}
}

// Observer is told of each ledger call. Every worker.Observer is one, and documents the method.
type Observer interface {
	LedgerCall(ctx context.Context, method, key string) (_ context.Context, end func(outcome string))
}

// ObservedBy reports the calls to an observer, such as that of package telemetry.
func ObservedBy(observer Observer) WithOption {
	return WithOption{func(s *effect.CallerSettings) error {
		s.Observer = observer
		return nil
	}}
}
