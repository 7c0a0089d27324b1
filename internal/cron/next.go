package cron

import (
	"sort"
	"time"
)

// Next returns the first tick strictly after the given time, in UTC. Only the
// zero Spec has none, and returns the zero time.
func (s Spec) Next(after time.Time) time.Time {
	switch {
	case s.every > 0:
		at, every := after.UnixMilli(), s.every.Milliseconds()
		sinceTick := (at%every + every) % every // % alone is negative before 1970
		return time.UnixMilli(at - sinceTick + every).UTC()
	case s.location == nil:
		return time.Time{}
	default:
		return s.nextOnCalendar(after.Unix())
	}
}

// nextOnCalendar tries matching wall times in order. Their first ticks come in
// order too, so the search ends at the first of those that lies ahead; but the
// second copy of an earlier wall time may come before it.
func (s Spec) nextOnCalendar(after int64) time.Time {
	var best time.Time
	for w, ok := s.calendar.next(s.searchFrom(after)); ok; w, ok = s.calendar.next(w) {
		first, last, fires := s.ticksAt(w)
		if !fires || last <= after {
			continue
		}
		at := last
		if first > after {
			at = first
		}
		if best.IsZero() || at < best.Unix() {
			best = time.Unix(at, 0).UTC()
		}
		if first > after {
			break
		}
	}
	return best
}

// searchFrom returns the wall time at the given instant, or an earlier one when
// the clock is about to go back over it.
func (s Spec) searchFrom(at int64) wall {
	offset := s.offset(at)
	if back := offset - s.offset(at+day); back > 0 {
		offset = s.offset(at + back)
	}
	return wall(at + offset)
}

// ticksAt applies the rule for clock changes to one matching wall time. first
// and last are Unix seconds, and differ only when it fires twice.
//
// It relies on a zone changing its offset at most once in two days. time.Date is
// no help here: it doesn't promise which side of a change it picks.
func (s Spec) ticksAt(w wall) (first, last int64, fires bool) {
	before, after := s.offset(int64(w)-day), s.offset(int64(w)+day)
	byOld, byNew := int64(w)-before, int64(w)-after
	if before == after {
		return byOld, byOld, true
	}
	oldShows, newShows := s.offset(byOld) == before, s.offset(byNew) == after
	switch {
	case oldShows && newShows && s.calendar.everyHour():
		return byOld, byNew, true
	case oldShows:
		return byOld, byOld, true
	case newShows:
		return byNew, byNew, true
	case s.calendar.everyHour():
		return 0, 0, false
	}
	// The clock jumped over w, at some instant between its two readings.
	jump := byNew + int64(sort.Search(int(byOld-byNew), func(i int) bool {
		return s.offset(byNew+int64(i)) == after
	}))
	return jump, jump, true
}

// offset returns how many seconds the zone is ahead of UTC at a Unix time.
func (s Spec) offset(at int64) int64 {
	_, seconds := time.Unix(at, 0).In(s.location).Zone()
	return int64(seconds)
}
