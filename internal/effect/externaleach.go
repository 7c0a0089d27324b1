package effect

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v4"
	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/shape"
	"github.com/fencepost-go/fencepost/internal/store"
)

var errUnanswered = errors.New("the function gave this item no outcome, so it is not known whether the call took effect")

// Outcome is ledger.Outcome.
type Outcome[R any] struct {
	Result R
	Err    error
}

// Pending is an item whose intent has committed.
type Pending[R any] struct {
	// Index is the item's place among all the items.
	Index int
	Call  Call

	try    try
	mu     sync.Mutex
	answer *Outcome[R]
}

// Answer gives the item its outcome, in place of any earlier one.
func (p *Pending[R]) Answer(o Outcome[R]) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.answer = &o
}

func (p *Pending[R]) answerOr(err error) (o Outcome[R], answered bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.answer == nil {
		return Outcome[R]{Err: err}, false
	}
	return *p.answer, true
}

// externalEach is one call of ExternalEach.
type externalEach[R any] struct {
	*each
	// outcomes is by the first item of each scope.
	outcomes map[*item]Outcome[R]
	// pending is in the order of the scopes.
	pending []*Pending[R]
	// refused is true if the provider turned down the whole call, which any item may have caused.
	refused bool
}

// ExternalEach is ledger.ExternalEach.
func ExternalEach[T, R any](ctx context.Context, req Request, items []T, scope func(T) string,
	fn func(context.Context, []*Pending[R]) error,
) ([]Outcome[R], error) {
	c, err := newEach(ctx, methodExternal, req, items, scope)
	if c == nil {
		return slices.Repeat([]Outcome[R]{{Err: err}}, len(items)), err
	}
	c.Isolation, c.resultShape = pgx.ReadCommitted, shape.Of[R]()
	x := &externalEach[R]{each: c, outcomes: make(map[*item]Outcome[R], len(c.sorted))}
	outcomes, err := trace(ctx, c.effect, ExternalBefore, ExternalAfter, func(ctx context.Context) ([]Outcome[R], error) {
		for _, it := range c.sorted {
			endTurn, err := it.owner.Calls().takeTurn(ctx, ID{it.scope, c.Key})
			if err != nil {
				return nil, c.explain(ctx, c.wrap(fmt.Errorf("wait for this attempt's other call: %w", err)), false)
			}
			defer endTurn()
		}
		if err := x.recordIntents(ctx); err != nil {
			return nil, err
		}
		if c.replayed = len(x.pending) == 0; !c.replayed {
			x.perform(ctx, fn)
		}
		return x.results()
	})
	if outcomes == nil {
		outcomes = slices.Repeat([]Outcome[R]{{Err: err}}, len(items))
	}
	return outcomes, err
}

// recordIntents is recordIntent for every item, in one transaction.
func (x *externalEach[R]) recordIntents(ctx context.Context) error {
	var rows map[*item]store.GetEffectRow
	lt, err := x.open(ctx, func(lt *ledgerTx, existing []*item) error {
		rows = make(map[*item]store.GetEffectRow, len(existing))
		var p store.Pipeline
		for _, it := range existing {
			id := store.GetEffectParams{Scope: it.scope, Key: x.Key}
			p.Add(func(q *store.Queries) error { return q.LockEffect(ctx, store.LockEffectParams(id)) }, func(q *store.Queries) (err error) {
				rows[it], err = q.GetEffect(ctx, id)
				return err
			})
		}
		_, err := p.Send(ctx, lt.tx.(*pgxTx).conn.Conn())
		for i := 0; i < len(existing) && err == nil; i++ {
			rows[existing[i]], err = x.single(existing[i]).decrypt(ctx, rows[existing[i]])
		}
		return err
	})
	if err != nil {
		return err
	}
	defer lt.close(ctx)

	var steps []store.Step
	for _, it := range x.sorted {
		t := x.single(it).firstTry()
		var o Outcome[R]
		if !it.fresh {
			var more []store.Step
			more, o.Err = t.decide(ctx, rows[it], decodeProblem[R])
			steps = append(steps, more...)
		}
		if t.replayed {
			o.Result, o.Err = decode[R](t.effect, rows[it].Result)
		}
		if x.outcomes[it] = o; !t.replayed && o.Err == nil {
			x.pending = append(x.pending, &Pending[R]{Index: it.index, Call: t.call, try: t})
		}
	}
	if len(x.pending) == 0 {
		if err := lt.commit(ctx, steps...); err != nil {
			return x.explain(ctx, x.wrap(fmt.Errorf("record the replay: %w", err)), lt.broken)
		}
		return nil
	}
	// One row shows whether the transaction committed, but any of the owner's jobs may have failed it.
	probe, whole := x.pending[0].try, *x.pending[0].try.effect
	probe.effect, whole.owner = &whole, x.owner
	return probe.commitIntent(ctx, lt, steps...)
}

