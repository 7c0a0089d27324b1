package workflow

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/wait"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

const maxCases = 100

// Signal is a type of event whose payload is a T, stored as JSON. Declare it once,
// as a variable that senders and waiters both use.
//
// A signal is a stored fact about a topic, such as "invoice:42", of 1 to 512 bytes.
// The first one for a name and topic wins, and every wait for it gets its payload,
// whether the wait began before it or after.
type Signal[T any] struct {
	// Name identifies the signal in the database: 1 to 128 bytes.
	Name string
	// Keep is how long a signal is kept for waits that begin later, and how long
	// another for the same topic is a duplicate. The default is 30 days.
	Keep time.Duration
}

// Sent is the outcome of sending a signal.
type Sent struct {
	// Duplicate is true if the topic has this signal already. Its payload stays.
	Duplicate bool
	// Late is true if a job's wait for this signal had timed out, and so will never see it.
	Late bool
}

// Send stores the signal and wakes the jobs that wait for it. If db is a transaction,
// that happens exactly when it commits. The payload may be up to 1 MiB of JSON.
// Bad input is refused before any SQL runs, so a transaction stays usable.
func (s Signal[T]) Send(ctx context.Context, db worker.DB, topic string, payload T, opts ...SendOption) (Sent, error) {
	tags, badTags := tagsOf(opts)
	data, err := input.Encode(payload)
	if err == nil {
		err = errors.Join(input.Payload("the payload's contents", data), s.check(topic), badTags)
	}
	if db == nil {
		err = errors.New("db is nil")
	}
	var row store.SendSignalRow
	if err == nil {
		params := store.SendSignalParams{Name: s.Name, Topic: topic, Tags: string(tags), Payload: crypt.EncryptJSON(effect.KeysFor(ctx, db), input.JSONB(string(data)))}
		if s.Keep > 0 {
			params.Keep = store.Interval(max(s.Keep, time.Microsecond))
		}
		row, err = store.OneRow(db).SendSignal(ctx, params)
	}
	if store.SchemaMissing(err) {
		err = fmt.Errorf("%s: %w", store.SchemaFor(ctx, db).Missing(), err)
	}
	if err != nil {
		return Sent{}, fmt.Errorf("fencepost: send signal %.140q: %w", s.Name, err)
	}
	return Sent(row), nil
}

func (s Signal[T]) check(topic string) error {
	err := errors.Join(input.Label("signal name", s.Name), input.Key("topic", topic))
	if s.Keep < 0 || s.Keep > job.MaxWait {
		err = errors.Join(err, fmt.Errorf("Signal.Keep is %s; it must be from 0 to 36,500 days", s.Keep))
	}
	return err
}

// Wait returns the payload of this signal for the topic. Until there is one it
// returns [ErrWaiting], and after timeout, counted from when the job first reached
// this key, [ErrTimeout]. A timeout of zero means none.
func (s Signal[T]) Wait(ctx context.Context, key, topic string, timeout time.Duration) (T, error) {
	var payload T
	_, err := First(ctx, key, timeout, s.Case(topic, &payload))
	return payload, err
}

// Case is one of the signals that [First] waits for.
type Case struct {
	name, topic string
	invalid     error
	decode      func(payload []byte) error
}

// Case returns this signal, for a topic, as an argument of [First]. If it wins,
// its payload is stored in into, unless that is nil.
func (s Signal[T]) Case(topic string, into *T) Case {
	return Case{name: s.Name, topic: topic, invalid: s.check(topic), decode: func(payload []byte) (err error) {
		if into != nil {
			*into, err = input.Decode[T](payload)
		}
		return err
	}}
}

// First is [Signal.Wait] for the first of up to 100 signals. It returns the index
// of the case that won, or -1 with an error. The others no longer concern the job.
func First(ctx context.Context, key string, timeout time.Duration, cases ...Case) (int, error) {
	if len(cases) == 0 || len(cases) > maxCases {
		return -1, invalid(key, fmt.Errorf("there are %d cases; there must be 1 to %d", len(cases), maxCases))
	}
	spec := wait.Spec{Key: key, Type: wait.Signal}
	for _, c := range cases {
		if c.decode == nil {
			c.invalid = errors.New("a Case must come from Signal.Case")
		}
		if c.invalid != nil {
			return -1, invalid(key, c.invalid)
		}
		spec.Names, spec.Topics = append(spec.Names, c.name), append(spec.Topics, c.topic)
	}
	if timeout != 0 && timeout <= job.MaxWait {
		spec.Timeout = new(max(timeout, 0))
	}

	f, err := look(ctx, spec)
	if err != nil {
		return -1, err
	}
	if f.Outcome == wait.TimedOut {
		return -1, fmt.Errorf("%w: %.80q", ErrTimeout, key)
	}
	won := slices.IndexFunc(cases, func(c Case) bool { return c.name == f.SignalName && c.topic == f.SignalTopic })
	if won < 0 {
		return -1, invalid(key, fmt.Errorf("the wait was ended by signal %q for topic %.80q, which this call does not wait for; give each wait its own key",
			f.SignalName, f.SignalTopic))
	}
	if f.Result == "" {
		return -1, retry.Permanent(fmt.Errorf("fencepost: the payload of signal %q: %w", f.SignalName, worker.ErrErased))
	}
	// Not permanent: during a rolling deploy, a newer worker may understand it.
	payload, err := execute.AttemptFrom(ctx).Env().Keys.DecryptJSON(ctx, []byte(f.Result))
	if err == nil {
		err = cases[won].decode(payload)
	}
	if err != nil {
		return -1, fmt.Errorf("fencepost: the payload of signal %q: %w", f.SignalName, err)
	}
	return won, nil
}
