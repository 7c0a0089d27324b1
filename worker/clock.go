package worker

import (
	"context"
	"fmt"
	"time"
)

const day = 24 * time.Hour

// sleep waits for d or for ctx to end, and reports whether ctx is still live.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// outagePause is how long to wait after so many failures in a row before this one.
func outagePause(failures int) time.Duration {
	return min(25*time.Millisecond<<min(failures, 10), time.Second)
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func microseconds(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

// interval writes d for PostgreSQL. It uses no days, which vary in length.
func interval(d time.Duration) string {
	return fmt.Sprintf("%d hours %d seconds %d microseconds", d/time.Hour, d%time.Hour/time.Second, d%time.Second/time.Microsecond)
}
