package worker_test

import (
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestLimitConcurrencyOfAKind(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Concurrency: 2})
	b.add(kind, "aaaa")
	// The third slot is the probe's, so the waiting jobs hold none.
	b.run(worker.Config{Concurrency: 3}, b.block, kind, limitProbe)
	b.await("running", 1, 2)
	b.probe()
	b.await("running", 1, 2)
	featureExpect(t, b.pool, "0", "SELECT sum(attempt + fencing_token) FROM fencepost.jobs WHERE state = 'queued'")
	b.release(2)
	b.await("running", 1, 3)
}

func TestLimitConcurrencyOfAKey(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, KeyConcurrency: 2})
	b.add(kind, "aaaabbbc")
	b.run(worker.Config{}, b.block, kind)
	b.awaitNoTurns()
	b.await("running", 1, 2, 5, 6, 8)
	b.release(1, 8)
	b.await("completed", 1, 8)
	b.awaitNoTurns()
	b.await("running", 2, 3, 5, 6)
}

func TestLimitShareReturnsWithADeadWorkersLease(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]limitSet{"kind": {Concurrency: 1}, "key": {Key: limitKey, KeyConcurrency: 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, kind := newLimitBed(t), limited(limits)
			b.add(kind, "aa")
			testdb.Exec(t, b.pool, `UPDATE fencepost.jobs SET state = 'running', attempt = 1, fencing_token = 1,
				lease_token = 1, lease_owner = 'gone', lease_expires_at = now() + interval '1 hour' WHERE id = 1`)
			b.run(worker.Config{}, b.block, kind, limitProbe)
			b.probe()
			b.await("running", 1)
			testdb.Exec(t, b.pool, limitExpire, 1)
			b.await("running", 2)
		})
	}
}

func TestLimitNoisyKeyLeavesRoomForQuietOnes(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, Concurrency: 1})
	b.add(kind, strings.Repeat("n", 2000), worker.Priority(9))
	b.add(kind, "abcabc")
	b.run(worker.Config{}, nil, kind)
	testdb.Eventually(t, "eight starts", func() bool { return len(b.starts()) >= 8 })
	var keys strings.Builder
	for _, job := range b.starts()[:8] {
		keys.WriteString(job.Args.Key)
	}
	if keys.String() != "nabcnabc" {
		t.Errorf("the keys were served in the order %s, want nabcnabc", &keys)
	}
}

func TestLimitKeepsPriorityAndTimeWithinAKey(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, KeyConcurrency: 1})
	b.add(kind, "a", worker.Priority(-1))
	b.add(kind, "a", worker.Priority(9), worker.Delay(time.Hour))
	b.add(kind, "a")
	b.add(kind, "a", worker.Priority(5))
	b.drain(nil, kind)
	b.expectOrder(4, 3, 1)
}

func TestLimitKeyFromSQL(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, Ordered: true})
	b.run(worker.Config{}, b.block, kind)
	b.add(kind, "a")
	testdb.Exec(t, b.pool, "SELECT fencepost.enqueue('limited', limit_key => k) FROM unnest('{a,b}'::text[]) k")
	b.awaitNoTurns()
	b.await("running", 1, 3)
	b.release(1)
	b.await("running", 2, 3)

	_, err := b.pool.Exec(t.Context(), "SELECT fencepost.enqueue('limited')")
	featureRefused(t, err, "needs a limit_key")
	_, err = b.pool.Exec(t.Context(), "SELECT fencepost.enqueue('limited', limit_key => '')")
	featureRefused(t, err, "limit_key is 0 bytes")
}

func TestLimitAddedToJobsThatWait(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, KeyConcurrency: 1})
	b.add(limited(limitSet{}), "aabb")
	testdb.Exec(t, b.pool, `SELECT fencepost.enqueue('limited', '"args of another shape"', max_attempts => 1)`)
	b.run(worker.Config{}, b.block, kind)
	b.await("dead", 5)
	b.awaitNoTurns()
	b.await("running", 1, 3)
}

func TestLimitRemovedFreesJobsThatWait(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, Ordered: true, KeyRate: worker.Rate{Limit: 1, Per: time.Hour}})
	b.add(kind, "aaabb")
	stop := b.run(worker.Config{}, limitDies(4), kind)
	b.await("completed", 1)
	b.await("dead", 4)
	b.awaitNoTurns()
	stop()

	b.add(limited(limitSet{}), "a")
	b.run(worker.Config{}, b.block, limited(limitSet{}))
	b.await("running", 2, 3, 5, 6)
}

func TestLimitOfTheNewestWorkerWins(t *testing.T) {
	t.Parallel()
	for name, old := range map[string]limitSet{"looser": {Concurrency: 3}, "none": {}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := newLimitBed(t)
			b.run(worker.Config{Lease: 6 * time.Second, PollInterval: 50 * time.Millisecond}, b.block, limited(old), limitProbe)
			// This one runs nothing, so it is the old worker that obeys.
			stop := b.run(worker.Config{Queues: []string{"elsewhere"}}, nil, limited(limitSet{Concurrency: 1}))
			since := b.now()
			b.add(limited(old), "aaa")
			b.await("running", 1)
			testdb.Await(t, b.pool, "SELECT seen_at > $1 FROM fencepost.workers ORDER BY started_at LIMIT 1", since)
			b.probe()
			b.await("running", 1)
			stop()
			b.await("running", 1, 2, 3)
		})
	}
}

