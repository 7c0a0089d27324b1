package check

import (
	"fmt"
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
		case t.State == "dead" && !t.Spent && c.key(t.Job) != Doomed && (t.Event != "in_doubt" || c.kind(t.Job) != Mail):
			if c.metHalfAnErasure(t) {
				c.DeathsByErasure++
			} else {
				c.fail(NothingLost, "%s job %d died (%s) with attempts left", c.kind(t.Job), t.Job, t.Event)
			}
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

// written is owned for a row that names the process that wrote it.
func (c *checker) written(what string, id claim, pid int, committed time.Time) {
	if l := c.owned(what, id, committed); l != nil && l.pid != pid {
		c.fail(NoStaleWrite, "process %d wrote for job %d under token %d, which was given to process %d", pid, id.job, id.token, l.pid)
	}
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
