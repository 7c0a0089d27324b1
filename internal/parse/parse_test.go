package parse

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

// check wants each text of read to give its value, and each of refused an error with the given words.
func check[T any](t *testing.T, parse func(string) (T, error), read map[string]T, refused map[string]string) {
	t.Helper()
	for text, want := range read {
		if got, err := parse(text); err != nil || fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%q is read as %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range refused {
		if got, err := parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q is read as %v, %v; want an error with %q", text, got, err, want)
		}
	}
}

var (
	durations = map[string]time.Duration{
		"0": 0, "+5m": 5 * time.Minute, "90 min": 90 * time.Minute, "2 hours": 2 * time.Hour, "1 Day": day, "1w": 7 * day,
		"1.5d": 36 * time.Hour, ".5h": 30 * time.Minute, "010s": 10 * time.Second, "0.1d": 144 * time.Minute, "500MS": time.Second / 2,
		"2H30M": 150 * time.Minute, "5M30S": 330 * time.Second, "1D 30M": day + 30*time.Minute, "\t6\u00a0MIN\r\n": 6 * time.Minute,
		"1 week, 2 days and 3 hours": 9*day + 3*time.Hour, "36500d": mostDays * day,
	}
	badDurations = map[string]string{
		"6M": "months or minutes", "6M 2d": "months or minutes", "3 months": "no fixed length", "1y": "no fixed length",
		"5": "no unit", "1h30": "no unit", "1 30m": "no unit", "1,5h": "comma", "1,500s": "comma", "-1s": "negative",
		"36500d1ns": "limit is 36500 days", "99999999999999999999w": "limit", "2 fortnights": `"fortnights" is not a unit`,
		"": "write it as", "d": "write it as", "1d-1h": "write it as", "1:30": "write it as", strings.Repeat("1", 200) + "s": "write it as",
	}
	wholes = map[string]int64{
		"010": 10, "-08": -8, " +7\r\n": 7, "3.0": 3, "1e3": 1000, "1,000": 1000, "12 000": 12000, "1_000": 1000, "0x10": 16,
		"\u22125": -5, "9007199254740993": 9007199254740993, "0.000": 0,
	}
	badWholes = map[string]string{
		"": "not a whole number", "1.5": "not a whole number", "1,5": "not a whole number", "1 2": "not a whole number",
		"4/2": "not a whole number", "NaN": "not a whole number", "0x": "not a whole number", "1e999999999": "not a whole number",
		"1.000": "could be 1000", "9223372036854775808": "too many digits",
	}
)

func TestDurations(t *testing.T) { check(t, Duration, durations, badDurations) }

func TestWholeNumbers(t *testing.T) { check(t, Whole, wholes, badWholes) }

func TestBools(t *testing.T) {
	check(t, Bool, map[string]bool{"TRUE": true, "yes\n": true, "1": true, "F": false, "off": false}, map[string]string{"": "true or false", "2": "true or false"})
}

func TestJobIDs(t *testing.T) {
	check(t, JobIDs, map[string][]int64{"#2, 3,3\r\n010": {2, 3, 10}, "1,234": {1, 234}, " ": nil},
		map[string]string{"1,023": "one id or two", "0": "not a job id", "1-3": "not a job id", "1.0": "not a job id"})
}

func TestTimes(t *testing.T) {
	const nine = "2030-01-31T09:00:00Z"
	inUTC := func(s string) (string, error) {
		at, err := Time(s)
		return at.UTC().Format(time.RFC3339), err
	}
	check(t, inUTC, map[string]string{
		nine: nine, " 2030-01-31  09:00 utc": nine, "2030-01-31T09:00 GMT": nine, "2030-01-31T10:00:00 +01:00": nine,
		"2030-01-31\t10:30:00.5+0130": nine, "2030-01-31 01:00-08": nine,
	}, map[string]string{"2030-01-31 09:00": "zone", "2030-01-31": "zone", "01/02/2030 09:00Z": "such as", "2030-01-31 09:00 PM UTC": "such as"})
}

func TestWhatGoWritesIsReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		n := random.Int64N(1 << random.IntN(62))
		if got, err := Duration(time.Duration(n).String()); err != nil || got != time.Duration(n) {
			t.Fatalf("%s is read as %s, %v", time.Duration(n), got, err)
		}
		if got, err := Whole(fmt.Sprintf("%020d", -n)); err != nil || got != -n {
			t.Fatalf("%020d is read as %d, %v", -n, got, err)
		}
	}
}

func seed[T any](f *testing.F, read map[string]T, refused map[string]string) {
	for text := range read {
		f.Add(text)
	}
	for text := range refused {
		f.Add(text)
	}
}

func FuzzDurationAgreesWithGo(f *testing.F) {
	seed(f, durations, badDurations)
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Duration(text)
		if err != nil {
			return
		}
		// Go rounds each fraction through a float64.
		if want, err := time.ParseDuration(text); got < 0 || got > mostDays*day || err == nil && (got-want).Abs() > time.Microsecond {
			t.Fatalf("%q is read as %s, and by Go as %s", text, got, want)
		}
	})
}

func FuzzWholeAgreesWithGo(f *testing.F) {
	seed(f, wholes, badWholes)
	f.Fuzz(func(t *testing.T, text string) {
		got, err := Whole(text)
		if want, notPlain := strconv.ParseInt(text, 10, 64); notPlain == nil && (err != nil || got != want) {
			t.Fatalf("%q is read as %d, %v", text, got, err)
		}
	})
}

func FuzzRevision(f *testing.F) {
	for _, seed := range []string{"rev-hb3k9x2m1c", " REV-1\r\n", "rev--1", "rev-1y2p0ij32e8e7", "2030-01-31T09:00:00.000001Z", "0001-01-01T00:00:00Z", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		at, err := Revision(text)
		if err != nil {
			return
		}
		// The zero time would turn the check for a stale answer off, and an answer must be able to travel as JSON.
		if _, err := at.MarshalJSON(); err != nil || at.IsZero() {
			t.Fatalf("%q is the revision %s, %v", text, at, err)
		}
	})
}
