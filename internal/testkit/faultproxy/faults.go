package faultproxy

import (
	"maps"
	"slices"
	"strings"
	"time"
)

// Pause holds all traffic, on old connections and new, until Resume. Even a close is held.
func (p *Proxy) Pause() { p.update(func() { p.paused = true }) }

// Resume delivers what Pause held.
func (p *Proxy) Resume() { p.update(func() { p.paused = false }) }

// Delay adds d to every round trip from now on. Zero removes it.
func (p *Proxy) Delay(d time.Duration) { p.update(func() { p.delay = d }) }

// Reset closes every open connection, at both ends. New ones work.
func (p *Proxy) Reset() {
	p.update(func() {
		for l := range p.links {
			l.close()
		}
	})
}

// Blackhole silences open connections for good: their traffic is dropped, and neither end learns
// that the other has closed. New connections work. With texts, it takes only the connections that
// have sent every one of them, as executed SQL or as a start-up parameter such as application_name.
// It returns how many it took.
func (p *Proxy) Blackhole(texts ...string) (n int) {
	p.update(func() {
		for l := range p.links {
			if !l.silent && l.ctx.Err() == nil && containsAll(slices.Collect(maps.Keys(l.sent)), texts) {
				l.silent = true
				n++
			}
		}
	})
	return n
}

// LoseReply lets the next matching round trip reach the server, waits for the whole answer, throws
// it away and closes the connection. The channel receives once the server has answered.
func (p *Proxy) LoseReply(match Match) <-chan struct{} { return p.LoseReplies(1, match) }

// LoseReplies is LoseReply for the next n matching round trips. The channel receives once for each.
func (p *Proxy) LoseReplies(n int, match Match) <-chan struct{} {
	return p.arm(&trap{match: match, left: n})
}

// FreezeReply lets the next matching round trip reach the server, then acts as a client that has
// frozen: it reads no more of the answer and sends nothing, not even a close, until Thaw. The server
// blocks in write if the answer overflows the socket's buffers, which can hold a few megabytes. The
// channel receives when the answer begins to arrive.
func (p *Proxy) FreezeReply(match Match) <-chan struct{} {
	return p.arm(&trap{match: match, left: 1, freeze: true})
}

// HoldRequest keeps the next matching round trip from the server until Thaw. Reset discards it.
// The channel receives when it is held.
func (p *Proxy) HoldRequest(match Match) <-chan struct{} {
	return p.arm(&trap{match: match, left: 1, hold: true})
}

// Thaw lets the connections that FreezeReply or HoldRequest struck carry on.
func (p *Proxy) Thaw() {
	p.update(func() {
		for l := range p.links {
			l.frozen = false
		}
	})
}

// Stats counts what clients have sent to the server since Start.
type Stats struct {
	Connections int // sessions begun; cancel requests are not counted
	RoundTrips  int // simple queries and Syncs, including those that only prepare
	Statements  int // executions
}

// Stats returns the counts so far.
func (p *Proxy) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.stats
}

// Executed returns how many times a statement that contains text has been sent for execution.
func (p *Proxy) Executed(text string) (n int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for sql, times := range p.executed {
		if strings.Contains(sql, text) {
			n += times
		}
	}
	return n
}

// trap is a fault that waits for its round trip.
type trap struct {
	match  Match
	left   int
	freeze bool // rather than lose the reply
	hold   bool // the request, and leave the reply alone
	struck chan struct{}
}

func (p *Proxy) arm(t *trap) <-chan struct{} {
	t.struck = make(chan struct{}, max(t.left, 0))
	if t.left > 0 {
		p.update(func() { p.traps = append(p.traps, t) })
	}
	return t.struck
}

// spring spends and returns the oldest trap that matches, if any. The caller holds p.mu.
func (p *Proxy) spring(trip Trip) *trap {
	for i, t := range p.traps {
		if t.match(trip) {
			if t.left--; t.left == 0 {
				p.traps = slices.Delete(p.traps, i, i+1)
			}
			return t
		}
	}
	return nil
}

func (p *Proxy) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

// rearm gives back a strike that spring spent.
func (p *Proxy) rearm(t *trap) {
	p.update(func() {
		if t.left++; t.left == 1 {
			p.traps = append(p.traps, t)
		}
	})
}
