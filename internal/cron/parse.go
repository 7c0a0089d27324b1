package cron

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unicode"

	robfig "github.com/robfig/cron/v3"
)

const (
	// maxExpr leaves room for listing every value of every field twice over.
	maxExpr = 1024
	// maxZone is four times the longest IANA name.
	maxZone = 128
)

// A Spec is a valid schedule, made by [Parse]. It is immutable and safe for
// concurrent use. The zero Spec never fires.
type Spec struct {
	expr     string
	zone     string
	location *time.Location
	every    time.Duration // an interval, or zero for a calendar
	calendar calendar
}

// String returns the expression as it should be stored: in lower case, with
// single spaces. Parsing it again gives the same schedule and the same string.
//
// Workers of every release fire every stored schedule, so it uses only what the
// first release reads: three-letter names, "6-7" for "6-0", and "24h" for "1d".
func (s Spec) String() string { return s.expr }

// Zone returns the zone's name as it should be stored, "UTC" by default.
func (s Spec) Zone() string { return s.zone }

// Parse reads an expression of up to 1,024 bytes, in the zone with the given
// IANA name. An empty zone means UTC. Case, extra white space and a byte order
// mark don't matter in either. An expression that would never fire is an error.
func Parse(expr, zone string) (Spec, error) {
	if len(expr) > maxExpr {
		return Spec{}, fmt.Errorf("schedule expression is %d bytes, must be at most %d", len(expr), maxExpr)
	}
	spec, err := parseExpr(strings.ToLower(tidy(expr)))
	if err != nil {
		return Spec{}, fmt.Errorf("schedule expression %q: %w", expr, err)
	}
	if spec.location, err = loadZone(zone, time.LoadLocation); err != nil {
		return Spec{}, err
	}
	spec.zone = spec.location.String()
	return spec, nil
}

// tidy drops byte order marks and outer white space, and leaves one space
// between words.
func tidy(s string) string {
	return strings.Join(strings.Fields(strings.ReplaceAll(s, "\uFEFF", "")), " ")
}

func parseExpr(expr string) (Spec, error) {
	word, rest, _ := strings.Cut(expr, " ")
	switch {
	case expr == "":
		return Spec{}, errors.New(`is empty, must be like "30 2 * * *", "@daily" or "@every 5m"`)
	case strings.HasPrefix(expr, "tz=") || strings.HasPrefix(expr, "cron_tz="):
		return Spec{}, errors.New("a TZ= or CRON_TZ= prefix is not allowed; give the time zone separately")
	case strings.ContainsFunc(expr, func(r rune) bool { return !unicode.IsPrint(r) || r == unicode.ReplacementChar }):
		// The cron parser would copy these into its error unquoted.
		return Spec{}, errors.New("must be printable text")
	case word == "@every":
		return parseInterval(rest)
	case strings.HasPrefix(expr, "@"):
		c, err := parseCron(expr)
		if err != nil {
			return Spec{}, errors.New("unknown descriptor, must be @hourly, @daily, @midnight, @weekly, @monthly, @yearly, @annually or @every with a duration")
		}
		return Spec{expr: expr, calendar: c}, nil
	default:
		return parseFields(strings.ReplaceAll(expr, ", ", ","))
	}
}

var daysOrWeeks = regexp.MustCompile(`[0-9.]+[dw]`)

// inHours writes "1.5d" as 24 times "1.5h", which time.ParseDuration adds up
// without the rounding of a product of floats, and checks for overflow.
func inHours(term string) string {
	number, hours := term[:len(term)-1], 24
	if strings.HasSuffix(term, "w") {
		hours *= 7
	}
	return strings.Repeat(number+"h", hours)
}

func parseInterval(text string) (Spec, error) {
	every, err := time.ParseDuration(daysOrWeeks.ReplaceAllStringFunc(strings.ReplaceAll(text, " ", ""), inHours))
	switch {
	case err != nil || splitsNumber(text):
		return Spec{}, errors.New("@every needs a duration in weeks, days, hours, minutes or seconds, such as 90s, 1h30m, 2d or 1w")
	case every < time.Second:
		return Spec{}, fmt.Errorf("interval is %v, must be at least 1s", every)
	case every%time.Millisecond != 0:
		// A finer tick might not survive being stored as a timestamp.
		return Spec{}, fmt.Errorf("interval is %v, must be a whole number of milliseconds", every)
	}
	return Spec{expr: "@every " + every.String(), every: every}, nil
}

// splitsNumber tells "1 30m", which must not become 130m, from "1h 30m" and "5 m".
func splitsNumber(text string) bool {
	numeric := func(b byte) bool { return b == '.' || '0' <= b && b <= '9' }
	for i := 1; i < len(text)-1; i++ {
		if text[i] == ' ' && numeric(text[i-1]) && numeric(text[i+1]) {
			return true
		}
	}
	return false
}

// parseCron takes only the sets of values from the cron package. Its own Next
// drops a skipped wall time and fires twice for a repeated one.
func parseCron(expr string) (calendar, error) {
	schedule, err := robfig.ParseStandard(expr)
	if err != nil {
		return calendar{}, err
	}
	sets, ok := schedule.(*robfig.SpecSchedule)
	if !ok {
		return calendar{}, errors.New("is not a calendar schedule")
	}
	const star = 1 << 63 // the parser's mark for a field written as a wildcard
	return calendar{
		minutes:   set(sets.Minute &^ star),
		hours:     set(sets.Hour &^ star),
		days:      set(sets.Dom &^ star),
		months:    set(sets.Month &^ star),
		weekdays:  set(sets.Dow &^ star),
		eitherDay: (sets.Dom|sets.Dow)&star == 0,
	}, nil
}
