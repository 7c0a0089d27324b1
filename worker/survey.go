package worker

import (
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// surveyShare keeps surveys to one part in so many of the dispatcher's time.
	// They walk over dead index entries, which pile up under an old snapshot.
	surveyShare = 20
	// cursorLag is how far behind the present an idle lane's cursor stays, so that
	// a job whose transaction took that long is still found by the first claim.
	cursorLag = time.Second
	// laneLife is how long a lane is kept after its last job.
	laneLife = 10 * time.Minute
)

// look is the poll. It surveys the index from its start, which finds what claims
// cannot: jobs that committed behind a cursor, new queues, and when the next job is due.
func (d *dispatcher) look(now time.Time) {
	d.lookGap = min(4*d.lookGap, d.cfg.PollInterval)
	if now.Before(d.plan.surveyAt) {
		d.hungry, d.lookAt = true, earliest(d.plan.surveyAt, now.Add(d.lookGap))
		d.plan.wakeLimited()
		return
	}
	var heads []store.SurveyRow
	if !d.settled(d.control.read(d.ctx, func(q *store.Queries) (err error) {
		heads, err = q.Survey(d.ctx, d.kinds)
		return err
	})) {
		// Claims from the cursors may work all the same.
		d.plan.surveyAt = time.Now().Add(max(time.Second, time.Since(now)))
		d.hungry, d.lookAt = true, d.plan.surveyAt
		return
	}
	took := time.Since(now)
	now = now.Add(took)
	d.plan.surveyAt = now.Add(min(surveyShare*took, max(time.Second, took)))

	found := d.plan.learn(heads, now)
	if d.adopt(heads) || found.moved {
		d.lookGap = firstLook
	}
	d.hungry = d.hungry || found.due
	d.lookAt = earliest(found.next, now.Add(d.lookGap))
}

// findings is what a survey means for the dispatcher.
type findings struct {
	// due is true if a claim should find something now, and next is when one should later.
	due  bool
	next time.Time
	// moved is true if a limited kind's line of keys has moved since the last survey.
	moved bool
}

// learn resets the cursors from a survey that ended at now.
func (p *plan) learn(heads []store.SurveyRow, now time.Time) findings {
	clock := heads[slices.IndexFunc(heads, func(h store.SurveyRow) bool { return h.Kind == "" })].RunAt
	p.idleLanes(position{runAt: clock.Add(-cursorLag)}, now)
	for _, l := range p.limited {
		l.ready = false
	}

	found := findings{next: now.Add(time.Hour)}
	for _, head := range heads {
		if head.Kind == "" || !p.cfg.serves(head.Queue) || head.Limited && !head.Turn {
			continue
		}
		wait := head.ReadyAt.Sub(clock)
		if head.Turn {
			l := &limitedKind{queue: head.Queue, ready: true, readyAt: now.Add(wait)}
			if before := p.limited[head.Kind]; wait <= 0 {
				// A claim may only put this turn off, and then another survey must find to when.
				l.firstTurn = head.ID
				found.moved = found.moved || before == nil || before.firstTurn != head.ID
			}
			p.limited[head.Kind] = l
		} else {
			p.rewind(head, clock, now)
		}
		switch room := p.room(head.Queue); {
		case wait <= 0:
			found.due = found.due || room > 0
		case room > 0 || head.Turn: // a slot that comes free does not make a claim try the kind
			found.next = earliest(found.next, now.Add(wait))
		}
	}
	return found
}

// idleLanes treats every lane as empty: it moves their cursors up to floor, over
// what other workers have claimed, and drops those long unused.
func (p *plan) idleLanes(floor position, now time.Time) {
	for id, s := range p.sources {
		s.lanes = slices.DeleteFunc(s.lanes, func(l *lane) bool { return !l.used.IsZero() && now.Sub(l.used) > laneLife })
		for _, l := range s.lanes {
			// Also back from the future, in case the database's clock was set back.
			if l.after.compare(floor) < 0 || l.after.runAt.Sub(floor.runAt) > cursorLag {
				l.after = floor
			}
		}
		if len(s.lanes) == 0 {
			delete(p.sources, id)
		}
	}
}

// rewind puts a lane's cursor before its first job.
func (p *plan) rewind(head store.SurveyRow, clock, now time.Time) {
	l := p.lane(sourceID{head.Kind, head.Queue}, head.Priority, now)
	if first := (position{head.RunAt, head.ID - 1}); !head.RunAt.After(clock) {
		l.after = first
	} else if l.after.runAt.IsZero() {
		l.after = position{runAt: clock.Add(-cursorLag)}
	}
}
