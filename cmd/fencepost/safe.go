package main

import (
	"strings"
	"unicode"

	"github.com/fencepost-go/fencepost/internal/display"
)

// safe returns s as one line that a terminal only displays.
func safe(s string) string { return display.Terminal.Line(s) }

// safeLines is safe for text of several lines. Those after the first are
// indented, so that none can pass for a line of the program's own.
func safeLines(s, indent string) string {
	lines := strings.Split(strings.TrimRight(s, "\r\n"), "\n")
	for i, line := range lines {
		lines[i] = safe(strings.ReplaceAll(strings.TrimSuffix(line, "\r"), "\t", "    "))
	}
	return strings.Join(lines, "\n"+indent)
}

func safeJSON(data string) string { return display.Terminal.JSON(data) }

// shellWord quotes s for a POSIX shell, for commands that are printed to be pasted.
func shellWord(s string) string {
	if s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.,:/@+", r)
	}) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}
