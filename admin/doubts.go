package admin

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/shape"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Outlook says what becomes of a call in doubt if nobody answers.
type Outlook string

const (
	// OutlookNeedsAnswer means that jobs have stopped on the call, and go on only after an answer.
	OutlookNeedsAnswer Outlook = "needs_answer"
	// OutlookMayResend means that the call's job will run again, and may then send it under the same idempotency key.
	OutlookMayResend Outlook = "may_resend"
	// OutlookJobCancelled means that the call's job was cancelled. An answer does not resume it.
	OutlookJobCancelled Outlook = "job_cancelled"
	// OutlookJobEnded means that the call's job completed without the result, or is gone.
	OutlookJobEnded Outlook = "job_ended"
	// OutlookCaller means that the call was made outside a job, and only its caller can try again.
	OutlookCaller Outlook = "caller"
)

// addOutlooks fills in Outlook and StoppedJobs, from the states of the calls' jobs.
func addOutlooks(ctx context.Context, q *store.Queries, effects []Effect) error {
	var ids []int64
	for _, e := range effects {
		if e.InDoubt {
			ids = append(append(ids, e.JobID), e.ParkedJobs...)
		}
	}
	if len(ids) == 0 {
		return nil
	}
	rows, err := q.AdminJobStates(ctx, ids)
	states := map[int64]string{}
	for _, r := range rows {
		states[r.ID] = r.State
	}
	for i := range effects {
		if effects[i].InDoubt {
			effects[i].setOutlook(states)
		}
	}
	return err
}

func (e *Effect) setOutlook(states map[int64]string) {
	live := func(id int64) bool { return states[id] == StateQueued || states[id] == StateRunning }
	for _, id := range append([]int64{e.JobID}, e.ParkedJobs...) {
		// A parked job that was retried will stop on the call again.
		stops := states[id] == StateDead || live(id) && (e.ResultLost || slices.Contains(e.ParkedJobs, id))
		if stops && !slices.Contains(e.StoppedJobs, id) {
			e.StoppedJobs = append(e.StoppedJobs, id)
		}
	}
	switch {
	case len(e.StoppedJobs) > 0:
		e.Outlook = OutlookNeedsAnswer
	case e.JobID == 0:
		e.Outlook = OutlookCaller
	case live(e.JobID):
		e.Outlook = OutlookMayResend
	case states[e.JobID] == StateCancelled:
		e.Outlook = OutlookJobCancelled
	default:
		e.Outlook = OutlookJobEnded
	}
}

// CheckResult gives [ErrInvalid] if the result does not fit [Effect.ResultShape]: if it is
// null or empty, lacks the id, or has a field that the handler would ignore or cannot decode.
// [Resolve] takes such a result, so call this first for one that a person typed.
func (e Effect) CheckResult(result json.RawMessage) error {
	a := Answer{Outcome: Happened, Result: result}
	if err := a.tidy(); err != nil {
		return invalid(err)
	}
	return invalid(shape.Check(e.ResultShape, a.Result))
}

// DoubtFilter picks calls in doubt. An empty field matches all.
type DoubtFilter struct {
	// ScopePrefix matches the scopes that start with it, byte for byte.
	ScopePrefix string  `json:"scope_prefix,omitempty"`
	Key         string  `json:"key,omitempty"`
	Outlook     Outlook `json:"outlook,omitempty"`
	// Since and Until bound [Effect.CreatedAt]. Until is the first instant left out.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// FindInDoubt is [ListInDoubt] with a filter.
func FindInDoubt(ctx context.Context, db DB, filter DoubtFilter, paging Paging) (Page[Effect], error) {
	filter.Outlook = Outlook(keyword(string(filter.Outlook)))
	if !slices.Contains([]Outlook{"", OutlookNeedsAnswer, OutlookMayResend, OutlookJobCancelled, OutlookJobEnded, OutlookCaller}, filter.Outlook) {
		return Page[Effect]{}, refuse(ErrInvalid, "outlook %.40q must be needs_answer, may_resend, job_cancelled, job_ended or caller", filter.Outlook)
	}
	limit, start, err := paging.open(position{At: filter.Since})
	if err != nil {
		return Page[Effect]{}, err
	}
	return read(ctx, db, func(q *store.Queries) (Page[Effect], error) {
		found, next, err := walk(start, limit, func(at position) (leg, error) { return filter.step(ctx, q, at) })
		if err != nil {
			return Page[Effect]{}, err
		}
		effects, err := loadEffects(ctx, q, found, false)
		return Page[Effect]{effects, next}, err
	})
}

func (f DoubtFilter) step(ctx context.Context, q *store.Queries, at position) (leg, error) {
	l, err := EffectFilter{ScopePrefix: f.ScopePrefix, Key: f.Key, inDoubt: true}.step(ctx, q, at)
	l.last = l.last || !within(l.next.At, time.Time{}, f.Until)
	l.matches = slices.DeleteFunc(l.matches, func(p position) bool { return !within(p.At, f.Since, f.Until) })
	if err != nil || f.Outlook == "" {
		return l, err
	}
	effects, err := loadEffects(ctx, q, l.matches, false)
	effects = slices.DeleteFunc(effects, func(e Effect) bool { return e.Outlook != f.Outlook })
	l.matches = collect(effects, func(e Effect) position { return position{Scope: e.Scope, Key: e.Key, At: e.CreatedAt} })
	return l, err
}

// keyword writes a word such as "Did not happen" as did_not_happen.
func keyword(s string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(strings.ToLower(s), "-", " ")), "_")
}
