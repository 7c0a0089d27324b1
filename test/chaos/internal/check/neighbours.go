package check

import "slices"

// checkDeaths wants no job to die of a crash that it shared.
func (c *checker) checkDeaths() {
	reaped := map[int][]*lease{} // by process
	for _, t := range c.Transitions {
		if l := c.leases[claim{t.Job, t.Token}]; l != nil && t.Event == eventReaped {
			reaped[l.pid] = append(reaped[l.pid], l)
		}
	}
	for _, t := range c.Transitions {
		l := c.leases[claim{t.Job, t.Token}]
		if l == nil || t.State != "dead" || t.Event != eventReaped {
			continue
		}
		for _, k := range c.Kills {
			held := func(some *lease) bool { return some.pid == k.PID && some.began.Before(k.At) && some.ended.After(k.At) }
			if held(l) && slices.ContainsFunc(reaped[k.PID], func(other *lease) bool { return other != l && held(other) }) {
				c.fail(NoHealthyJobDead, "%s job %d died of the end of process %d at %s, which other jobs shared", c.kind(t.Job), t.Job, k.PID, clock(k.At))
			}
		}
	}
}

// checkCharges wants no attempt spent on a connection that the server refused, on a wait, or on the
// failure of a whole batch. The errors in the database are encrypted, so it asks the handlers.
func (c *checker) checkCharges() {
	for _, t := range c.Transitions {
		if !t.Charged {
			continue
		}
		switch f, failed := c.lastFailure(t); {
		case f.Refused:
			c.fail(NoHealthyJobDead, "%s job %d was charged an attempt for a connection that the server refused", c.kind(t.Job), t.Job)
		// An attempt whose effects were lost fails instead of completing.
		case failed, c.straddles(c.leases[claim{t.Job, t.Token}]):
		case c.kind(t.Job) == Journey:
			c.fail(WaitsKept, "job %d, token %d was charged an attempt, and had only waited", t.Job, t.Token)
		case c.kind(t.Job) == Meter, c.kind(t.Job) == Notice:
			c.fail(BatchesFair, "%s job %d, token %d was charged an attempt, and had no error of its own", c.kind(t.Job), t.Job, t.Token)
		}
	}
}
