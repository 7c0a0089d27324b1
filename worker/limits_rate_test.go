package worker_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestLimitRateSpacesStarts(t *testing.T) {
	t.Parallel()
	rate := worker.Rate{Limit: 20, Burst: 2}
	for name, limits := range map[string]limitSet{"kind": {Rate: rate}, "key": {Key: limitKey, KeyRate: rate}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, kind := newLimitBed(t), limited(limits)
			b.add(kind, "aaaaaa")
			// A snooze gives back the attempt, but not the start.
			b.drain(func(_ context.Context, job limitJob) error {
				if job.FencingToken == 1 {
					return worker.Snooze(0)
				}
				return nil
			}, kind)
			featureExpect(t, b.pool, "6", "SELECT count(*) FROM fencepost.jobs WHERE state = 'completed' AND attempt = 1")
			limitAuditRate(t, rate, b.starts())
		})
	}
}

func TestLimitRateBursts(t *testing.T) {
	t.Parallel()
	rate := worker.Rate{Limit: 1, Per: time.Hour, Burst: 2}
	for name, c := range map[string]struct {
		limits limitSet
		want   []int64
	}{
		"kind": {limitSet{Rate: rate}, []int64{1, 2}},
		"key":  {limitSet{Key: limitKey, KeyRate: rate}, []int64{1, 2, 4, 5}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, kind := newLimitBed(t), limited(c.limits)
			b.add(kind, "aaabbb")
			b.run(worker.Config{}, nil, kind, limitProbe)
			b.await("completed", c.want...)
			b.probe()
			featureExpect(t, b.pool, "true", "SELECT sum(attempt) = $1 FROM fencepost.jobs", len(c.want))
		})
	}
}

func TestLimitRateSharedByKinds(t *testing.T) {
	t.Parallel()
	rate := worker.Rate{Name: "provider", Limit: 50}
	for name, limits := range map[string]limitSet{"kind": {Rate: rate}, "key": {Key: limitKey, KeyRate: rate}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, one, two := newLimitBed(t), limitKind{Name: "one", Limits: limits}, limitKind{Name: "two", Limits: limits}
			b.add(one, strings.Repeat("a", 200))
			b.add(two, strings.Repeat("a", 200))
			b.run(worker.Config{}, nil, one, two)
			testdb.Await(t, b.pool, `SELECT count(*) = 2 FROM (
				SELECT FROM fencepost.jobs WHERE state = 'completed' GROUP BY kind HAVING count(*) >= 8) served`)
			if n := len(b.starts()); n >= 200 {
				t.Errorf("it took %d starts to serve both kinds", n)
			}
			limitAuditRate(t, rate, b.starts())
		})
	}
}

func TestLimitHoldEndsWithoutABurst(t *testing.T) {
	t.Parallel()
	const hold = 300 * time.Millisecond
	rate := worker.Rate{Name: "provider", Limit: 20, Burst: 10}
	b, one, two := newLimitBed(t), limitKind{Name: "one", Limits: limitSet{Rate: rate}}, limitKind{Name: "two", Limits: limitSet{Rate: rate}}
	b.add(one, "a")
	b.drain(func(ctx context.Context, job limitJob) error {
		if job.ID > 1 {
			return nil
		}
		err := errors.Join(worker.HoldRate(ctx, hold), worker.HoldRate(ctx, -time.Hour))
		_, enqueueErr := two.EnqueueMany(ctx, b.pool, make([]limitArgs, 4))
		return errors.Join(err, enqueueErr)
	}, one, two)
	b.await("completed", 1, 2, 3, 4, 5)
	starts := b.starts()
	slices.SortFunc(starts, func(a, b limitJob) int { return a.StartedAt.Compare(b.StartedAt) })
	for i, job := range starts[1:] {
		if got, want := job.StartedAt.Sub(starts[0].StartedAt), hold+time.Duration(i)*50*time.Millisecond; got < want {
			t.Errorf("job %d started %s after the job that held the rate, want at least %s", job.ID, got, want)
		}
	}
}

func TestLimitLongHoldStopsNothingElse(t *testing.T) {
	t.Parallel()
	fast := worker.Rate{Limit: 1_000_000}
	for name, c := range map[string]struct {
		limits      limitSet
		hold, other func(context.Context, time.Duration) error
		want        []int64
	}{
		"kind": {limitSet{Concurrency: 1, Rate: fast}, worker.HoldRate, worker.HoldKeyRate, []int64{1}},
		"key":  {limitSet{Key: limitKey, Ordered: true, KeyRate: fast}, worker.HoldKeyRate, worker.HoldRate, []int64{1, 3, 4}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b, kind := newLimitBed(t), limited(c.limits)
			b.add(kind, "aabb")
			b.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
				if job.ID > 1 {
					return nil
				}
				featureRefused(t, c.other(ctx, time.Hour), "Rate to hold")
				return c.hold(ctx, 1000*time.Hour)
			}, kind, limitProbe)
			b.await("completed", c.want...)
			b.probe()
			featureExpect(t, b.pool, "0", "SELECT attempt FROM fencepost.jobs WHERE id = 2")
			featureExpect(t, b.pool, "true", "SELECT max(full_at) - now() BETWEEN '167 hours' AND '168 hours' FROM fencepost.buckets")
		})
	}
}

