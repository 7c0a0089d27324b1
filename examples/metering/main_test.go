package main

import (
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) {
	fleet.WorkIfChild(work)
	testdb.Main(m)
}

func TestTheTotalsAreExactAfterAKill(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	harness.Must(t, run(t.Context(), &out))
	for _, want := range []string{"is KILLED", "5499 jobs completed", "All 20 totals are exact"} {
		if !strings.Contains(out.String(), want) {
			t.Errorf("the output lacks %q", want)
		}
	}
	t.Log(out.String())
}

func TestTheAuditCatchesEachViolation(t *testing.T) {
	t.Parallel()
	events := []Usage{{"1", "a", 2}, {"1", "a", 2}, {"2", "b", 3}, {"3", "b", -1}}
	sound := func() findings {
		return findings{totals: map[string]int64{"a": 2, "b": 3}, completed: 3, dead: 1, failed: 1, replayed: 1}
	}
	harness.Must(t, sound().audit(events))
	for want, spoil := range map[string]func(*findings){
		"a has 4 units, and used 2": func(f *findings) { f.totals["a"] = 4 },
		"b has 0 units, and used 3": func(f *findings) { delete(f.totals, "b") },
		"c has 1 units, and used 0": func(f *findings) { f.totals["c"] = 1 },
		"2 completed and 2 died":    func(f *findings) { f.completed, f.dead = 2, 2 },
		"2 jobs failed":             func(f *findings) { f.failed = 2 },
		"the kill did not strike":   func(f *findings) { f.replayed = 0 },
	} {
		f := sound()
		spoil(&f)
		harness.WantError(t, f.audit(events), want)
	}
}
