package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// test names a test, or with a slash a subtest, and the directory of its package.
type test struct{ dir, name string }

func (t test) String() string { return t.name }

func (t test) pattern() string { return "^" + strings.ReplaceAll(t.name, "/", "$/^") + "$" }

func goTest(ctx context.Context, root string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, "go", append([]string{"test", "-count=1", "-vet=off", "-v", "-timeout=10m"}, args...)...)
	cmd.Dir, cmd.Env = root, append(os.Environ(), "RAPID_SHRINKTIME=1ms") // any failure will do
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// passWithGuards runs the tests on the sources as they are. A test that fails anyway proves nothing.
func passWithGuards(ctx context.Context, root string, guards []guard) error {
	dirs, patterns := map[string]bool{}, map[string]bool{}
	for _, g := range guards {
		dirs["./"+g.test.dir], patterns[g.test.pattern()] = true, true
	}
	run := "-run=" + strings.Join(slices.Sorted(maps.Keys(patterns)), "|")
	out, err := goTest(ctx, root, append([]string{run}, slices.Sorted(maps.Keys(dirs))...)...)
	for _, g := range guards {
		if !strings.Contains(out, "--- PASS: "+g.test.name+" ") {
			err = errors.Join(err, fmt.Errorf("%s did not pass", g.test))
		}
	}
	if err != nil {
		return fmt.Errorf("with every guard in place: %w\n%s", err, out)
	}
	return nil
}

// try returns nil if the guard's test fails without it.
func (g guard) try(ctx context.Context, root string) error {
	dir, err := os.MkdirTemp("", "fencepost-guards-")
	if err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(dir) }()
	overlay, err := g.writeOverlay(root, dir)
	if err != nil {
		return err
	}
	out, _ := goTest(ctx, root, "-overlay="+overlay, "-run="+g.test.pattern(), "./"+g.test.dir)
	return verdict(g.test, out)
}

var (
	errUnnoticed = errors.New("the test passes without the guard")
	errBroken    = errors.New("the removal broke the build or the SQL, which proves nothing")
)

func verdict(t test, out string) error {
	switch {
	case strings.Contains(out, "--- PASS: "+t.name+" "):
		return errUnnoticed
	// Class 42 is faulty SQL.
	case !strings.Contains(out, "--- FAIL: "+t.name+" "), strings.Contains(out, "SQLSTATE 42"):
		return fmt.Errorf("%w:\n%s", errBroken, out)
	}
	return nil
}

// writeOverlay puts the changed files into dir, and returns the path of their index.
func (g guard) writeOverlay(root, dir string) (string, error) {
	files, err := g.removed(os.DirFS(root))
	if err != nil {
		return "", err
	}
	overlay := struct{ Replace map[string]string }{map[string]string{}}
	for name, text := range files {
		changed := filepath.Join(dir, strings.ReplaceAll(name, "/", "_"))
		overlay.Replace[filepath.Join(root, name)] = changed
		err = errors.Join(err, os.WriteFile(changed, []byte(text), 0o600))
	}
	index, jsonErr := json.Marshal(overlay)
	path := filepath.Join(dir, "overlay.json")
	return path, errors.Join(err, jsonErr, os.WriteFile(path, index, 0o600))
}
