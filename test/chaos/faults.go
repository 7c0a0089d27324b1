//go:build unix

package main

import (
	"context"
	"fmt"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
)

// midClaim is when a claim has committed, and its worker has yet to read the reply.
const midClaim command = "mid-claim"

const claimQuery = "name: Claim "

var catalogue = []fault{
	at("SIGKILL", inHandler, kill),
	at("SIGKILL", inTransaction, kill),
	at("SIGKILL", afterCommit, kill),
	at("SIGKILL", afterSend, kill),
	at("SIGKILL", midClaim, kill),
	at("SIGKILL", inRequest, kill),
	at("SIGTERM", inHandler, terminate),
	at("SIGTERM", inTransaction, terminate),
	at("SIGTERM", midClaim, terminate),
	at("SIGSTOP", inHandler, freeze),
	at("SIGSTOP", inTransaction, freeze),
	at("SIGSTOP", inHiddenTransaction, freeze),
	at("SIGSTOP", inBatch, freeze),
	at("SIGSTOP", afterSend, freeze),
	at("SIGSTOP", midClaim, freeze),
	{"SIGSTOP for less than a lease", oneWorker, stutter},
	at("host lost", inTransaction, vanish),
	{"network delayed", oneWorker, delay},
	{"connections reset", oneWorker, reset},
	{"connections blackholed", oneWorker, blackhole},
	lostReply("a claim", claimQuery),
	lostReply("a ledger transaction", "chaos.effects"),
	lostReply("a call's result", "name: EndCall "),
	lostReply("a completion", "name: Complete "),
	{"COMMIT reply lost for an enqueue", wholeFleet, loseEnqueueReply},
	at("pool starved", starving, starvePool),
	{"poison job", oneWorker, poison},
	at("logger blocked", logging, blockLogger),
	{"connections exhausted", oneWorker, exhaustConnections},
	{"rolling deploy with a new kind", wholeFleet, deploy},
	{"PostgreSQL killed and recovered", server, crashServer},
	{"synchronous standby promoted", serverCopy, failOverSync},
	{"asynchronous standby promoted, commits lost", serverCopy, failOverAsync},
}

// at is a blow to a worker that is held at some point.
func at(name string, point command, blow func(context.Context, *strike, report) error) fault {
	return fault{fmt.Sprintf("%s %s", name, point), oneWorker, func(ctx context.Context, s *strike) error {
		hold := s.host.hold
		if point == midClaim {
			hold = s.holdClaim
		}
		held, err := hold(ctx, point)
		if err != nil {
			return err
		}
		return blow(ctx, s, held)
	}}
}

// owned selects the running jobs of the process $1.
const owned = `SELECT FROM fencepost.jobs WHERE state = 'running' AND split_part(lease_owner, ':', -2)::integer = $1`

// holdClaim freezes the replies to claims until one has claimed a job.
func (s *strike) holdClaim(ctx context.Context, _ command) (report, error) {
	for deadline := time.Now().Add(brief); time.Now().Before(deadline) && ctx.Err() == nil; s.host.proxy.Thaw() {
		armed := time.Now()
		if spring(ctx, s.host.proxy.FreezeReply, faultproxy.Commits(claimQuery)) &&
			s.db.holds(ctx, `EXISTS (`+owned+` AND started_at >= $2)`, s.host.pid(), armed) {
			return report{Reached: midClaim}, nil
		}
	}
	return report{}, errMissed
}

// spring sets a trap, and reports whether it was sprung in time. If not, it never will be.
func spring(ctx context.Context, trap func(faultproxy.Match) <-chan struct{}, match faultproxy.Match) bool {
	var over atomic.Bool
	defer over.Store(true)
	_, sprung := receive(ctx, brief, trap(func(t faultproxy.Trip) bool { return !over.Load() && match(t) }))
	return sprung
}

func kill(ctx context.Context, s *strike, _ report) error {
	return s.replace(ctx, s.host, syscall.SIGKILL, s.host.proxy.Thaw)
}

func terminate(ctx context.Context, s *strike, _ report) error {
	return s.replace(ctx, s.host, syscall.SIGTERM, s.host.proxy.Thaw)
}

// freeze stops a worker until it has lost its jobs and its locks, and then lets it go on.
func freeze(ctx context.Context, s *strike, held report) error {
	h, stopped := s.host, time.Now()
	h.signal(syscall.SIGSTOP)
	defer h.order(carryOn)
	defer h.signal(syscall.SIGCONT)
	h.proxy.Thaw()
	if held.Reached == inTransaction || held.Reached == inBatch {
		s.awaitEviction(ctx, held.Backend, stopped)
	}
	if !until(ctx, patience, func() bool { return s.db.holds(ctx, `NOT EXISTS (`+owned+`)`, h.pid()) }) {
		return fmt.Errorf("worker %d still has jobs after %s of being stopped", h.pid(), patience)
	}
	return seen(held.Reached != inHiddenTransaction || s.db.holds(ctx, inOldTransaction, held.Backend, stopped))
}

