package worker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// lockedPause is how long an outcome waits when another transaction has its job's row.
const lockedPause = 25 * time.Millisecond

var errEffectLost = errors.New("fencepost: an effect of this attempt is no longer in the ledger, as after a failover that lost commits")

// finish is the outcomes of one round.
type finish struct {
	d        *dispatcher
	attempts []*attempt
	redo     store.RedoParams
	complete store.CompleteParams
	fail     store.FailParams
	// requeues is true if a job goes back in line, which other workers should hear of.
	requeues bool
	// limited is true if a job gives back its share of a limit.
	limited bool

	// states has every attempt's job, and after the round the state that was stored, if any.
	states    map[int64]string
	redone    []store.RedoRow
	completed []int64
	others    []store.FailRow
}

// newFinish takes up to a batch of outcomes out of from.
func (d *dispatcher) newFinish(from *[]*attempt) *finish {
	f := &finish{d: d, states: make(map[int64]string, min(len(*from), maxBatch))}
	*from = slices.DeleteFunc(*from, func(a *attempt) bool {
		// Replies name only the job, so two attempts at one job go in different rounds.
		if _, twice := f.states[a.JobID]; twice || len(f.attempts) == d.finishBatch {
			return false
		}
		f.attempts, f.states[a.JobID] = append(f.attempts, a), ""
		return true
	})
	for _, a := range f.attempts {
		if a.row.LimitKey != nil {
			f.limited = true
			d.plan.wakeKind(a.Kind)
		}
		out := &a.outcome
		if out.state == stateCompleted {
			c := &f.complete
			c.Ids, c.FencingTokens, c.LeaseTokens = append(c.Ids, a.JobID), append(c.FencingTokens, a.FencingToken), append(c.LeaseTokens, a.LeaseToken)
			f.confirm(a)
			continue
		}
		event := out.reason
		if out.refund {
			event = "" // snoozes would crowd the errors out of the history
		}
		p := &f.fail
		p.Ids, p.FencingTokens, p.LeaseTokens = append(p.Ids, a.JobID), append(p.FencingTokens, a.FencingToken), append(p.LeaseTokens, a.LeaseToken)
		p.States, p.Refunds, p.DelaysUs = append(p.States, out.state), append(p.Refunds, out.refund), append(p.DelaysUs, out.delay.Microseconds())
		p.Events, p.Messages = append(p.Events, event), append(p.Messages, out.message)
	}
	// Whatever a stopping worker sets free, it will not claim itself.
	f.requeues = d.stopping && len(f.attempts) > 0
	return f
}

// confirm makes a completion depend on the attempt's effects still being in the ledger.
func (f *finish) confirm(a *attempt) {
	p := &f.redo
	for _, effect := range a.Done.All() {
		p.Ids, p.LeaseTokens = append(p.Ids, a.JobID), append(p.LeaseTokens, a.LeaseToken)
		p.Scopes, p.Keys = append(p.Scopes, effect.Scope), append(p.Keys, effect.Key)
	}
}

func (f *finish) steps(ctx context.Context) []store.Step {
	var steps []store.Step
	if len(f.redo.Ids) > 0 {
		f.redo.Message = errEffectLost.Error()
		steps = append(steps, func(q *store.Queries) (err error) {
			f.redone, err = q.Redo(ctx, f.redo)
			return err
		})
	}
	if len(f.complete.Ids) > 0 {
		steps = append(steps, func(q *store.Queries) (err error) {
			f.completed, err = q.Complete(ctx, f.complete)
			return err
		})
	}
	if len(f.fail.Ids) > 0 {
		steps = append(steps, func(q *store.Queries) (err error) {
			f.others, err = q.Fail(ctx, f.fail)
			return err
		})
	}
	if f.requeues {
		steps = append(steps, func(q *store.Queries) error { return q.Wake(ctx, topicWork) })
	}
	return steps
}

// failed gives the outcomes back after a round that may or may not have committed.
func (f *finish) failed() {
	for _, a := range f.attempts {
		a.unsure = true
	}
	f.d.ended = append(f.attempts, f.d.ended...)
}

// stored ends the attempts of a round that has committed.
func (f *finish) stored() {
	for _, id := range f.completed {
		f.states[id] = stateCompleted
	}
	for _, row := range f.others {
		f.states[row.ID] = row.State
	}
	for _, row := range f.redone {
		f.states[row.ID] = row.State
	}
	var missed []*attempt
	for _, a := range f.attempts {
		if state := f.states[a.JobID]; state != "" && state != stateCompleted && a.outcome.state == stateCompleted {
			a.outcome.reason, a.outcome.err, a.outcome.message = reasonError, errEffectLost, errEffectLost.Error()
		}
		if state := f.states[a.JobID]; state != "" {
			f.d.exit(a, state)
		} else {
			missed = append(missed, a)
		}
	}
	if len(f.others)+len(f.redone) > 0 {
		// A retry may be due before the next poll.
		f.d.lookAt = earliest(f.d.lookAt, time.Now().Add(firstLook))
	}
	if f.limited {
		// The round's own claim may have lost the kind to a worker that could not yet
		// see the share come free, or the next job may have a moment still to wait.
		f.d.lookGap, f.d.lookAt = firstLook, earliest(f.d.lookAt, time.Now().Add(firstLook))
	}
	if len(missed) > 0 {
		f.d.explainMissed(missed)
	}
}

// explainMissed finds out why outcomes changed no row: the row was locked, the
// job was lost, or an earlier try had stored them after all.
func (d *dispatcher) explainMissed(missed []*attempt) {
	jobs, err := owners(d.ctx, d.control, missed)
	d.settled(err)
	for _, a := range missed {
		job := jobs[a.JobID]
		switch verdict := a.Judge(job); {
		case err != nil || verdict.Owner:
			d.locked, d.unlockAt = append(d.locked, a), time.Now().Add(lockedPause)
		case a.unsure && !verdict.Ousted:
			state := a.outcome.state
			if state == stateQueued && job.State == stateDead && job.FencingToken == a.FencingToken {
				state = stateDead
			}
			d.exit(a, state)
		default:
			_ = a.Block(a.ctx, verdict) // always ErrLeaseLost
			d.exit(a, "")
		}
	}
}
