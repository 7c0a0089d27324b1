package display

import (
	"fmt"
	"strconv"
	"time"
)

const day = 24 * time.Hour

// Number writes n with every digit.
func (st Style) Number(n int64) string {
	s := strconv.FormatInt(n, 10)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + st.thousands + s[i:]
	}
	return s
}

// Count writes an amount of something, such as "1 job" or "2 jobs".
func (st Style) Count(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return st.Number(n) + " " + many
}

// Time writes t in UTC, to the second.
func (st Style) Time(t time.Time) string { return t.UTC().Format(st.timeLayout) }

// Span writes a duration in at most two units.
func (st Style) Span(d time.Duration) string { return st.span(d) }

// roundedSpan writes about three digits without a space, or nothing for zero.
func roundedSpan(d time.Duration) string {
	switch {
	case d == 0:
		return ""
	case d < time.Second:
		return max(d.Round(time.Millisecond), time.Millisecond).String()
	case d < time.Hour:
		return d.Round(time.Second).String()
	case d < 2*day:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
}

// twoUnitSpan writes the two largest units, and leaves the second out if it is zero.
func twoUnitSpan(d time.Duration) string {
	two := func(large, small time.Duration, largeName, smallName string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d%s %d%s", d/large, largeName, rest, smallName)
		}
		return fmt.Sprintf("%d%s", d/large, largeName)
	}
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", max(d, 0).Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return two(time.Minute, time.Second, "m", "s")
	case d < day:
		return two(time.Hour, time.Minute, "h", "m")
	}
	return two(day, time.Hour, "d", "h")
}
