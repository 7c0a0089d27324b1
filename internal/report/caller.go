package report

import (
	"fmt"
	"sync/atomic"
	"time"
)

// Caller makes the calls that cannot be queued, because their result or their
// timing matters, and waits for each only so long.
type Caller struct {
	// Name is the callback's, for Health.
	Name     string
	Patience time.Duration

	// overdue counts the calls that outlasted Patience and have not returned.
	overdue atomic.Int32
	lost    losses
}

// Try is [Caller.Do], except that it skips fn while an earlier call is overdue.
// So a blocked callback costs one wait, and its goroutines do not pile up.
func (c *Caller) Try(fn func()) bool {
	if c.overdue.Load() > 0 {
		c.lost.add("an earlier call had not returned")
		return false
	}
	return c.Do(fn)
}

// Do runs fn on another goroutine, and reports whether it returned in time and
// without a panic. Unless it did, the caller must not read what fn writes.
func (c *Caller) Do(fn func()) bool {
	returned, done := false, make(chan struct{})
	go func() {
		defer close(done)
		c.lost.run(func() { fn(); returned = true })
	}()
	select {
	case <-done:
		return returned
	case <-time.After(c.Patience):
	}
	c.overdue.Add(1)
	go func() {
		<-done
		c.overdue.Add(-1)
	}()
	return false
}

// Health says whether the callback is blocked, or has lately missed a call.
func (c *Caller) Health() error {
	if err := c.lost.health(c.Name); err != nil || c.overdue.Load() == 0 {
		return err
	}
	return fmt.Errorf("fencepost: %s has been blocked for more than %s", c.Name, c.Patience)
}
