package worker_test

import (
	"context"
	"errors"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestLimitRateSpacesStarts(t *testing.T) {
	t.Parallel()
	rate := worker.Rate{Limit: 20, Burst: 2}
	for name, limits := range map[string]limitSet{"kind": {Rate: rate}, "key": {Key: limitKey, KeyRate: rate}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, kind := newLimitEnv(t), limited(limits)
			e.add(kind, "aaaaaa")
			// A snooze gives back the attempt, but not the start.
			e.drain(func(_ context.Context, job limitJob) error {
				if job.FencingToken == 1 {
					return worker.Snooze(0)
				}
				return nil
			}, kind)
			e.Want("6", "SELECT count(*) FROM fencepost.jobs WHERE state = 'completed' AND attempt = 1")
			limitAuditRate(t, rate, e.starts())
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
			e, kind := newLimitEnv(t), limited(c.limits)
			e.add(kind, "aaabbb")
			e.run(worker.Config{}, nil, kind, limitProbe)
			e.awaitOnly("completed", c.want...)
			e.probe()
			e.Want("true", "SELECT sum(attempt) = $1 FROM fencepost.jobs", len(c.want))
		})
	}
}

func TestLimitRateSharedByKinds(t *testing.T) {
	t.Parallel()
	rate := worker.Rate{Name: "provider", Limit: 50}
	for name, limits := range map[string]limitSet{"kind": {Rate: rate}, "key": {Key: limitKey, KeyRate: rate}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e, one, two := newLimitEnv(t), limitKind{Name: "one", Limits: limits}, limitKind{Name: "two", Limits: limits}
			e.add(one, strings.Repeat("a", 200))
			e.add(two, strings.Repeat("a", 200))
			e.run(worker.Config{}, nil, one, two)
			e.Await(`SELECT count(*) = 2 FROM (
				SELECT FROM fencepost.jobs WHERE state = 'completed' GROUP BY kind HAVING count(*) >= 8) served`)
			if n := len(e.starts()); n >= 200 {
				t.Errorf("it took %d starts to serve both kinds", n)
			}
			limitAuditRate(t, rate, e.starts())
		})
	}
}

func TestLimitHoldEndsWithoutABurst(t *testing.T) {
	t.Parallel()
	const hold = 300 * time.Millisecond
	rate := worker.Rate{Name: "provider", Limit: 20, Burst: 10}
	e, one, two := newLimitEnv(t), limitKind{Name: "one", Limits: limitSet{Rate: rate}}, limitKind{Name: "two", Limits: limitSet{Rate: rate}}
	e.add(one, "a")
	e.drain(func(ctx context.Context, job limitJob) error {
		if job.ID > 1 {
			return nil
		}
		err := errors.Join(worker.HoldRate(ctx, hold), worker.HoldRate(ctx, -time.Hour))
		_, enqueueErr := two.EnqueueMany(ctx, e.DB, make([]limitArgs, 4))
		return errors.Join(err, enqueueErr)
	}, one, two)
	e.awaitOnly("completed", 1, 2, 3, 4, 5)
	starts := e.starts()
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
			e, kind := newLimitEnv(t), limited(c.limits)
			e.add(kind, "aabb")
			refusals := make(chan error, 10)
			e.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
				if job.ID > 1 {
					return nil
				}
				refusals <- c.other(ctx, time.Hour)
				return c.hold(ctx, 1000*time.Hour)
			}, kind, limitProbe)
			harness.WantError(t, testdb.Receive(t, refusals), "Rate to hold")
			e.awaitOnly("completed", c.want...)
			e.probe()
			e.Want("0", "SELECT attempt FROM fencepost.jobs WHERE id = 2")
			e.Want("true", "SELECT max(full_at) - now() BETWEEN '167 hours' AND '168 hours' FROM fencepost.buckets")
		})
	}
}

