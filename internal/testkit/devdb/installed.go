package devdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const oldestMajor = 14

// usualPlaces are where packagers put the server's programs, often off PATH.
var usualPlaces = []string{
	"/usr/lib/postgresql/*/bin",         // Debian, Ubuntu
	"/usr/pgsql-*/bin",                  // RPM
	"/usr/libexec/postgresql*",          // Alpine
	"/opt/homebrew/opt/postgresql*/bin", // Homebrew on Apple silicon
	"/usr/local/opt/postgresql*/bin",    // Homebrew on Intel
	"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",
	"/Applications/Postgres.app/Contents/Versions/*/bin",
	"/usr/local/pgsql/bin", // built from source
}

func startInstalled(ctx context.Context, opts Options) (*Server, error) {
	bin, err := findBinDir(ctx)
	if err != nil {
		return nil, err
	}
	return startCluster(ctx, opts, binaries{dir: bin, origin: "installed in " + bin})
}

// findBinDir prefers FENCEPOST_PG_BIN, then PATH, then pg_config, then the newest in usualPlaces.
func findBinDir(ctx context.Context) (string, error) {
	if dir := env(envBin); dir != "" {
		if _, err := majorVersion(ctx, dir); err != nil {
			return "", fmt.Errorf("%s is %q: %w", envBin, dir, err)
		}
		return filepath.Abs(dir)
	}
	for _, dir := range configuredDirs(ctx) {
		if _, err := majorVersion(ctx, dir); err == nil {
			return dir, nil
		}
	}
	return newestIn(ctx, usualPlaces)
}

func configuredDirs(ctx context.Context) []string {
	var dirs []string
	if path, err := exec.LookPath("initdb"); err == nil {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			dirs = append(dirs, filepath.Dir(target))
		}
		dirs = append(dirs, filepath.Dir(path))
	}
	if out, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output(); err == nil {
		dirs = append(dirs, strings.TrimSpace(string(out)))
	}
	return dirs
}

func newestIn(ctx context.Context, patterns []string) (string, error) {
	majors := map[string]int{}
	var found []string
	for _, pattern := range patterns {
		dirs, _ := filepath.Glob(pattern) // fails only on a malformed pattern
		for _, dir := range dirs {
			if major, err := majorVersion(ctx, dir); err == nil {
				majors[dir] = major
				found = append(found, dir)
			}
		}
	}
	if len(found) == 0 {
		return "", fmt.Errorf("no initdb and postgres of version %d or later on PATH or in the usual places", oldestMajor)
	}
	return slices.MaxFunc(found, func(a, b string) int { return cmp.Compare(majors[a], majors[b]) }), nil
}

var versionLine = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)

// majorVersion fails unless dir holds a server that is recent enough. A client-only package has none.
func majorVersion(ctx context.Context, dir string) (int, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return 0, err
	}
	if _, err := exec.LookPath(filepath.Join(dir, "initdb")); err != nil {
		return 0, err
	}
	out, err := exec.CommandContext(ctx, filepath.Join(dir, "postgres"), "--version").Output()
	if err != nil {
		return 0, fmt.Errorf("postgres --version: %w", err)
	}
	match := versionLine.FindSubmatch(out)
	if match == nil {
		return 0, errors.New("postgres --version printed no version")
	}
	major, err := strconv.Atoi(string(match[1]))
	if err != nil || major < oldestMajor {
		return 0, fmt.Errorf("version %s is installed; %d or later is needed", match[1], oldestMajor)
	}
	return major, nil
}

// binaries is a set of server programs.
type binaries struct {
	dir    string
	origin string // for Server.Source
	// relocatable means that dir's parent holds this installation alone and works from any path.
	relocatable bool
	cached      *cacheLock // nil unless they were downloaded
}
