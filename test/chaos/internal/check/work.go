package check

import (
	"maps"
	"slices"
)

// checkOrders matches orders and jobs one to one.
func (c *checker) checkOrders() {
	for i := range c.Orders {
		o := &c.Orders[i]
		if c.kind(o.Job) != o.Kind {
			c.fail(NothingLost, "order %d committed, but there is no %s job %d", o.Ref, o.Kind, o.Job)
		}
		if o.Duplicate {
			continue
		}
		if c.orders[o.Job] != nil {
			c.fail(NothingLost, "order %d was given job %d, which is another's", o.Ref, o.Job)
		}
		c.orders[o.Job] = o
	}
	for _, j := range c.Jobs {
		if j.Kind == Poison {
			continue
		}
		if j.State != "completed" && !c.cutShort(j.ID) {
			c.fail(NothingLost, "%s job %d ended %s", j.Kind, j.ID, j.State)
		}
		if j.Tick == 0 && c.orders[j.ID] == nil && j.Kind != Part && j.Kind != Undo {
			c.fail(NothingInvented, "%s job %d has no order", j.Kind, j.ID)
		}
	}
}

// cutShort reports whether a job was undone or erased, and so need not have its effect.
func (c *checker) cutShort(job int64) bool {
	j := c.jobs[job]
	return j != nil && (j.Kind == Saga && ended(j.State) || j.Kind == Profile && j.State == "cancelled")
}

func ended(state string) bool { return state == "dead" || state == "cancelled" }

// checkBatches compares what the application was told with what the database kept.
func (c *checker) checkBatches() {
	found := map[int64]int{}
	for _, o := range c.Orders {
		found[o.Batch]++
	}
	for _, b := range c.Batches {
		switch n := found[b.ID]; {
		case b.RolledBack && n > 0:
			c.fail(NothingInvented, "batch %d was rolled back, but left %d orders", b.ID, n)
		case n == b.Orders, n == 0 && !b.Acknowledged:
		case n == 0 && c.mayBeLost(b.Span):
			c.LostOrders += b.Orders
		default:
			c.fail(NothingLost, "batch %d has %d of its %d orders", b.ID, n, b.Orders)
		}
	}
}

// checkEffects wants one effect for each order and tick, committed while its writer owned the job.
func (c *checker) checkEffects() {
	wanted := map[int64]int64{} // a job for each Ref
	for _, o := range c.orders {
		wanted[o.Ref] = o.Job
	}
	for _, j := range c.Jobs {
		if j.Tick != 0 {
			wanted[-j.Tick] = j.ID
		}
	}
	for i := range c.Effects {
		e := &c.Effects[i]
		if first := c.effects[e.Ref]; first != nil {
			c.fail(NoEffectTwice, "effect %d was written by job %d, token %d and by job %d, token %d", e.Ref, first.Job, first.Token, e.Job, e.Token)
		}
		c.effects[e.Ref] = e
		if wanted[e.Ref] == 0 {
			c.fail(NothingInvented, "effect %d of job %d has no order", e.Ref, e.Job)
		}
		c.written("an effect", claim{e.Job, e.Token}, e.PID, e.Committed)
	}
	for ref, job := range wanted {
		if c.effects[ref] == nil && !c.cutShort(job) {
			c.fail(NothingLost, "effect %d of %s job %d is missing%s", ref, c.kind(job), job, c.lastLease(job))
		}
	}
}

// checkMoney works out every balance from the orders alone.
func (c *checker) checkMoney() {
	change := map[int32]int64{}
	counted := map[int64]bool{}
	for _, o := range c.Orders {
		if o.Kind == Transfer && !counted[o.Ref] {
			counted[o.Ref] = true
			change[o.Payer] -= o.Amount
			change[o.Payee] += o.Amount
		}
	}
	var total int64
	for id, balance := range c.Balances {
		total += balance
		if want := c.Rules.OpeningBalance + change[id]; balance != want {
			c.fail(MoneyConserved, "account %d holds %d, and should hold %d", id, balance, want)
		}
	}
	if want := c.Rules.OpeningBalance * int64(c.Rules.Accounts); total != want {
		c.fail(MoneyConserved, "the accounts hold %d in all, and began with %d", total, want)
	}
}

// checkTicks wants one job for every second from the first tick until after the faults.
func (c *checker) checkTicks() {
	jobs := map[int64]int{}
	for _, j := range c.Jobs {
		if j.Tick != 0 {
			jobs[j.Tick]++
		}
	}
	if len(jobs) == 0 {
		c.fail(OneJobPerTick, "the schedule never fired")
		return
	}
	ticks := slices.Sorted(maps.Keys(jobs))
	for tick := ticks[0]; tick <= max(ticks[len(ticks)-1], c.Calm.Unix()); tick++ {
		if jobs[tick] != 1 {
			c.fail(OneJobPerTick, "tick %d has %d jobs", tick, jobs[tick])
		}
	}
}
