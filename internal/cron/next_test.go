package cron

import (
	"math"
	"slices"
	"strings"
	"testing"
	"time"
)

const (
	newYork  = "America/New_York"
	santiago = "America/Santiago"
	lordHowe = "Australia/Lord_Howe"
)

func instant(t *testing.T, text string) time.Time {
	t.Helper()
	at, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		t.Fatal(err)
	}
	return at
}

// Each case gives consecutive ticks as day, wall time and offset.
func TestClockChanges(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ zone, expr, from, want string }{
		// 02:00 becomes 03:00 on 10 March, and 01:00 on 3 November.
		{newYork, "30 2 * * *", "2024-03-09", "09T02:30-0500 10T03:00-0400 11T02:30-0400"},
		{newYork, "30 1 * * *", "2024-03-09", "09T01:30-0500 10T01:30-0500 11T01:30-0400"},
		{newYork, "30 2 * * *", "2024-11-02", "02T02:30-0400 03T02:30-0500 04T02:30-0500"},
		{newYork, "30 1 * * *", "2024-11-02", "02T01:30-0400 03T01:30-0400 04T01:30-0500"},
		{newYork, "0,30 2,3 * * *", "2024-03-10", "10T03:00-0400 10T03:30-0400 11T02:00-0400"},
		{newYork, "30 * * * *", "2024-03-10", "10T00:30-0500 10T01:30-0500 10T03:30-0400"},
		{newYork, "30 0-23 * * *", "2024-11-03", "03T00:30-0400 03T01:30-0400 03T01:30-0500 03T02:30-0500"},
		{newYork, "30 0-22 * * *", "2024-11-03", "03T00:30-0400 03T01:30-0400 03T02:30-0500"},
		// Midnight becomes 23:00 on 6 April, and 01:00 on 8 September.
		{santiago, "30 2 * * *", "2024-04-06", "06T02:30-0300 07T02:30-0400 08T02:30-0400"},
		{santiago, "30 1 * * *", "2024-04-06", "06T01:30-0300 07T01:30-0400 08T01:30-0400"},
		{santiago, "0 0 * * *", "2024-04-06", "06T00:00-0300 07T00:00-0400 08T00:00-0400"},
		{santiago, "30 23 * * *", "2024-04-06", "06T23:30-0300 07T23:30-0400"},
		{santiago, "30 2 * * *", "2024-09-07", "07T02:30-0400 08T02:30-0300 09T02:30-0300"},
		{santiago, "30 1 * * *", "2024-09-07", "07T01:30-0400 08T01:30-0300 09T01:30-0300"},
		{santiago, "0 0 * * *", "2024-09-07", "07T00:00-0400 08T01:00-0300 09T00:00-0300"},
		{santiago, "@weekly", "2024-09-07", "08T01:00-0300 15T00:00-0300"},
		// 02:00 becomes 01:30 on 7 April, and 02:30 on 6 October.
		{lordHowe, "30 2 * * *", "2024-04-06", "06T02:30+1100 07T02:30+1030 08T02:30+1030"},
		{lordHowe, "30 1 * * *", "2024-04-06", "06T01:30+1100 07T01:30+1100 08T01:30+1030"},
		{lordHowe, "30 2 * * *", "2024-10-05", "05T02:30+1030 06T02:30+1100 07T02:30+1100"},
		{lordHowe, "30 1 * * *", "2024-10-05", "05T01:30+1030 06T01:30+1030 07T01:30+1100"},
		{lordHowe, "15 2 * * *", "2024-10-05", "05T02:15+1030 06T02:30+1100 07T02:15+1100"},
		{lordHowe, "@hourly", "2024-10-06", "06T00:00+1030 06T01:00+1030 06T03:00+1100"},
		// Samoa had no 30 December.
		{"Pacific/Apia", "0 9 * * *", "2011-12-29", "29T09:00-1000 31T00:00+1400 31T09:00+1400"},
	} {
		spec := mustParse(t, c.expr, c.zone)
		at, err := time.ParseInLocation(time.DateOnly, c.from, spec.location)
		if err != nil {
			t.Fatal(err)
		}
		at = at.Add(-time.Second)
		var got []string
		for range strings.FieldsSeq(c.want) {
			at = spec.Next(at)
			got = append(got, at.In(spec.location).Format("02T15:04-0700"))
		}
		if !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%q in %s from %s:\n got %v\nwant [%s]", c.expr, c.zone, c.from, got, c.want)
		}
	}
}

// The years run past 2037, where zone files give way from tables to a rule.
func TestFixedHourRunsOnceADay(t *testing.T) {
	t.Parallel()
	for _, zone := range []string{newYork, santiago, lordHowe} {
		for _, expr := range []string{"30 2 * * *", "30 1 * * *", "0 0 * * *", "30 23 * * *"} {
			spec := mustParse(t, expr, zone)
			at := time.Date(2024, time.January, 1, 0, 0, -1, 0, spec.location)
			for date := instant(t, "2024-01-01T00:00:00Z"); date.Year() < 2042; date = date.AddDate(0, 0, 1) {
				at = spec.Next(at)
				if local := at.In(spec.location); local.Year() != date.Year() || local.YearDay() != date.YearDay() {
					t.Fatalf("%q in %s: the tick for %s is %v", expr, zone, date.Format(time.DateOnly), local)
				}
			}
		}
	}
}

