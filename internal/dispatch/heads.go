package dispatch

import (
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// cursorLag is how far behind the present an idle lane's cursor stays, so that
	// a job whose transaction took that long is still found by the first claim.
	cursorLag = time.Second
	// laneLife is how long a lane is kept after its last job.
	laneLife = 10 * time.Minute
)

// findings is what a scan of the first job of every lane means for the dispatcher.
type findings struct {
	// due is true if a claim should find something now, and next is when one should later.
	due  bool
	next time.Time
	// moved is true if a limited kind's line of keys has moved since the last scan.
	moved bool
}

// learn resets the cursors from a scan that ended at now.
func (c *cursors) learn(heads []store.ScanHeadsRow, now time.Time) findings {
	dbNow := heads[slices.IndexFunc(heads, func(h store.ScanHeadsRow) bool { return h.Kind == "" })].RunAt
	c.resetLanes(position{runAt: dbNow.Add(-cursorLag)}, now)
	for _, l := range c.limited {
		l.ready = false
	}

	found := findings{next: now.Add(time.Hour)}
	for _, head := range heads {
		wait := head.ReadyAt.Sub(dbNow)
		switch {
		case head.Turn && !c.serves(head.Queue):
			delete(c.limited, head.Kind) // it has moved to another queue
			continue
		case head.Limited && head.PausedApart:
			found.next = clock.Earliest(found.next, now.Add(wait)) // when its jobs can get their keys
			continue
		case head.Kind == "" || !c.serves(head.Queue) || head.Limited && !head.Turn:
			continue
		}
		if head.Turn {
			l := &limitedKind{queue: head.Queue, ready: true, readyAt: now.Add(wait)}
			if before := c.limited[head.Kind]; wait <= 0 {
				// A claim may only put this turn off, and then another scan must find to when.
				l.firstTurn = head.ID
				found.moved = found.moved || before == nil || before.firstTurn != head.ID
			}
			c.limited[head.Kind] = l
		} else {
			c.rewind(head, dbNow, now)
		}
		switch free := c.slots.freeFor(head.Queue); {
		case wait <= 0:
			found.due = found.due || free > 0
		case free > 0 || head.Turn: // a slot that comes free does not make a claim try the kind
			found.next = clock.Earliest(found.next, now.Add(wait))
		}
	}
	return found
}

// resetLanes treats every lane as empty: it moves their cursors up to floor, over
// what other workers have claimed, and drops those long unused.
func (c *cursors) resetLanes(floor position, now time.Time) {
	c.lanes = slices.DeleteFunc(c.lanes, func(l *lane) bool { return !l.kept && now.Sub(l.used) > laneLife })
	c.setCeilings(0, len(c.lanes))
	for _, l := range c.lanes {
		l.dueAt = never
		// Also back from the future, in case the database's clock was set back.
		if l.after.compare(floor) < 0 || l.after.runAt.Sub(floor.runAt) > cursorLag {
			l.after = floor
		}
	}
}

// rewind puts a lane's cursor before its first job, and notes when that is due.
func (c *cursors) rewind(head store.ScanHeadsRow, dbNow, now time.Time) {
	l := c.lane(laneID{head.Kind, head.Queue, head.Priority}, now)
	l.dueAt = now.Add(head.ReadyAt.Sub(dbNow))
	if first := (position{head.RunAt, head.ID - 1}); !head.RunAt.After(dbNow) {
		l.after = first
	} else if l.after.runAt.IsZero() {
		l.after = position{runAt: dbNow.Add(-cursorLag)}
	}
}
