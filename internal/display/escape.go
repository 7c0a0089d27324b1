// Package display words stored text, counts and times for people. The CLI uses
// the style [Terminal], and the dashboard the style [Web].
package display

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// A Style holds what differs between a terminal and a web page.
type Style struct {
	// hidden reports whether r, after the rune before, must be spelled out.
	hidden func(before, r rune) bool
	// spell writes a hidden rune, and spellByte a byte that is not UTF-8.
	spell     func(rune) string
	spellByte func(byte) string
	// jsonSpace is the white space that JSON keeps as it is.
	jsonSpace string
	// A line of more than briefLimit runes is cut to briefKept.
	briefLimit, briefKept int
	thousands             string
	timeLayout            string
	span                  func(time.Duration) string
}

// Terminal writes what other programs can read back: Go escapes such as \x1b,
// plain digits and RFC 3339.
var Terminal = Style{
	hidden: func(_, r rune) bool { return isControl(r) && !isJoiner(r) },
	spell: func(r rune) string {
		return strings.Trim(strconv.QuoteRuneToASCII(r), "'")
	},
	spellByte:  func(b byte) string { return fmt.Sprintf(`\x%02x`, b) },
	jsonSpace:  "\n\t\r",
	briefLimit: 60, briefKept: 59,
	timeLayout: time.RFC3339,
	span:       roundedSpan,
}

// Web also spells out whatever draws nothing, as in [U+200B], so that one key
// cannot pass for another. Markup is html/template's to escape.
var Web = Style{
	hidden: func(before, r rune) bool {
		if isJoiner(r) {
			return before < utf8.RuneSelf
		}
		return isControl(r) || unicode.Is(unicode.Other_Default_Ignorable_Code_Point, r)
	},
	spell:      func(r rune) string { return fmt.Sprintf("[%U]", r) },
	spellByte:  replacement,
	jsonSpace:  "\n\t",
	briefLimit: 120, briefKept: 120,
	thousands:  ",",
	timeLayout: "2006-01-02 15:04:05 UTC",
	span:       twoUnitSpan,
}

// isControl reports whether r could drive a terminal, or hide or reorder text.
func isControl(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp) }

// isJoiner reports whether r is one of the two joiners that Persian and emoji are spelled with.
func isJoiner(r rune) bool { return r == '\u200c' || r == '\u200d' }

func replacement(byte) string { return string(utf8.RuneError) }

// Line returns s as one line in which every character is visible.
func (st Style) Line(s string) string { return st.reveal(s, "") }

// Lines is Line for text that keeps its line ends and tabs.
func (st Style) Lines(s string) string { return st.reveal(strings.ReplaceAll(s, "\r\n", "\n"), "\n\t") }

// JSON escapes what encoding/json leaves as it is, such as DEL, the C1 controls
// and bidi overrides. The JSON means the same afterwards.
func (st Style) JSON(data string) string {
	st.spellByte = replacement
	st.spell = func(r rune) (escape string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escape += fmt.Sprintf(`\u%04x`, unit)
		}
		return escape
	}
	return st.reveal(data, st.jsonSpace)
}

func (st Style) reveal(s, spared string) string {
	var b strings.Builder
	var before rune
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		switch {
		case r == utf8.RuneError && size == 1:
			b.WriteString(st.spellByte(s[0]))
		case st.hidden(before, r) && !strings.ContainsRune(spared, r):
			b.WriteString(st.spell(r))
		default:
			b.WriteRune(r)
		}
		before, s = r, s[size:]
	}
	return b.String()
}

// Brief cuts s down to a table's cell: the start of its first line. It escapes nothing.
func (st Style) Brief(s string) string {
	line, _, more := strings.Cut(s, "\n")
	if runes := []rune(line); len(runes) > st.briefLimit {
		line, more = string(runes[:st.briefKept]), true
	}
	if more {
		line += "…"
	}
	return line
}
