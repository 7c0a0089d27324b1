// Package encryption keeps args, results, signals, stored responses, error text and
// fingerprints out of the database in plain text.
//
// The keys are a setting of the connection. Give them to the pool's configuration once,
// and enqueueing, workers, the ledger, workflows, the HTTP middleware and package admin
// use them, on that pool and in its transactions:
//
//	ring, err := encryption.ParseKeyring(os.Getenv("FENCEPOST_KEYS"))
//	keys, err := encryption.New(ctx, ring)
//	keys.Configure(cfg.ConnConfig)
//	pool, err := pgxpool.NewWithConfig(ctx, cfg)
//
// Rows from before encryption, and those under an older key of the keyring, stay readable.
// A worker without a job's key puts the job back, and spends none of its attempts.
// Names, keys, scopes, topics and metadata stay plain, because the database works with them.
package encryption

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/crypt"
)

// ErrNoKey means that a stored value is encrypted under a key that this program lacks, or
// that its [Keyring] did not answer. Returned from a handler, it puts the job back for
// five seconds without spending an attempt.
var ErrNoKey = crypt.ErrNoKey

// Keyring protects the data keys that values are encrypted with. Its two methods are
// the Encrypt and Decrypt calls of a key management service. They may be called concurrently.
type Keyring interface {
	// Wrap encrypts a data key of 32 bytes into at most 1,024, under the current key. [New] calls it once.
	Wrap(ctx context.Context, dataKey []byte) (wrapped []byte, err error)
	// Unwrap decrypts what Wrap returned in any process, under the current key or an
	// older one. Its answers are cached, and its context ends after 10 seconds.
	Unwrap(ctx context.Context, wrapped []byte) (dataKey []byte, err error)
}

// ParseKeyring reads keys of 32 random bytes, each in base64 or hex, with commas or white
// space between them. The first encrypts, and all decrypt. An empty text is an error, so
// that a missing environment variable does not turn encryption off.
func ParseKeyring(text string) (Keyring, error) {
	ring, err := crypt.ParseKeyring(text)
	if err != nil {
		return nil, fmt.Errorf("fencepost: encryption.ParseKeyring: %w", err)
	}
	return ring, nil
}

// Keys is a keyring that is ready for use. One serves a whole process.
type Keys struct{ keys *crypt.Keys }

// New checks that ring can wrap and unwrap a key. The older keyrings only
// decrypt, as during a move from [ParseKeyring] to a key management service.
func New(ctx context.Context, ring Keyring, older ...Keyring) (*Keys, error) {
	var rings []crypt.Keyring
	for _, r := range append([]Keyring{ring}, older...) {
		if r == nil {
			return nil, errors.New("fencepost: encryption.New: a keyring is nil")
		}
		rings = append(rings, r)
	}
	keys, err := crypt.New(ctx, rings...)
	if err != nil {
		return nil, fmt.Errorf("fencepost: encryption.New: %w", err)
	}
	return &Keys{keys}, nil
}

// Configure gives the keys to every pool, connection and transaction that is made from cfg
// afterwards, or from a copy of it. Nothing about them is sent to the server. It wraps
// cfg.BuildFrontend, so a program that sets that hook must do so first.
func (k *Keys) Configure(cfg *pgx.ConnConfig) { k.checked().Configure(cfg) }

// Context returns a context that supplies the keys where the database handle cannot:
// to an enqueue or a signal through worker.SQL, or through a wrapper that hides its pgx
// connection. The contexts of handlers, of ledger.With and of requests with an
// idempotency key have their pool's keys already.
func (k *Keys) Context(ctx context.Context) context.Context { return crypt.With(ctx, k.checked()) }

// Without returns a context that supplies no keys. A handler needs it to enqueue into the
// database of another service, which could not read the job. It has no effect on a configured
// pool, unless worker.InSchema names another schema than the pool's.
func Without(ctx context.Context) context.Context { return crypt.With(ctx, nil) }

// checked panics, because going on would store plain text.
func (k *Keys) checked() *crypt.Keys {
	if k == nil || k.keys == nil {
		panic("fencepost: encryption.Keys must come from encryption.New")
	}
	return k.keys
}
