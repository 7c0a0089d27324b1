package dashboard

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/job"
)

// A finding is something that needs attention, and where to go about it.
type finding struct{ Tone, Headline, Advice, Link, Route string }

// outages are the findings that mean that work is not getting done. They come first.
func (v *overviewView) outages() []finding {
	var all []finding
	switch {
	case len(v.Workers) > 0:
	case v.Total.Running.N > 0:
		all = append(all, finding{"bad", amount(v.Total.Running, "job is", "jobs are") + " marked as running, but no worker is live.",
			"Start one, and it takes over.", "See jobs", "/jobs?state=running"})
	case len(v.Queues) > 0:
		all = append(all, finding{"bad", "No worker is live.", "No job starts and no schedule ticks until one does.", "See workers", "/#workers"})
	}
	all = append(all, v.failingKinds(true)...)
	if len(v.overdue) > 0 {
		first := v.overdue[0]
		f := finding{"bad", fmt.Sprintf("The schedule “%s” is %s overdue.", first.Name, span(v.Now.Sub(first.NextAt))),
			"Its jobs are not being made.", "See schedules", "/schedules?state=overdue"}
		if len(v.overdue) > 1 {
			f.Advice = "Its jobs are not being made, and more schedules are overdue."
		}
		all = append(all, f)
	}
	return all
}

// failingKinds names the kinds that keep failing, or else those with a passing fault.
func (v *overviewView) failingKinds(persistent bool) (all []finding) {
	for _, g := range v.failures.Retrying() {
		jobs := plural(g.Jobs, "job is", "jobs are")
		if v.failures.Partial {
			jobs = "at least " + jobs
		}
		f := finding{"bad", fmt.Sprintf("“%s” is failing: %s being retried.", g.Filter.Kind, jobs), cause(g.LastError), "See errors", withQuery("/failures", "kind", g.Filter.Kind)}
		if !persistent {
			f.Tone, f.Headline = "warn", fmt.Sprintf("“%s” has failed: %s being retried.", g.Filter.Kind, jobs)
		}
		if g.Persistent() == persistent {
			all = append(all, f)
		}
	}
	if more := len(all) - mostFindings; more > 1 {
		all = append(all[:mostFindings], finding{all[0].Tone, fmt.Sprintf("%d more kinds have jobs that are being retried.", more), "", "See errors", "/failures#" + all[0].Tone})
	}
	return all
}

func (v *overviewView) deadFinding() finding {
	f := finding{"bad", amount(v.Total.Dead, "job is", "jobs are") + " dead.", "Dead jobs run again only when someone retries them.", "See jobs", "/dead"}
	i := slices.IndexFunc(v.failures.Groups, func(g admin.FailureGroup) bool { return g.Filter.State == admin.StateDead && g.LastError != "" })
	if i >= 0 {
		g := v.failures.Groups[i]
		why := cause(g.LastError)
		if strings.Contains(g.LastError, job.ErrInDoubt.Error()) {
			why = "stopped on a call in doubt."
		}
		if f.Advice = fmt.Sprintf("“%s”: %s", line(g.Filter.Kind), why); g.Jobs < v.Total.Dead.N {
			f.Advice = "Most often " + f.Advice
		}
		f.Link, f.Route = "See errors", "/failures"
	}
	return f
}
