package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

func seed(f *testing.F, texts ...string) {
	for _, text := range texts {
		f.Add(text)
	}
}

func FuzzDuration(f *testing.F) {
	seed(f, "90s", " 2H 30m ", "7d", "1d12h", "36500d", "36500d876000h", "-1s", "1d-1s", "d", "1.5d", "")
	f.Fuzz(func(t *testing.T, text string) {
		var d, again duration
		if d.Set(text) != nil {
			return
		}
		if err := again.Set(time.Duration(d).String()); d < 0 || err != nil || again != d {
			t.Fatalf("%q is %s, which reads back as %s, %v", text, &d, &again, err)
		}
	})
}

func FuzzInstant(f *testing.F) {
	seed(f, "2030-01-31T09:00:00Z", " 2030-01-31 09:00 utc", "2030-01-31t09:00:00.5+0130", "2030-01-31T09:00-08", "2030-01-31", "")
	f.Fuzz(func(t *testing.T, text string) {
		var at, again instant
		if at.Set(text) != nil {
			return
		}
		if err := again.Set(time.Time(at).Format(time.RFC3339Nano)); err != nil || !time.Time(again).Equal(time.Time(at)) {
			t.Fatalf("%q is %s, which reads back as %s, %v", text, &at, &again, err)
		}
	})
}

func FuzzJobIDs(f *testing.F) {
	seed(f, "1", "#2, 3,3\r\n+4", "0", "-1", "9223372036854775808", ",", "")
	f.Fuzz(func(t *testing.T, text string) {
		ids, err := parseIDs([]string{text})
		if err != nil {
			return
		}
		if distinct := slices.Compact(slices.Sorted(slices.Values(ids))); len(ids) == 0 || len(distinct) != len(ids) || distinct[0] < 1 {
			t.Fatalf("%q gave %v", text, ids)
		}
		if again, err := parseIDs([]string{strings.Trim(fmt.Sprint(ids), "[]")}); err != nil || !slices.Equal(again, ids) {
			t.Fatalf("%v reads back as %v, %v", ids, again, err)
		}
	})
}

// jsonLines returns the lines of a file, or nil if any is not JSON.
func jsonLines(file []byte) (all []string) {
	text, err := readText(bytes.NewReader(file), maxInputBytes)
	if err != nil {
		return nil
	}
	for _, line := range lines(text) {
		if checkJSON(line) != nil {
			return nil
		}
		all = append(all, string(line))
	}
	return all
}

func FuzzJSONLines(f *testing.F) {
	seed(f, "{}\n\n[1]\n", "\ufeff\"é😀\"\r\n\ufeff2", "1\r2\r", "\xff\xfe1\x00", "\x001", "{\n}", "\"\xff\"", "")
	f.Fuzz(func(t *testing.T, file string) {
		want := jsonLines([]byte(file))
		for _, line := range want {
			if !utf8.ValidString(line) || !json.Valid([]byte(line)) {
				t.Fatalf("accepted the line %q", line)
			}
		}
		// As a Windows editor would save them.
		saved, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(strings.Join(want, "\r\n\r\n") + "\r\n")
		if got := jsonLines([]byte(saved)); err != nil || !slices.Equal(got, want) {
			t.Fatalf("%q, saved as UTF-16, reads as %q, %v", want, got, err)
		}
	})
}

func FuzzJobLine(f *testing.F) {
	seed(f, `{"kind": " a ", "args": [1], "priority": "3.0", "delay": "1d", "metadata": {"m": "x"}, "unique_key": 7, "max_attempts": 2}`,
		`{"kind": "a", "run_at": "2030-01-31 09:00Z", "unique_key": "\ud800", "debounce": true}`, `{"kind": "a", "unique_key": null, "unique_for": "1h"}`,
		`{"kind": "a", "priority": "NaN"}`, `{"knd": 1}`, `[]`)
	f.Fuzz(func(t *testing.T, text string) {
		flags := request{Metadata: map[string]string{"m": "flag"}, MaxAttempts: new(whole(5)), UniqueKey: new(key("flag"))}
		p := newPlan(nil)
		err := planLine(t.Context(), p, flags, trimmed([]byte(text)))
		if (err == nil) != (p.jobs == 1) {
			t.Fatalf("%d jobs were planned, with the error %v", p.jobs, err)
		}
		if len(flags.Metadata) != 1 || flags.Metadata["m"] != "flag" || *flags.MaxAttempts != 5 || *flags.UniqueKey != "flag" {
			t.Fatalf("the line changed the flags to %+v", flags)
		}
	})
}

func FuzzDatabaseURL(f *testing.F) {
	seed(f, "", "@", "/", "?", "#", "%", " ", ":", "?a=", "'")
	// These settings make pgx open a file.
	namesFile := regexp.MustCompile(`ssl|file|service`)
	f.Fuzz(func(t *testing.T, middle string) {
		if namesFile.MatchString(middle) {
			return
		}
		const first, last = "hunter", "secret"
		cfg, err := parseTarget("postgres://app:" + first + middle + last + "@127.0.0.1:1/jobs")
		shown := fmt.Sprint(err)
		if err == nil {
			// A failure to connect prints these.
			shown = fmt.Sprint(cfg.ConnConfig.Host, cfg.ConnConfig.User, cfg.ConnConfig.Database)
		}
		if shown = withoutPasswords(shown); strings.Contains(shown, first) || strings.Contains(shown, last) {
			t.Fatalf("part of the password is in %q", shown)
		}
	})
}
