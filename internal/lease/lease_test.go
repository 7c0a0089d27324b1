package lease

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

type holder struct{ lost, overran int }

func (*holder) Context() context.Context { return context.Background() }
func (h *holder) LeaseLost()             { h.lost++ }
func (h *holder) Overran()               { h.overran++ }

func TestWatchdogActsOnEachDeadline(t *testing.T) {
	set, claimed := NewSet(time.Minute, report.New(slog.New(slog.DiscardHandler), nil)), time.Now()
	var silent, renewed, ending holder
	hold := func(h *holder) *Lease {
		l := set.New(Claim{}, claimed, claimed.Add(80*time.Second), h)
		l.Hold()
		return l
	}
	hold(&silent)
	hold(&renewed).confirm(claimed.Add(40 * time.Second))
	hold(&ending).MarkEnding()
	for _, step := range []struct {
		after time.Duration
		want  [3]holder
	}{
		{59 * time.Second, [3]holder{}},
		{time.Minute - time.Millisecond, [3]holder{{lost: 1}}},
		{81 * time.Second, [3]holder{{1, 1}, {0, 1}, {0, 1}}},
	} {
		Watchdog{Leases: set, OnLost: (*Lease).Lose}.Check(claimed.Add(step.after))
		if got := [3]holder{silent, renewed, ending}; got != step.want {
			t.Fatalf("after %s the holders are %+v, want %+v", step.after, got, step.want)
		}
	}
}

func TestOwnershipNamesWhyAClaimMayNotWrite(t *testing.T) {
	claim := Claim{JobID: 1, FencingToken: 2, LeaseToken: 3}
	for _, c := range []struct {
		row    store.OwnersRow
		owner  bool
		reason string
	}{
		{store.OwnersRow{ID: 1, FencingToken: 2, LeaseToken: 3, Live: true}, true, ""},
		{store.OwnersRow{ID: 1, FencingToken: 2, LeaseToken: 3}, true, Expired},
		{store.OwnersRow{ID: 1, FencingToken: 2, TakenFrom: []int64{2}}, false, Expired},
		{store.OwnersRow{ID: 1, FencingToken: 2, LeaseToken: 4, Live: true}, false, TokenMismatch},
		{store.OwnersRow{ID: 1, FencingToken: 3, LeaseToken: 3, Live: true}, false, TokenMismatch},
		{store.OwnersRow{ID: 1, FencingToken: 2, State: job.Cancelled}, false, Cancelled},
		{store.OwnersRow{ID: 1, FencingToken: 2}, false, NotRunning},
		{store.OwnersRow{}, false, JobGone},
	} {
		if got := claim.OwnershipOf(c.row); got.Owner != c.owner || got.Reason != c.reason {
			t.Errorf("%+v gives %+v, want owner %t and reason %q", c.row, got, c.owner, c.reason)
		}
	}
}
