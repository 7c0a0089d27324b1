package check

import "strings"

type stepID struct {
	ref  int64
	name string
}

// ruleOf returns the rule that a step is evidence for.
func ruleOf(step string) Rule {
	switch {
	case step == StepPay, step == StepRequest:
		return OneResult
	case step == StepProfile:
		return ErasedForGood
	case strings.HasPrefix(step, StepDo), strings.HasPrefix(step, StepUndo):
		return UndoneOnce
	}
	return WaitsKept
}

// checkSteps wants no step twice, and one step of each child and undo, which have no order.
func (c *checker) checkSteps() {
	ordered, wrote := map[int64]bool{}, map[int64]bool{}
	for _, o := range c.orders {
		ordered[o.Ref] = true
	}
	for i := range c.Steps {
		s := &c.Steps[i]
		if first := c.steps[stepID{s.Ref, s.Name}]; first != nil {
			c.fail(ruleOf(s.Name), "step %s of order %d was written twice, by job %d and by job %d", s.Name, s.Ref, first.Job, s.Job)
		}
		c.steps[stepID{s.Ref, s.Name}] = s
		// A client goes on delivering an order that a failover has lost.
		if s.Job == 0 {
			continue
		}
		wrote[s.Job] = true
		c.written("a step", claim{s.Job, s.Token}, s.PID, s.Committed)
		if !ordered[s.Ref] {
			c.fail(NothingInvented, "step %s of job %d has no order", s.Name, s.Job)
		}
	}
	for _, j := range c.Jobs {
		if (j.Kind == Part || j.Kind == Undo) && j.State == "completed" && !wrote[j.ID] {
			c.fail(NothingLost, "%s job %d completed without its step", j.Kind, j.ID)
		}
	}
}

// checkSightings wants everyone to have been given the value that the database holds. An answer may
// differ only if it was on its way while a failover lost commits, or if a straddler may have stored such an answer.
func (c *checker) checkSightings() {
	for _, seen := range c.Sightings {
		switch s := c.steps[stepID{seen.Ref, seen.Name}]; {
		case s != nil && s.Value == seen.Value:
		case c.mayBeLost(seen.Span), s != nil && c.straddlers[s.Job]:
			c.LostSightings++
		case s == nil:
			c.fail(ruleOf(seen.Name), "%s of order %d was given as %d at %s, and is not on record", seen.Name, seen.Ref, seen.Value, clock(seen.To))
		default:
			c.fail(ruleOf(seen.Name), "%s of order %d was given as %d at %s, and is on record as %d", seen.Name, seen.Ref, seen.Value, clock(seen.To), s.Value)
		}
	}
	for _, ref := range c.Unanswered {
		c.fail(OneResult, "a client of order %d never had a proper answer", ref)
	}
}
