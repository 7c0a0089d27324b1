package parse

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

const (
	day      = 24 * time.Hour
	mostDays = 36500
)

// term matches one number with its unit, and what joins it to the next.
var term = regexp.MustCompile(`^(\d+\.?\d*|\.\d+) ?(\pL+)(?:,? (?i:and) |, ?| )?`)

var (
	errNoDuration = errors.New("write it as in 90s, 15 min, 2h30m or 1.5 days")
	lacksUnit     = regexp.MustCompile(`^[\d.]+( |$)`)
	holdsComma    = regexp.MustCompile(`\d,\d`)
)

// Duration reads a length of time from zero to 36,500 days, such as 90s, 2h30m,
// 1.5d or "1 week, 2 days". A day is 24 hours.
func Duration(s string) (time.Duration, error) {
	d, err := sumTerms(strings.TrimPrefix(strings.Join(strings.Fields(s), " "), "+"))
	if err != nil {
		return 0, fmt.Errorf("%.40q is not a duration: %w", s, err)
	}
	return d, nil
}

func sumTerms(text string) (time.Duration, error) {
	switch {
	case text == "0":
		return 0, nil
	case text == "" || len(text) > maxLength:
		return 0, errNoDuration
	case text[0] == '-':
		return 0, errors.New("it is negative")
	case holdsComma.MatchString(text):
		return 0, errors.New("a comma in a number has two readings; write 1.5h or 1500s")
	}
	total := new(big.Rat)
	var previous time.Duration
	for text != "" {
		match := term.FindStringSubmatch(text)
		if match == nil && lacksUnit.MatchString(text) {
			return 0, fmt.Errorf("a number has no unit; %w", errNoDuration)
		} else if match == nil {
			return 0, errNoDuration
		}
		text = text[len(match[0]):]
		size, err := unit(match[2])
		if err != nil {
			return 0, err
		}
		// Many tools write months as M. It is surely minutes only after a longer unit, or before seconds.
		if match[2] == "M" && previous < time.Hour && !startsWithSeconds(text) {
			return 0, errors.New("a capital M could be months or minutes; write min for minutes, or give days, as in 30d")
		}
		amount := Decimal(match[1])
		total.Add(total, amount.Mul(amount, big.NewRat(int64(size), 1)))
		previous = size
	}
	if total.Cmp(big.NewRat(int64(mostDays*day), 1)) > 0 {
		return 0, fmt.Errorf("the limit is %d days", mostDays)
	}
	return time.Duration(new(big.Int).Quo(total.Num(), total.Denom()).Int64()), nil
}

func startsWithSeconds(text string) bool {
	match := term.FindStringSubmatch(text)
	if match == nil {
		return false
	}
	size, err := unit(match[2])
	return err == nil && size <= time.Second
}

func unit(name string) (time.Duration, error) {
	switch strings.ToLower(name) {
	case "ns", "nanosecond", "nanoseconds":
		return time.Nanosecond, nil
	case "us", "\u00b5s", "\u03bcs", "microsecond", "microseconds":
		return time.Microsecond, nil
	case "ms", "msec", "msecs", "millisecond", "milliseconds":
		return time.Millisecond, nil
	case "s", "sec", "secs", "second", "seconds":
		return time.Second, nil
	case "m", "min", "mins", "minute", "minutes":
		return time.Minute, nil
	case "h", "hr", "hrs", "hour", "hours":
		return time.Hour, nil
	case "d", "day", "days":
		return day, nil
	case "w", "wk", "wks", "week", "weeks":
		return 7 * day, nil
	case "mo", "mos", "mon", "mons", "month", "months", "y", "yr", "yrs", "year", "years":
		return 0, errors.New("months and years have no fixed length; give days, as in 30d")
	}
	return 0, fmt.Errorf("%q is not a unit; %w", name, errNoDuration)
}

var (
	dateAndTime = regexp.MustCompile(`^([\d-]+)[T\s\pZ](.*)$`)
	utcNames    = strings.NewReplacer("UTC", "Z", "GMT", "Z")
)

// Time reads a date and a time of day. It needs a zone, since the terminal's,
// the server's and UTC are each a fair guess.
func Time(s string) (time.Time, error) {
	if match := dateAndTime.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(s))); match != nil {
		text := match[1] + "T" + utcNames.Replace(strings.Join(strings.Fields(match[2]), ""))
		for _, clock := range []string{"15:04:05", "15:04"} {
			for _, zone := range []string{"Z07:00", "Z0700", "Z07"} {
				if parsed, err := time.Parse("2006-01-02T"+clock+zone, text); err == nil {
					return parsed, nil
				}
			}
		}
	}
	return time.Time{}, fmt.Errorf("%.40q is not a time with a zone, such as 2030-01-31T09:00:00Z or 2030-01-31T09:00+01:00", s)
}
