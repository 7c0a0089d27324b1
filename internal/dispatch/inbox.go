package dispatch

import (
	"sync"
	"sync/atomic"

	"github.com/fencepost-go/fencepost/internal/execute"
)

// Inbox is how other goroutines reach the dispatcher, without ever blocking.
type Inbox struct {
	// ring has a value when there may be something new.
	ring chan struct{}
	// woken is set when there may be new jobs.
	woken atomic.Bool

	mu      sync.Mutex
	updates []execute.Update
	// announced has the kinds that are said to have new jobs.
	announced map[string]struct{}
}

// NewInbox returns an empty inbox.
func NewInbox() *Inbox { return &Inbox{ring: make(chan struct{}, 1)} }

// Post passes on news of an execution.
func (b *Inbox) Post(u execute.Update) {
	b.mu.Lock()
	b.updates = append(b.updates, u)
	b.mu.Unlock()
	b.signal()
}

// Wake says that there may be new jobs.
func (b *Inbox) Wake() {
	b.woken.Store(true)
	b.signal()
}

// Announce is Wake for the news that this kind has a job.
func (b *Inbox) Announce(kind string) {
	b.mu.Lock()
	if b.announced == nil {
		b.announced = map[string]struct{}{}
	}
	b.announced[kind] = struct{}{}
	b.mu.Unlock()
	b.Wake()
}

func (b *Inbox) takeAnnounced() map[string]struct{} {
	b.mu.Lock()
	defer b.mu.Unlock()
	kinds := b.announced
	b.announced = nil
	return kinds
}

func (b *Inbox) signal() {
	select {
	case b.ring <- struct{}{}:
	default:
	}
}

func (b *Inbox) take() []execute.Update {
	b.mu.Lock()
	defer b.mu.Unlock()
	updates := b.updates
	b.updates = nil
	return updates
}
