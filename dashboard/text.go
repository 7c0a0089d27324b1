package dashboard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/fencepost-go/fencepost/admin"
)

// maxShownJSON is how many bytes of one JSON value a page shows.
const maxShownJSON = 64 << 10

// hidden reports whether r draws nothing, or changes how its neighbours are
// drawn. Joiners after non-ASCII text are spared: emoji and many scripts need them.
func hidden(before, r rune) bool {
	if r == '\u200c' || r == '\u200d' {
		return before < utf8.RuneSelf
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp, unicode.Other_Default_Ignorable_Code_Point)
}

// stray reports whether r is the kind of blank that comes along with a paste.
func stray(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

func reveal(s, spared string, spell func(rune) string) string {
	var b strings.Builder
	var before rune
	for _, r := range s {
		if hidden(before, r) && !strings.ContainsRune(spared, r) {
			b.WriteString(spell(r))
		} else {
			b.WriteRune(r)
		}
		before = r
	}
	return b.String()
}

func codePoint(r rune) string { return fmt.Sprintf("[%U]", r) }

// line spells out control and direction characters, so that one key cannot
// pass for another. Markup is html/template's to escape.
func line(s string) string { return reveal(s, "", codePoint) }

// lines is line for text that may span several.
func lines(s string) string { return reveal(strings.ReplaceAll(s, "\r\n", "\n"), "\n\t", codePoint) }

// brief is the start of the first line of s.
func brief(s string) string {
	first, rest, _ := strings.Cut(strings.TrimSpace(s), "\n")
	runes := []rune(strings.TrimSpace(first))
	if len(runes) > 120 || rest != "" {
		return line(string(runes[:min(len(runes), 120)])) + "…"
	}
	return line(string(runes))
}

// prettyJSON indents without decoding, so that numbers keep every digit.
func prettyJSON(raw []byte) string {
	var indented bytes.Buffer
	shown, note := raw, ""
	// Indentation grows with the square of the depth, so deep values stay flat.
	shallow := bytes.Count(raw, []byte("["))+bytes.Count(raw, []byte("{")) <= 1000
	if len(raw) > maxShownJSON {
		shown = bytes.ToValidUTF8(raw[:maxShownJSON], nil)
		note = fmt.Sprintf("\n… cut here; the whole value is %s bytes", number(int64(len(raw))))
	} else if shallow && json.Indent(&indented, raw, "", "  ") == nil && indented.Len() <= 2*maxShownJSON {
		shown = indented.Bytes()
	}
	return reveal(string(shown), "\n\t", func(r rune) string {
		if high, low := utf16.EncodeRune(r); high != unicode.ReplacementChar {
			return fmt.Sprintf(`\u%04x\u%04x`, high, low)
		}
		return fmt.Sprintf(`\u%04x`, r)
	}) + note
}

// number groups the digits of a count.
func number(n int64) string {
	s := strconv.FormatInt(n, 10)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}

func plural(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return number(n) + " " + many
}

// amount is plural for a count that may be an estimate.
func amount(c admin.Count, one, many string) string {
	if c.Estimated {
		return "An estimated " + plural(c.N, one, many)
	}
	return plural(c.N, one, many)
}

// span words a duration in its two largest units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	two := func(large, small time.Duration, largeName, smallName string) string {
		if rest := d % large / small; rest > 0 {
			return fmt.Sprintf("%d%s %d%s", d/large, largeName, rest, smallName)
		}
		return fmt.Sprintf("%d%s", d/large, largeName)
	}
	switch {
	case d < time.Second:
		return fmt.Sprintf("%dms", max(d, 0).Milliseconds())
	case d < time.Minute:
		return fmt.Sprintf("%ds", d/time.Second)
	case d < time.Hour:
		return two(time.Minute, time.Second, "m", "s")
	case d < day:
		return two(time.Hour, time.Minute, "h", "m")
	}
	return two(day, time.Hour, "d", "h")
}

func relative(now, t time.Time) string {
	switch {
	case now.Sub(t) >= time.Second:
		return span(now.Sub(t)) + " ago"
	case t.Sub(now) >= time.Second:
		return "in " + span(t.Sub(now))
	}
	return "just now"
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05 UTC") }
