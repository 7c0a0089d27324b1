package store

import (
	"fmt"
	"time"
)

// Microseconds reads a duration as the queries return it.
func Microseconds(n int64) time.Duration { return time.Duration(n) * time.Microsecond }

// Interval writes d for PostgreSQL. It uses no days, which vary in length.
func Interval(d time.Duration) string {
	return fmt.Sprintf("%d hours %d seconds %d microseconds", d/time.Hour, d%time.Hour/time.Second, d%time.Second/time.Microsecond)
}
