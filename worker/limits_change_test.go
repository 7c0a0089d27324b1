package worker_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func limitedIn(queue string, limits limitSet) limitKind {
	kind := limited(limits)
	kind.Queue = queue
	return kind
}

func (e *limitEnv) pause(queue string) {
	e.T.Helper()
	harness.Must(e.T, admin.Pause(e.T.Context(), e.DB, queue, time.Time{}))
}

func (e *limitEnv) resume(queue string) {
	e.T.Helper()
	_, err := admin.Resume(e.T.Context(), e.DB, queue)
	harness.Must(e.T, err)
}

// diagnosis returns the first finding of one of doctor's checks.
func (e *limitEnv) diagnosis(check string) admin.Finding {
	e.T.Helper()
	found, err := admin.Doctor(e.T.Context(), e.DB)
	harness.Must(e.T, err)
	return found[slices.IndexFunc(found, func(f admin.Finding) bool { return f.Check == check })]
}

func TestLimitChangeKeepsPauses(t *testing.T) {
	t.Parallel()
	keyed := limitSet{Key: limitKey, KeyConcurrency: 1}
	for name, c := range map[string]struct{ before, after limitSet }{
		"gains limits": {limitSet{}, keyed}, "keeps them": {keyed, keyed}, "loses them": {keyed, limitSet{}},
		"has one line": {limitSet{Concurrency: 1}, limitSet{Concurrency: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newLimitEnv(t)
			kind := limitedIn("new", c.after)
			e.add(limitedIn("held", c.before), "aab")
			e.add(kind, "a")
			e.pause("held")
			e.drain(nil, kind)
			e.awaitOnly("completed", 4)

			e.run(worker.Config{}, nil, kind)
			e.resume("held")
			e.awaitOnly("completed", 1, 2, 3, 4)
		})
	}
}

func TestLimitOrderWaitsForAPausedJobAndDoctorSaysSo(t *testing.T) {
	t.Parallel()
	e := newLimitEnv(t)
	kind := limited(limitSet{Key: limitKey, Ordered: true})
	e.add(limitedIn("held", limitSet{}), "a")
	e.add(kind, "a")
	e.pause("held")
	e.drain(nil, kind)
	e.wantOrder()
	harness.WantEqual(t, "the finding", e.diagnosis("blocked_keys").Message,
		`ordered kind "limited" starts nothing while it has jobs in the paused queue "held"`)
	e.resume("held")
	e.drain(nil, kind)
	e.wantOrder(1, 2)
}

func TestLimitRaisedWakesABusyKey(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]limitSet{
		"KeyConcurrency": {Key: limitKey, KeyConcurrency: 1}, "Ordered": {Key: limitKey, Ordered: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newLimitEnv(t)
			e.add(limited(before), "aaaaaa")
			e.run(worker.Config{}, e.block, limited(before))
			e.awaitOnly("running", 1)
			e.awaitNoTurns()
			// The worker that declares it cannot run the jobs, so the other must be told.
			e.run(worker.Config{Queues: []string{"other"}}, e.block, limited(limitSet{Key: limitKey, KeyConcurrency: 5}))
			e.awaitOnly("running", 1, 2, 3, 4, 5)
		})
	}
}

func TestLimitNewKeyCountsJobsThatRunAndWait(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]limitSet{"no limits": {}, "no key": {Concurrency: 9}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newLimitEnv(t)
			e.add(limited(before), "aabc")
			e.run(worker.Config{Concurrency: 1}, e.block, limited(before))
			e.awaitOnly("running", 1)
			e.run(worker.Config{PollInterval: 50 * time.Millisecond}, e.block, limited(limitSet{Key: limitKey, KeyConcurrency: 1}))
			e.awaitOnly("running", 1, 3, 4)
			e.release(1)
			e.awaitOnly("running", 2, 3, 4)
		})
	}
}

func TestLimitDroppedKeyMakesOneOrder(t *testing.T) {
	t.Parallel()
	e := newLimitEnv(t)
	e.add(limited(limitSet{Key: limitKey, Ordered: true}), "aabbc")
	e.drain(nil, limited(limitSet{Ordered: true}))
	e.wantOrder(1, 2, 3, 4, 5)
}

func TestLimitJobsWithoutAValidKeyShareOne(t *testing.T) {
	t.Parallel()
	e := newLimitEnv(t)
	harness.Enqueue(t, e.DB, limited(limitSet{Concurrency: 1}), limitArgs{})
	e.drain(nil, limited(limitSet{Key: limitKey, Ordered: true}))
	e.Want("completed (no key)", "SELECT state || ' ' || limit_key FROM fencepost.jobs")
}

func TestDoctorFollowsAKindToItsNewQueue(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		serves string
		after  limitSet
		want   admin.Severity
	}{
		"served":                   {"new", limitSet{Concurrency: 1}, admin.SeverityOK},
		"unserved":                 {"old", limitSet{Concurrency: 1}, admin.SeverityError},
		"served, without limits":   {"new", limitSet{}, admin.SeverityOK},
		"unserved, without limits": {"old", limitSet{}, admin.SeverityError},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newLimitEnv(t)
			e.add(limitedIn("old", limitSet{Concurrency: 1}), "aaa")
			e.run(worker.Config{Concurrency: 1, Queues: []string{c.serves}}, e.block, limitedIn("new", c.after))
			harness.WantEqual(t, "the severity", e.diagnosis("unserved").Severity, c.want)
		})
	}
}

