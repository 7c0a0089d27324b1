package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) {
	fleet.WorkIfChild(work)
	testdb.Main(m)
}

func TestTheLimitsHoldThroughAKill(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	if err := run(t.Context(), &out); err != nil {
		t.Error(err)
	}
	for _, want := range []string{
		`is KILLED`, `concurrency +8 at once +at most [2-8] +0\n`, `rate .* in a second +0\n`,
		`order .* attempts at 220 jobs +0\n`, `served before job 1?\d of`, `All three limits held`,
	} {
		if !regexp.MustCompile(want).MatchString(out.String()) {
			t.Errorf("the output lacks %q", want)
		}
	}
	t.Log(out.String())
}

func TestTheAuditCatchesEachViolation(t *testing.T) {
	t.Parallel()
	limits := worker.Limits[Change]{Concurrency: 2, Rate: worker.Rate{Limit: 10, Burst: 3}}
	ran := func(tenant string, n, fromMs, toMs int64) attempt {
		start := time.UnixMilli(fromMs)
		return attempt{Change: Change{tenant, int(n)}, Worker: 1, Claimed: start, Start: start, End: time.UnixMilli(toMs)}
	}
	cut := ran(doomed.Tenant, 2, 1000, 3000)
	cut.Worker, cut.Cut = 2, true
	takeover := []attempt{ran(doomed.Tenant, 1, 0, 10), cut, ran(doomed.Tenant, 2, 3000, 3010)}

	const tooMany, tooSoon, outOfOrder = "attempts over the concurrency limit: ", "attempts over the rate limit: ", "attempts out of order: "
	for name, c := range map[string]struct {
		more []attempt
		want string
	}{
		"at every limit":                   {[]attempt{ran("a", 1, 5000, 5001), ran("b", 1, 5000, 5200), ran("a", 1, 5001, 5100), ran("a", 2, 5100, 5200)}, "<nil>"},
		"three at once":                    {[]attempt{ran("a", 1, 5000, 6000), ran("b", 1, 5200, 6000), ran("c", 1, 5999, 6100)}, tooMany + "1"},
		"a dead worker's share used early": {[]attempt{ran("a", 1, 2000, 2900), ran("b", 1, 2500, 2900)}, tooMany + "1"},
		"past the burst":                   {[]attempt{ran("a", 1, 5000, 5001), ran("a", 2, 5001, 5002), ran("a", 3, 5002, 5003), ran("a", 4, 5099, 5100)}, tooSoon + "1"},
		"a little too fast": {[]attempt{ran("a", 1, 5000, 5001), ran("a", 2, 5060, 5061), ran("a", 3, 5120, 5121), ran("a", 4, 5180, 5181),
			ran("a", 5, 5240, 5241), ran("a", 6, 5300, 5301), ran("a", 7, 5360, 5361)}, tooSoon + "1"},
		"two of a tenant at once": {[]attempt{ran("a", 1, 5000, 6000), ran("a", 2, 5999, 6100)}, outOfOrder + "1"},
		"a job skipped":           {[]attempt{ran("a", 1, 5000, 5100), ran("a", 3, 5200, 5300)}, outOfOrder + "1"},
		"a retry overtaken":       {[]attempt{ran("a", 1, 5000, 5100), ran("a", 2, 5200, 5300), ran("a", 1, 5400, 5500)}, outOfOrder + "1"},
	} {
		attempts := slices.Concat(takeover, c.more)
		slices.SortStableFunc(attempts, func(a, b attempt) int { return a.Start.Compare(b.Start) })
		if got := fmt.Sprint(audit(attempts, limits).err()); got != c.want {
			t.Errorf("%s: the audit says %q, want %q", name, got, c.want)
		}
	}

	takeover[1].Cut = false
	if err := audit(takeover, limits).err(); err == nil || !strings.Contains(err.Error(), "the kill did not strike") {
		t.Errorf("without a takeover, the audit says %v", err)
	}
}
