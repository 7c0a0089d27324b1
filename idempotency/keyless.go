package idempotency

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"sync"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/request"
	"github.com/fencepost-go/fencepost/ledger"
)

// passThrough serves a request that has no key. Its handler is the same one, so its ledger calls must work.
func (m *middleware) passThrough(w http.ResponseWriter, r *http.Request) {
	k := &keyless{records: m.records}
	defer k.end(r.Context())
	ctx := effect.WithCaller(r.Context(), &effect.Caller{CallerSettings: m.calls, Env: m.env, Unscoped: k.owner})
	m.serveNext(w, r.WithContext(ctx))
}

// keyless gives a request a record under a random key, but only when a ledger
// call without a scope needs one. The call's rows then expire like any request's.
type keyless struct {
	records *request.Store

	mu      sync.Mutex
	attempt *request.Attempt
	ended   bool
}

func (k *keyless) owner(ctx context.Context) (effect.Owner, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended {
		return nil, ledger.ErrLeaseLost
	}
	if k.attempt == nil {
		attempt, _, err := k.records.Claim(ctx, request.Scope("", rand.Text()), []byte{}, func() {})
		if err != nil {
			return nil, fmt.Errorf("fencepost: record the request: %w", err)
		}
		k.attempt = attempt
	}
	return k.attempt, nil
}

func (k *keyless) end(ctx context.Context) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended = true; k.attempt != nil {
		_ = k.attempt.End(ctx, nil) // nobody can ask for this key, and its lease runs out anyway
	}
}
