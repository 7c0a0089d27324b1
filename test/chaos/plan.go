//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
)

// fault is a kind of fault. inject returns once it is over, though its consequences may not be.
// It returns nil only if it saw the fault strike.
type fault struct {
	name   string
	target target
	inject func(context.Context, *strike) error
}

type target int

const (
	oneWorker target = iota
	wholeFleet
	server
	// serverCopy is for faults that copy the database, which grows with the run.
	serverCopy
)

// copyEvery is how many rounds of the catalogue share one that has the serverCopy faults.
const copyEvery = 5

var errMissed = errors.New("the fault found nothing to strike")

func seen(struck bool) error {
	if !struck {
		return errMissed
	}
	return nil
}

// strike is one fault of the plan.
type strike struct {
	*run
	fault
	host *host
	rng  *rand.Rand
}

func (s *strike) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.rng.Int64N(int64(most-least)))
}

// withoutStandbys leaves out the kinds of fault that need a standby, and tells w which and why.
func withoutStandbys(w io.Writer, kinds []fault, why error) (rest []fault, err error) {
	const remedy = "Install PostgreSQL or set FENCEPOST_DB_SOURCE=embedded to run them."
	var impossible []string
	for _, f := range kinds {
		if f.target == serverCopy {
			impossible = append(impossible, f.name)
		} else {
			rest = append(rest, f)
		}
	}
	if len(rest) == 0 {
		return nil, fmt.Errorf("this server can make none of the faults %q: %w. %s", impossible, why, remedy)
	}
	if len(impossible) > 0 {
		fmt.Fprintf(w, "Leaving out the faults %q: %v. %s\n", impossible, why, remedy)
	}
	return rest, nil
}

// plan deals n faults of these kinds, shuffled anew for each round.
func plan(rng *rand.Rand, kinds []fault, n int) (faults []fault) {
	for round := 0; len(faults) < n; round++ {
		deck := slices.DeleteFunc(slices.Clone(kinds), func(f fault) bool { return f.target == serverCopy && round%copyEvery != 0 })
		rng.Shuffle(len(deck), func(i, j int) { deck[i], deck[j] = deck[j], deck[i] })
		faults = append(faults, deck...)
	}
	return faults[:n]
}

// injectFaults works through the plan, in step with the jobs. Faults overlap: two workers and the
// server can suffer at once.
func (r *run) injectFaults(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	rng := r.random(streamPlan)
	workerFaults := make(chan struct{}, 2)
	for i, f := range plan(rng, r.kinds, r.faults) {
		s := &strike{run: r, fault: f, host: r.hosts[rng.IntN(fleetSize)], rng: r.random(rng.Uint64())}
		r.note(func(n *check.Notes) { n.Struck[f.name] += 0 })
		due := int64(i) * int64(r.jobs) / int64(r.faults)
		until(ctx, r.limit, func() bool { return r.producer.enqueued.Load() >= due })
		lane := workerFaults
		if f.target == server || f.target == serverCopy {
			lane = r.serverFault
		}
		select {
		case lane <- struct{}{}:
		case <-ctx.Done():
			return
		}
		running.Go(func() {
			defer func() { <-lane }()
			s.land(ctx)
		})
		sleep(ctx, pace/3)
	}
}

// land injects the fault until it strikes, since another fault or a busy machine can get in its way.
func (s *strike) land(ctx context.Context) {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		began := time.Now()
		var err error
		if s.target == oneWorker {
			err = s.host.afflict(func() error { return s.inject(ctx, s) })
		} else {
			err = s.inject(ctx, s)
		}
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			s.tracef("%s: struck, in %s, with %d jobs enqueued", s.name, time.Since(began).Round(time.Millisecond), s.producer.enqueued.Load())
			s.struck(s.name)
			return
		case !errors.Is(err, errMissed):
			s.abort(fmt.Errorf("%s: %w", s.name, err))
			return
		}
		s.tracef("%s: missed", s.name)
	}
	s.note(func(n *check.Notes) { n.Abandoned = append(n.Abandoned, s.name) })
}
