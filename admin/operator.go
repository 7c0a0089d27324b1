package admin

import (
	"context"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

type (
	operatorKey struct{}
	noteKey     struct{}
)

// WithOperator names the person or program on whose behalf actions are taken with
// the returned context. The name goes into the audit log, jobs' histories and answers.
// It may have up to 128 bytes; with a longer one, actions give [ErrInvalid].
func WithOperator(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, operatorKey{}, strings.TrimSpace(name))
}

// WithNote gives the audit log a reason for the actions that take no note of their own, such as [Pause].
func WithNote(ctx context.Context, note string) context.Context {
	return context.WithValue(ctx, noteKey{}, note)
}

func operatorOf(ctx context.Context) string {
	name, _ := ctx.Value(operatorKey{}).(string)
	return name
}

// asOperator makes the entries that fn adds to jobs' histories name the operator.
func asOperator[T any](ctx context.Context, fn func(*store.Queries) (T, error)) func(*store.Queries) (T, error) {
	name := operatorOf(ctx)
	if name == "" {
		return fn
	}
	return func(q *store.Queries) (v T, err error) {
		if err := invalid(input.Label("the operator's name", name)); err != nil {
			return v, err
		}
		if err := q.AdminSetOperator(ctx, name); err != nil {
			return v, err
		}
		if v, err = fn(q); err != nil {
			return v, err
		}
		// The caller's transaction may go on, for someone else.
		return v, q.AdminSetOperator(ctx, "")
	}
}
