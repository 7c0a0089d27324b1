package lease

import (
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/internal/report"
)

// Set is the leases that one worker holds, from their claims until their outcomes are stored.
type Set struct {
	duration time.Duration
	report   *report.Reporter

	mu   sync.Mutex
	held map[*Lease]struct{}
}

// NewSet returns an empty set for leases that last for duration.
func NewSet(duration time.Duration, reporter *report.Reporter) *Set {
	return &Set{duration: duration, report: reporter, held: map[*Lease]struct{}{}}
}

// Duration is how long a claim or a renewal lasts.
func (s *Set) Duration() time.Duration { return s.duration }

// New returns the lease of a claim that left for the database at sent. It is not
// renewed or watched until [Lease.Hold].
func (s *Set) New(claim Claim, sent, deadline time.Time, holder Holder) *Lease {
	l := &Lease{Claim: claim, Deadline: deadline, holder: holder, set: s, claimedAt: sent}
	l.confirm(sent)
	return l
}

// Hold adds the lease to its set. The holder's methods may be called from then on.
func (l *Lease) Hold() {
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	l.set.held[l] = struct{}{}
}

// Release removes the lease from its set.
func (l *Lease) Release() {
	l.set.mu.Lock()
	defer l.set.mu.Unlock()
	delete(l.set.held, l)
}

// Len counts the leases, lost ones included.
func (s *Set) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.held)
}

func (s *Set) all() []*Lease {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.held))
}

// live returns the leases that are still worth keeping.
func (s *Set) live() []*Lease { return slices.DeleteFunc(s.all(), (*Lease).Lost) }
