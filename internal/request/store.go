// Package request keeps the records of HTTP requests that have an idempotency key.
// A running request holds a lease on its record, and is the owner of its ledger calls.
package request

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// Lease is how long a dead or frozen server keeps a key.
	Lease = 10 * time.Second
	// claimTimeout bounds a claim, and so the wait for the answer that the database is down.
	claimTimeout = 5 * time.Second
	// statementTimeout is how long the server gives each of this package's statements.
	statementTimeout = 5 * time.Second
)

// Why [Store.Claim] gives neither an attempt nor a response.
var (
	ErrOtherPayload = errors.New("the key was first used for another request")
	ErrRunning      = errors.New("a request with the key is running")
)

// Scope is the name of a request's record, and the scope of its own ledger rows. It
// starts like a job's, because workers never prune such a scope by age. The caller
// is hashed, since it may be a secret.
func Scope(caller, key string) string {
	sum := sha256.Sum256([]byte(caller))
	return fmt.Sprintf("%s%x:%s", effect.RequestScopePrefix, sum[:16], key)
}

// KeyOf returns the key in a request's scope, or "" if the client sent none, as the empty caller says.
func KeyOf(scope string) string {
	keyless := Scope("", "")
	if len(scope) < len(keyless) || strings.HasPrefix(scope, keyless) {
		return ""
	}
	return scope[len(keyless):]
}

// Response is what a finished request replays.
type Response struct {
	Status int32
	// Header holds names and values in turn.
	Header [][]byte
	Body   []byte
}

// Store is the records as one middleware sees them.
type Store struct {
	env       *effect.Env
	retention time.Duration
	renewer   renewer
	// pruneAt is when a request that ends should next delete expired records, in Unix nanoseconds.
	pruneAt atomic.Int64
}

// NewStore returns a store whose records expire retention after their request has ended.
func NewStore(env *effect.Env, retention time.Duration) *Store {
	return &Store{env: env, retention: retention, renewer: renewer{env: env, running: map[int64]*Attempt{}}}
}

// Claim returns the response of a finished request, or else an attempt that the caller
// must end. It takes one round trip. lost is called if the attempt is taken over.
func (s *Store) Claim(ctx context.Context, scope string, fingerprint []byte, lost func()) (*Attempt, *Response, error) {
	// A claim that is cut short may still commit, and would hold the key for a whole lease.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimTimeout)
	defer cancel()
	token := lease.NewToken()
	var row store.GetRequestRow
	var takenFrom int64
	keys := s.env.KeysFor(ctx)
	payload := storedFingerprint(keys, fingerprint)
	claim := func(q *store.Queries) error {
		from, err := q.ClaimRequest(ctx, store.ClaimRequestParams{
			Scope: scope, Fingerprint: payload, LeaseToken: token, LeaseUs: Lease.Microseconds(), RetentionUs: s.retention.Microseconds(),
		})
		takenFrom = max(takenFrom, from)
		return err
	}
	get := func(q *store.Queries) (err error) {
		row, err = q.GetRequest(ctx, store.GetRequestParams{Scope: scope, Fingerprint: payload})
		return err
	}
	steps := []store.Step{claim, get}
	if tags := effect.RequestTags(ctx); tags != "" {
		steps = append(steps, func(q *store.Queries) error {
			return q.TagRequest(ctx, store.TagRequestParams{Scope: scope, LeaseToken: token, Tags: string(tags)})
		})
	}
	// A claim can be repeated, so it goes through the connections that a restart has spoiled.
	again := backoff.WithContext(backoff.WithMaxRetries(&backoff.ZeroBackOff{}, uint64(s.env.Pool.Stat().MaxConns())), ctx)
	err := backoff.Retry(func() error {
		broken, err := s.send(ctx, steps...)
		if err == nil && !bytes.Equal(row.Fingerprint, payload) {
			// The database compares bytes, which differ with each encryption. So claim again with the ones that it has.
			var same bool
			if same, err = sameFingerprint(ctx, keys, row.Fingerprint, fingerprint); same {
				payload = row.Fingerprint
				broken, err = s.send(ctx, steps...)
			}
		}
		if broken || errors.Is(err, pgx.ErrNoRows) { // the record was pruned between the two statements
			return err
		}
		return backoff.Permanent(err)
	}, again)

	switch {
	case store.Code(err) == store.CodeLockTimeout:
		return nil, nil, ErrRunning
	case store.SchemaMissing(err):
		return nil, nil, fmt.Errorf("%w; %s", err, s.env.Schema().Hint(store.MigrateHint))
	case err != nil:
		return nil, nil, err
	case row.Erased:
		return nil, nil, effect.ErrErased
	case !row.SamePayload:
		return nil, nil, ErrOtherPayload
	case row.Status != 0:
		response, err := decryptResponse(ctx, keys, &Response{Status: row.Status, Header: row.Header, Body: row.Body})
		return nil, response, err
	case row.LeaseToken != token:
		return nil, nil, ErrRunning
	}
	a := &Attempt{
		store: s, keys: keys, scope: scope, fingerprint: fingerprint, onLost: lost, frozen: freezeFrom(ctx),
		claim: lease.Claim{FencingToken: row.FencingToken, LeaseToken: token, Attempt: int32(row.FencingToken)},
	}
	s.renewer.add(a)
	if takenFrom != 0 {
		a.evict(ctx, takenFrom)
	}
	return a, nil, nil
}

// evict frees the locks of the server that had the request before, in case it is only frozen.
func (a *Attempt) evict(ctx context.Context, token int64) {
	var evicted int64
	_, err := a.store.send(ctx, func(q *store.Queries) (err error) {
		evicted, err = q.EvictRequest(ctx, token)
		return err
	})
	a.Log(ctx, slog.LevelWarn, "request_taken_over", slog.Int64("evicted", evicted))
	if store.Code(err) == store.CodeNoPrivilege {
		a.Log(ctx, slog.LevelError, "eviction_denied",
			slog.String("hint", "run all servers as one role, or grant pg_signal_backend; until then a frozen server keeps its locks for 31 seconds"))
	}
}

// send runs the steps as one READ COMMITTED transaction, in one round trip.
func (s *Store) send(ctx context.Context, steps ...store.Step) (broken bool, err error) {
	c, err := s.env.Borrower.Acquire(ctx, s.env.Pool)
	if err != nil {
		return false, err
	}
	defer c.Release() // which closes a connection that is left in a transaction
	_, err = conn.Transaction(ctx, statementTimeout, steps...).Send(ctx, c.Conn())
	return c.Conn().IsClosed() || store.Code(err) == store.CodeReadOnly, err
}
