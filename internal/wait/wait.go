// Package wait looks at an attempt's waits in the database, and remembers which of them are open.
package wait

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
)

// The values of waits.type.
const (
	Sleep    = "sleep"
	Signal   = "signal"
	Children = "children"
)

// TimedOut is the outcome of a wait whose deadline came first.
const TimedOut = "timeout"

// preloadBytes bounds the finished waits that an attempt loads at once. The rest cost a round trip each.
const preloadBytes = 8 << 20

// Spec describes a wait. Its deadline counts only when the wait is first opened.
type Spec struct {
	Key, Type string
	// Until or Timeout, if either is set, gives the deadline.
	Until   *time.Time
	Timeout *time.Duration
	// Names and Topics pair up to the signals that end the wait.
	Names, Topics []string
}

type skippedKey struct{}

// WithSkipped is for test kits that have skipped d. A wait until a given time is then shorter by d.
func WithSkipped(ctx context.Context, d time.Duration) context.Context {
	return context.WithValue(ctx, skippedKey{}, d)
}

// Finished is how a wait ended.
type Finished = store.FinishedWaitsRow

// Open is a wait that has no outcome yet.
type Open struct {
	Spec
	LookAgainAt time.Time
}

// Set is the waits of one attempt. The zero value is ready, for any number of goroutines.
type Set struct {
	// loading is held while the finished waits are loaded, which happens once.
	loading sync.Mutex
	loaded  bool

	mu       sync.Mutex
	finished map[string]Finished
	open     map[string]Open
	// uses counts how often each finished wait has been returned.
	uses map[string]int
}

// Look returns how the wait ended. While it is open, the error is [job.ErrWaiting].
func (s *Set) Look(ctx context.Context, owner effect.Owner, spec Spec) (Finished, error) {
	boundary := effect.Boundary{Point: effect.WaitBefore, Key: spec.Key}
	owner.Env().Reach(ctx, boundary)
	f, err := s.look(ctx, owner, spec)
	boundary.Point = effect.WaitAfter
	owner.Env().Reach(ctx, boundary)
	switch {
	case store.Code(err) == store.CodeFenced, err != nil && owner.Lost():
		return f, effect.Fenced(ctx, owner)
	case err != nil:
		return f, fmt.Errorf("fencepost: wait %.80q: %w", spec.Key, err)
	case f.Type != spec.Type:
		return f, retry.Permanent(fmt.Errorf("fencepost: wait %.80q: %w: it is of type %q, and this call is of type %q", spec.Key, effect.ErrMismatch, f.Type, spec.Type))
	case f.Outcome == "":
		return f, fmt.Errorf("%w for %.80q", job.ErrWaiting, spec.Key)
	// A group may well be asked twice, but a loop around a sleep is meant to sleep each time.
	case spec.Type != Children && s.countUse(spec.Key) == 2:
		const hint = "this attempt had already finished a wait with the key, so this one was over at once; give each wait a key of its own"
		owner.Calls().AddWarning(fmt.Sprintf("wait %.80q: %s", spec.Key, hint))
		owner.Log(ctx, slog.LevelWarn, "wait_key_reused", slog.String("key", spec.Key), slog.String("hint", hint))
	}
	return f, nil
}

func (s *Set) look(ctx context.Context, owner effect.Owner, spec Spec) (Finished, error) {
	// An errgroup ends its context at the first open wait, and the others must open all the same.
	ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), owner.Until())
	defer cancel()
	if err := s.load(ctx, owner); err != nil {
		return Finished{}, err
	}
	s.mu.Lock()
	f, known := s.finished[spec.Key]
	s.mu.Unlock()
	if known && !owner.Lost() {
		return f, nil
	}

	w := owner.Writer()
	params := store.WaitParams{
		JobID: w.JobID, FencingToken: w.FencingToken, LeaseToken: w.LeaseToken,
		Key: spec.Key, Type: spec.Type, Until: spec.Until, Names: spec.Names, Topics: spec.Topics,
	}
	if skipped, ok := ctx.Value(skippedKey{}).(time.Duration); ok && spec.Until != nil {
		params.Until = new(spec.Until.Add(-skipped))
	}
	if spec.Timeout != nil {
		params.TimeoutUs = new(spec.Timeout.Microseconds())
	}
	var row store.WaitRow
	if err := owner.Env().Query(ctx, func(q *store.Queries) (err error) {
		row, err = q.Wait(ctx, params)
		return err
	}); err != nil {
		return Finished{}, err
	}
	f = Finished{Key: spec.Key, Type: row.Type, Outcome: row.Outcome, SignalName: row.SignalName, SignalTopic: row.SignalTopic, Result: row.Result}
	if f.Type == spec.Type {
		s.note(f, Open{spec, time.Now().Add(store.Microseconds(row.LeftUs))})
	}
	return f, nil
}

// load reads in one round trip what earlier attempts have finished.
func (s *Set) load(ctx context.Context, owner effect.Owner) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	if s.loaded || owner.Writer().FencingToken == 1 {
		return nil
	}
	var rows []Finished
	err := owner.Env().Query(ctx, func(q *store.Queries) (err error) {
		rows, err = q.FinishedWaits(ctx, store.FinishedWaitsParams{JobID: owner.Writer().JobID, MostBytes: preloadBytes})
		return err
	})
	for _, f := range rows {
		s.note(f, Open{})
	}
	s.loaded = err == nil
	return err
}

func (s *Set) note(f Finished, open Open) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.finished == nil {
		s.finished, s.open, s.uses = map[string]Finished{}, map[string]Open{}, map[string]int{}
	}
	if f.Outcome != "" {
		s.finished[f.Key] = f
		delete(s.open, f.Key)
	} else if _, known := s.finished[f.Key]; !known { // another goroutine's later look may have come back first
		s.open[f.Key] = open
	}
}

func (s *Set) countUse(key string) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uses[key]++
	return s.uses[key]
}

// ListOpen returns the open waits, in no order.
func (s *Set) ListOpen() []Open {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(s.open))
}

// Open returns the time until the earliest open wait should be looked at again, if there is one.
func (s *Set) Open() (next time.Duration, open bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.open {
		if left := max(time.Until(w.LookAgainAt), 0); !open || left < next {
			next, open = left, true
		}
	}
	return next, open
}
