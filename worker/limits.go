package worker

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	maxLimit     = 1_000_000
	maxRateRange = 10 * 366 * 24 * time.Hour
)

// Limits restrict how a kind's jobs start, across all workers. A job that waits
// for a limit stays queued: it spends no attempt and holds no slot. Zero fields
// set no limit.
//
// The limits are stored in the database. While deploys disagree, all workers
// obey those of the live worker that started last.
type Limits[T any] struct {
	// Key names what the limits per key count, such as a customer: 1 to 512
	// bytes, taken at enqueue. Keys with jobs waiting take turns, and priority
	// orders only the jobs of one key.
	Key func(T) string
	// Concurrency and KeyConcurrency cap how many jobs hold a lease at once, for
	// the whole kind and for each key.
	Concurrency, KeyConcurrency int
	// Rate and KeyRate cap how often attempts start, for the whole kind and for each key.
	Rate, KeyRate Rate
	// Ordered runs the jobs of a key, or of the kind if it has no Key, one at a
	// time by id, through retries and takeovers. A job that has started stays
	// ahead of one with a lower id that commits later. A dead job blocks those
	// behind it until it is retried or cancelled.
	Ordered bool
	// SkipDead lets an Ordered key go on past a dead job.
	SkipDead bool
}

// Rate lets attempts start evenly spaced, by the database clock: any span of
// time t sees at most Burst + t×Limit/Per starts.
type Rate struct {
	// Limit is the number of starts in each Per, which defaults to a second.
	Limit int
	Per   time.Duration
	// Burst is how many may start at once after a quiet spell. The default is 1.
	Burst int
	// Name, if set, shares the rate among all kinds that use the name.
	Name string
}

func (l Limits[T]) limited() bool {
	return l.Key != nil || l.Concurrency > 0 || l.Rate.Limit > 0 || l.Ordered
}

func (l Limits[T]) validate() error {
	err := errors.Join(
		between("Limits.Concurrency", l.Concurrency, 0, maxLimit),
		between("Limits.KeyConcurrency", l.KeyConcurrency, 0, maxLimit),
		l.Rate.validate("Limits.Rate"),
		l.KeyRate.validate("Limits.KeyRate"),
	)
	switch {
	case err != nil:
		return err
	case l.Key == nil && (l.KeyConcurrency > 0 || l.KeyRate.Limit > 0):
		return errors.New("Limits.KeyConcurrency and Limits.KeyRate need Limits.Key")
	case l.Ordered && l.KeyConcurrency > 1:
		return fmt.Errorf("Limits.KeyConcurrency is %d, but Limits.Ordered runs one job of a key at a time", l.KeyConcurrency)
	case l.SkipDead && !l.Ordered:
		return errors.New("Limits.SkipDead needs Limits.Ordered")
	}
	return nil
}

// keyOf returns the limit_key of a job, which is nil if the kind has no limits.
func (l Limits[T]) keyOf(args T) (*string, error) {
	if !l.limited() {
		return nil, nil
	}
	if l.Key == nil {
		return new(""), nil
	}
	key := l.Key(args)
	return &key, input.Key("the key from Limits.Key", key)
}

// keyOfStored returns the key of a job that is in the database already. Jobs
// that have none get the empty key, for which the database gives them one to share,
// so that they still run, or fail visibly.
func (l Limits[T]) keyOfStored(stored []byte) (key string) {
	defer func() { _ = recover() }() // the user's Key, on args that it has never seen
	args, err := input.Decode[T](stored)
	if err != nil {
		return ""
	}
	if found, err := l.keyOf(args); err == nil && found != nil {
		key = *found
	}
	return key
}

func (r Rate) validate(field string) error {
	if r == (Rate{}) {
		return nil
	}
	err := errors.Join(
		between(field+".Limit", r.Limit, 1, maxLimit),
		between(field+".Per", cmp.Or(r.Per, time.Second), time.Millisecond, maxRateRange),
		between(field+".Burst", r.Burst, 0, maxLimit),
	)
	if r.Name != "" {
		err = errors.Join(err, input.Label(field+".Name", r.Name))
	}
	if err == nil && r.step() > maxRateRange/time.Duration(max(r.Burst, 1)) {
		err = fmt.Errorf("%s.Burst is %d, which would take more than ten years to refill", field, r.Burst)
	}
	return err
}

// step is the time between two starts, rounded up to what PostgreSQL keeps.
func (r Rate) step() time.Duration {
	per, unit := int64(cmp.Or(r.Per, time.Second)), int64(r.Limit)*int64(time.Microsecond)
	return store.Microseconds((per + unit - 1) / unit)
}
