package dashboard

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/display"
)

// maxShownJSON is how many bytes of one JSON value a page shows.
const maxShownJSON = 64 << 10

// These are the templates' functions too.
var (
	line   = display.Web.Line
	lines  = display.Web.Lines
	number = display.Web.Number
	plural = display.Web.Count
	span   = display.Web.Span
	stamp  = display.Web.Time
)

// stray reports whether r is the kind of blank that comes along with a paste.
func stray(r rune) bool { return unicode.IsSpace(r) || unicode.Is(unicode.Cf, r) }

// brief is the start of the first line of s, without the spaces around it.
func brief(s string) string {
	first, rest, more := strings.Cut(strings.TrimSpace(s), "\n")
	if more {
		first = strings.TrimSpace(first) + "\n" + rest
	}
	return line(display.Web.Brief(first))
}

// cause is an error on one line, with its end kept.
func cause(s string) string { return line(display.Web.Error(s)) }

// fields is a result on one line, starting with how the call went.
func fields(result []byte) string { return brief(display.Fields(result)) }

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
	return display.Web.JSON(string(shown)) + note
}

// amount is plural for a count that may be an estimate.
func amount(c admin.Count, one, many string) string {
	if c.Estimated {
		return "An estimated " + plural(c.N, one, many)
	}
	return plural(c.N, one, many)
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
