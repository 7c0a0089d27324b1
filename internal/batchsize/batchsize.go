// Package batchsize adapts how many rows one statement handles. A batch shrinks
// after trouble that its size, or one row in it, may have caused, and grows back
// while full batches are quick.
package batchsize

import "time"

// Size is the present size of one statement's batches.
type Size struct {
	n, least, most int
	budget         time.Duration
}

// New returns a size that starts at most. A batch should take no longer than budget.
func New(least, most int, budget time.Duration) Size {
	return Size{n: most, least: least, most: most, budget: budget}
}

// Get returns the most rows for the next batch.
func (s *Size) Get() int { return s.n }

// Succeeded notes how long a batch of so many rows took.
func (s *Size) Succeeded(rows int, took time.Duration) {
	switch {
	case took > s.budget && rows > 0:
		s.Set(rows / 2)
	case took < s.budget/2 && rows >= s.n:
		s.Set(2 * s.n)
	}
}

// Failed notes that a batch of so many rows failed.
func (s *Size) Failed(rows int) { s.Set(rows / 4) }

// Set makes n the size, within its bounds.
func (s *Size) Set(n int) { s.n = min(max(n, s.least), s.most) }
