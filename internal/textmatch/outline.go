package textmatch

import (
	"slices"
	"strings"
	"unicode"
)

// statusWords come before a number that names a cause, and not a customer or an invoice.
var statusWords = []string{"status", "http", "code", "error", "returned", "got", "answered", "responded", "sqlstate"}

// Outline returns an error without what differs from job to job: ids, numbers, addresses and a panic's stack.
// Of a long error it keeps the first and the last words, since the middle may have been cut at any place.
func Outline(message string) string {
	const head, tail = 16, 24
	message, _, _ = strings.Cut(message, "\n\ngoroutine ")
	words := strings.FieldsFunc(message, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`:/=,;?&"'()[]{}<>`, r) })
	var kept []string
	for i, w := range words {
		isStatus := i > 0 && (len(w) == 3 && isDigits(w) || words[i-1] == "SQLSTATE") && slices.Contains(statusWords, strings.ToLower(words[i-1]))
		if varies(w) && !isStatus {
			w = "#"
		}
		if w != "#" || len(kept) == 0 || kept[len(kept)-1] != "#" {
			kept = append(kept, w)
		}
	}
	if len(kept) > head+tail {
		kept = slices.Delete(kept, head, len(kept)-tail)
	}
	return strings.Join(kept, " ")
}

// varies reports whether a word looks like a number, an email address or an id such as cus_NffrFeU.
func varies(word string) bool {
	_, suffix, _ := strings.Cut(word, "_")
	return strings.ContainsAny(word, "0123456789@") || suffix != strings.ToLower(suffix) && suffix != strings.ToUpper(suffix)
}
