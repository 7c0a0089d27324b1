package idempotency

import (
	"strconv"
	"strings"
	"testing"
)

func FuzzKey(f *testing.F) {
	for _, seed := range []string{"abc", ` "abc"	`, `"a\"b\\c"`, `"a\nb"`, `"`, `""`, `" "`, `a"b`, "é", "a\x00", strings.Repeat("k", maxKey+1)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		key, err := parseKey([]string{header})
		if err != nil {
			return
		}
		if strings.TrimSpace(key) == "" || len(key) > maxKey || strings.ContainsFunc(key, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Fatalf("accepted %q as %q", header, key)
		}
		// For printable ASCII, Go's quoting is that of RFC 8941.
		if again, err := parseKey([]string{header, strconv.Quote(key)}); err != nil || again != key {
			t.Fatalf("%q is the key %q, whose quoted form reads as %q, %v", header, key, again, err)
		}
	})
}
