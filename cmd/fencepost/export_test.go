package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/store"
)

// Given Fencepost's table, goose would run the application's migrations a second time.
func TestNoAdvicePointsGooseAtTheApplicationsMigrations(t *testing.T) {
	t.Parallel()
	if strings.Contains(store.MigrateHint, "-dir") {
		t.Errorf("the hint guesses a directory: %s", store.MigrateHint)
	}
	c := cli{t: t}
	for _, name := range []string{"00001_users.sql", "20260101120000_backfill.go"} {
		dir := t.TempDir()
		must(t, os.WriteFile(filepath.Join(dir, name), nil, 0o600))
		c.fails(exitFailure, name, "migrate", "export", dir)
		if entries, err := os.ReadDir(dir); err != nil || len(entries) != 1 {
			t.Errorf("a refused export left %v, %v", entries, err)
		}
	}
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "embed.go"), nil, 0o600))
	c.ok("migrate", "export", dir)
}
