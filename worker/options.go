package worker

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
)

const maxDelay = 36500 * 24 * time.Hour

// Option adjusts a job as it is enqueued. Of two that set the same thing, the
// later one counts.
type Option interface {
	apply(*NewJob) error
}

type option func(*NewJob) error

func (o option) apply(j *NewJob) error { return o(j) }

// InQueue puts the job in another queue than its kind's. The jobs of a kind
// with limits cannot be moved.
func InQueue(name string) Option {
	return option(func(j *NewJob) error {
		j.options.Queue = name
		return input.Label("queue", name)
	})
}

// Priority orders the due jobs of a queue, highest first, from -1000 to 1000.
// The default is 0.
func Priority(p int) Option {
	return option(func(j *NewJob) error {
		j.options.Priority = p
		return between("priority", p, -job.MaxPriority, job.MaxPriority)
	})
}

// RunAt keeps the job from starting before t. The zero time means now.
func RunAt(t time.Time) Option {
	return option(func(j *NewJob) error {
		j.options.RunAt, j.options.Delay = t, 0
		if year := t.UTC().Year(); !t.IsZero() && (year < 1970 || year > 9998) {
			return fmt.Errorf("RunAt is %s; it must be in the years 1970 to 9998", t)
		}
		return nil
	})
}

// Delay keeps the job from starting until d after the enqueue, by the database clock.
func Delay(d time.Duration) Option {
	return option(func(j *NewJob) error {
		j.options.RunAt, j.options.Delay = time.Time{}, d
		return between("Delay", d, 0, maxDelay)
	})
}

// MaxAttempts overrides the kind's MaxAttempts.
func MaxAttempts(n int) Option {
	return option(func(j *NewJob) error {
		j.options.MaxAttempts = n
		return between("MaxAttempts", n, 1, maxMaxAttempts)
	})
}

// Metadata adds entries to the job's metadata, which may hold 8 KiB in all.
func Metadata(entries map[string]string) Option {
	return option(func(j *NewJob) error {
		if j.Metadata == nil {
			j.Metadata = make(map[string]string, len(entries))
		}
		maps.Copy(j.Metadata, entries)
		return nil
	})
}

// Unique enqueues the job only if no job of its kind with the same key is
// queued or running. Otherwise the result is that job's id, with Duplicate set.
// The key is 1 to 512 bytes.
//
// A duplicate leaves a READ COMMITTED transaction usable. At a stricter level, a
// twin added or changed since the snapshot is a serialization failure.
func Unique(key string) Option {
	return option(func(j *NewJob) error {
		j.options.UniqueKey, j.options.UniqueFor, j.options.Debounce = key, 0, false
		return input.Key("unique key", key)
	})
}

// UniqueFor is [Unique], and the job also keeps the key for d after it
// completes. A job that is dead or cancelled gives the key up at once.
func UniqueFor(key string, d time.Duration) Option {
	return option(func(j *NewJob) error {
		err := Unique(key).apply(j)
		j.options.UniqueFor = d
		return errors.Join(err, between("the period of UniqueFor", d, time.Microsecond, maxDelay))
	})
}

// Debounce is [Unique], but a twin that has not started takes this job's args,
// metadata and time. Use it with [Delay]. A debounced job gives the key up when
// it starts, so a change that comes while it runs gets a job of its own.
//
// The jobs of a key run one at a time, and the newest args run last. A newer job
// waits while an older one is running, is due, or has a step in the ledger and
// attempts left. Any other older job is superseded when the newer one starts: it is
// cancelled, with the reason in its history, now or when an operator retries it.
func Debounce(key string) Option {
	return option(func(j *NewJob) error {
		err := Unique(key).apply(j)
		j.options.Debounce = true
		return err
	})
}
