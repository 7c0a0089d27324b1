package worker_test

import (
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestLimitConcurrencyOfAKind(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Concurrency: 2})
	e.add(kind, "aaaa")
	// The third slot is the probe's, so the waiting jobs hold none.
	e.run(worker.Config{Concurrency: 3}, e.block, kind, limitProbe)
	e.awaitOnly("running", 1, 2)
	e.probe()
	e.awaitOnly("running", 1, 2)
	e.Want("0", "SELECT sum(attempt + fencing_token) FROM fencepost.jobs WHERE state = 'queued'")
	e.release(2)
	e.awaitOnly("running", 1, 3)
}

func TestLimitConcurrencyOfAKey(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, KeyConcurrency: 2})
	e.add(kind, "aaaabbbc")
	e.run(worker.Config{}, e.block, kind)
	e.awaitNoTurns()
	e.awaitOnly("running", 1, 2, 5, 6, 8)
	e.release(1, 8)
	e.awaitOnly("completed", 1, 8)
	e.awaitNoTurns()
	e.awaitOnly("running", 2, 3, 5, 6)
}

func TestLimitShareReturnsWithADeadWorkersLease(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]limitSet{"kind": {Concurrency: 1}, "key": {Key: limitKey, KeyConcurrency: 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, kind := newLimitEnv(t), limited(limits)
			e.add(kind, "aa")
			e.LeaseToDeadWorker(1, time.Hour)
			e.run(worker.Config{}, e.block, kind, limitProbe)
			e.probe()
			e.awaitOnly("running", 1)
			e.ExpireLease(1)
			e.awaitOnly("running", 2)
		})
	}
}

func TestLimitNoisyKeyLeavesRoomForQuietOnes(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, Concurrency: 1})
	e.add(kind, strings.Repeat("n", 2000), worker.Priority(9))
	e.add(kind, "abcabc")
	e.run(worker.Config{}, nil, kind)
	testdb.Eventually(t, "eight starts", func() bool { return len(e.starts()) >= 8 })
	var keys strings.Builder
	for _, job := range e.starts()[:8] {
		keys.WriteString(job.Args.Key)
	}
	if keys.String() != "nabcnabc" {
		t.Errorf("the keys were served in the order %s, want nabcnabc", &keys)
	}
}

func TestLimitKeepsPriorityAndTimeWithinAKey(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, KeyConcurrency: 1})
	e.add(kind, "a", worker.Priority(-1))
	e.add(kind, "a", worker.Priority(9), worker.Delay(time.Hour))
	e.add(kind, "a")
	e.add(kind, "a", worker.Priority(5))
	e.drain(nil, kind)
	e.wantOrder(4, 3, 1)
}

func TestLimitKeyFromSQL(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, Ordered: true})
	e.run(worker.Config{}, e.block, kind)
	e.add(kind, "a")
	e.Exec("SELECT fencepost.enqueue('limited', limit_key => k) FROM unnest('{a,b}'::text[]) k")
	e.awaitNoTurns()
	e.awaitOnly("running", 1, 3)
	e.release(1)
	e.awaitOnly("running", 2, 3)

	_, err := e.DB.Exec(t.Context(), "SELECT fencepost.enqueue('limited')")
	harness.WantError(t, err, "needs a limit_key")
	_, err = e.DB.Exec(t.Context(), "SELECT fencepost.enqueue('limited', limit_key => '')")
	harness.WantError(t, err, "limit_key is 0 bytes")
}

func TestLimitAddedToJobsThatWait(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, KeyConcurrency: 1})
	e.add(limited(limitSet{}), "aabb")
	e.Exec(`SELECT fencepost.enqueue('limited', '"args of another shape"', max_attempts => 1)`)
	e.run(worker.Config{}, e.block, kind)
	e.awaitOnly("dead", 5)
	e.awaitNoTurns()
	e.awaitOnly("running", 1, 3)
}

