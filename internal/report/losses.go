package report

import (
	"fmt"
	"sync"
	"time"
)

// remembered is how long a loss shows in Health, and the least time between two log records of losses.
const remembered = 10 * time.Second

// losses counts the calls that a callback missed.
type losses struct {
	mu              sync.Mutex
	total, unlogged int64
	// why and at describe the latest.
	why          string
	at, loggedAt time.Time
}

func (l *losses) add(why string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.total, l.unlogged, l.why, l.at = l.total+1, l.unlogged+1, why, time.Now()
}

func (l *losses) health(callback string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.total == 0 || time.Since(l.at) > remembered {
		return nil
	}
	return fmt.Errorf("fencepost: %s has missed %d call(s), the last because %s", callback, l.total, l.why)
}

// takeUnlogged returns the losses that are not yet in the log, unless the last record is more recent than gap.
func (l *losses) takeUnlogged(gap time.Duration) (count int64, why string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unlogged == 0 || time.Since(l.loggedAt) < gap {
		return 0, ""
	}
	count, l.unlogged, l.loggedAt = l.unlogged, 0, time.Now()
	return count, l.why
}

// run calls fn, and counts a loss if it panics or ends the goroutine.
func (l *losses) run(fn func()) {
	returned := false
	defer func() {
		if p := recover(); !returned {
			l.add(fmt.Sprintf("it panicked: %.200q", fmt.Sprint(p)))
		}
	}()
	fn()
	returned = true
}
