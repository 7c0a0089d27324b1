package cron

import (
	"errors"
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // the tests run on machines without a zone database too
	"unicode"
	"unicode/utf8"
)

func mustParse(t *testing.T, expr, zone string) Spec {
	t.Helper()
	spec, err := Parse(expr, zone)
	if err != nil {
		t.Fatal(err)
	}
	return spec
}

var accepted = []struct{ expr, zone, wantExpr, wantZone string }{
	{"30 2 * * *", "", "30 2 * * *", "UTC"},
	{"\uFEFF  30\t2  * JAN Mon-FRI\r\n", "\uFEFF Europe/Paris\r\n", "30 2 * jan mon-fri", "Europe/Paris"},
	{"0\u00a09 ? * mon, wed", " ", "0 9 ? * mon,wed", "UTC"},
	{"0 0 29 2 *", "utc", "0 0 29 2 *", "UTC"},
	{"0 0 31 2,3 *", "america/new york", "0 0 31 2,3 *", "America/New_York"},
	{"0 0 30 2 mon", "AMERICA/PORT-AU-PRINCE", "0 0 30 2 mon", "America/Port-au-Prince"},
	{"*/60 */24 * * 5-7", "us/eastern", "*/60 */24 * * 5-7", "US/Eastern"},
	{"@DAILY\n", "antarctica/mcmurdo", "@daily", "Antarctica/McMurdo"},
	{"@Every\t90M", "etc/gmt+5", "@every 1h30m0s", "Etc/GMT+5"},
	{"@every 1 h 30 m", "est5edt", "@every 1h30m0s", "EST5EDT"},
	{"@every 1500ms", "", "@every 1.5s", "UTC"},
	{"0 0 * * 7-0,0-0,sat-sun", "", "0 0 * * 7-0,0-0,sat-sun", "UTC"},
	// Workers of the first release fire stored schedules too, and know only the spellings on the right.
	{"0 0 * * 6-0", "", "0 0 * * 6-7", "UTC"},
	{"0 0 * * 1,Friday-0/2", "", "0 0 * * 1,fri-7/2", "UTC"},
	{"0 0 * January,JULY-Sept Tues-Thursday, Saturday-Sunday", "", "0 0 * jan,jul-sep tue-thu,sat-sun", "UTC"},
	{"@every 1d", "", "@every 24h0m0s", "UTC"},
	{"@every 0.3D", "", "@every 7h12m0s", "UTC"},
	{"@every 1w 2d 30m", "", "@every 216h30m0s", "UTC"},
}

var refused = []struct{ expr, zone, want string }{
	{" \r\n", "", "is empty"},
	{"TZ=UTC", "", "give the time zone separately"},
	{" cron_tz=Asia/Tokyo 0 9 * * *", "", "give the time zone separately"},
	{"* * * *", "", "day of week), has 4"},
	{"0 * * * * *", "", "day of week), has 6"},
	{"0 0 30 2 *", "", "never fires"},
	{"0 0 31 apr,jun ?", "", "never fires"},
	{"60 * * * *", "", "minute: end of range (60) above maximum (59)"},
	{"0 22-2 * * *", "", "hour: beginning of range (22) beyond end"},
	{"0 0 0 * *", "", "day of month: beginning of range (0) below minimum"},
	{"0 0 * smarch *", "", `month: "smarch" is not`},
	{"0 0 * monday *", "", `month: "monday" is not`},
	{"0 0 * * wedding", "", `day of week: "wedding" is not`},
	{"H * * * *", "", `minute: "h" is not`},
	{"*/ * * * *", "", `minute: "*/" is not`},
	{"0 0 L * *", "", "day of month: L (last) is not supported"},
	{"0 0 1,L-2 * *", "", "L (last) is not supported"},
	{"0 0 LW * *", "", "L (last) is not supported"},
	{"0 0 ? * 5L", "", "day of week: L (last) is not supported"},
	{"0 0 ? * FRIL", "", "L (last) is not supported"},
	{"0 0 15W * *", "", "W (nearest weekday) is not supported"},
	{"0 0 ? jul Wednesday#2", "", "# (nth weekday of the month) is not supported"},
	{"0 0 * * 8", "", "day of week: end of range (8)"},
	{"0 0 * * 5-7/0", "", "day of week:"},
	{"0 0 * * 7-", "", "day of week:"},
	{"*/0 * * * *", "", "minute: step of range should be a positive number"},
	{"*/90 * * * *", "", "step is 90, must be at most 60; use @every"},
	{"*-5 * * * *", "", "wildcard must stand alone"},
	{"0 0 1 * ,", "", "empty item"},
	{"\x1b[2J * * * *", "", "printable"},
	{"\xff * * * *", "", "printable"},
	{"@reboot", "", "unknown descriptor"},
	{"@every", "", "needs a duration"},
	{"@every 1y", "", "needs a duration"},
	{"@every 1 2d", "", "needs a duration"},
	{"@every 999999d", "", "needs a duration"},
	{"@every -1d", "", "must be at least 1s"},
	{"@every 1 30m", "", "needs a duration"},
	{"@every 999ms", "", "999ms, must be at least 1s"},
	{"@every -5m", "", "must be at least 1s"},
	{"@every 1s1ns", "", "whole number of milliseconds"},
	{strings.Repeat("1,", 600) + "1 * * * *", "", "1209 bytes, must be at most 1024"},
	{"@daily", "Local", "differs between machines"},
	{"@daily", " LOCAL ", "differs between machines"},
	{"@daily", "localtime", "differs between machines"},
	{"@daily", "right/UTC", "differs between machines"},
	{"@daily", "Mars/Olympus", `"Mars/Olympus" is unknown`},
	{"@daily", "America", "is unknown"},
	{"@daily", "Europe//Paris", "is unknown"},
	{"@every 1h", "+02:00", "is unknown"},
	{"@daily", strings.Repeat("a", 129), "129 bytes, must be at most 128"},
}

