package check

import (
	"slices"
	"time"
)

// workingTime is how much of s the fleet was able to use: the beats of the worker that had the
// most. An outage gives no beats and a busy machine fewer, so neither can make recovery look slow.
func (c *checker) workingTime(s Span) time.Duration {
	most := 0
	for _, beats := range c.Beats {
		first, _ := slices.BinarySearchFunc(beats, s.From, time.Time.Compare)
		end, _ := slices.BinarySearchFunc(beats, s.To, time.Time.Compare)
		most = max(most, end-first-1)
	}
	return time.Duration(most) * c.Rules.Beat
}

func (c *checker) checkRecovery() {
	for _, t := range c.Transitions {
		if t.Was != "running" || !t.At.After(t.Expires) {
			continue
		}
		late := c.workingTime(Span{t.Expires, t.At})
		if late > c.Rules.Grace {
			c.fail(TimelyRecovery, "job %d stayed running for %s of working time after its lease ended at %s", t.Job, late, clock(t.Expires))
		}
		if t.Event != eventReaped {
			continue
		}
		c.Takeovers++
		c.SlowestTakeover = max(c.SlowestTakeover, late)
		if wait := t.RunAt.Sub(t.At); wait > c.Rules.Backoff {
			c.fail(TimelyRecovery, "job %d was put off for %s after its takeover", t.Job, wait)
		}
	}

	bound := c.Rules.Lease + c.Rules.Grace
	kills := map[int][]time.Time{}
	for _, k := range c.Kills {
		kills[k.PID] = append(kills[k.PID], k.At)
	}
	for _, l := range c.leases {
		for _, at := range kills[l.pid] {
			// A process id can come round again, so only a lease from before the kill counts.
			if l.began.Before(at) && l.ended.After(at) && c.workingTime(Span{at, l.ended}) > bound {
				c.fail(TimelyRecovery, "job %d stayed until %s with a worker that was killed at %s", l.job, clock(l.ended), clock(at))
			}
		}
	}
	for _, hold := range c.Holds {
		held := c.workingTime(hold)
		c.LongestHold = max(c.LongestHold, held)
		if held > bound {
			c.fail(TimelyRecovery, "a worker that stopped at %s kept its locks for %s of working time", clock(hold.From), held)
		}
	}
}
