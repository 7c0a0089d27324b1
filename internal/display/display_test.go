package display

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func TestEachStylesWording(t *testing.T) {
	t.Parallel()
	const ordinary = "Zoë 東京 שלום می\u200cخواهم 👩\u200d💻 C:\\dir \"q\" \uFFFD"
	noon := time.Date(2026, 3, 1, 13, 0, 0, 5, time.FixedZone("", 3600))
	for _, c := range []struct {
		write         func(Style) string
		terminal, web string
	}{
		{func(st Style) string { return st.Line(ordinary) }, ordinary, ordinary},
		{func(st Style) string { return st.Line("a\x1b\u202e\xff\n") }, `a\x1b\u202e\xff\n`, "a[U+001B][U+202E]\uFFFD[U+000A]"},
		{func(st Style) string { return st.Line("a\u200db") }, "a\u200db", "a[U+200D]b"},
		{func(st Style) string { return st.Lines("a\r\n\tb\rc") }, "a\n\tb\\rc", "a\n\tb[U+000D]c"},
		{func(st Style) string { return st.JSON("\"\U000e0041\"\n") }, "\"\\udb40\\udc41\"\n", "\"\\udb40\\udc41\"\n"},
		{func(st Style) string { return st.Brief("boom\nstack") }, "boom…", "boom…"},
		{func(st Style) string { return st.Brief(strings.Repeat("é", 121)) }, strings.Repeat("é", 59) + "…", strings.Repeat("é", 120) + "…"},
		{func(st Style) string { return st.Number(9007199254740993) }, "9007199254740993", "9,007,199,254,740,993"},
		{func(st Style) string { return st.Number(-100) }, "-100", "-100"},
		{func(st Style) string { return st.Count(1, "job", "jobs") }, "1 job", "1 job"},
		{func(st Style) string { return st.Count(1200, "job", "jobs") }, "1200 jobs", "1,200 jobs"},
		{func(st Style) string { return st.Time(noon) }, "2026-03-01T12:00:00Z", "2026-03-01 12:00:00 UTC"},
		{func(st Style) string { return st.Span(0) }, "", "0ms"},
		{func(st Style) string { return st.Span(time.Microsecond) }, "1ms", "0ms"},
		{func(st Style) string { return st.Span(90 * time.Second) }, "1m30s", "1m 30s"},
		{func(st Style) string { return st.Span(time.Hour) }, "1h0m", "1h"},
		{func(st Style) string { return st.Span(26*time.Hour + time.Minute) }, "26h1m", "1d 2h"},
		{func(st Style) string { return st.Span(50 * time.Hour) }, "2d2h", "2d 2h"},
	} {
		if terminal, web := c.write(Terminal), c.write(Web); terminal != c.terminal || web != c.web {
			t.Errorf("got %q and %q, want %q and %q", terminal, web, c.terminal, c.web)
		}
	}
}

func TestAnyTextComesOutHarmless(t *testing.T) {
	t.Parallel()
	// ESC, BEL, CR, backspace, DEL, CSI, and marks that reorder or hide text.
	const harmful = "\x1b\a\r\b\x7f\u009b\u202e\u2066\u200f\u061c\u200b\u2028\U000e0041\n\t\x00"
	pieces := append(strings.Split(harmful+"a é東🙂\\\"", ""), "\x9b", "\xff", "\xe2\x80")
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var text string
		for range random.IntN(12) {
			text += pieces[random.IntN(len(pieces))]
		}
		encoded, err := json.Marshal(text)
		if err != nil {
			t.Fatal(err)
		}
		for _, st := range []Style{Terminal, Web} {
			escaped, back := st.JSON(string(encoded)), ""
			if out := st.Line(text) + escaped; strings.ContainsAny(out, harmful) || !utf8.ValidString(out) {
				t.Fatalf("%q came out as %q", text, out)
			}
			if err := json.Unmarshal([]byte(escaped), &back); err != nil || utf8.ValidString(text) && back != text {
				t.Fatalf("%q came back from JSON as %q, %v", text, back, err)
			}
		}
	}
}
