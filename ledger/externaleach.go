package ledger

import (
	"context"

	"github.com/fencepost-go/fencepost/internal/effect"
)

// Pending is an item that [ExternalEach] wants sent, with its own idempotency key. Its
// methods may be called from any goroutine until the function returns, and the last call counts.
type Pending[T, R any] struct {
	Item T
	Call

	pending *effect.Pending[R]
}

// Done says that the provider has acted on the item, or refused it for good, and gives the result to store.
func (p Pending[T, R]) Done(result R) { p.pending.Answer(effect.Outcome[R]{Result: result}) }

// Fail says that the item failed, which leaves it in doubt unless err is marked with [NotApplied].
// Fail(nil) does nothing.
func (p Pending[T, R]) Fail(err error) {
	if err != nil {
		p.pending.Answer(effect.Outcome[R]{Err: err})
	}
}

// Outcome is what [External] would have returned for one item of [ExternalEach].
type Outcome[R any] struct {
	Result R
	Err    error
}

// ExternalEach is [External] for a provider that takes many items in a call. Items and
// scopes are as for [OnceEach], and each item shares its key and idempotency key with External.
//
// It commits an intent for each item that may be sent, and calls fn once with those. fn
// must answer for each, with Done or Fail. An item without an answer gets fn's error, and
// is in doubt even if fn returns nil: nothing counts as sent unless fn says so.
//
// ExternalEach returns an outcome for every item, in their order, and an error that wraps
// theirs if any failed. When a batch handler returns that error, each job that failed gets
// its own, and the handler is called again for the others, whose items then replay. If the
// provider turns down the whole call, return [NotApplied] from fn, and the worker finds the job to blame.
//
// Of the options, [AtMostOnce] and [ResendWithin] apply, to each item by itself.
func ExternalEach[T, R any](ctx context.Context, key string, items []T, scope func(T) string,
	fn func(ctx context.Context, pending []Pending[T, R]) error, opts ...ExternalOption,
) ([]Outcome[R], error) {
	found, err := effect.ExternalEach(ctx, request(key, fn != nil, opts), items, scope, func(ctx context.Context, intents []*effect.Pending[R]) error {
		pending := make([]Pending[T, R], len(intents))
		for i, p := range intents {
			pending[i] = Pending[T, R]{Item: items[p.Index], Call: Call(p.Call), pending: p}
		}
		return fn(ctx, pending)
	})
	outcomes := make([]Outcome[R], len(found))
	for i, o := range found {
		outcomes[i] = Outcome[R](o)
	}
	return outcomes, err
}
