package main

import (
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"
	"unicode/utf8"
)

// nasty is what must never reach a terminal: ESC, BEL, CR, backspace, DEL, CSI, and marks that reorder or hide text.
const nasty = "\x1b\a\r\b\x7f\u009b\u202e\u2066\u200f\u061c\u200b\u2028\U000e0041"

func TestAnyTextComesOutHarmless(t *testing.T) {
	t.Parallel()
	pieces := append(strings.Split(nasty+"a é東🙂\\\"\n\t\x00", ""), "\x9b", "\xff", "\xe2\x80")
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		var text string
		for range random.IntN(12) {
			text += pieces[random.IntN(len(pieces))]
		}
		encoded, err := json.Marshal(text)
		must(t, err)
		escaped := safeJSON(string(encoded))
		for _, out := range []string{safe(text), strings.ReplaceAll(safeLines(text, " "), "\n ", ""), escaped} {
			if strings.ContainsAny(out, nasty+"\n\t\x00") || !utf8.ValidString(out) {
				t.Fatalf("%q came out as %q", text, out)
			}
		}
		var back string
		if must(t, json.Unmarshal([]byte(escaped), &back)); utf8.ValidString(text) && back != text {
			t.Fatalf("%q came back from JSON as %q", text, back)
		}
	}
}

func TestOrdinaryTextIsLeftAlone(t *testing.T) {
	t.Parallel()
	const text = "Zoë 東京 שלום می\u200cخواهم 👩\u200d💻 C:\\dir \"q\" \uFFFD"
	if got := safe(text); got != text {
		t.Errorf("got %q", got)
	}
	if got := safe("a\x1b[2J\u202e\xff"); got != `a\x1b[2J\u202e\xff` {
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
