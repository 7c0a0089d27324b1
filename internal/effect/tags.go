package effect

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/retry"
)

// WithRequestTags returns a context whose ledger rows get the tags of an HTTP request. [WithOwner] forgets them.
func WithRequestTags(ctx context.Context, tags input.Tags) context.Context {
	b := bindingFrom(ctx)
	if b.requestTags == tags {
		return ctx
	}
	b.requestTags = tags
	return context.WithValue(ctx, bindingKey{}, b)
}

// RequestTags returns what [WithRequestTags] was given.
func RequestTags(ctx context.Context) input.Tags { return bindingFrom(ctx).requestTags }

// rowTags returns the tags that a call writes into its row. A job's are not
// among them: its rows are found through the job.
func rowTags(ctx context.Context) (input.Tags, error) {
	b := bindingFrom(ctx)
	if b.caller == nil || b.caller.Tags == "" {
		return b.requestTags, nil
	}
	return b.requestTags.With(b.caller.Tags.List()...)
}

// storedTags returns the tags for a row that the call's owner writes. A row of
// a whole batch leads to only the first job, so it takes the tags of all.
func (e *effect) storedTags() string {
	batch, ok := e.owner.(*BatchOwner)
	if !ok {
		return string(e.tags)
	}
	all := append(e.tags.List(), batch.tags...)
	slices.Sort(all)
	return strings.Join(slices.Compact(all), "\n")
}

func (e *effect) erased() error {
	return retry.Permanent(e.wrap(fmt.Errorf("%w: the effect happened, and its result is gone", ErrErased)))
}
