//go:build unix

// Chaos runs real worker processes against private PostgreSQL servers while it kills, freezes and
// cuts them off, and then checks Fencepost's promises. See docs/development.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

const (
	maxJobs   = 10_000_000
	maxFaults = 100_000
	// pace is the time that the plan allows for one fault.
	pace = 1500 * time.Millisecond
	// cleanupTime is how long past its time limit a run may take to stop in good order.
	cleanupTime = 20 * time.Second
)

type options struct {
	seed         uint64
	jobs, faults int
	limit        time.Duration
	verbose      bool
	kinds        []fault
}

// rate is how many jobs a second spread the jobs over the faults. The floor gives every fault
// something to strike.
func (o options) rate() int {
	return max(40, int(float64(o.jobs)/(float64(o.faults)*pace.Seconds())))
}

func parseOptions() (o options, err error) {
	flag.Uint64Var(&o.seed, "seed", rand.Uint64N(1_000_000), "chooses the jobs and the faults; random unless given")
	flag.IntVar(&o.jobs, "jobs", 3000, "enqueue at least this many jobs")
	flag.IntVar(&o.faults, "faults", len(catalogue), "strike this many faults; the default is one of each kind")
	flag.DurationVar(&o.limit, "timeout", 0, "fail after this long (default 3m, plus 10s a fault and 10ms a job)")
	flag.BoolVar(&o.verbose, "v", false, "print each fault")
	only := flag.String("only", "", "use only the kinds of fault whose name contains this")
	flag.Parse()
	o.kinds = slices.DeleteFunc(slices.Clone(catalogue), func(f fault) bool {
		return !strings.Contains(strings.ToLower(f.name), strings.ToLower(strings.TrimSpace(*only)))
	})
	switch {
	case flag.NArg() > 0:
		return o, fmt.Errorf("unexpected argument %q", flag.Arg(0))
	case len(o.kinds) == 0:
		return o, fmt.Errorf("-only is %q, which is in the name of no fault", *only)
	case o.jobs < 1 || o.jobs > maxJobs:
		return o, fmt.Errorf("-jobs is %d; it must be from 1 to %d", o.jobs, maxJobs)
	case o.faults < 1 || o.faults > maxFaults:
		return o, fmt.Errorf("-faults is %d; it must be from 1 to %d", o.faults, maxFaults)
	case o.limit < 0:
		return o, fmt.Errorf("-timeout is %s; it must be positive", o.limit)
	case o.limit == 0:
		o.limit = 3*time.Minute + time.Duration(o.faults)*10*time.Second + time.Duration(o.jobs)*10*time.Millisecond
	}
	return o, nil
}

func main() {
	if spec := os.Getenv(envWorker); spec != "" {
		exitOn(runWorker(spec), 1)
		return
	}
	o, err := parseOptions()
	exitOn(err, 2)

	// The servers and the workers have watchdogs, so even this exit leaves nothing running.
	overdue := fmt.Errorf("the run took longer than its limit of %s", o.limit)
	time.AfterFunc(o.limit+cleanupTime, func() { exitOn(overdue, 1) })
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	ctx, cancel := context.WithTimeoutCause(ctx, o.limit, overdue)
	err = runChaos(ctx, o)
	cancel()
	stop()
	exitOn(err, 1)
}

var errViolated = errors.New("a rule was broken")

func exitOn(err error, code int) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "chaos:", err)
		os.Exit(code)
	}
}

// sleep waits for d, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// until polls cond for at most limit, and reports whether it came true.
func until(ctx context.Context, limit time.Duration, cond func() bool) bool {
	for deadline := time.Now().Add(limit); !cond(); {
		if time.Now().After(deadline) || !sleep(ctx, 100*time.Millisecond) {
			return false
		}
	}
	return true
}

// receive waits at most limit for a value.
func receive[T any](ctx context.Context, limit time.Duration, from <-chan T) (v T, ok bool) {
	select {
	case v = <-from:
		return v, true
	case <-time.After(limit):
	case <-ctx.Done():
	}
	return v, false
}