func TestLimitHoldIsRefusedToAStaleOwner(t *testing.T) {
	t.Parallel()
	e, kind := newLimitEnv(t), limited(limitSet{Key: limitKey, Rate: worker.Rate{Limit: 100}, KeyRate: worker.Rate{Limit: 100}})
	e.add(kind, "a")
	errs := make(chan error, 2)
	e.run(worker.Config{Lease: time.Hour}, func(ctx context.Context, _ limitJob) error {
		// A takeover that this worker has not heard of.
		_, err := e.DB.Exec(ctx, "UPDATE fencepost.jobs SET fencing_token = 2, lease_token = 1")
		errs <- worker.HoldRate(ctx, time.Hour)
		errs <- worker.HoldKeyRate(ctx, time.Hour)
		return err
	}, kind)
	for range 2 {
		if err := testdb.Receive(t, errs); !errors.Is(err, worker.ErrLeaseLost) {
			t.Errorf("hold = %v, want ErrLeaseLost", err)
		}
	}
	e.Want("0", "SELECT count(*) FROM fencepost.buckets WHERE full_at > now() + interval '1 minute'")
}

func TestLimitRaisedRateAppliesAtOnceButKeepsHolds(t *testing.T) {
	t.Parallel()
	at := func(rate worker.Rate) limitKind { return limited(limitSet{Key: limitKey, Rate: rate, KeyRate: rate}) }
	e, slow := newLimitEnv(t), at(worker.Rate{Limit: 1, Per: time.Hour, Burst: 2})
	e.add(slow, "abab")
	running := e.run(worker.Config{}, func(ctx context.Context, job limitJob) error {
		if job.ID == 1 {
			return worker.HoldKeyRate(ctx, 10*time.Minute)
		}
		return nil
	}, slow)
	e.awaitOnly("completed", 1, 2)
	harness.Must(t, running.Stop())
	e.run(worker.Config{}, nil, at(worker.Rate{Limit: 100, Burst: 1_000_000}))
	e.awaitNoTurns()
	e.awaitOnly("completed", 1, 2, 4)
	e.awaitOnly("queued", 3)
}

func TestLimitDrainDoesNotWaitForARateWithNothingToStart(t *testing.T) {
	t.Parallel()
	hourly := worker.Rate{Limit: 1, Per: time.Hour}
	e := newLimitEnv(t)
	done, blocked := limitKind{Name: "done", Limits: limitSet{Rate: hourly}}, limitKind{Name: "blocked", Limits: limitSet{Rate: hourly, Ordered: true}}
	e.add(blocked, "aa")
	e.add(done, "a")
	e.add(done, "a", worker.Delay(time.Hour))
	e.drain(limitDies(1), done, blocked)
	e.awaitOnly("queued", 2, 4)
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
	e, near, far := newLimitEnv(t), limitKind{Name: "near", Limits: limitSet{Rate: rate}}, limitKind{Name: "far", Limits: limitSet{Rate: rate}}
	e.run(worker.Config{}, nil, near)
	e.run(worker.Config{DirectPool: e.wrappedPool(func(conn net.Conn) net.Conn { return limitFarConn{conn} })}, nil, far)
	e.add(near, strings.Repeat("a", 60))
	e.add(far, "aaaaaa")
	e.Await("SELECT bool_and(state = 'completed') FROM fencepost.jobs WHERE kind = 'far'")
	e.Want("true", `SELECT max(started_at) FILTER (WHERE kind = 'far') < coalesce(max(started_at) FILTER (WHERE id = 60), 'infinity')
		FROM fencepost.jobs`)
	limitAuditRate(t, rate, e.starts())
}

func TestLimitRateSharedWithAKindThatHasLeft(t *testing.T) {
	t.Parallel()
	limits := limitSet{Rate: worker.Rate{Name: "provider", Limit: 10}}
	e, stays, leaves := newLimitEnv(t), limitKind{Name: "stays", Limits: limits}, limitKind{Name: "leaves", Limits: limits}
	e.add(leaves, strings.Repeat("a", 1000))
	running := e.run(worker.Config{Concurrency: 1}, nil, leaves)
	e.Await("SELECT count(*) = 1 FROM fencepost.waiters")
	harness.Must(t, running.Stop())
	e.add(stays, "aa")
	e.drain(nil, stays)
	e.Want("2", "SELECT count(*) FROM fencepost.jobs WHERE kind = 'stays' AND state = 'completed'")
}