func TestLimitedKindLeavesTheWorkersOfItsOldQueue(t *testing.T) {
	t.Parallel()
	e := newLimitEnv(t)
	limits := limitSet{Concurrency: 2}
	e.add(limitedIn("old", limits), "aa")
	e.run(worker.Config{Concurrency: 1, Queues: []string{"old", "probes"}}, e.block, limitedIn("old", limits), limitProbe)
	e.awaitOnly("running", 1)
	e.run(worker.Config{Queues: []string{"other"}}, nil, limitedIn("new", limits))
	e.release(1)
	e.probe()
	e.WantJob(2, "queued attempt=0 token=0")
}

func TestLimitLowPriorityKeyDoesNotHideAnUrgentOne(t *testing.T) {
	t.Parallel()
	e := newLimitEnv(t)
	kind, other := limited(limitSet{Key: limitKey, Concurrency: 1}), limitKind{Name: "other"}
	e.add(kind, "aab", worker.Priority(-1))
	e.add(kind, "c", worker.Priority(1000))
	e.add(other, "xxxxxxxxxxxxxxxxxxxx")
	harness.Drain(t, e.worker(worker.Config{Concurrency: 1}, nil, kind, other))
	order := e.startedIDs()
	if slices.Index(order, 4) > 3 || !slices.Equal(slices.Sorted(slices.Values(order[21:])), []int64{1, 2, 3}) {
		t.Errorf("jobs started in the order %v, want job 4 after one claim for each key ahead of it, and jobs 1 to 3 last", order)
	}
}

// Each round declares the kind anew over a backlog that earlier declarations left, with a pause
// or none. It then ends jobs one by one, and expects exactly as many to run as the limits allow.
func TestLimitPropertiesAcrossDeclarations(t *testing.T) {
	t.Parallel()
	queues := []string{"p", "q"}
	choices := []limitSet{
		{}, {Concurrency: 1}, {Concurrency: 3}, {Ordered: true}, {Key: limitKey}, {Key: limitKey, Ordered: true},
		{Key: limitKey, KeyConcurrency: 1}, {Key: limitKey, KeyConcurrency: 2, Concurrency: 4},
		{Key: limitKey, KeyConcurrency: 1, KeyRate: worker.Rate{Limit: 1000, Burst: 100}},
	}
	for seed := range uint64(4) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			e, luck := newLimitEnv(t), rand.New(rand.NewPCG(seed, 0))
			random := func() limitKind { return limitedIn(queues[luck.IntN(2)], choices[luck.IntN(len(choices))]) }
			for round := range 6 {
				kind, paused := random(), []string{"p", "q", "none"}[luck.IntN(3)]
				if paused == kind.Queue || kind.Limits.Ordered {
					paused = "none"
				}
				t.Logf("round %d: queue %s, paused %s, %+v", round, kind.Queue, paused, kind.Limits)
				e.add(random(), "abac")
				e.pause(paused)
				w := e.run(worker.Config{Concurrency: 40, PollInterval: 20 * time.Millisecond}, e.block, kind)
				for range 3 {
					if running := e.awaitAllowed(kind.Limits, paused); len(running) > 0 {
						id := running[luck.IntN(len(running))]
						e.release(id)
						e.AwaitState(id, "completed")
					}
				}
				harness.Must(t, w.Stop())
				e.resume(paused)
				// Undoes the starts, which would put those jobs first in an order.
				e.Exec("UPDATE fencepost.jobs SET fencing_token = 0 WHERE state = 'queued'")
			}
			e.drain(func(context.Context, limitJob) error { return nil }, random())
			e.awaitOnly("queued")
		})
	}
}

// awaitAllowed waits until as many jobs run as the limits allow, checks which they are, and returns them.
func (e *limitEnv) awaitAllowed(l limitSet, paused string) []int64 {
	e.T.Helper()
	perKey, inAll := 1000, 1000
	if l.Ordered {
		perKey = 1
	}
	if l.KeyConcurrency > 0 {
		perKey = l.KeyConcurrency
	}
	if l.Concurrency > 0 {
		inAll = l.Concurrency
	}
	const keys = `(SELECT count(*) FILTER (WHERE queue <> $1) AS free, count(*) FILTER (WHERE state = 'running') AS running,
			min(id) AS first, min(id) FILTER (WHERE state = 'running') AS started
		FROM fencepost.jobs WHERE finished_at IS NULL GROUP BY CASE WHEN $2 THEN args ->> 'Key' END) k`
	e.Await("SELECT coalesce(sum(running), 0) >= least($4, coalesce(sum(least(free, $3)), 0)) FROM "+keys, paused, l.Key != nil, perKey, inAll)
	e.Want("true", "SELECT (sum(running) <= $4 AND bool_and(running <= $3 AND (NOT $5 OR first = started))) IS NOT FALSE FROM "+keys,
		paused, l.Key != nil, perKey, inAll, l.Ordered)
	e.Want("0", "SELECT count(*) FROM fencepost.jobs WHERE state = 'running' AND queue = $1", paused)
	return testdb.Value[[]int64](e.T, e.DB, limitIDsIn, "running")
}
