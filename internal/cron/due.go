package cron

import "time"

// MaxKeep is the most ticks that one call of [Spec.Due] returns.
const MaxKeep = 10_000

// Due takes a schedule's stored next tick and the present time. It returns the
// latest keep ticks from next to now, both included, oldest first, and the tick
// to store in place of next: the first one after now.
//
// If next is still ahead, nothing is due and following is not before next, so a
// clock that steps back repeats no tick. A keep below one gives no ticks, and
// one above [MaxKeep] counts as MaxKeep. The cost grows with keep, and only with
// the logarithm of the time missed.
func (s Spec) Due(next, now time.Time, keep int) (ticks []time.Time, following time.Time) {
	beforeNext := next.Add(-time.Nanosecond)
	if next.After(now) {
		return nil, s.Next(beforeNext)
	}
	following = s.Next(now)
	keep = min(keep, MaxKeep)
	if keep < 1 || following.IsZero() {
		return nil, following
	}
	ticks, more := s.between(beforeNext, now, keep)
	if !more {
		return ticks, following
	}
	// More than keep ticks follow low, and fewer follow high. Ticks are distinct
	// whole milliseconds, so exactly keep follow some millisecond in between.
	low, high := beforeNext.UnixMilli(), now.UnixMilli()
	for more || len(ticks) < keep {
		middle := low + (high-low)/2
		if middle == low {
			break
		}
		if ticks, more = s.between(time.UnixMilli(middle), now, keep); more {
			low = middle
		} else {
			high = middle
		}
	}
	return ticks, following
}

// between returns the first ticks in (after, until], up to limit, and whether
// there are more.
func (s Spec) between(after, until time.Time, limit int) (ticks []time.Time, more bool) {
	for t := s.Next(after); !t.After(until); t = s.Next(t) {
		if len(ticks) == limit {
			return ticks, true
		}
		ticks = append(ticks, t)
	}
	return ticks, false
}
