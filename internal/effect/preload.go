package effect

import (
	"context"
	"sync"

	"github.com/fencepost-go/fencepost/internal/store"
)

// preloadBytes bounds the finished steps that an attempt loads at once. The rest cost their usual round trips.
const preloadBytes = 8 << 20

// preloaded is the steps that a job's earlier attempts finished, read in one round trip.
type preloaded struct {
	// wanted is set before the first call.
	wanted bool
	once   sync.Once
	rows   map[ID]store.GetEffectRow
}

// ExpectReplays makes the first call load all the finished steps, as suits a
// workflow that resumes. It must come before any call.
func (c *Calls) ExpectReplays() { c.preloaded.wanted = true }

// replayPreloaded returns the row of a step that is known to be done, and sets e.replayed.
func (e *effect) replayPreloaded(ctx context.Context) (store.GetEffectRow, bool) {
	p := &e.owner.Calls().preloaded
	if !p.wanted || e.owner.Lost() {
		return store.GetEffectRow{}, false
	}
	p.once.Do(func() {
		// If this fails, each call looks for itself, and reports what is wrong.
		var steps []store.FinishedStepsRow
		_ = e.env.Query(ctx, func(q *store.Queries) (err error) {
			steps, err = q.FinishedSteps(ctx, store.FinishedStepsParams{JobID: e.writer.JobID, MostBytes: preloadBytes})
			return err
		})
		p.rows = make(map[ID]store.GetEffectRow, len(steps))
		for _, s := range steps {
			p.rows[ID{Scope: s.Scope, Key: s.Key}] = store.GetEffectRow{
				JobID: e.writer.JobID, Method: s.Method, Result: []byte(s.Result), Fingerprint: s.Fingerprint, ContentHash: s.ContentHash,
			}
		}
	})
	row, found := p.rows[ID(e.id())]
	row, err := e.decrypt(ctx, row)
	e.replayed = found && err == nil // otherwise the call reads the row itself, and reports what is wrong
	return row, e.replayed
}
