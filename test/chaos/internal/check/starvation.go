package check

import "time"

// checkStarvations wants a lease to be renewed while its worker's pool is starved, unless the worker
// was kept from the processor or from the database.
func (c *checker) checkStarvations() {
	for _, s := range c.Starvations {
		l := c.leases[claim{s.Job, s.Token}]
		// A failover can undo a claim or its renewals.
		if l == nil || c.mayBeLost(Span{l.began, s.To}) {
			continue
		}
		lapsed := l.expires.Before(l.ended) && l.expires.Before(s.To)
		// A lease that was half spent at the start had missed a renewal for some other reason.
		fresh := l.expires.Sub(s.From) >= c.Rules.Lease/2
		if lapsed && fresh && longestGap(s.Beats, Span{s.From, l.expires}) <= c.Rules.Lease/4 {
			c.fail(LeasesKept, "process %d let its lease of job %d run out at %s, with its pool starved since %s",
				l.pid, l.job, clock(l.expires), clock(s.From))
		}
	}
}

// longestGap is the longest part of s without a beat.
func longestGap(beats []time.Time, s Span) (gap time.Duration) {
	last := s.From
	for _, beat := range beats {
		if beat.After(last) && beat.Before(s.To) {
			gap, last = max(gap, beat.Sub(last)), beat
		}
	}
	return max(gap, s.To.Sub(last))
}
