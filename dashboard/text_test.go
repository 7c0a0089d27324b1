package dashboard

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"
)

func TestWording(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range [][2]string{
		{brief("\n panic: \x1b \r\ngoroutine 1"), "panic: [U+001B]…"},
		{brief(strings.Repeat("é", 121)), strings.Repeat("é", 120) + "…"},
		{prettyJSON([]byte(`{"n":9007199254740993}`)), "{\n  \"n\": 9007199254740993\n}"},
		{relative(now, now.Add(-90*time.Second)), "1m 30s ago"},
		{relative(now, now.Add(5*time.Second)), "in 5s"},
		{relative(now, now), "just now"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestShownJSONKeepsItsValueAndHidesNothing(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	alphabet := []rune("a\"\\<é😀 \n\x1b\x7f\u0085\u200b\u200d\u202e\u2066\u2028\ufeff\U000e0041")
	for range 500 {
		runes := make([]rune, random.IntN(12))
		for i := range runes {
			runes[i] = alphabet[random.IntN(len(alphabet))]
		}
		raw, err := json.Marshal(string(runes))
		if err != nil {
			t.Fatal(err)
		}
		shown, back := prettyJSON(raw), ""
		if err := json.Unmarshal([]byte(shown), &back); err != nil || back != string(runes) {
			t.Fatalf("%+q is shown as %+q, which reads back as %+q, %v", string(runes), shown, back, err)
		}
		if strings.ContainsFunc(shown+line(string(runes)), func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }) {
			t.Fatalf("%+q is shown with a control character", string(runes))
		}
	}
}

func TestShownJSONIsBounded(t *testing.T) {
	t.Parallel()
	long := prettyJSON([]byte(`"` + strings.Repeat("é", 500_000) + `"`))
	if len(long) > maxShownJSON+100 || !utf8.ValidString(long) || !strings.HasSuffix(long, "1,000,002 bytes") {
		t.Errorf("a long value is shown in %d bytes, ending in %q", len(long), long[len(long)-60:])
	}
	deep := strings.Repeat("[", 5000) + strings.Repeat("]", 5000)
	if shown := prettyJSON([]byte(deep)); shown != deep {
		t.Errorf("a deep value of %d bytes is shown in %d", len(deep), len(shown))
	}
}

func TestChartsFitTheirFrameAndDropNothing(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(3, 4))
	now := time.Date(2026, 3, 1, 12, 0, 30, 0, time.UTC)
	for range 300 {
		var s series
		var want, drawn int64
		for range random.IntN(80) {
			age, n := random.IntN(70)-5, random.Int64N(1<<random.IntN(40))
			s.add(now, now.Truncate(time.Minute).Add(-time.Duration(age)*time.Minute), n)
			if age >= 0 && age < chartMinutes {
				want += n
			}
		}
		c := s.chart(now, "completed", 0)
		for _, b := range c.Bars {
			drawn += b.Count
			if b.Y < 0 || b.Height < 1 || b.Y+b.Height != chartHeight || b.Partial != (b.Minute == "12:00") {
				t.Fatalf("bar %+v under a top of %d", b, c.Top)
			}
		}
		if drawn != want || c.Total != want || c.Top < c.Peak || c.Half*2 != c.Top {
			t.Fatalf("drew %d of %d; total %d, peak %d, axis %d and %d", drawn, want, c.Total, c.Peak, c.Half, c.Top)
		}
	}
}
