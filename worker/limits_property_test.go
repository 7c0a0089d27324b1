package worker_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// limitGauge keeps the most handlers that were at work at once, under each name.
type limitGauge struct {
	mu        sync.Mutex
	now, peak map[string]int
}

func (g *limitGauge) add(n int, names ...string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, name := range names {
		g.now[name] += n
		g.peak[name] = max(g.peak[name], g.now[name])
	}
}

// What a job of the property test does the first time it runs. Other values succeed.
const (
	limitFail = iota
	limitSnooze
	limitLoseLease
	limitOutcomes = 10
)

func limitRandomKinds(rng *rand.Rand) []limitKind {
	shared := worker.Rate{Name: "shared", Limit: 40 + rng.IntN(40), Burst: 1 + rng.IntN(5)}
	keyRate := worker.Rate{Limit: 10 + rng.IntN(10), Burst: 1 + rng.IntN(3)}
	return []limitKind{
		{Name: "single", Limits: limitSet{Concurrency: 1}},
		{Name: "capped", Limits: limitSet{Key: limitKey, Concurrency: 3 + rng.IntN(3), KeyConcurrency: 1 + rng.IntN(2)}},
		{Name: "paced", Limits: limitSet{Key: limitKey, Rate: shared, KeyRate: keyRate}},
		{Name: "ordered", Limits: limitSet{Key: limitKey, Ordered: true, Concurrency: 2 + rng.IntN(2), Rate: shared}},
	}
}

// The cases run one after the other, since each takes some fifty connections.
func TestLimitPropertiesWithSixteenWorkers(t *testing.T) {
	t.Parallel()
	t.Run("limit of one", limitOfOne)
	for seed := range uint64(2) {
		limitProperties(t, seed)
	}
}

func limitProperties(t *testing.T, seed uint64) {
	t.Helper()
	t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
		rng := rand.New(rand.NewPCG(seed, 0))
		e, kinds := newLimitEnv(t, testdb.MaxConns(40)), limitRandomKinds(rng)
		gauge := &limitGauge{now: map[string]int{}, peak: map[string]int{}}
		for range 16 {
			harness.Run(t, e.worker(worker.Config{Concurrency: 1 + rng.IntN(4), PollInterval: 500 * time.Millisecond}, e.misbehave(gauge), kinds...))
		}
		e.Await("SELECT count(*) = 16 FROM fencepost.workers")

		const jobs = 120
		for i := range jobs {
			// Half of the jobs have one key. The first of each kind is taken over.
			args := limitArgs{Key: fmt.Sprint(max(0, rng.IntN(8)-3)), N: rng.IntN(limitOutcomes)}
			if i < len(kinds) {
				args.N = limitLoseLease
			} else if args.N == limitLoseLease {
				args.N = limitFail
			}
			harness.Enqueue(t, e.DB, kinds[i%len(kinds)], args, worker.Priority(rng.IntN(3)))
		}
		e.Await("SELECT count(*) = $1 FROM fencepost.jobs WHERE state = 'completed'", jobs)
		e.awaitNoTurns()
		e.Want("0", `SELECT count(*) FROM fencepost.jobs
			WHERE attempt <> CASE WHEN (args -> 'N')::integer IN ($1, $2) THEN 2 ELSE 1 END`, limitFail, limitLoseLease)
		limitAudit(t, kinds, e.starts(), gauge)
	})
}

// misbehave returns a handler that works for a moment and then ends as its job's args say.
func (e *limitEnv) misbehave(gauge *limitGauge) limitHandler {
	return func(ctx context.Context, job limitJob) error {
		names := []string{job.Kind, job.Kind + "/" + job.Args.Key}
		gauge.add(1, names...)
		time.Sleep(time.Duration(5+job.ID%10) * time.Millisecond) // the work
		gauge.add(-1, names...)
		switch {
		case job.FencingToken > 1:
		case job.Args.N == limitFail:
			return retry.After(errLimitTest, 10*time.Millisecond)
		case job.Args.N == limitSnooze:
			return worker.Snooze(10 * time.Millisecond)
		case job.Args.N == limitLoseLease:
			_, err := e.DB.Exec(ctx, limitExpire, job.ID)
			return errors.Join(err, e.block(ctx, job))
		}
		return nil
	}
}

func limitAudit(t *testing.T, kinds []limitKind, starts []limitJob, gauge *limitGauge) {
	t.Helper()
	var shared []limitJob
	var sharedRate worker.Rate
	for _, kind := range kinds {
		l := kind.Limits
		jobs := slices.DeleteFunc(slices.Clone(starts), func(job limitJob) bool { return job.Kind != kind.Name })
		if peak := gauge.peak[kind.Name]; l.Concurrency > 0 && peak > l.Concurrency {
			t.Errorf("%s: %d jobs ran at once, with a limit of %d", kind.Name, peak, l.Concurrency)
		}
		if l.Rate.Limit > 0 {
			shared, sharedRate = append(shared, jobs...), l.Rate
		}
		if l.Ordered {
			l.KeyConcurrency = 1
		}
		for key, line := range limitByKey(jobs) {
			if peak := gauge.peak[kind.Name+"/"+key]; l.KeyConcurrency > 0 && peak > l.KeyConcurrency {
				t.Errorf("%s: %d jobs of key %s ran at once, with a limit of %d", kind.Name, peak, key, l.KeyConcurrency)
			}
			if l.KeyRate.Limit > 0 {
				limitAuditRate(t, l.KeyRate, line)
			}
			for i := 1; l.Ordered && i < len(line); i++ {
				if line[i].ID < line[i-1].ID {
					t.Errorf("%s: job %d of key %s started after job %d", kind.Name, line[i].ID, key, line[i-1].ID)
				}
			}
		}
	}
	limitAuditRate(t, sharedRate, shared)
}

// limitOfOne has sixteen workers race for one share, in rounds that wake all of
// them at once. They do not poll, so a lost wake-up stalls the round.
func limitOfOne(t *testing.T) {
	e, kind := newLimitEnv(t, testdb.MaxConns(40)), limited(limitSet{Key: limitKey, Concurrency: 1})
	gauge := &limitGauge{now: map[string]int{}, peak: map[string]int{}}
	for range 16 {
		harness.Run(t, e.worker(worker.Config{}, e.misbehave(gauge), kind))
	}
	e.Await("SELECT count(*) = 16 FROM fencepost.workers")
	for range 15 {
		if _, err := kind.EnqueueMany(t.Context(), e.DB, []limitArgs{{"a", limitOutcomes}, {"b", limitOutcomes}, {"c", limitOutcomes}}); err != nil {
			t.Fatal(err)
		}
		e.Await("SELECT bool_and(state = 'completed') FROM fencepost.jobs")
	}
	limitAudit(t, []limitKind{kind}, e.starts(), gauge)
}
