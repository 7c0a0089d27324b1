package check

import (
	"cmp"
	"slices"
)

// try is a send, with the place of its intent among all intents.
type try struct {
	*Send
	intent int
}

func (c *checker) checkCalls() {
	intents := map[claim][]int{} // a job in a batch can have several under one token
	for i, intent := range c.Intents {
		id := claim{intent.Job, intent.Token}
		intents[id] = append(intents[id], i)
		c.owned("an intent", id, intent.Committed)
	}
	sends := map[int64][]*Send{}
	callOf := map[string]int64{}
	for i := range c.Sends {
		s := &c.Sends[i]
		sends[s.Ref] = append(sends[s.Ref], s)
		if other, seen := callOf[s.Key]; seen && other != s.Ref {
			c.fail(OneKey, "calls %d and %d share the key %s", other, s.Ref, s.Key)
		}
		callOf[s.Key] = s.Ref
	}
	for _, call := range sends {
		tries := c.withIntents(call, intents)
		c.checkKeys(call)
		c.checkDoubt(tries)
		c.checkReceipts(call, tries)
	}
	for _, o := range c.orders {
		e := c.effects[o.Ref]
		if e == nil || o.Kind != Charge && o.Kind != Mail && o.Kind != Notice {
			continue
		}
		if e.Receipt == 0 || !slices.ContainsFunc(sends[o.Ref], func(s *Send) bool { return s.Receipt == e.Receipt }) {
			c.fail(NothingLost, "%s %d is booked with receipt %d, which the provider did not give it", o.Kind, o.Ref, e.Receipt)
		}
	}
}

// withIntents returns the sends whose intent is on record, in the order of the intents: a frozen
// worker's send can arrive after its successor's. Only a failover excuses a send without one.
func (c *checker) withIntents(call []*Send, intents map[claim][]int) (tries []try) {
	for _, s := range call {
		id := claim{s.Job, s.Token}
		// A failover can give a token out again, so the process and the time must fit too.
		n := slices.IndexFunc(intents[id], func(i int) bool {
			in := c.Intents[i]
			return in.Key == s.Key && !in.Committed.Before(s.Began) && !in.Committed.After(s.Arrived)
		})
		if n >= 0 && c.leases[id] != nil && c.leases[id].pid == s.PID {
			tries = append(tries, try{s, intents[id][n]})
			continue
		}
		if c.mayBeLost(Span{s.Began, s.Arrived}) {
			c.LostIntents++
		} else {
			c.fail(DoubtRecorded, "job %d, token %d sent call %d at %s with no intent on record", s.Job, s.Token, s.Ref, clock(s.Arrived))
		}
	}
	slices.SortStableFunc(tries, func(a, b try) int { return cmp.Compare(a.intent, b.intent) })
	return tries
}

// checkKeys allows one key besides those that an operator retired. No failover excuses another.
func (c *checker) checkKeys(call []*Send) {
	var key string
	for _, s := range call {
		if c.Voided[s.Key] && s.Receipt == 0 {
			continue
		}
		if key = cmp.Or(key, s.Key); s.Key != key {
			c.fail(OneKey, "call %d was sent under %s and under %s", s.Ref, key, s.Key)
		}
	}
}

func (c *checker) checkDoubt(tries []try) {
	doubtful := map[string]bool{} // keys under which a send may have had its effect
	for i, t := range tries {
		if i > 0 && tries[i-1].intent == t.intent {
			c.fail(DoubtRecorded, "job %d, token %d sent call %d twice on one intent", t.Job, t.Token, t.Ref)
		}
		if doubtful[t.Key] {
			c.Resends++
			if was := c.Intents[t.intent].Was; !t.InDoubt || was != "calling" && was != "unknown" {
				c.fail(DoubtRecorded, "job %d, token %d repeated call %d, which was on record as %q, with InDoubt %t", t.Job, t.Token, t.Ref, was, t.InDoubt)
			}
			if t.Kind == Mail {
				c.fail(NoEffectTwice, "job %d, token %d repeated mail %d, which is at most once", t.Job, t.Token, t.Ref)
			}
		}
		doubtful[t.Key] = doubtful[t.Key] || !t.Refused
	}
}

// checkReceipts counts a call's effects at the provider. A mail whose intent was lost may go again.
func (c *checker) checkReceipts(call []*Send, tries []try) {
	all, recorded := map[int64]bool{}, map[int64]bool{}
	for _, s := range call {
		all[s.Receipt] = true
	}
	for _, t := range tries {
		recorded[t.Receipt] = true
	}
	delete(all, 0)
	delete(recorded, 0)
	switch {
	case len(all) <= 1:
	case call[0].Kind == Mail && len(recorded) <= 1:
		c.MailsRepeated += len(all) - 1
	default:
		c.fail(NoEffectTwice, "%s %d took effect %d times at the provider", call[0].Kind, call[0].Ref, len(all))
	}
}
