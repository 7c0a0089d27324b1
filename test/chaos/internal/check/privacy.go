package check

import (
	"fmt"
	"slices"
)

// checkErasures wants a profile's data gone, and its steps neither repeated nor revealed. Only a
// failover during the erasure, or during the requests around it, excuses that.
func (c *checker) checkErasures() {
	remains := map[int64]string{}
	for _, r := range c.Remains {
		remains[r.Ref] = r.Table
	}
	erased := map[int64]bool{}
	for _, e := range c.Erasures {
		erased[e.Ref] = true
		var wrong string
		switch step, effect := c.steps[stepID{e.Ref, StepProfile}], c.effects[e.Ref]; {
		case step != nil && step.Committed.After(e.Done), effect != nil && effect.Committed.After(e.Done):
			wrong = "its job wrote afterwards"
		case e.Ran && step != nil:
			wrong = "a replay ran its step again"
		case e.Revealed:
			wrong = "a replay gave its data"
		case remains[e.Ref] != "":
			wrong = fmt.Sprintf("%s still holds its data", remains[e.Ref])
		default:
			continue
		}
		if c.mayBeLost(e.Span) {
			c.LostErasures++
		} else {
			c.fail(ErasedForGood, "profile %d was erased at %s, but %s", e.Ref, clock(e.Done), wrong)
		}
	}
	for _, o := range c.orders {
		if o.Kind == Profile && c.cutShort(o.Job) && !erased[o.Ref] {
			c.fail(ErasedForGood, "profile job %d stayed cancelled, and nobody erased it", o.Job)
		}
	}
}

// controls are the tables in which the schema plants the secret, to prove the search.
var controls = []string{"chaos.plain_text", "chaos.plain_bytes"}

func (c *checker) checkSecret() {
	for _, table := range c.Plain {
		if !slices.Contains(controls, table) {
			c.fail(NothingPlain, "%s holds the secret", table)
		}
	}
	for _, table := range controls {
		if !slices.Contains(c.Plain, table) {
			c.fail(NothingPlain, "the search missed the secret in %s", table)
		}
	}
}

// metHalfAnErasure reports whether an attempt died of an erased result while its job was still to be erased.
// An erasure cancels the job first, but a promotion can lose that commit and keep the later ones.
func (c *checker) metHalfAnErasure(death Transition) bool {
	o := c.orders[death.Job]
	f, _ := c.lastFailure(death)
	return o != nil && f.Erased &&
		slices.ContainsFunc(c.Erasures, func(e Erasure) bool { return e.Ref == o.Ref && c.mayBeLost(e.Span) })
}
