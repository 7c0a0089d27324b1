package dispatch

import (
	"context"
	"log/slog"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

// round stores outcomes and claims jobs in one transaction.
func (d *Dispatcher) round(ctx context.Context) {
	d.collectReturning(ctx)
	d.polls.notified = false
	b := takeBatch(&d.outcomes.ready, d.outcomes.size.Get())
	for _, p := range b.pending {
		if p.Job.LimitKey != nil {
			d.cursors.wakeKind(p.Kind)
		}
	}
	steps := b.steps(ctx)
	var c *claim
	switch {
	case d.stopping:
		// Whatever a stopping worker sets free, it will not claim itself.
		steps = append(steps, conn.AnnounceWork(ctx))
	// After a failure the outcomes go alone, so that a claim cannot hold them up.
	case d.claimable() > 0 && (!d.roundFailed || len(steps) == 0):
		c = d.newClaim()
		steps = append(steps, c.step(ctx))
	}

	sent := time.Now()
	err := d.cfg.Conn.Write(ctx, steps...)
	if d.roundFailed = !d.outage.note(err); d.roundFailed {
		d.failRound(ctx, b, c, err)
		return
	}
	d.outcomes.size.Succeeded(len(b.pending), time.Since(sent))
	if c != nil && len(c.rows) > 0 && time.Since(c.sent) >= d.cfg.Runner.Leases.Duration() {
		d.loseClaim(c) // the leases ran out on the way here
	} else if c != nil {
		d.start(ctx, c)
	}
	d.endStored(ctx, b)
}

// collectReturning gives handlers that are about to return the chance to share this round.
func (d *Dispatcher) collectReturning(ctx context.Context) {
	for len(d.slots.held) > 0 && d.slots.free() < maxBatch {
		runtime.Gosched()
		if !d.collect(ctx) {
			return
		}
	}
}

func (d *Dispatcher) failRound(ctx context.Context, b *outcomeBatch, c *claim, err error) {
	// The server has refused some job's row, as a user's trigger can.
	code := store.Code(err)
	refused := c == nil && (strings.HasPrefix(code, "22") || strings.HasPrefix(code, "23") || strings.HasPrefix(code, "P0"))
	switch {
	case refused && len(b.pending) == 1 && (code == store.CodeUntranslatable || code == store.CodeBadEncoding) && escapeMessage(&b.pending[0].Outcome):
		// Every server encoding can hold the message now.
	case refused && len(b.pending) == 1:
		// Its lease is left to expire, rather than let it block every outcome behind it.
		b.pending[0].Log(ctx, slog.LevelError, "outcome_refused", slog.String("error", err.Error()))
		d.end(b.pending[0].Attempt, "")
		return
	case refused:
		d.outcomes.size.Failed(len(b.pending))
	case c != nil:
		d.loseClaim(c)
	}
	d.outcomes.putBack(b.pending)
}

// escapeMessage rewrites an outcome's message in ASCII, and reports whether that changed it.
func escapeMessage(out *job.Outcome) bool {
	if !strings.ContainsFunc(out.Message, func(r rune) bool { return r > unicode.MaxASCII }) {
		return false
	}
	out.Message = strconv.QuoteToASCII(out.Message)
	return true
}

// endStored ends the attempts of a batch that has committed.
func (d *Dispatcher) endStored(ctx context.Context, b *outcomeBatch) {
	var missed []pending
	for _, p := range b.pending {
		state := b.states[p.JobID]
		if p.Job.LimitKey != nil {
			// The round's own claim may have lost the kind to a worker that could not yet
			// see the share come free, or the next job may have a moment still to wait.
			d.polls.gap = firstPoll
			d.polls.within(firstPoll)
		}
		if state == "" {
			missed = append(missed, p)
			continue
		}
		if state != job.Completed {
			d.polls.within(firstPoll) // a retry may be due before the next poll
		}
		d.end(p.Attempt, state)
	}
	if len(missed) > 0 {
		d.explainMissed(ctx, missed, b.effectMissing)
	}
}

// explainMissed finds out why outcomes changed no row: an effect was missing, the
// row was locked, the job was lost, or an earlier try had stored them after all.
func (d *Dispatcher) explainMissed(ctx context.Context, missed []pending, effectMissing []int64) {
	leases := make([]*lease.Lease, len(missed))
	for i, p := range missed {
		leases[i] = p.Lease
	}
	rows, err := lease.ReadOwners(ctx, d.cfg.Conn, leases)
	d.outage.note(err)
	for _, p := range missed {
		row := rows[p.JobID]
		switch ownership := p.OwnershipOf(row); {
		case ownership.Owner && slices.Contains(effectMissing, p.JobID):
			p.Outcome = job.EffectLost()
			d.outcomes.add(p)
		case err != nil || ownership.Owner:
			d.outcomes.addLocked(p)
		case p.maybeStored && !ownership.TakenOver:
			state := p.Outcome.State
			if state == job.Queued && row.State == job.Dead && row.FencingToken == p.FencingToken {
				state = job.Dead
			}
			d.end(p.Attempt, state)
		default:
			_ = p.ReportStale(p.Context(), ownership) // always ErrLeaseLost
			d.end(p.Attempt, "")
		}
	}
}
