package claim

import "sync"

// mostDone bounds what a completion has to look up, however many calls its handler made.
const mostDone = 100

// EffectID is the key of a ledger row.
type EffectID struct{ Scope, Key string }

// Done holds the latest effects that the ledger has told a handler are done, so
// that the worker can see that they still are when it completes the job.
type Done struct {
	mu      sync.Mutex
	effects []EffectID
}

// Add notes an effect.
func (d *Done) Add(id EffectID) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.effects = append(d.effects[max(0, len(d.effects)+1-mostDone):], id)
}

// All returns the effects, which the caller must not change.
func (d *Done) All() []EffectID {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.effects
}
