package cron

import (
	"math/bits"
	"time"
)

const (
	day = 24 * 60 * 60 // seconds

	// horizon ends a search. The longest wait for a date that exists is eight
	// years, for 29 February across a century.
	horizon = 9 * 366 * day
)

// A wall is what a clock face shows, as the Unix seconds at which a clock in UTC
// shows the same. Arithmetic on it meets no clock changes.
type wall int64

// A set holds the values that one cron field allows, a bit for each.
type set uint64

func (s set) has(n int) bool { return s>>n&1 == 1 }

// from returns the least member that is n or more.
func (s set) from(n int) (int, bool) {
	return n + bits.TrailingZeros64(uint64(s>>n)), s>>n != 0
}

// A calendar is the wall times that a cron expression matches.
type calendar struct {
	minutes, hours, days, months, weekdays set

	eitherDay bool // both day fields are restricted, and one match is enough
}

func (c calendar) everyHour() bool { return c.hours == 1<<24-1 }

// next returns the first match strictly after the given wall time.
func (c calendar) next(after wall) (wall, bool) {
	t := time.Unix(int64(after), 0).UTC().Truncate(time.Minute).Add(time.Minute)
	for wall(t.Unix()) < after+horizon {
		year, month, date := t.Date()
		hour, hourLeft := c.hours.from(t.Hour())
		minute, minuteLeft := c.minutes.from(t.Minute())
		switch {
		case !c.months.has(int(month)):
			t = time.Date(year, month+1, 1, 0, 0, 0, 0, time.UTC)
		case !hourLeft || !c.matchesDay(date, t.Weekday()):
			t = time.Date(year, month, date+1, 0, 0, 0, 0, time.UTC)
		case hour != t.Hour():
			t = time.Date(year, month, date, hour, 0, 0, 0, time.UTC)
		case !minuteLeft:
			t = time.Date(year, month, date, hour+1, 0, 0, 0, time.UTC)
		default:
			return wall(time.Date(year, month, date, hour, minute, 0, 0, time.UTC).Unix()), true
		}
	}
	return 0, false
}

func (c calendar) matchesDay(date int, weekday time.Weekday) bool {
	if c.eitherDay {
		return c.days.has(date) || c.weekdays.has(int(weekday))
	}
	return c.days.has(date) && c.weekdays.has(int(weekday))
}