// perform makes the call, and moves every row out of calling however fn ends.
func (x *externalEach[R]) perform(ctx context.Context, fn func(context.Context, []*Pending[R]) error) {
	x.reach(ctx, ExternalBeforeCall)
	panicked := true
	defer func() {
		if panicked {
			x.settle(ctx, errors.New("the function panicked"), func() {})
		}
	}()
	// Given a context that has ended, fn would put in doubt calls that it never made.
	err := ctx.Err()
	if err != nil {
		err = NotAppliedError{err}
	} else {
		inside, cancel := x.inside(ctx)
		defer cancel()
		err = fn(inside, slices.SortedFunc(slices.Values(x.pending), func(a, b *Pending[R]) int { return a.Index - b.Index }))
	}
	panicked = false
	if err == nil {
		err = errUnanswered
	}
	x.settle(ctx, err, func() { x.reach(ctx, ExternalBeforeResult) })
}

// settle records each pending item's answer, or else fallback.
func (x *externalEach[R]) settle(ctx context.Context, fallback error, beforeRecord func()) {
	n := len(x.pending)
	tries, ends, answers, keepErrs := make([]try, n), make([]ending, n), make([]Outcome[R], n), make([]error, n)
	x.refused = job.Only[NotAppliedError](fallback)
	for i, p := range x.pending {
		answer, answered := p.answerOr(fallback)
		result := ""
		if answer.Err == nil {
			result, answer.Result, keepErrs[i] = encode(answer.Result)
		}
		tries[i], ends[i], answers[i] = p.try, p.try.endingOf(result, answer.Err, keepErrs[i]), answer
		x.refused = x.refused && !answered
	}
	beforeRecord()
	for i, err := range x.recordAll(ctx, tries, ends) {
		if err == nil {
			err = tries[i].errorOf(ends[i], answers[i].Err, keepErrs[i])
		}
		if err != nil {
			answers[i] = Outcome[R]{Err: err}
		}
		x.outcomes[&x.items[x.pending[i].Index]] = answers[i]
	}
}

// recordAll stores the endings in one transaction. If the server refuses that, as it does
// when one job has been lost, each is stored by itself, so that no other is left in doubt.
func (x *externalEach[R]) recordAll(ctx context.Context, tries []try, ends []ending) []error {
	limit, cancel := context.WithTimeout(context.WithoutCancel(ctx), max(recordTimeout, time.Until(x.owner.Until())))
	defer cancel()
	err := backoff.Retry(func() error {
		err := writeEndings(limit, tries, ends)
		if errors.Is(err, errSuperseded) || store.Code(err) != "" || err != nil && x.owner.Lost() {
			return backoff.Permanent(err)
		}
		return err
	}, Pauses(limit))
	errs := make([]error, len(tries))
	for i, t := range tries {
		switch {
		case err == nil:
		case limit.Err() == nil:
			errs[i] = t.record(ctx, ends[i])
		default:
			t.logUnrecorded(ctx, ends[i])
			errs[i] = t.wrap(fmt.Errorf("record the outcome: %w", err))
		}
	}
	return errs
}

// results returns every item's outcome, and an error if any has one.
func (x *externalEach[R]) results() ([]Outcome[R], error) {
	outcomes, failed := make([]Outcome[R], len(x.items)), &job.ItemsError{ByJob: map[int64]error{}}
	for i, it := range x.items {
		outcomes[i] = x.outcomes[it.first]
		err, id := outcomes[i].Err, it.owner.Writer().JobID
		if err == nil {
			it.owner.Calls().addItem(ID{it.scope, x.Key})
			continue
		}
		failed.Errs = append(failed.Errs, err)
		if it.owner != x.owner && !x.refused {
			failed.ByJob[id] = errors.Join(failed.ByJob[id], err)
		}
	}
	if len(failed.Errs) == 0 {
		return outcomes, nil
	}
	failed.Text = fmt.Sprintf("fencepost: ledger key %.80q: %d of %d items failed, the first with: %s",
		x.Key, len(failed.Errs), len(x.items), input.ErrorMessage(failed.Errs[0]))
	return outcomes, failed
}
