// Package baseline compares the names that users depend on with a recorded list.
//
// A baseline file has one name on each line, under a "# release N" heading for
// each release and a last heading, "# unreleased". To record a release, rename
// the last heading and add a new one below its lines.
package baseline

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

const unreleasedHeading = "# unreleased\n"

var update = flag.Bool("update", false, "rewrite the unreleased part of each baseline")

// Check fails the test unless the file lists exactly the current lines. With
// -update it rewrites the unreleased part, and fails only for a released line that is gone.
func Check(t testing.TB, path string, current []string) {
	t.Helper()
	if err := check(path, current, *update); err != nil {
		t.Error(err)
	}
}

func check(path string, current []string, rewrite bool) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	head, tail, found := strings.Cut(strings.ReplaceAll(string(data), "\r\n", "\n"), unreleasedHeading)
	if !found {
		return fmt.Errorf("%s has no heading %q", path, unreleasedHeading)
	}
	released, unreleased := entries(head), entries(tail)
	added := without(current, released)
	gone := complaint("released, and now gone or changed:", without(released, current))
	if rewrite {
		text := head + unreleasedHeading
		for _, line := range added {
			text += line + "\n"
		}
		return errors.Join(gone, os.WriteFile(path, []byte(text), 0o644))
	}
	hint := fmt.Sprintf("; run this test with -update to correct %s:", path)
	return errors.Join(gone,
		complaint("new, and not listed"+hint, without(added, unreleased)),
		complaint("listed as unreleased, but gone"+hint, without(unreleased, current)))
}

func entries(text string) (lines []string) {
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); line != "" && !strings.HasPrefix(line, "#") {
			lines = append(lines, line)
		}
	}
	return lines
}

// without returns the distinct lines that are not among others, in order.
func without(lines, others []string) []string {
	sorted := slices.Compact(slices.Sorted(slices.Values(lines)))
	return slices.DeleteFunc(sorted, func(line string) bool { return slices.Contains(others, line) })
}

func complaint(heading string, lines []string) error {
	if len(lines) == 0 {
		return nil
	}
	return errors.New(heading + "\n" + strings.Join(lines, "\n"))
}
