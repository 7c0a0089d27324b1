package input_test

import (
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/input"
)

func FuzzText(f *testing.F) {
	for _, seed := range []string{"mail", " mail", "a\x00b", "\xff", "\u0085", "", strings.Repeat("é", input.MaxMessage/2) + "x"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		storable := input.Text("", s) == nil
		if input.Label("", s) == nil && input.Key("", s) != nil || input.Key("", s) == nil && !storable {
			t.Fatalf("%q passes a check but not a looser one", s)
		}
		message := input.Message(s)
		if err := input.Text("the message", message); err != nil || len(message) > input.MaxMessage {
			t.Fatalf("%q became a message of %d bytes: %v", s, len(message), err)
		}
		if storable && len(s) <= input.MaxMessage && message != s {
			t.Fatalf("%q was changed to %q", s, message)
		}
	})
}
