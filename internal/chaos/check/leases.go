package check

import (
	"fmt"
	"slices"
	"time"
)

const eventReaped = "lease_expired"

// checkOwners replays the transitions, and builds the leases from them.
func (c *checker) checkOwners() {
	tokens := map[int64]int64{}
	for _, t := range c.Transitions {
		if l := c.leases[claim{t.Job, tokens[t.Job]}]; l != nil && t.Was == "running" {
			l.ended, l.expires = t.At, t.Expires
		}
		switch {
		case t.Was == "completed":
			c.fail(OneOwner, "job %d became %s after it had completed", t.Job, t.State)
		case t.State == "running":
			c.checkClaim(t, tokens[t.Job])
		case t.Token != tokens[t.Job]:
			c.fail(OneOwner, "the token of job %d went from %d to %d without a claim", t.Job, tokens[t.Job], t.Token)
		case t.Event == eventReaped && t.At.Before(t.Expires):
			c.fail(OneOwner, "job %d was taken at %s from a lease that ran until %s", t.Job, clock(t.At), clock(t.Expires))
		// Operators retry dead jobs, which would otherwise hide a death without cause.
		case t.State == "dead" && !t.Spent && (t.Event != "in_doubt" || c.kind(t.Job) != Mail):
			c.fail(NothingLost, "%s job %d died (%s) with attempts left", c.kind(t.Job), t.Job, t.Event)
		}
		tokens[t.Job] = t.Token
	}
	c.Leases = len(c.leases)
}

func (c *checker) checkClaim(t Transition, lastToken int64) {
	if t.Was != "queued" || t.Token <= lastToken {
		c.fail(OneOwner, "job %d was claimed with token %d while %s with token %d", t.Job, t.Token, t.Was, lastToken)
	}
	if kind := c.kind(t.Job); c.Releases[t.PID] < c.Introduced[kind] {
		c.fail(OneOwner, "process %d claimed job %d, and does not handle %s", t.PID, t.Job, kind)
	}
	id := claim{t.Job, t.Token}
	c.leases[id] = &lease{claim: id, pid: t.PID, asked: t.Asked, began: t.At}
}

// owned checks that something was committed before its claim lost the job, and returns the lease.
// A commit takes its timestamp before it frees its locks, so a takeover that waited has a later one.
func (c *checker) owned(what string, id claim, committed time.Time) *lease {
	l := c.leases[id]
	switch {
	case l == nil || committed.Before(l.began):
		c.fail(NoStaleWrite, "%s of job %d committed under token %d, which had not been given out", what, id.job, id.token)
	case !l.ended.IsZero() && committed.After(l.ended):
		c.fail(NoStaleWrite, "%s of job %d committed at %s under token %d, which lost the job at %s",
			what, id.job, clock(committed), id.token, clock(l.ended))
	}
	return l
}

// lastLease describes a job's last lease, for a message.
func (c *checker) lastLease(job int64) (text string) {
	for token := int64(1); c.leases[claim{job, token}] != nil; token++ {
		l := c.leases[claim{job, token}]
		text = fmt.Sprintf("; token %d had it from %s to %s", token, clock(l.began), clock(l.ended))
		if c.mayBeLost(Span{l.began, l.ended}) {
			text += ", across an asynchronous failover"
		}
	}
	return text
}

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
