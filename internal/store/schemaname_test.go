package store_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/store"
)

func FuzzSchemaName(f *testing.F) {
	for _, seed := range []string{"billing", " Billing\n", "order", "fencepost", "pg_temp", `a"b`, "a'b", "\u212a", strings.Repeat("s", 41), ""} {
		f.Add(seed)
	}
	plain := regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)
	f.Fuzz(func(t *testing.T, typed string) {
		s := store.SchemaNamed(typed)
		if s.Err() == nil && (!plain.MatchString(s.Name()) || s.Name() != strings.ToLower(strings.TrimSpace(typed))) {
			t.Fatalf("%q names the schema %q, which goes into SQL as it is", typed, s.Name())
		}
	})
}