func TestLimitHoldIsRefusedToAStaleOwner(t *testing.T) {
	t.Parallel()
	b, kind := newLimitBed(t), limited(limitSet{Key: limitKey, Rate: worker.Rate{Limit: 100}, KeyRate: worker.Rate{Limit: 100}})
	b.add(kind, "a")
	errs := make(chan error, 2)
	b.run(worker.Config{Lease: time.Hour}, func(ctx context.Context, _ limitJob) error {
		// A takeover that this worker has not heard of.
		_, err := b.pool.Exec(ctx, "UPDATE fencepost.jobs SET fencing_token = 2, lease_token = 1")
		errs <- worker.HoldRate(ctx, time.Hour)
		errs <- worker.HoldKeyRate(ctx, time.Hour)
		return err
	}, kind)
	for range 2 {
		if err := testdb.Receive(t, errs); !errors.Is(err, worker.ErrLeaseLost) {
			t.Errorf("hold = %v, want ErrLeaseLost", err)
		}
	}
	featureExpect(t, b.pool, "0", "SELECT count(*) FROM fencepost.buckets WHERE full_at > now() + interval '1 minute'")
}

func TestLimitRaisedRateAppliesAtOnceButKeepsHolds(t *testing.T) {
	t.Parallel()
	at := func(rate worker.Rate) limitKind { return limited(limitSet{Key: limitKey, Rate: rate, KeyRate: rate}) }
	b, slow := newLimitBed(t), at(worker.Rate{Limit: 1, Per: time.Hour, Burst: 2})
	b.add(slow, "abab")
	stop := b.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
		if job.ID == 1 {
			return worker.HoldKeyRate(ctx, 10*time.Minute)
		}
		return nil
	}, slow)
	b.await("completed", 1, 2)
	stop()
	b.run(worker.Config{}, nil, at(worker.Rate{Limit: 100, Burst: 1_000_000}))
	b.awaitNoTurns()
	b.await("completed", 1, 2, 4)
	b.await("queued", 3)
}

func TestLimitDrainDoesNotWaitForARateWithNothingToStart(t *testing.T) {
	t.Parallel()
	hourly := worker.Rate{Limit: 1, Per: time.Hour}
	b := newLimitBed(t)
	done, blocked := limitKind{Name: "done", Limits: limitSet{Rate: hourly}}, limitKind{Name: "blocked", Limits: limitSet{Rate: hourly, Ordered: true}}
	b.add(blocked, "aa")
	b.add(done, "a")
	b.add(done, "a", worker.Delay(time.Hour))
	b.drain(limitDies(1), done, blocked)
	b.await("queued", 2, 4)
}

// limitFarConn is a connection to a database that is some way off.
type limitFarConn struct{ net.Conn }

func (c limitFarConn) Write(p []byte) (int, error) {
	time.Sleep(20 * time.Millisecond)
	return c.Conn.Write(p)
}

func TestLimitRateSharedWithAWorkerFarAway(t *testing.T) {
	t.Parallel()
	rate := worker.Rate{Name: "provider", Limit: 10}
	b, near, far := newLimitBed(t), limitKind{Name: "near", Limits: limitSet{Rate: rate}}, limitKind{Name: "far", Limits: limitSet{Rate: rate}}
	b.run(worker.Config{}, nil, near)
	b.run(worker.Config{DirectPool: b.through(func(conn net.Conn) net.Conn { return limitFarConn{conn} })}, nil, far)
	b.add(near, strings.Repeat("a", 60))
	b.add(far, "aaaaaa")
	testdb.Await(t, b.pool, "SELECT bool_and(state = 'completed') FROM fencepost.jobs WHERE kind = 'far'")
	featureExpect(t, b.pool, "true", `SELECT max(started_at) FILTER (WHERE kind = 'far') < coalesce(max(started_at) FILTER (WHERE id = 60), 'infinity')
		FROM fencepost.jobs`)
	limitAuditRate(t, rate, b.starts())
}

func TestLimitRateSharedWithAKindThatHasLeft(t *testing.T) {
	t.Parallel()
	limits := limitSet{Rate: worker.Rate{Name: "provider", Limit: 10}}
	b, stays, leaves := newLimitBed(t), limitKind{Name: "stays", Limits: limits}, limitKind{Name: "leaves", Limits: limits}
	b.add(leaves, strings.Repeat("a", 1000))
	stop := b.run(worker.Config{Concurrency: 1}, nil, leaves)
	testdb.Await(t, b.pool, "SELECT count(*) = 1 FROM fencepost.waiters")
	stop()
	b.add(stays, "aa")
	b.drain(nil, stays)
	featureExpect(t, b.pool, "2", "SELECT count(*) FROM fencepost.jobs WHERE kind = 'stays' AND state = 'completed'")
}
