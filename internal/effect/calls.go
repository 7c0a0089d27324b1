package effect

import (
	"context"
	"slices"
	"sync"
)

// mostDone bounds what a completion has to look up, however many calls its handler made.
const mostDone = 100

// mostCounted and mostWarnings bound the memory of a handler that makes very many calls.
const (
	mostCounted  = 10_000
	mostWarnings = 20
)

// ID is the key of a ledger row.
type ID struct{ Scope, Key string }

// Calls is what the process remembers of one owner's ledger calls. The zero value is ready.
type Calls struct {
	// inProgress maps the ID of each external call that is being made right now to
	// a channel that is closed when it ends.
	inProgress sync.Map
	preloaded  preloaded

	mu        sync.Mutex
	done      []ID
	successes map[ID]int
	warnings  []string
	// unsettled has the calls that were last found in progress or in doubt.
	unsettled map[ID]bool
}

// takeTurn waits until no other goroutine of the owner is making the call.
func (c *Calls) takeTurn(ctx context.Context, id ID) (end func(), err error) {
	mine := make(chan struct{})
	for {
		other, busy := c.inProgress.LoadOrStore(id, mine)
		if !busy {
			return func() {
				c.inProgress.Delete(id)
				close(mine)
			}, nil
		}
		select {
		case <-other.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// AddWarning notes a sign that the handler loses work, for a test to read.
func (c *Calls) AddWarning(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.warnings) < mostWarnings {
		c.warnings = append(c.warnings, text)
	}
}

// Warnings returns the first warnings that were added.
func (c *Calls) Warnings() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.warnings)
}

// addDone notes a call that succeeded, and returns how many have with this ID.
func (c *Calls) addDone(id ID) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = append(c.done[max(0, len(c.done)+1-mostDone):], id)
	if c.successes == nil || len(c.successes) == mostCounted {
		c.successes = map[ID]int{}
	}
	c.successes[id]++
	delete(c.unsettled, id)
	return c.successes[id]
}

// addItem is addDone for an item of a call with many, where a repeated scope is no mistake.
func (c *Calls) addItem(id ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = append(c.done[max(0, len(c.done)+1-mostDone):], id)
	delete(c.unsettled, id)
}

// Restart prepares for a handler that runs from the top again, and so repeats its keys.
func (c *Calls) Restart() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.successes = nil
}

func (c *Calls) addUnsettled(id ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unsettled == nil {
		c.unsettled = map[ID]bool{}
	}
	if len(c.unsettled) < mostCounted {
		c.unsettled[id] = true
	}
}

// Unsettled reports whether a call was last found in progress or in doubt, so that a later try may fare otherwise.
func (c *Calls) Unsettled() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.unsettled) > 0
}

// Done returns the latest effects that the ledger has told the owner are done, so
// that a completion can see that they still are. The caller must not change them.
func (c *Calls) Done() []ID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.done
}
