// Package input checks users' text and JSON before any SQL runs, so that a bad
// value is a plain error and never aborts the caller's transaction.
package input

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// Limits in bytes. The schema and fencepost.enqueue repeat them.
const (
	MaxLabel   = 128
	MaxKey     = 512
	MaxMessage = 4096
	MaxJSON    = 1 << 20
)

// Label checks a name that people choose and type, such as a kind or a queue.
func Label(what, s string) error {
	control := strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r == 0x7f })
	if s == "" || len(s) > MaxLabel || control || strings.Trim(s, " ") != s || !utf8.ValidString(s) {
		return fmt.Errorf("%s %.140q must be 1 to %d bytes of UTF-8, without control characters or surrounding spaces",
			what, s, MaxLabel)
	}
	return nil
}

// Key checks a key or a scope. These are compared byte for byte and never
// tidied, since two keys must not become one.
func Key(what, s string) error {
	switch {
	case s == "":
		return fmt.Errorf("%s is empty; it must be 1 to %d bytes", what, MaxKey)
	case len(s) > MaxKey:
		return fmt.Errorf("%s %.40q... is %d bytes; the limit is %d", what, s, len(s), MaxKey)
	}
	return Text(what, s)
}

// Text checks that PostgreSQL can store s as it is.
func Text(what, s string) error {
	switch {
	case strings.ContainsRune(s, 0):
		return fmt.Errorf("%s %.40q holds a NUL byte, which PostgreSQL cannot store", what, s)
	case !utf8.ValidString(s):
		return fmt.Errorf("%s %.40q is not valid UTF-8", what, s)
	}
	return nil
}

// Message makes any text storable: NUL and invalid UTF-8 are replaced, and it
// is cut to MaxMessage bytes on a rune boundary.
func Message(s string) string {
	const ellipsis = "…"
	var b strings.Builder
	fits := 0
	for _, r := range s {
		if r == 0 {
			r = utf8.RuneError
		}
		b.WriteRune(r)
		if b.Len() <= MaxMessage-len(ellipsis) {
			fits = b.Len()
		} else if b.Len() > MaxMessage {
			return b.String()[:fits] + ellipsis
		}
	}
	return b.String()
}

// ErrorMessage is Message for an error, whose Error method may itself panic.
// It cuts a long one in the middle, since Go puts the cause at the end.
func ErrorMessage(err error) string {
	const gap, tail = " … ", MaxMessage / 4
	s := strings.ReplaceAll(strings.ToValidUTF8(fmt.Sprint(err), string(utf8.RuneError)), "\x00", string(utf8.RuneError))
	if len(s) <= MaxMessage {
		return s
	}
	return strings.ToValidUTF8(s[:MaxMessage-tail-len(gap)], "") + gap + strings.ToValidUTF8(s[len(s)-tail:], "")
}
