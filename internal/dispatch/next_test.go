package dispatch

import (
	"math/rand/v2"
	"testing"
	"time"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// quiet has free slots, and nothing to do before its poll in a second.
func quiet() situation {
	return situation{
		retryLockedAt: never, flushAt: never, handBackAt: never, expectStartAt: never, pollAt: noon.Add(time.Second),
		freeSlots: 8, concurrency: 8,
	}
}

func TestNextActionAndWakeUp(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		change func(*situation)
		want   action
		wait   time.Duration
	}{
		"an idle worker waits for its poll":      {func(*situation) {}, doWait, time.Second},
		"a full worker does not poll":            {func(s *situation) { s.freeSlots, s.pollAt, s.mayHaveWork = 0, noon, true }, doWait, time.Hour},
		"a stopping worker does not claim":       {func(s *situation) { s.stopping, s.mayHaveWork = true, true }, doWait, time.Hour},
		"a stopping worker stores outcomes":      {func(s *situation) { s.stopping, s.hasOutcomes = true, true }, doRound, 0},
		"an outage holds everything back":        {func(s *situation) { s.resumeAt, s.hasOutcomes = noon.Add(time.Minute), true }, doWait, time.Minute},
		"a due poll goes before a round":         {func(s *situation) { s.pollAt, s.hasOutcomes = noon, true }, doPoll, 0},
		"a round follows each poll":              {func(s *situation) { s.pollAt, s.hasOutcomes, s.roundsTurn = noon, true, true }, doRound, 0},
		"a round follows each hand-back":         {func(s *situation) { s.handBackAt, s.hasOutcomes, s.roundsTurn = noon, true, true }, doRound, 0},
		"a hand-back goes before the next claim": {func(s *situation) { s.handBackAt, s.mayHaveWork = noon, true }, doHandBack, 0},
		"a notified job goes before a poll":      {func(s *situation) { s.pollAt, s.mayHaveWork, s.notified = noon, true, true }, doRound, 0},
		"but not before a poll that was put off": {func(s *situation) { s.pollAt, s.mayHaveWork, s.notified = noon.Add(-linger), true, true }, doPoll, 0},
		"a backlog waits for more slots":         {func(s *situation) { s.backlog, s.claimedAt, s.freeSlots, s.hasOutcomes = true, noon, 1, true }, doWait, linger},
		"until a quarter of them are free":       {func(s *situation) { s.backlog, s.claimedAt, s.freeSlots, s.hasOutcomes = true, noon, 2, true }, doRound, 0},
		"a suspect begins once it is alone":      {func(s *situation) { s.freeSlots, s.onlySuspectLeft = 0, true }, doBeginAlone, 0},
		"a rate's next start is a wake-up":       {func(s *situation) { s.expectStartAt = noon.Add(time.Millisecond) }, doWait, time.Millisecond},
	} {
		s := quiet()
		c.change(&s)
		if got, at := next(s, noon); got != c.want || at.Sub(noon) != c.wait {
			t.Errorf("%s: got action %d in %s, want %d in %s", name, got, at.Sub(noon), c.want, c.wait)
		}
	}
}

// A wake-up that came late would delay work, and one that came early would make the loop spin.
func TestAWaitEndsExactlyWhenThereIsSomethingToDo(t *testing.T) {
	t.Parallel()
	r := rand.New(rand.NewPCG(1, 2))
	flip := func() bool { return r.IntN(2) == 0 }
	someTime := func() time.Time {
		if flip() {
			return never
		}
		return noon.Add(time.Duration(r.IntN(40)-5) * time.Millisecond)
	}
	waits := 0
	for range 20_000 {
		s := situation{
			retryLockedAt: someTime(), flushAt: someTime(), handBackAt: someTime(), expectStartAt: someTime(), pollAt: someTime(),
			freeSlots: r.IntN(9), concurrency: 8, claimedAt: noon,
			stopping: flip(), hasOutcomes: flip(), mayHaveWork: flip(), notified: flip(), roundsTurn: flip(), backlog: flip(),
		}
		first, at := next(s, noon)
		if first != doWait || at.Sub(noon) == time.Hour {
			continue
		}
		waits++
		before, _ := next(s, at.Add(-time.Nanosecond))
		if then, _ := next(s, at); !at.After(noon) || before != doWait || then == doWait {
			t.Fatalf("%+v waits %s, does %d just before and %d then", s, at.Sub(noon), before, then)
		}
	}
	if waits < 1000 {
		t.Errorf("only %d situations waited", waits)
	}
}