// vanish kills a worker without the server hearing of it.
func vanish(ctx context.Context, s *strike, held report) error {
	defer s.host.proxy.Reset()
	s.host.proxy.Blackhole()
	lost := time.Now()
	if err := s.replace(ctx, s.host, syscall.SIGKILL, func() {}); err != nil {
		return err
	}
	s.awaitEviction(ctx, held.Backend, lost)
	return nil
}

const inOldTransaction = `EXISTS (SELECT FROM pg_stat_activity WHERE pid = $1 AND xact_start <= $2)`

// awaitEviction notes how long a backend was seen to stay in its transaction.
func (s *strike) awaitEviction(ctx context.Context, backend uint32, since time.Time) {
	hold := check.Span{From: since, To: since}
	until(ctx, patience, func() bool {
		asked, open := time.Now(), true
		err := s.db.probe.QueryRow(ctx, `SELECT `+inOldTransaction, backend, since).Scan(&open)
		if err == nil && open {
			hold.To = asked
		}
		return !open
	})
	s.note(func(n *check.Notes) { n.Holds = append(n.Holds, hold) })
}

// stutter stops a worker a few times, at no chosen point.
func stutter(ctx context.Context, s *strike) error {
	busy := false
	for i := 0; (i < 3 || !busy) && i < 30 && sleep(ctx, s.between(0, beat/2)); i++ {
		s.host.signal(syscall.SIGSTOP)
		sleep(ctx, s.between(0, lease/4))
		busy = busy || s.db.holds(ctx, `EXISTS (`+owned+`)`, s.host.pid())
		s.host.signal(syscall.SIGCONT)
	}
	return seen(busy)
}

func delay(ctx context.Context, s *strike) error {
	proxy := s.host.proxy
	proxy.Delay(s.between(20*time.Millisecond, lease/2))
	defer proxy.Delay(0)
	before := proxy.Stats().RoundTrips
	sleep(ctx, lease)
	return seen(proxy.Stats().RoundTrips > before)
}

func reset(ctx context.Context, s *strike) error {
	if _, err := s.host.hold(ctx, inTransaction); err != nil {
		return err
	}
	before := s.host.proxy.Stats().Connections
	s.host.proxy.Reset()
	s.host.order(carryOn)
	return seen(until(ctx, brief, func() bool { return s.host.proxy.Stats().Connections > before }))
}

func blackhole(ctx context.Context, s *strike) error {
	if _, err := s.host.hold(ctx, inTransaction); err != nil {
		return err
	}
	defer s.host.proxy.Reset()
	silenced := s.host.proxy.Blackhole()
	s.host.order(carryOn)
	sleep(ctx, s.between(lease/2, lease*3/2))
	return seen(silenced > 0)
}

// lostReply swallows the answer to the COMMIT of a worker's transaction that ran this SQL.
func lostReply(what, sql string) fault {
	return fault{"COMMIT reply lost for " + what, oneWorker, func(ctx context.Context, s *strike) error {
		return seen(spring(ctx, s.host.proxy.LoseReply, faultproxy.Commits(sql)))
	}}
}

func loseEnqueueReply(ctx context.Context, s *strike) error {
	return seen(spring(ctx, s.producer.proxy.LoseReply, faultproxy.Commits("chaos.orders")))
}

// starvePool has a handler keep all of its worker's connections for longer than a lease.
func starvePool(ctx context.Context, s *strike, held report) error {
	defer s.host.order(carryOn)
	starved := check.Starvation{Job: held.Job, Token: held.Token, Span: check.Span{From: time.Now()}}
	sleep(ctx, lease+lease/3)
	starved.To = time.Now()
	kept := s.db.holds(ctx, `EXISTS (`+owned+` AND id = $2 AND fencing_token = $3 AND lease_expires_at > $4)`,
		s.host.pid(), held.Job, held.Token, starved.To)
	s.note(func(n *check.Notes) {
		starved.Beats = s.host.pulse
		n.Starvations = append(n.Starvations, starved)
	})
	// If the lease is gone, the checker decides whether the worker is to blame.
	return seen(kept)
}

// deploy enqueues a new kind, and then replaces the workers one by one with some that handle it.
func deploy(ctx context.Context, s *strike) error {
	var kind string
	s.note(func(n *check.Notes) {
		release := int(s.release.Add(1))
		kind = feature(release)
		n.Introduced[kind] = release
	})
	waiting := until(ctx, brief, func() bool {
		return s.db.holds(ctx, `EXISTS (SELECT FROM fencepost.jobs WHERE kind = $1 AND state = 'queued' AND limit_key IS NULL)`, kind)
	})
	for _, h := range s.hosts {
		if err := h.afflict(func() error { return s.replace(ctx, h, syscall.SIGTERM, func() {}) }); err != nil {
			return err
		}
	}
	return seen(waiting)
}