func TestNext(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ expr, zone, after, want string }{
		{"* * * * *", "", "2026-01-01T00:00:00Z", "2026-01-01T00:01:00Z"},
		{"* * * * *", "", "2026-12-31T23:59:59.999999999Z", "2027-01-01T00:00:00Z"},
		{"@daily", "", "2026-01-01T23:00:00-05:00", "2026-01-03T00:00:00Z"},
		{"@monthly", "Asia/Kathmandu", "2026-01-15T00:00:00Z", "2026-02-01T00:00:00+05:45"},
		{"@yearly", "", "2026-01-01T00:00:00Z", "2027-01-01T00:00:00Z"},
		{"0 0 31 * *", "", "2026-01-31T00:00:00Z", "2026-03-31T00:00:00Z"},
		{"0 0 29 2 *", "", "2096-02-29T00:00:00Z", "2104-02-29T00:00:00Z"},
		{"0 0 13 * fri", "", "2026-01-10T00:00:00Z", "2026-01-13T00:00:00Z"},
		{"0 0 13 * fri", "", "2026-01-13T00:00:00Z", "2026-01-16T00:00:00Z"},
		// Intervals count from the epoch, not from the time asked about.
		{"@every 7m", "", "1970-01-01T00:00:00Z", "1970-01-01T00:07:00Z"},
		{"@every 7m", "", "1970-01-01T00:06:59.9999Z", "1970-01-01T00:07:00Z"},
		{"@every 7m", "", "1969-12-31T23:50:00Z", "1969-12-31T23:53:00Z"},
		{"@every 168h", newYork, "2026-01-02T00:00:00Z", "2026-01-08T00:00:00Z"},
		{"@every 1.5s", "", "2500-01-01T00:00:00Z", "2500-01-01T00:00:01.5Z"},
	} {
		got := mustParse(t, c.expr, c.zone).Next(instant(t, c.after))
		if !got.Equal(instant(t, c.want)) || got.Location() != time.UTC {
			t.Errorf("%q after %s: %v, want %s", c.expr, c.after, got, c.want)
		}
	}
}

func TestDue(t *testing.T) {
	t.Parallel()
	clock := func(text string) time.Time { return instant(t, "2026-05-01T"+text+"Z") }
	for name, c := range map[string]struct {
		next, now       string
		keep            int
		want, following string
	}{
		"not yet":         {"03:00:00", "02:59:59.999999", 5, "", "03:00:00"},
		"on the dot":      {"03:00:00", "03:00:00", 5, "03:00:00", "04:00:00"},
		"three missed":    {"03:00:00", "05:10:00", 3, "03:00:00 04:00:00 05:00:00", "06:00:00"},
		"the latest two":  {"03:00:00", "05:00:00", 2, "04:00:00 05:00:00", "06:00:00"},
		"keep none":       {"03:00:00", "05:10:00", 0, "", "06:00:00"},
		"keep negative":   {"03:00:00", "05:10:00", -1, "", "06:00:00"},
		"next is no tick": {"03:00:00.000001", "04:10:00", 5, "04:00:00", "05:00:00"},
		"clock went back": {"03:00:00", "01:59:00", 5, "", "03:00:00"},
	} {
		var want []time.Time
		for text := range strings.FieldsSeq(c.want) {
			want = append(want, clock(text))
		}
		for _, expr := range []string{"@hourly", "@every 1h"} {
			ticks, following := mustParse(t, expr, "").Due(clock(c.next), clock(c.now), c.keep)
			if !slices.EqualFunc(ticks, want, time.Time.Equal) || !following.Equal(clock(c.following)) {
				t.Errorf("%s, %s: %v then %v, want %v then %s", name, expr, ticks, following, want, c.following)
			}
		}
	}
}

// Walking through two thousand years of these ticks would never finish.
func TestDueAfterAVeryLongOutage(t *testing.T) {
	t.Parallel()
	now := instant(t, "2024-11-03T06:00:00Z")
	for _, c := range []struct {
		expr       string
		keep, want int
		step       time.Duration
		last       time.Time
	}{
		{"@every 1s", 3, 3, time.Second, now},
		{"@every 1s", math.MaxInt, MaxKeep, time.Second, now},
		{"* * * * *", 100, 100, time.Minute, now},
		{"* * * jan *", 100, 100, time.Minute, instant(t, "2024-01-31T23:59:00-05:00")},
	} {
		ticks, _ := mustParse(t, c.expr, newYork).Due(time.Time{}, now, c.keep)
		if len(ticks) != c.want {
			t.Fatalf("%q: %d ticks, want %d", c.expr, len(ticks), c.want)
		}
		for i, got := range ticks {
			if want := c.last.Add(time.Duration(i+1-c.want) * c.step); !got.Equal(want) {
				t.Fatalf("%q: tick %d is %v, want %v", c.expr, i, got, want)
			}
		}
	}
}

func TestZeroSpecNeverFires(t *testing.T) {
	t.Parallel()
	now := instant(t, "2026-01-01T00:00:00Z")
	if ticks, following := (Spec{}).Due(now.Add(-time.Hour), now, 5); len(ticks) != 0 || !following.IsZero() {
		t.Errorf("%v then %v, want nothing", ticks, following)
	}
}
