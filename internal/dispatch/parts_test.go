package dispatch

import (
	"slices"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/execute"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

func TestSharesFavourTheQueueThatHoldsLeastAndWaitedLongest(t *testing.T) {
	t.Parallel()
	s := newSlots(10, map[string]int{"capped": 1})
	done := new(execute.Execution)
	s.queue("unused")
	s.take(done, "served")
	s.take(new(execute.Execution), "capped")
	s.release(done)

	quotas := s.divide(3, []string{"capped", "served", "unused"})
	if quotas["capped"] != 0 || quotas["served"] != 1 || quotas["unused"] != 2 || s.free() != 9 {
		t.Errorf("the quotas are %+v, with %d slots free", quotas, s.free())
	}
	if order := []float64{s.rank("unused"), s.rank("served"), s.rank("capped")}; !slices.IsSorted(order) || order[0] == order[1] {
		t.Errorf("unused, served and capped stand at %v", order)
	}
}

func TestAScanRewindsACursorToAJobThatCommittedLate(t *testing.T) {
	t.Parallel()
	handlers := map[string]*execute.Handler{"k": {Declaration: job.Declaration{Name: "k", Queue: "q"}}}
	c := newCursors(handlers, Settings{}.Serves, newSlots(1, nil))
	after := func() int64 {
		params := store.ClaimParams{Slots: 1}
		c.plan(&params, noon)
		return params.AfterIds[0]
	}
	c.advance(&store.ClaimRow{ID: 9, Kind: "k", Queue: "q", RunAt: noon}, noon)
	if after() != 9 {
		t.Errorf("after claiming job 9, the cursor is at %d", after())
	}
	late := noon.Add(-time.Minute)
	found := c.learn([]store.ScanHeadsRow{{RunAt: noon}, {ID: 4, Kind: "k", Queue: "q", RunAt: late, ReadyAt: late}}, noon)
	if !found.due || after() != 3 {
		t.Errorf("after finding job 4, the cursor is at %d and the findings are %+v", after(), found)
	}
}

func TestALostClaimIsCheckedThreeTimes(t *testing.T) {
	t.Parallel()
	var l lostClaims
	l.add(7, noon, 10*time.Second)
	var checks []time.Duration
	for now := noon; l.dueAt() != never; l.checked(now) {
		if first := l.unchecked(); !first {
			now = l.dueAt()
		}
		if got := l.due(now); !slices.Equal(got, []int64{7}) {
			t.Fatalf("the due tokens are %v", got)
		}
		checks = append(checks, now.Sub(noon))
	}
	if want := []time.Duration{0, time.Second / 2, 10 * time.Second}; !slices.Equal(checks, want) {
		t.Errorf("checked after %v, want %v", checks, want)
	}
}
