package dispatch

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// fewLimited is the most limited kinds that one claim tries. Each locks jobs for all of the claim's slots.
const fewLimited = 8

type limitedKind struct {
	queue string
	// Claims include the kind from readyAt on, if ready is set.
	ready   bool
	readyAt time.Time
	// firstTurn is the id of the turn that the last scan found first in line and due.
	firstTurn int64
	// triedAt is when a claim last included the kind, and takenAt when one last took a job of it.
	triedAt, takenAt time.Time
}

// planLimited adds the limited kinds that are ready to a claim, and reports whether it left some out.
func (c *cursors) planLimited(p *store.ClaimParams, s *search, now time.Time) (leftOut bool) {
	var kinds []string
	for kind, l := range c.limited {
		if l.ready && !now.Before(l.readyAt) && s.quota(l.queue, p.Slots) > 0 {
			kinds = append(kinds, kind)
		}
	}
	if leftOut = len(kinds) > fewLimited; leftOut {
		kinds = c.chooseLimited(kinds)
	}
	// Of the kinds that share a rate, the first with work gets this claim.
	rand.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
	p.LimitedKinds = kinds
	for _, kind := range kinds {
		l := c.limited[kind]
		l.triedAt = now
		p.LimitedFreeSlots, p.LimitedSlotsHeld = append(p.LimitedFreeSlots, s.quota(l.queue, p.Slots)), append(p.LimitedSlotsHeld, c.slots.rank(l.queue))
	}
	return leftOut
}

// chooseLimited gives up to half of a claim's places to the kinds that gave a job when last tried,
// so that an urgent backlog keeps the slots. The rest go round, so that every kind gets to compete.
func (c *cursors) chooseLimited(kinds []string) (chosen []string) {
	slices.SortFunc(kinds, func(a, b string) int { return c.limited[a].triedAt.Compare(c.limited[b].triedAt) })
	for _, kind := range slices.Backward(kinds[fewLimited/2:]) {
		if l := c.limited[kind]; len(chosen) < fewLimited/2 && !l.takenAt.IsZero() && l.takenAt.Equal(l.triedAt) {
			chosen = append(chosen, kind)
		}
	}
	for _, kind := range kinds {
		if len(chosen) < fewLimited && !slices.Contains(chosen, kind) {
			chosen = append(chosen, kind)
		}
	}
	return chosen
}