func TestLimitRemovedFreesJobsThatWait(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, Ordered: true, KeyRate: worker.Rate{Limit: 1, Per: time.Hour}})
	e.add(kind, "aaabb")
	running := e.run(worker.Config{}, limitDies(4), kind)
	e.awaitOnly("completed", 1)
	e.awaitOnly("dead", 4)
	e.awaitNoTurns()
	harness.Must(t, running.Stop())

	e.add(limited(limitSet{}), "a")
	e.run(worker.Config{}, e.block, limited(limitSet{}))
	e.awaitOnly("running", 2, 3, 5, 6)
}

func TestLimitOfTheNewestWorkerWins(t *testing.T) {
	t.Parallel()
	for name, old := range map[string]limitSet{"looser": {Concurrency: 3}, "none": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := newLimitEnv(t)
			e.run(worker.Config{Lease: 6 * time.Second, PollInterval: 50 * time.Millisecond}, e.block, limited(old), limitProbe)
			// This one runs nothing, so it is the old worker that obeys.
			running := e.run(worker.Config{Queues: []string{"elsewhere"}}, nil, limited(limitSet{Concurrency: 1}))
			since := e.Now()
			e.add(limited(old), "aaa")
			e.awaitOnly("running", 1)
			e.Await("SELECT seen_at > $1 FROM fencepost.workers ORDER BY started_at LIMIT 1", since)
			e.probe()
			e.awaitOnly("running", 1)
			harness.Must(t, running.Stop())
			e.awaitOnly("running", 1, 2, 3)
		})
	}
}

func TestLimitHeedsPausesAndQueueCaps(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, Concurrency: 5})
	harness.Must(t, admin.Pause(t.Context(), e.DB, "default", time.Time{}))
	e.add(kind, "abcd")
	e.drain(nil, kind)
	e.run(worker.Config{QueueCaps: map[string]int{"default": 2}}, e.block, kind, limitProbe)
	e.probe()
	e.awaitOnly("running")
	if _, err := admin.Resume(t.Context(), e.DB, "default"); err != nil {
		t.Fatal(err)
	}
	e.awaitOnly("running", 1, 2)
	e.probe()
	e.awaitOnly("running", 1, 2)
	e.release(1)
	e.awaitOnly("running", 2, 3)
}

func TestLimitLockedJobHoldsUpOnlyItsOwnLine(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		limits limitSet
		passes []int64
	}{
		"ordered":   {limitSet{Key: limitKey, Concurrency: 1, Ordered: true}, []int64{3, 4}},
		"unordered": {limitSet{Key: limitKey, Concurrency: 1}, []int64{2, 3, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, kind := newLimitEnv(t), limited(c.limits)
			e.add(kind, "aabb")
			tx := e.Begin()
			testdb.Exec(t, tx, "SELECT FROM fencepost.jobs WHERE id = 1 FOR UPDATE")
			e.run(worker.Config{}, nil, kind)
			e.awaitOnly("completed", c.passes...)
			harness.Must(t, tx.Rollback(t.Context()))
			e.awaitOnly("completed", 1, 2, 3, 4)
		})
	}
}

type limitCountedConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c limitCountedConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestLimitWaitingMakesFewQueries(t *testing.T) {
	t.Parallel()
	hourly := worker.Rate{Limit: 1, Per: time.Hour}
	var kinds []limitKind
	e := newLimitEnv(t)
	for name, limits := range map[string]limitSet{
		"concurrency": {Concurrency: 1}, "key concurrency": {Key: limitKey, KeyConcurrency: 1},
		"rate": {Rate: hourly}, "key rate": {Key: limitKey, KeyRate: hourly}, "ordered": {Ordered: true},
	} {
		kinds = append(kinds, limitKind{Name: name, Limits: limits})
		e.add(kinds[len(kinds)-1], "aaaa")
	}
	var writes atomic.Int64
	direct := e.wrappedPool(func(conn net.Conn) net.Conn { return limitCountedConn{conn, &writes} })
	e.run(worker.Config{DirectPool: direct, Lease: 6 * time.Second, PollInterval: time.Second}, e.block, kinds...)
	e.awaitOnly("running", 1, 5, 9, 13, 17)

	// A heartbeat is two seconds after the last. A slow machine stretches the span, and the allowance with it.
	before, since := writes.Load(), e.Now()
	e.Await("SELECT seen_at > $1::timestamptz + interval '1 second' FROM fencepost.workers", since)
	got, span := writes.Load()-before, e.Now().Sub(since)
	if most := 25 + int64(5*span.Seconds()); got > most {
		t.Errorf("the waiting worker made %d round trips in %s, want at most %d", got, span, most)
	}
}

