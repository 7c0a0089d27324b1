package effect

import "sync"

// mostDone bounds what a completion has to look up, however many calls its handler made.
const mostDone = 100

// ID is the key of a ledger row.
type ID struct{ Scope, Key string }

// Calls is what the process remembers of one owner's ledger calls. The zero value is ready.
type Calls struct {
	// inProgress holds the IDs of the external calls that are being made right now.
	inProgress sync.Map

	mu   sync.Mutex
	done []ID
}

func (c *Calls) addDone(id ID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.done = append(c.done[max(0, len(c.done)+1-mostDone):], id)
}

// Done returns the latest effects that the ledger has told the owner are done, so
// that a completion can see that they still are. The caller must not change them.
func (c *Calls) Done() []ID {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.done
}
