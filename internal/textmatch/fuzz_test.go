package textmatch_test

import (
	"encoding/json"
	"fmt"
	"regexp"
	"testing"

	"github.com/fencepost-go/fencepost/internal/textmatch"
)

// FuzzQuery checks that the pattern, by which the database narrows a search, leaves out no match.
func FuzzQuery(f *testing.F) {
	f.Add("invoice 42", "invoice_id", "42")
	f.Add("#42", "ref", "invoice-42")
	f.Add("Ann@example.com", "to", "<ann@example.com>")
	f.Add("É", "name", "é")
	f.Add("b", "note", "a\nb")
	f.Fuzz(func(t *testing.T, typed, field, value string) {
		q := textmatch.Parse(typed)
		if !q.Empty() && (!q.Is(typed) || !q.In(typed)) {
			t.Fatalf("%q does not match itself", typed)
		}
		data, err := json.Marshal(map[string]string{field: value})
		if err != nil {
			t.Fatal(err)
		}
		if found := q.InJSON("args", "kind", string(data)); found != nil && !regexp.MustCompile("(?i)"+q.Pattern()).Match(data) {
			t.Fatalf("%q matches %s, which the pattern %s leaves out", typed, data, q.Pattern())
		}
	})
}

func FuzzOutline(f *testing.F) {
	f.Add(`charge cus_NffrFeU: Post "https://pay.example/v1": status 503`, uint32(7))
	f.Add("panic: oops\n\ngoroutine 1 [running]:", uint32(0))
	f.Fuzz(func(t *testing.T, message string, id uint32) {
		with := func(id uint32) string { return textmatch.Outline(fmt.Sprintf("invoice %d: %s", id, message)) }
		if a, b := with(id), with(42); a != b {
			t.Fatalf("errors that differ only in an id have the outlines %q and %q", a, b)
		}
	})
}