func TestParseNormalises(t *testing.T) {
	t.Parallel()
	for _, c := range accepted {
		if spec := mustParse(t, c.expr, c.zone); spec.String() != c.wantExpr || spec.Zone() != c.wantZone {
			t.Errorf("%q in %q became %q in %q, want %q in %q", c.expr, c.zone, spec, spec.Zone(), c.wantExpr, c.wantZone)
		}
	}
}

func TestParseNamesTheCause(t *testing.T) {
	t.Parallel()
	for _, c := range refused {
		if _, err := Parse(c.expr, c.zone); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q in %q: error %v, want %q", c.expr, c.zone, err, c.want)
		}
	}
}

func TestSundayIsZeroOrSeven(t *testing.T) {
	t.Parallel()
	for field, same := range map[string]string{
		"7": "0", "07": "0", "7-7": "0", "7/2": "0", "3,7": "0,3", "7-2": "0,1,2", "*/7": "0",
		"5-7": "0,5,6", "fri-sun": "0,5,6", "sat-7": "0,6", "0-7": "0-6", "1-7": "0-6",
		"1-7/2": "0,1,3,5", "2-7/2": "2,4,6", "sun-sun": "0", "6-0": "0,6", "1-0": "0-6", "5-0/2": "0,5", "4-0/2": "4,6",
	} {
		if mustParse(t, "0 0 * * "+field, "").calendar != mustParse(t, "0 0 * * "+same, "").calendar {
			t.Errorf("day of week %q is not the same as %q", field, same)
		}
	}
}

func TestWarningSaysWhereClassicCronDiffers(t *testing.T) {
	t.Parallel()
	for expr, instead := range map[string]string{
		"0 0 1-7 * */7": "0 0 1-7 * 0-6/7", "0 0 */2 * mon": "0 0 1-31/2 * mon", "0 0 */2 * */2": "0 0 1-31/2 * 0-6/2",
		"0 0 1,* * mon": "0 0 * * mon", "0 0 13 * fri,*": "0 0 13 * *",
		"0 0 1-7 * sun": "", "0 0 */2 * *": "", "0 0 ? * */2": "", "0 0 */1 * mon": "", "0 0 1,* * 0-6": "",
		"*/5 */2 * */3 *": "", "@weekly": "", "@every 1d": "",
	} {
		spec := mustParse(t, expr, "")
		warning := spec.Warning()
		if instead == "" {
			if warning != "" {
				t.Errorf("%q has the warning %q", expr, warning)
			}
			continue
		}
		if !strings.Contains(warning, `write "`+instead+`"`) {
			t.Errorf("%q has the warning %q, want it to suggest %q", expr, warning, instead)
		}
		if other := mustParse(t, instead, ""); other.calendar != spec.calendar || other.Warning() != "" {
			t.Errorf("%q is no plain way to write %q", instead, expr)
		}
	}
	monday := time.Date(2026, time.June, 1, 0, 0, 0, 0, time.UTC)
	if next := mustParse(t, "0 0 1-7 * */7", "").Next(monday); !next.Equal(monday.AddDate(0, 0, 1)) {
		t.Errorf("the next tick is %v; one matching day field must stay enough", next)
	}
}

func TestMissingZoneDatabaseIsNamed(t *testing.T) {
	t.Parallel()
	none := func(string) (*time.Location, error) { return nil, errors.New("unknown time zone") }
	if _, err := loadZone("Asia/Tokyo", none); err == nil || !strings.Contains(err.Error(), `import _ "time/tzdata"`) {
		t.Errorf("error %v doesn't mention time/tzdata", err)
	}
	if location, err := loadZone("", none); err != nil || location != time.UTC {
		t.Errorf("the default zone is %v, %v; want UTC", location, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, c := range accepted {
		f.Add(c.expr, c.zone)
	}
	for _, c := range refused {
		f.Add(c.expr, c.zone)
	}
	start := time.Date(2026, time.March, 8, 6, 59, 30, 0, time.UTC)
	f.Fuzz(func(t *testing.T, expr, zone string) {
		spec, err := Parse(expr, zone)
		if err != nil {
			if text := err.Error(); !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
				t.Fatalf("the error is not plain text: %q", text)
			}
			return
		}
		again := mustParse(t, spec.String(), spec.Zone())
		if again.String() != spec.String() || again.Zone() != spec.Zone() {
			t.Fatalf("%q in %q was stored and came back as %q in %q", spec, spec.Zone(), again, again.Zone())
		}
		next := spec.Next(start)
		if !next.After(start) || !next.Equal(again.Next(start)) {
			t.Fatalf("%q: next tick %v, and %v once stored", spec, next, again.Next(start))
		}
		if ticks, _ := spec.Due(start.Add(time.Nanosecond), next, 2); len(ticks) != 1 || !ticks[0].Equal(next) {
			t.Fatalf("%q: %v due, want only %v", spec, ticks, next)
		}
	})
}
