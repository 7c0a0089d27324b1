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
	OneResult        Rule = "one effect and one result, in jobs and outside"
	WaitsKept        Rule = "every wait ended, with one outcome"
	UndoneOnce       Rule = "every undo once"
	BatchesFair      Rule = "no job charged for its batch"
	ErasedForGood    Rule = "erased for good"
	NothingPlain     Rule = "no secret stored in plain"
	FaultsStruck     Rule = "every kind of fault struck"
)

// All lists the rules.
var All = []Rule{
	NothingLost, NothingInvented, NoEffectTwice, MoneyConserved, OneOwner, NoStaleWrite, OneKey, DoubtRecorded,
	UniqueJobs, OneJobPerTick, LimitsKept, TimelyRecovery, LeasesKept, NoHealthyJobDead,
	OneResult, WaitsKept, UndoneOnce, BatchesFair, ErasedForGood, NothingPlain, FaultsStruck,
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
	// LostSightings and LostErasures count the answers and the erasures that such a promotion took back.
	LostSightings, LostErasures int
	// DeathsByErasure counts the attempts that found a result erased, after such a promotion had taken back their job's cancellation.
	DeathsByErasure int
	// Straddlers counts the workflows that kept a lease through such a promotion.
	Straddlers int
	// Timeouts counts the waits for a signal that timed out, and Undone the sagas that had an undo.
	Timeouts, Undone int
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
	steps   map[stepID]*Step
	// endings holds the transitions of workflows' jobs into and out of the states dead and cancelled.
	endings map[int64][]*Transition
	// failures holds the errors that handlers reported for each claim.
	failures map[claim][]Failure
	// straddlers are the workflows that kept a lease through the loss of commits.
	straddlers map[int64]bool
}

// Check applies every rule.
func Check(e *Evidence) Report {
	c := &checker{
		Evidence: e, Report: Report{Violations: map[Rule][]string{}},
		jobs: map[int64]*Job{}, orders: map[int64]*Order{}, leases: map[claim]*lease{}, effects: map[int64]*Effect{},
		steps: map[stepID]*Step{}, endings: map[int64][]*Transition{}, failures: map[claim][]Failure{}, straddlers: map[int64]bool{},
	}
	for i := range e.Jobs {
		c.jobs[e.Jobs[i].ID] = &e.Jobs[i]
	}
	for _, f := range e.Failures {
		of := claim{f.Job, f.Token}
		c.failures[of] = append(c.failures[of], f)
	}
	// These come first, since they fill the maps that the others read.
	c.checkOrders()
	c.checkOwners()
	c.checkEffects()
	c.checkSteps()
	c.findStraddlers()

	c.checkBatches()
	c.checkMoney()
	c.checkCalls()
	c.checkUnique()
	c.checkTicks()
	c.checkLimits()
	c.checkOrdering()
	c.checkRecovery()
	c.checkStarvations()
	c.checkDeaths()
	c.checkCharges()
	c.checkSightings()
	c.checkWorkflows()
	c.checkErasures()
	c.checkSecret()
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

// straddles reports whether a lease's claim reached a standby, and its end did not. Its handler can go
// on after the promotion, without what it committed meanwhile.
func (c *checker) straddles(l *lease) bool {
	return l != nil && slices.ContainsFunc(c.Cuts, func(cut time.Time) bool { return l.began.Before(cut) && l.ended.After(cut) })
}

// lastFailure returns the last error that a handler reported under the lease that this transition ended.
func (c *checker) lastFailure(end Transition) (last Failure, failed bool) {
	of := claim{end.Job, end.Token}
	for _, f := range c.failures[of] {
		// A failover can give a token out again, so the time must fit too.
		if l := c.leases[of]; l != nil && !f.At.Before(l.began) && !f.At.After(l.ended) {
			last, failed = f, true
		}
	}
	return last, failed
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
