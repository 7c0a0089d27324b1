package worker

import (
	"sync"
	"sync/atomic"
)

// message tells the dispatcher that an attempt has an outcome to store, that its
// slot is free, or both.
type message struct {
	attempt       *attempt
	outcome, slot bool
}

// inbox is how other goroutines reach the dispatcher, without ever blocking.
type inbox struct {
	// ring has a value when there may be something new.
	ring chan struct{}
	// woken is set when there may be new jobs.
	woken atomic.Bool

	mu       sync.Mutex
	messages []message
}

func newInbox() *inbox { return &inbox{ring: make(chan struct{}, 1)} }

func (b *inbox) post(m message) {
	b.mu.Lock()
	b.messages = append(b.messages, m)
	b.mu.Unlock()
	b.signal()
}

func (b *inbox) wake() {
	b.woken.Store(true)
	b.signal()
}

func (b *inbox) signal() {
	select {
	case b.ring <- struct{}{}:
	default:
	}
}

func (b *inbox) take() []message {
	b.mu.Lock()
	defer b.mu.Unlock()
	messages := b.messages
	b.messages = nil
	return messages
}
