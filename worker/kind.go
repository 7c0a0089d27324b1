package worker

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/retry"
)

const (
	defaultQueue       = "default"
	defaultMaxAttempts = 25
	maxMaxAttempts     = 1_000_000
	defaultTimeout     = 5 * time.Minute
	maxTimeout         = 7 * 24 * time.Hour
)

// Kind is a type of job whose args are a T, stored as JSON. Declare it once, as
// a variable that the code that enqueues and the code that works both use.
type Kind[T any] struct {
	// Name identifies the kind in the database: 1 to 128 bytes.
	Name string
	// Queue is where its jobs go. The default is "default".
	Queue string
	// MaxAttempts is how often a job may run before it is dead, at most a
	// million. The default is 25. A job keeps the value it was enqueued with.
	MaxAttempts int
	// Timeout is how long one attempt may take, at most 7 days. The default is
	// 5 minutes. When it passes, the handler's context ends; two seconds later
	// the attempt has failed, whether or not the handler has returned.
	Timeout time.Duration
	// Retry gives the delay after a failed attempt. The default is retry.Exponential{}.
	Retry retry.Policy
	// Limits hold across all workers. The default is none.
	Limits Limits[T]
	// FollowUp, if set, is a kind to enqueue with the same args whenever a job of this
	// kind dies, whoever ends it. Unlike Config.OnDead it survives crashes. Its metadata
	// gains "fencepost.dead_job_id" and "fencepost.dead_job_error". A job that is parked
	// on a call in doubt has no follow-up. It must be another kind, without a FollowUp of its own.
	FollowUp *Kind[T]
	// Middleware wraps every enqueue of this kind from Go, outermost first.
	Middleware []EnqueueMiddleware
}

// resolved returns the kind with its defaults filled in, or what is wrong with it.
func (k Kind[T]) resolved() (Kind[T], error) {
	if err := input.Label("kind name", k.Name); err != nil {
		return k, fmt.Errorf("fencepost: %w", err)
	}
	k.Queue = cmp.Or(k.Queue, defaultQueue)
	k.MaxAttempts = cmp.Or(k.MaxAttempts, defaultMaxAttempts)
	k.Timeout = cmp.Or(k.Timeout, defaultTimeout)
	err := errors.Join(
		input.Label("Queue", k.Queue),
		between("MaxAttempts", k.MaxAttempts, 1, maxMaxAttempts),
		between("Timeout", k.Timeout, time.Millisecond, maxTimeout),
		k.Limits.validate(),
	)
	if slices.ContainsFunc(k.Middleware, func(m EnqueueMiddleware) bool { return m == nil }) {
		err = errors.Join(err, errors.New("Middleware holds a nil function"))
	}
	if next := k.FollowUp; next != nil && (next.FollowUp != nil || next.Name == k.Name) {
		err = errors.Join(err, errors.New("FollowUp must be another kind, without a FollowUp of its own"))
	} else if next != nil {
		resolved, nextErr := next.resolved()
		k.FollowUp, err = &resolved, errors.Join(err, nextErr)
	}
	if policy, ok := k.Retry.(interface{ Validate() error }); ok {
		err = errors.Join(err, policy.Validate())
	}
	if err != nil {
		return k, fmt.Errorf("fencepost: kind %q: %w", k.Name, err)
	}
	return k, nil
}

func between[N cmp.Ordered](field string, value, low, high N) error {
	if value < low || value > high {
		return fmt.Errorf("%s is %v; it must be from %v to %v", field, value, low, high)
	}
	return nil
}
