// Package clock has the waits that the worker's loops share.
package clock

import (
	"context"
	"time"
)

// Day is 24 hours.
const Day = 24 * time.Hour

// Sleep waits for d or for ctx to end, and reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// OutagePause is how long to wait after so many failures in a row before this one.
func OutagePause(failures int) time.Duration {
	return min(25*time.Millisecond<<min(failures, 10), time.Second)
}

// Earliest is min for times.
func Earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
