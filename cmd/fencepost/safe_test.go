package main

import (
	"strings"
	"testing"
)

// nasty is what must never reach a terminal: ESC, BEL, CR, backspace, DEL, CSI, and marks that reorder or hide text.
const nasty = "\x1b\a\r\b\x7f\u009b\u202e\u2066\u200f\u061c\u200b\u2028\U000e0041"

func TestLaterLinesAreIndentedAndHarmless(t *testing.T) {
	t.Parallel()
	if got := safeLines("a\r\n\tb\n", "> "); got != "a\n>     b" {
		t.Errorf("got %q", got)
	}
	if got := safeLines(nasty+"\n"+nasty, " "); strings.ContainsAny(got, nasty) {
		t.Errorf("got %q", got)
	}
}

func TestColumnsLineUpWithWideCharacters(t *testing.T) {
	t.Parallel()
	var p page
	p.table("A,B", [][]string{{"東京", "1"}, {"e\u0301", ""}})
	if got, want := p.text.String(), "A     B\n東京  1\ne\u0301     -\n"; got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}