func TestLimitIdleKeysLeaveNoState(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, Ordered: true, KeyRate: worker.Rate{Limit: 1, Per: time.Hour, Burst: 2}})
	e.add(kind, "abcabc")
	e.run(worker.Config{}, nil, kind)
	e.awaitOnly("completed", 1, 2, 3, 4, 5, 6)
	e.Await("SELECT NOT EXISTS (SELECT FROM fencepost.turns)")

	e.Exec("UPDATE fencepost.buckets SET full_at = now() - interval '1 hour' WHERE key <> 'c'")
	e.drain(nil, kind) // a worker tidies up as it starts
	e.Want("c", "SELECT string_agg(key, '') FROM fencepost.buckets")
}

func TestLimitBadInput(t *testing.T) {
	t.Parallel()
	e := newLimitEnv(t)
	for want, limits := range map[string]limitSet{
		"Limits.Concurrency is -1":      {Concurrency: -1},
		"Limits.Concurrency is 1000001": {Concurrency: 1_000_001},
		"Limits.KeyConcurrency is -1":   {Key: limitKey, KeyConcurrency: -1},
		"Limits.Rate.Limit is -1":       {Rate: worker.Rate{Limit: -1}},
		"Limits.Rate.Limit is 0":        {Rate: worker.Rate{Burst: 5}},
		"Limits.Rate.Per is -1s":        {Rate: worker.Rate{Limit: 1, Per: -time.Second}},
		"Limits.KeyRate.Burst is -1":    {Key: limitKey, KeyRate: worker.Rate{Limit: 1, Burst: -1}},
		"Limits.Rate.Name":              {Rate: worker.Rate{Limit: 1, Name: "a\x00"}},
		"more than ten years":           {Rate: worker.Rate{Limit: 1, Per: time.Hour, Burst: 1_000_000}},
		"KeyRate need Limits.Key":       {KeyConcurrency: 1},
		"need Limits.Key":               {KeyRate: worker.Rate{Limit: 1}},
		"one job of a key at a time":    {Key: limitKey, Ordered: true, KeyConcurrency: 2},
		"SkipDead needs Limits.Ordered": {SkipDead: true},
		"the key from Limits.Key is":    {Key: func(limitArgs) string { return "" }},
		"is 513 bytes":                  {Key: func(limitArgs) string { return strings.Repeat("k", 513) }},
	} {
		_, err := limited(limits).Enqueue(t.Context(), e.DB, limitArgs{Key: "a"})
		harness.WantError(t, err, want)
	}
	_, err := limited(limitSet{Concurrency: 1}).Enqueue(t.Context(), e.DB, limitArgs{}, worker.InQueue("other"))
	harness.WantError(t, err, "runs in the queue of its kind")
	e.Want("0", "SELECT count(*) FROM fencepost.jobs")

	err = e.worker(worker.Config{}, nil, limited(limitSet{Concurrency: -1})).Drain(t.Context())
	harness.WantError(t, err, "Limits.Concurrency is -1")
	err = e.worker(worker.Config{}, nil,
		limitKind{Name: "one", Limits: limitSet{Rate: worker.Rate{Name: "api", Limit: 1}}},
		limitKind{Name: "two", Limits: limitSet{Rate: worker.Rate{Name: "api", Limit: 2}}}).Drain(t.Context())
	harness.WantError(t, err, "share the rate named api but give it different values")
	harness.WantError(t, worker.HoldRate(t.Context(), time.Second), "needs the context of a running job")
}
