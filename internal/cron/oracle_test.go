package cron

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

// A model is a cron expression as lists of values, nil for a wildcard. It shares
// no code with the parser or the search.
type model struct{ minutes, hours, days, months, weekdays []int }

func (m model) String() string {
	var fields []string
	for _, values := range [][]int{m.minutes, m.hours, m.days, m.months, m.weekdays} {
		var items []string
		for _, v := range values {
			items = append(items, strconv.Itoa(v))
		}
		if values == nil {
			items = []string{"*"}
		}
		fields = append(fields, strings.Join(items, ","))
	}
	return strings.Join(fields, " ")
}

func (m model) matches(face time.Time) bool {
	in := func(values []int, v int) bool { return values == nil || slices.Contains(values, v) }
	if !in(m.minutes, face.Minute()) || !in(m.hours, face.Hour()) || !in(m.months, int(face.Month())) {
		return false
	}
	date := in(m.days, face.Day())
	weekday := in(m.weekdays, int(face.Weekday())) || face.Weekday() == time.Sunday && in(m.weekdays, 7)
	if m.days != nil && m.weekdays != nil {
		return date || weekday
	}
	return date && weekday
}

// watch looks at the clock once a minute. With named hours, it fires when the
// clock reaches or passes a matching time that it has not reached before.
func (m model) watch(location *time.Location, from, to time.Time) (ticks []time.Time) {
	face := func(t time.Time) time.Time {
		_, offset := t.In(location).Zone()
		return t.UTC().Add(time.Duration(offset) * time.Second)
	}
	reached := face(from).Add(-time.Minute)
	for t := from; !t.After(to); t = t.Add(time.Minute) {
		shown := face(t)
		fires := m.hours == nil && m.matches(shown)
		for m.hours != nil && reached.Before(shown) {
			reached = reached.Add(time.Minute)
			fires = fires || m.matches(reached)
		}
		if fires {
			ticks = append(ticks, t)
		}
	}
	return ticks
}

// randomModel favours the hours and days around a local time.
func randomModel(rng *rand.Rand, near time.Time) model {
	pick := func(wildcard float64, value func() int) (values []int) {
		if rng.Float64() < wildcard {
			return nil
		}
		for range 1 + rng.IntN(3) {
			values = append(values, value())
		}
		return values
	}
	nearDay := func() time.Time { return near.AddDate(0, 0, rng.IntN(3)-1) }
	m := model{
		minutes:  pick(0.2, func() int { return []int{0, 30, 59, rng.IntN(60)}[rng.IntN(4)] }),
		hours:    pick(0.3, func() int { return (near.Hour() + 22 + rng.IntN(5)) % 24 }),
		days:     pick(0.7, func() int { return nearDay().Day() }),
		months:   pick(0.8, func() int { return 1 + rng.IntN(12) }),
		weekdays: pick(0.7, func() int { return rng.IntN(8) }),
	}
	if m.months != nil {
		m.months = append(m.months, int(near.Month()), 1) // every date exists in January
	}
	return m
}

func TestAgreesWithWatchingTheClock(t *testing.T) {
	t.Parallel()
	changes := map[string][]string{
		"UTC":               {"2024-02-29T00:00:00Z", "2025-01-01T00:00:00Z"},
		newYork:             {"2024-03-10T07:00:00Z", "2024-11-03T06:00:00Z"},
		santiago:            {"2024-04-07T03:00:00Z", "2024-09-08T04:00:00Z"},
		lordHowe:            {"2024-04-06T15:00:00Z", "2024-10-05T15:30:00Z"},
		"America/Havana":    {"2024-03-10T05:00:00Z", "2024-11-03T05:00:00Z"},
		"America/St_Johns":  {"2010-03-14T03:31:00Z", "2010-11-07T02:31:00Z"}, // at 00:01
		"Antarctica/Troll":  {"2024-03-31T01:00:00Z", "2024-10-27T01:00:00Z"}, // two hours
		"Pacific/Apia":      {"2011-12-30T10:00:00Z"},                         // a day skipped
		"Pacific/Kwajalein": {"1969-09-30T13:00:00Z"},                         // 23 hours repeated
	}
	for zone, instants := range changes {
		for _, text := range instants {
			t.Run(zone+" "+text, func(t *testing.T) {
				t.Parallel()
				change, location := instant(t, text), mustParse(t, "@daily", zone).location
				_, before := change.Add(-time.Second).In(location).Zone()
				if _, after := change.In(location).Zone(); before == after && zone != "UTC" {
					t.Fatal("the clock does not change here")
				}
				rng := rand.New(rand.NewPCG(1, uint64(change.Unix())))
				from, to := change.Add(-50*time.Hour), change.Add(50*time.Hour)
				compared := 0
				for range 40 {
					m := randomModel(rng, change.In(location))
					want := m.watch(location, from, to)
					if err := compare(rng, mustParse(t, m.String(), zone), want, from, to); err != nil {
						t.Fatalf("%q: %v", m, err)
					}
					compared += len(want)
				}
				if compared < 1000 {
					t.Fatalf("only %d ticks were compared", compared)
				}
			})
		}
	}
}

func TestIntervalsAgreeWithCountingFromTheEpoch(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(2, 3))
	for range 100 {
		every := time.Second + time.Duration(rng.IntN(1<<rng.IntN(28)))*time.Millisecond
		want := []time.Time{time.Unix(0, 0).Add(time.Duration(rng.IntN(10_000)-5000) * every)}
		for range 50 {
			want = append(want, want[len(want)-1].Add(every))
		}
		spec := mustParse(t, "@every "+every.String(), lordHowe)
		if err := compare(rng, spec, want, want[0], want[len(want)-1]); err != nil {
			t.Fatalf("%q: %v", spec, err)
		}
	}
}

// compare checks Next and Due against want, which is every tick in [from, to].
func compare(rng *rand.Rand, spec Spec, want []time.Time, from, to time.Time) error {
	firstAfter := func(t time.Time) int {
		i, _ := slices.BinarySearchFunc(want, t.Add(time.Nanosecond), time.Time.Compare)
		return i
	}
	span := to.Sub(from)
	random := func() time.Time { return from.Add(time.Duration(rng.Int64N(int64(span)))) }

	probes := append([]time.Time{from.Add(-time.Nanosecond)}, want...)
	for range 100 {
		nearMiddle := from.Add(span/2 - span/50 + time.Duration(rng.Int64N(int64(span/25))))
		probes = append(probes, random(), nearMiddle)
	}
	for _, at := range probes {
		got, i := spec.Next(at), firstAfter(at)
		if i < len(want) && !got.Equal(want[i]) || i == len(want) && !got.After(to) {
			return fmt.Errorf("after %v came %v, want %v", at, got, want[i:min(i+1, len(want))])
		}
	}
	for range 5 {
		next, now, keep := random(), random(), 1+rng.IntN(20)
		if now.Before(next) {
			next, now = now, next
		}
		due := want[firstAfter(next.Add(-time.Nanosecond)):firstAfter(now)]
		due = due[max(len(due)-keep, 0):]
		got, following := spec.Due(next, now, keep)
		if !slices.EqualFunc(got, due, time.Time.Equal) || !following.Equal(spec.Next(now)) {
			return fmt.Errorf("from %v to %v keeping %d: %v then %v, want %v", next, now, keep, got, following, due)
		}
	}
	return nil
}
