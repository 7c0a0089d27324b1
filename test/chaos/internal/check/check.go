package check

import (
	"fmt"
	"slices"
	"time"
)

// Rule is something that must hold of every run.
type Rule string

// The rules.
const (
	NothingLost      Rule = "nothing lost"
	NothingInvented  Rule = "nothing invented"
	NoEffectTwice    Rule = "no effect twice"
	MoneyConserved   Rule = "money conserved"
	OneOwner         Rule = "one owner at a time"
	NoStaleWrite     Rule = "no write after a takeover"
	OneKey           Rule = "one provider key per call"
	DoubtRecorded    Rule = "doubt before every repeated send"
	UniqueJobs       Rule = "unique jobs unique"
	OneJobPerTick    Rule = "one job per tick"
	LimitsKept       Rule = "limits kept"
	TimelyRecovery   Rule = "recovery in time"
	LeasesKept       Rule = "leases kept with a starved pool"
	NoHealthyJobDead Rule = "no healthy job dead"
	FaultsStruck     Rule = "every kind of fault struck"
)

// All lists the rules.
var All = []Rule{
	NothingLost, NothingInvented, NoEffectTwice, MoneyConserved, OneOwner, NoStaleWrite, OneKey, DoubtRecorded,
	UniqueJobs, OneJobPerTick, LimitsKept, TimelyRecovery, LeasesKept, NoHealthyJobDead, FaultsStruck,
}

// Report is the verdict on a run, with counts that show how much was put to the test.
type Report struct {
	// Violations is empty if the run passed.
	Violations map[Rule][]string

	Leases, Takeovers int
	// Resends are sends after one that may have had its effect.
	Resends int
	// These count what promotions of a lagging standby cost: acknowledged orders, the intents
	// behind sends, and mails that went out again for want of one.
	LostOrders, LostIntents, MailsRepeated int
	// SlowestTakeover counts from the end of a lease, and LongestHold from the fault, in working time.
	SlowestTakeover, LongestHold time.Duration
}

// claim names one lease of one job.
type claim struct{ job, token int64 }

type lease struct {
	claim
	pid int
	// The claim was made between asked and began.
	asked, began   time.Time
	ended, expires time.Time
}

type checker struct {
	*Evidence
	Report
	jobs map[int64]*Job
	// orders holds the order that made each job.
	orders  map[int64]*Order
	leases  map[claim]*lease
	effects map[int64]*Effect // by Ref
}

// Check applies every rule.
func Check(e *Evidence) Report {
	c := &checker{
		Evidence: e, Report: Report{Violations: map[Rule][]string{}},
		jobs: map[int64]*Job{}, orders: map[int64]*Order{}, leases: map[claim]*lease{}, effects: map[int64]*Effect{},
	}
	for i := range e.Jobs {
		c.jobs[e.Jobs[i].ID] = &e.Jobs[i]
	}
	// These two come first, since they fill the maps that the others read.
	c.checkOrders()
	c.checkOwners()

	c.checkBatches()
	c.checkEffects()
	c.checkMoney()
	c.checkCalls()
	c.checkUnique()
	c.checkTicks()
	c.checkLimits()
	c.checkOrdering()
	c.checkRecovery()
	c.checkStarvations()
	c.checkDeaths()
	c.checkFaults()
	return c.Report
}

func (c *checker) checkFaults() {
	for fault, n := range c.Struck {
		if n == 0 {
			c.fail(FaultsStruck, "%s never struck", fault)
		}
	}
	for _, fault := range c.Abandoned {
		c.fail(FaultsStruck, "%s kept missing, and was given up", fault)
	}
}

func (c *checker) fail(rule Rule, format string, args ...any) {
	c.Violations[rule] = append(c.Violations[rule], fmt.Sprintf(format, args...))
}

// mayBeLost reports whether a commit made during s may have gone with a failover.
func (c *checker) mayBeLost(s Span) bool {
	return slices.ContainsFunc(c.Losses, func(loss Span) bool { return !s.To.Before(loss.From) && !s.From.After(loss.To) })
}

func (c *checker) kind(job int64) string {
	if j := c.jobs[job]; j != nil {
		return j.Kind
	}
	return ""
}

func (c *checker) key(job int64) string {
	if o := c.orders[job]; o != nil {
		return o.Key
	}
	return ""
}

func clock(t time.Time) string { return t.UTC().Format("15:04:05.000000") }
