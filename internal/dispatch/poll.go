package dispatch

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// firstPoll is how soon a worker that found nothing polls again, for commits
	// that were under way. Each poll after it waits four times as long, up to the
	// poll interval.
	firstPoll = 2 * time.Millisecond
	// busyPoll is how often a worker with a backlog looks behind its cursors.
	busyPoll = 100 * time.Millisecond
	// scanShare keeps scans to one part in so many of the dispatcher's time.
	// They walk over dead index entries, which pile up under an old snapshot.
	scanShare = 20
)

// pollTimer knows when to poll, and whether a claim is worth making before then.
type pollTimer struct {
	interval time.Duration
	// at is when the next poll is due, and gap how long the last one waited.
	at  time.Time
	gap time.Duration
	// scanAt is when the next scan is affordable.
	scanAt time.Time

	mayHaveWork, notified bool
}

func newPollTimer(interval time.Duration) pollTimer {
	return pollTimer{interval: interval, gap: firstPoll, mayHaveWork: true}
}

// notify takes the news that there may be new jobs.
func (p *pollTimer) notify() { p.mayHaveWork, p.notified, p.gap = true, true, firstPoll }

// within brings the next poll forward, if it is later than d from now.
func (p *pollTimer) within(d time.Duration) { p.at = clock.Earliest(p.at, time.Now().Add(d)) }

// afterClaim plans the poll that follows a claim of so many jobs.
func (p *pollTimer) afterClaim(jobs int, full bool) {
	if jobs > 0 {
		p.gap = firstPoll
	}
	if p.mayHaveWork = full; full {
		p.within(busyPoll)
	} else {
		p.within(p.gap)
	}
}

// poll scans the index from its start, which finds what claims cannot: jobs that
// committed behind a cursor, new queues, and when the next job is due.
func (d *Dispatcher) poll(ctx context.Context, now time.Time) {
	p := &d.polls
	p.gap, p.notified = min(4*p.gap, p.interval), false
	if now.Before(p.scanAt) {
		p.mayHaveWork, p.at = true, clock.Earliest(p.scanAt, now.Add(p.gap))
		d.cursors.wakeLimited()
		return
	}
	var heads []store.ScanHeadsRow
	ok := d.outage.note(d.cfg.Conn.Read(ctx, func(q *store.Queries) (err error) {
		heads, err = q.ScanHeads(ctx, d.kinds)
		return err
	}))
	took := time.Since(now)
	now = now.Add(took)
	if !ok {
		// Claims from the cursors may work all the same.
		expectJobs(d.cursors.lanes)
		p.scanAt = now.Add(max(time.Second, took))
		p.mayHaveWork, p.at = true, p.scanAt
		return
	}
	p.scanAt = now.Add(min(scanShare*took, max(time.Second, took)))

	found := d.cursors.learn(heads, now)
	keyed, err := d.backfill.limitKeys(ctx, d.cfg.Conn, d.cfg.Handlers, heads)
	if d.outage.note(err); keyed > 0 || found.moved {
		p.gap = firstPoll
	}
	p.mayHaveWork = p.mayHaveWork || found.due
	p.at = clock.Earliest(found.next, now.Add(p.gap))
}