func TestLimitHeedsPausesAndQueueCaps(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, Concurrency: 5})
	if err := admin.Pause(t.Context(), b.pool, "default", time.Time{}); err != nil {
		t.Fatal(err)
	}
	b.add(kind, "abcd")
	b.drain(nil, kind)
	b.run(worker.Config{QueueCaps: map[string]int{"default": 2}}, b.block, kind, limitProbe)
	b.probe()
	b.await("running")
	if _, err := admin.Resume(t.Context(), b.pool, "default"); err != nil {
		t.Fatal(err)
	}
	b.await("running", 1, 2)
	b.probe()
	b.await("running", 1, 2)
	b.release(1)
	b.await("running", 2, 3)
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
			b, kind := newLimitBed(t), limited(c.limits)
			b.add(kind, "aabb")
			tx := featureBegin(t, b.pool)
			testdb.Exec(t, tx, "SELECT FROM fencepost.jobs WHERE id = 1 FOR UPDATE")
			b.run(worker.Config{}, nil, kind)
			b.await("completed", c.passes...)
			if err := tx.Rollback(t.Context()); err != nil {
				t.Fatal(err)
			}
			b.await("completed", 1, 2, 3, 4)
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
	b := newLimitBed(t)
	for name, limits := range map[string]limitSet{
		"concurrency": {Concurrency: 1}, "key concurrency": {Key: limitKey, KeyConcurrency: 1},
		"rate": {Rate: hourly}, "key rate": {Key: limitKey, KeyRate: hourly}, "ordered": {Ordered: true},
	} {
		kinds = append(kinds, limitKind{Name: name, Limits: limits})
		b.add(kinds[len(kinds)-1], "aaaa")
	}
	var writes atomic.Int64
	direct := b.through(func(conn net.Conn) net.Conn { return limitCountedConn{conn, &writes} })
	b.run(worker.Config{DirectPool: direct, Lease: 6 * time.Second, PollInterval: time.Second}, b.block, kinds...)
	b.await("running", 1, 5, 9, 13, 17)

	// A heartbeat is two seconds after the last. A slow machine stretches the span, and the allowance with it.
	before, since := writes.Load(), b.now()
	testdb.Await(t, b.pool, "SELECT seen_at > $1::timestamptz + interval '1 second' FROM fencepost.workers", since)
	got, span := writes.Load()-before, b.now().Sub(since)
	if most := 25 + int64(5*span.Seconds()); got > most {
		t.Errorf("the waiting worker made %d round trips in %s, want at most %d", got, span, most)
	}
}

func TestLimitIdleKeysLeaveNoState(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, Ordered: true, KeyRate: worker.Rate{Limit: 1, Per: time.Hour, Burst: 2}})
	b.add(kind, "abcabc")
	b.run(worker.Config{}, nil, kind)
	b.await("completed", 1, 2, 3, 4, 5, 6)
	testdb.Await(t, b.pool, "SELECT NOT EXISTS (SELECT FROM fencepost.turns)")

	testdb.Exec(t, b.pool, "UPDATE fencepost.buckets SET full_at = now() - interval '1 hour' WHERE key <> 'c'")
	b.drain(nil, kind) // a worker tidies up as it starts
	featureExpect(t, b.pool, "c", "SELECT string_agg(key, '') FROM fencepost.buckets")
}

func TestLimitBadInput(t *testing.T) {
	t.Parallel()
	b := newLimitBed(t)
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
		_, err := limited(limits).Enqueue(t.Context(), b.pool, limitArgs{Key: "a"})
		featureRefused(t, err, want)
	}
	_, err := limited(limitSet{Concurrency: 1}).Enqueue(t.Context(), b.pool, limitArgs{}, worker.InQueue("other"))
	featureRefused(t, err, "runs in the queue of its kind")
	featureExpect(t, b.pool, "0", "SELECT count(*) FROM fencepost.jobs")

	err = b.worker(worker.Config{}, nil, limited(limitSet{Concurrency: -1})).Drain(t.Context())
	featureRefused(t, err, "Limits.Concurrency is -1")
	err = b.worker(worker.Config{}, nil,
		limitKind{Name: "one", Limits: limitSet{Rate: worker.Rate{Name: "api", Limit: 1}}},
		limitKind{Name: "two", Limits: limitSet{Rate: worker.Rate{Name: "api", Limit: 2}}}).Drain(t.Context())
	featureRefused(t, err, "share the rate named api but give it different values")
	featureRefused(t, worker.HoldRate(t.Context(), time.Second), "needs the context of a running job")
}
