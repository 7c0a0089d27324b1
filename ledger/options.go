package ledger

import (
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/input"
)

// ExternalOption adjusts a call to [External] or [ExternalEach]. Every [Option] is one.
type ExternalOption interface {
	apply(*effect.Request) error
}

// Option adjusts a call to [Once], [External] or any of their other forms.
type Option interface {
	ExternalOption
	forOnce()
}

type externalOption func(*effect.Request) error

func (o externalOption) apply(r *effect.Request) error { return o(r) }

type option struct{ externalOption }

func (option) forOnce() {}

// request checks the arguments of a ledger call, and applies its options.
func request[O ExternalOption](key string, hasFn bool, opts []O) effect.Request {
	r := effect.Request{Key: key, Invalid: input.Key("key", key)}
	if !hasFn {
		r.Invalid = errors.New("the function is nil")
	}
	for _, opt := range opts {
		if r.Invalid == nil && ExternalOption(opt) != nil {
			r.Invalid = opt.apply(&r)
		}
	}
	return r
}

// Scope makes the key belong to a business entity, such as "invoice:42", rather
// than to the job. It then holds across all jobs, and its ledger row outlives
// them. The prefix "fencepost.job:" is reserved.
func Scope(name string) Option {
	return option{func(r *effect.Request) error {
		r.Scope = name
		return effect.CheckScope(name)
	}}
}

// Fingerprint stores a hash of the effect's input, encoded as JSON. Using the
// key again with another input is then [ErrMismatch] instead of a replay. Nothing
// is compared unless both uses have a fingerprint.
//
// The order of fields and of object keys does not count. Unexported fields do,
// unless they are tagged `json:"-"`, their struct encodes itself, or their type
// holds a lock, a function or a channel.
func Fingerprint[T any](of T) Option {
	fingerprint, err := effect.NewFingerprint(of)
	return option{func(r *effect.Request) error {
		if err != nil {
			return fmt.Errorf("fingerprint: %w", err)
		}
		r.Fingerprint = fingerprint
		return nil
	}}
}

// Isolation sets the isolation level of Once's transaction; the default is READ
// COMMITTED. A serialization failure is returned like any other error, and the
// job's next attempt tries again. External runs no SQL of yours and ignores it.
func Isolation(level pgx.TxIsoLevel) Option {
	return option{func(r *effect.Request) error {
		if level != pgx.ReadCommitted && level != pgx.RepeatableRead && level != pgx.Serializable {
			return fmt.Errorf("isolation level %.40q must be pgx.ReadCommitted, pgx.RepeatableRead or pgx.Serializable", level)
		}
		r.Isolation = level
		return nil
	}}
}

var errTwoPolicies = errors.New("AtMostOnce and ResendWithin exclude each other")

// AtMostOnce never repeats a call whose outcome is unknown. External returns
// [ErrInDoubt] instead.
//
// It cannot stop a client that resends by itself. After a broken connection,
// net/http may repeat a GET, or any request with an Idempotency-Key header, so
// leave that header out for a provider that ignores it.
func AtMostOnce() ExternalOption {
	return externalOption(func(r *effect.Request) error {
		if r.ResendWithin != 0 {
			return errTwoPolicies
		}
		r.AtMostOnce = true
		return nil
	})
}

// ResendWithin repeats a call whose outcome is unknown only while its first try
// is at most d old, by the database clock. After that External returns
// [ErrInDoubt]. Choose d below the time for which the provider remembers a key.
func ResendWithin(d time.Duration) ExternalOption {
	return externalOption(func(r *effect.Request) error {
		if d <= 0 {
			return fmt.Errorf("ResendWithin(%s) must be positive; AtMostOnce never resends", d)
		}
		if r.AtMostOnce {
			return errTwoPolicies
		}
		r.ResendWithin = d
		return nil
	})
}
