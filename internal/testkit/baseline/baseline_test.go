package baseline

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestOnlyTheUnreleasedPartMayChange(t *testing.T) {
	const released = "# release 1\nb\n\n# release 2\na\n\n# unreleased\n"
	for _, c := range []struct {
		name, current string
		update        bool
		complaint     string
		unreleased    string
	}{
		{"unchanged", "a b c c", false, "<nil>", "c\n"},
		{"a new line", "a b c d", false, "new, and not listed", "c\n"},
		{"an unreleased line is gone", "a b", false, "unreleased, but gone", "c\n"},
		{"a line of the first release is gone", "a c", false, "gone or changed:\nb", "c\n"},
		{"an update", "e a b d", true, "<nil>", "d\ne\n"},
		{"an update keeps what was released", "b c", true, "gone or changed:\na", "c\n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "names.txt")
			if err := os.WriteFile(path, []byte(released+"c\n"), 0o600); err != nil {
				t.Fatal(err)
			}
			if err := check(path, strings.Fields(c.current), c.update); !strings.Contains(fmt.Sprint(err), c.complaint) {
				t.Errorf("got %v, want %q", err, c.complaint)
			}
			if got, err := os.ReadFile(path); err != nil || string(got) != released+c.unreleased {
				t.Errorf("the file is now %q, %v", got, err)
			}
		})
	}
}
