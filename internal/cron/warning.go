package cron

import (
	"fmt"
	"strings"
)

// Warning says in a sentence how classic cron would read the expression
// differently, and what to write instead. It is empty if the two agree.
//
// Classic cron looks only at the first character of each day field: if either
// is "*", a day must match both. Here, only a field that holds a bare wildcard
// has that effect, wherever in a list it stands.
func (s Spec) Warning() string {
	fields := strings.Fields(s.expr)
	if len(fields) != len(layout) {
		return ""
	}
	days, weekdays := &fields[dayOfMonth], &fields[dayOfWeek]
	starred := func(field string) bool { return field[0] == '*' || field[0] == '?' }
	everyDay, everyWeekday := s.calendar.days == 1<<32-2, s.calendar.weekdays == 1<<7-1

	switch classicEither := !starred(*days) && !starred(*weekdays); {
	case s.calendar.eitherDay == classicEither, everyDay && everyWeekday:
		return ""
	case classicEither:
		if everyDay {
			*days = "*"
		} else {
			*weekdays = "*"
		}
		return fmt.Sprintf("%q fires only on days that match both day fields, but classic cron would fire every day; write %q to keep this meaning.",
			s.expr, strings.Join(fields, " "))
	}
	if starred(*days) {
		*days = "1-31" + (*days)[1:]
	}
	if starred(*weekdays) {
		*weekdays = "0-6" + (*weekdays)[1:]
	}
	return fmt.Sprintf("%q fires on days that match either day field, but classic cron needs both; write %q to keep this meaning, "+
		"or, to require both, put * in one day field and check that day in the handler.", s.expr, strings.Join(fields, " "))
}
