package cron

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// The positions of the day fields.
const dayOfMonth, dayOfWeek = 2, 4

// layout describes the five fields.
var layout = [...]struct {
	name  string
	size  int
	words []string
}{
	{"minute", 60, nil},
	{"hour", 24, nil},
	{"day of month", 31, nil},
	{"month", 12, strings.Fields("january february march april may june july august september october november december")},
	{"day of week", 7, strings.Fields("sunday monday tuesday wednesday thursday friday saturday")},
}

var (
	letters = regexp.MustCompile(`[a-z]+`)
	// The extensions of Quartz and other schedulers.
	lastDay        = regexp.MustCompile(`^(\d*|sun|mon|tue|wed|thu|fri|sat)l(w|-\d+w?)?$`)
	nearestWeekday = regexp.MustCompile(`^\d*w$`)
)

func parseFields(expr string) (Spec, error) {
	fields := strings.Fields(expr)
	if len(fields) != len(layout) {
		return Spec{}, fmt.Errorf("must have 5 fields (minute, hour, day of month, month, day of week), has %d", len(fields))
	}
	for i, field := range layout {
		fields[i] = shortenNames(fields[i], field.words)
	}
	fields[dayOfWeek] = endOnSeven(fields[dayOfWeek])
	stored := strings.Join(fields, " ")

	fields[dayOfWeek] = sundayAsZero(fields[dayOfWeek])
	for i, field := range layout {
		if err := checkField(i, fields[i], field.size); err != nil {
			return Spec{}, fmt.Errorf("%s: %w", field.name, err)
		}
	}
	c, err := parseCron(strings.Join(fields, " "))
	if err != nil {
		return Spec{}, err
	}
	if _, ok := c.next(0); !ok {
		return Spec{}, errors.New("never fires: none of its months has that day")
	}
	return Spec{expr: stored, calendar: c}, nil
}

// shortenNames cuts each name, such as "tuesday" or "tues", to three letters.
func shortenNames(field string, names []string) string {
	return letters.ReplaceAllStringFunc(field, func(word string) string {
		if len(word) > 3 && slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, word) }) {
			return word[:3]
		}
		return word
	})
}

// endOnSeven rewrites a range of weekdays that ends on Sunday: "6-0" becomes "6-7".
func endOnSeven(field string) string {
	items := strings.Split(field, ",")
	for i, item := range items {
		span, _, _ := strings.Cut(item, "/")
		low, high, _ := strings.Cut(span, "-")
		if first := weekday(low); first > 0 && first < 7 && high != "sun" && weekday(high) == 0 {
			items[i] = low + "-7" + item[len(span):]
		}
	}
	return strings.Join(items, ",")
}

// checkField refuses what the cron parser would silently misread. It then parses
// the field alone, because the parser's errors don't say which field is wrong.
func checkField(position int, field string, size int) error {
	for item := range strings.SplitSeq(field, ",") {
		span, step, _ := strings.Cut(item, "/")
		if item == "" {
			return errors.New("a list has an empty item")
		}
		if len(span) > 1 && strings.ContainsAny(span, "*?") {
			return fmt.Errorf("%q: a wildcard must stand alone or before a step", item)
		}
		if err := checkWords(position, item); err != nil {
			return err
		}
		if n, err := strconv.Atoi(step); err == nil && n > size {
			return fmt.Errorf("step is %d, must be at most %d; use @every for a longer interval", n, size)
		}
	}
	alone := []string{"*", "*", "*", "*", "*"}
	alone[position] = field
	_, err := parseCron(strings.Join(alone, " "))
	return err
}

// checkWords names what in a list's item is no number, name or wildcard.
func checkWords(position int, item string) error {
	if position == dayOfMonth || position == dayOfWeek {
		const unsupported = "%s is not supported; schedule every day that could be the one, and check the date in the handler"
		switch {
		case lastDay.MatchString(item):
			return fmt.Errorf(unsupported, "L (last)")
		case nearestWeekday.MatchString(item):
			return fmt.Errorf(unsupported, "W (nearest weekday)")
		case strings.Contains(item, "#"):
			return fmt.Errorf(unsupported, "# (nth weekday of the month)")
		}
	}
	span, step, stepped := strings.Cut(item, "/")
	number := func(text string) bool {
		_, err := strconv.Atoi(text)
		return err == nil
	}
	known := !stepped || number(step)
	for word := range strings.SplitSeq(span, "-") {
		named := slices.ContainsFunc(layout[position].words, func(name string) bool { return name[:3] == word })
		known = known && (named || number(word) || word == "*" || word == "?")
	}
	if !known {
		return fmt.Errorf("%q is not a value of this field, a range such as 1-5, or a step such as */2", item)
	}
	return nil
}

// sundayAsZero rewrites a day-of-week field for the cron parser, whose week runs
// from 0 to 6: "7" becomes "0", and "5-7" and "fri-sun" end in "-6,0".
func sundayAsZero(field string) string {
	items := strings.Split(field, ",")
	for i, item := range items {
		span, step, stepped := strings.Cut(item, "/")
		low, high, ranged := strings.Cut(span, "-")
		suffix := item[len(span):]
		if !stepped {
			step = "1"
		}
		stride, err := strconv.Atoi(step)
		if err != nil || stride < 1 {
			continue // the parser reports it
		}
		first, last := weekday(low), weekday(high)
		switch {
		case first == 7 && (!ranged || last == 7):
			items[i] = "0-0" + suffix
		case first == 7:
			items[i] = "0-" + high + suffix
		case first >= 0 && last == 7, first > 0 && high == "sun":
			items[i] = low + "-6" + suffix
			if (7-first)%stride == 0 {
				items[i] += ",0"
			}
		}
	}
	return strings.Join(items, ",")
}

// weekday returns a day's number from 0 to 7, or -1.
func weekday(text string) int {
	if n, err := strconv.Atoi(text); err == nil && n >= 0 && n <= 7 {
		return n
	}
	return slices.Index([]string{"sun", "mon", "tue", "wed", "thu", "fri", "sat"}, text)
}
