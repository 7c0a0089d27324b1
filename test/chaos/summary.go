//go:build unix

package main

import (
	"fmt"
	"io"
	"time"

	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
)

// shown is how many violations of one rule are printed.
const shown = 10

func (r *run) summarize(w io.Writer, e *check.Evidence, verdict check.Report) {
	count := func(n int, what string) { fmt.Fprintf(w, "%9d  %s\n", n, what) }
	fmt.Fprintln(w, "\nFaults")
	faults := 0
	for _, f := range catalogue {
		if n, planned := e.Struck[f.name]; planned {
			faults += n
			count(n, f.name)
		}
	}
	fmt.Fprintln(w, "\nOperators")
	for _, action := range operatorActions {
		count(e.Struck[action], action)
	}

	fmt.Fprintln(w, "\nWork")
	count(len(e.Jobs), "jobs")
	count(verdict.Leases, "leases")
	count(len(e.Effects), "effects")
	count(len(e.Sends), "sends")
	count(verdict.Resends, "sends repeated in doubt")
	count(len(e.Steps), "steps of workflows, requests and other callers")
	count(len(e.Sightings), "answers about steps and waits")
	count(verdict.Timeouts, "waits for a signal that timed out")
	count(verdict.Undone, "sagas undone")
	count(len(e.Erasures), "erasures")
	count(verdict.Takeovers, fmt.Sprintf("takeovers, the slowest %s after its lease (bound %s)", verdict.SlowestTakeover, e.Rules.Grace))
	count(r.events[worker.EventEviction],
		fmt.Sprintf("evictions; locks were held for up to %s (bound %s)", verdict.LongestHold, e.Rules.Lease+e.Rules.Grace))
	count(r.events[worker.EventStaleWriteBlocked], "stale writes blocked")
	if len(e.Losses) > 0 {
		fmt.Fprintln(w, "\nLost with asynchronous standbys")
		count(verdict.LostOrders, "acknowledged orders")
		count(verdict.LostIntents, "intents of sends")
		count(verdict.MailsRepeated, "at-most-once mails sent again, under the same key")
		count(verdict.LostSightings, "answers about steps and waits")
		count(verdict.LostErasures, "erasures")
		count(verdict.DeathsByErasure, "deaths of jobs whose erasure had lost its first half")
		count(verdict.Straddlers, "workflows that were running, and may have lost waits or undos")
	}

	fmt.Fprintln(w, "\nRules")
	outcome := "PASS"
	for _, rule := range check.All {
		broken := verdict.Violations[rule]
		if len(broken) == 0 {
			fmt.Fprintf(w, "%9s  %s\n", "ok", rule)
			continue
		}
		outcome = "FAIL"
		fmt.Fprintf(w, "%9s  %s (%d)\n", "BROKEN", rule, len(broken))
		for _, violation := range broken[:min(len(broken), shown)] {
			fmt.Fprintf(w, "%11s  %s\n", "", violation)
		}
	}
	fmt.Fprintf(w, "\n%s: seed %d, %d jobs, %d faults, %s\n", outcome, r.seed, len(e.Jobs), faults, time.Since(r.began).Round(time.Second))
}
