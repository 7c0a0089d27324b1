package dispatch

import (
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
)

// linger is the longest that free slots wait for more.
const linger = 10 * time.Millisecond

// never is the time of something that is not planned. The zero time means at once.
var never = time.Unix(1<<40, 0)

// action is one thing that the dispatcher can do.
type action int

const (
	// doWait sleeps until a message comes, or the time that next returned.
	doWait action = iota
	// doBeginAlone calls the handler of a suspect that has waited to be the worker's only job.
	doBeginAlone
	// doRetryLocked puts back in line the outcomes whose rows were locked.
	doRetryLocked
	// doFlush stores the completions that were kept out of the rounds.
	doFlush
	// doHandBack gives up the jobs of claims whose replies were lost, and suspects that had no room.
	doHandBack
	// doExpectStart expects work, because a rate is likely to allow another start.
	doExpectStart
	// doPoll scans for jobs that claims cannot find.
	doPoll
	// doRound stores outcomes and claims jobs, in one transaction.
	doRound
)

// situation is all that the next action depends on.
type situation struct {
	// After a failed round trip, no other is made before resumeAt.
	resumeAt time.Time

	retryLockedAt, flushAt, handBackAt, expectStartAt, pollAt time.Time

	freeSlots, concurrency int
	stopping               bool
	hasOutcomes            bool
	// mayHaveWork is true while a claim might find something, and notified if
	// that is news since the last poll or round.
	mayHaveWork, notified bool
	// roundsTurn is true if no round has followed the last poll or hand-back.
	roundsTurn bool
	// backlog is true if the last claim, which ended at claimedAt, filled its slots.
	backlog   bool
	claimedAt time.Time
	// onlySuspectLeft is true if the worker's one job is a suspect that waits to run alone.
	onlySuspectLeft bool
}

// next returns what to do at now, or doWait and when to ask again.
func next(s situation, now time.Time) (action, time.Time) {
	if s.onlySuspectLeft {
		return doBeginAlone, now
	}
	if now.Before(s.resumeAt) {
		return doWait, s.resumeAt
	}
	pollAt, roundAt := s.pollTime(), s.roundTime()
	// However slow the other round trips are, or however they fail, rounds get every other turn.
	if s.roundsTurn && !now.Before(roundAt) {
		pollAt, s.handBackAt = never, never
	}
	wakeAt := now.Add(time.Hour)
	for _, candidate := range [...]struct {
		action action
		at     time.Time
	}{
		{doRetryLocked, s.retryLockedAt}, {doFlush, s.flushAt}, {doHandBack, s.handBackAt},
		{doExpectStart, s.expectStartAt}, {doPoll, pollAt}, {doRound, roundAt},
	} {
		if !now.Before(candidate.at) {
			return candidate.action, now
		}
		wakeAt = clock.Earliest(wakeAt, candidate.at)
	}
	return doWait, wakeAt
}

func (s situation) canClaim() bool { return !s.stopping && s.freeSlots > 0 }

func (s situation) pollTime() time.Time {
	switch {
	case !s.canClaim():
		return never
	case s.notified:
		// The new job goes before a poll, unless a stream of them has put it off already.
		return s.pollAt.Add(linger)
	}
	return s.pollAt
}

func (s situation) roundTime() time.Time {
	switch {
	case !s.hasOutcomes && (!s.canClaim() || !s.mayHaveWork):
		return never
	case s.backlog && s.freeSlots < min(s.concurrency/4, maxBatch):
		// A round costs as much as a dozen jobs, so it waits a moment for a quarter of the slots.
		return s.claimedAt.Add(linger)
	}
	return time.Time{}
}
