package dispatch

import (
	"context"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

// outcomeBatch is the statements that store some outcomes, and their replies.
type outcomeBatch struct {
	pending  []pending
	complete store.CompleteParams
	fail     store.FailParams
	progress store.StoreProgressParams
	waits    store.WakeForLostWaitsParams
	// bytes is the size of the results.
	bytes int

	// states has every job of the batch, and once the steps have run, the state that was stored, if any.
	states map[int64]string
	// effectMissing lists the jobs that were not completed because the ledger lacks one of their effects.
	effectMissing []int64
}

func (b *outcomeBatch) add(p pending) {
	b.pending, b.states[p.JobID] = append(b.pending, p), ""
	p.AddProgress(&b.progress)
	if p.Outcome.State != job.Completed {
		out := p.Outcome
		out.Message = p.Env().Keys.EncryptText(out.Message)
		addFailure(&b.fail, p.Claim, out)
		if out.Reason == job.ReasonWaiting {
			for _, w := range p.Waits.ListOpen() {
				b.waits.Ids, b.waits.Keys = append(b.waits.Ids, p.JobID), append(b.waits.Keys, w.Key)
			}
		}
		return
	}
	c := &b.complete
	c.Ids, c.FencingTokens, c.LeaseTokens = append(c.Ids, p.JobID), append(c.FencingTokens, p.FencingToken), append(c.LeaseTokens, p.LeaseToken)
	if result := p.Result(); result != nil {
		c.ResultJobs, c.Results = append(c.ResultJobs, p.JobID), append(c.Results, *result)
		b.bytes += len(*result)
	}
	for _, effect := range p.Calls().Done() {
		c.EffectJobs, c.Scopes, c.Keys = append(c.EffectJobs, p.JobID), append(c.Scopes, effect.Scope), append(c.Keys, effect.Key)
	}
}

func addFailure(p *store.FailParams, c lease.Claim, out job.Outcome) {
	event := out.Reason
	if out.Refund {
		event = "" // snoozes would crowd the errors out of the history
	}
	p.Ids, p.FencingTokens, p.LeaseTokens = append(p.Ids, c.JobID), append(p.FencingTokens, c.FencingToken), append(p.LeaseTokens, c.LeaseToken)
	p.States, p.Refunds, p.DelaysUs = append(p.States, out.State), append(p.Refunds, out.Refund), append(p.DelaysUs, out.Delay.Microseconds())
	if out.Reason == job.ReasonWaiting {
		p.SuspendedJobs = append(p.SuspendedJobs, c.JobID)
	}
	p.Events, p.Messages = append(p.Events, event), append(p.Messages, out.Message)
}

func (b *outcomeBatch) steps(ctx context.Context) (steps []store.Step) {
	if len(b.progress.Ids) > 0 {
		steps = append(steps, func(q *store.Queries) error { return q.StoreProgress(ctx, b.progress) })
	}
	if len(b.complete.Ids) > 0 {
		steps = append(steps, func(q *store.Queries) error {
			rows, err := q.Complete(ctx, b.complete)
			for _, row := range rows {
				if row.EffectMissing {
					b.effectMissing = append(b.effectMissing, row.ID)
				} else {
					b.states[row.ID] = job.Completed
				}
			}
			return err
		})
	}
	if len(b.fail.Ids) > 0 {
		steps = append(steps, func(q *store.Queries) error {
			rows, err := q.Fail(ctx, b.fail)
			for _, row := range rows {
				b.states[row.ID] = row.State
			}
			return err
		})
	}
	if len(b.fail.SuspendedJobs) > 0 {
		steps = append(steps,
			func(q *store.Queries) error { return q.CheckSuspended(ctx, b.fail.SuspendedJobs) },
			func(q *store.Queries) error { return q.WakeForLostWaits(ctx, b.waits) })
	}
	return steps
}
