//go:build unix

package devdb

import (
	"context"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

// startWithPrograms starts a private server, and skips the test if that can only be had from Docker.
func startWithPrograms(t *testing.T) *Server {
	t.Helper()
	s := startPrivate(t, Options{Fast: true})
	if strings.Contains(s.Source, "in Docker") {
		t.Skipf("standbys need the server's programs, and this is %s", s.Source)
	}
	return s
}

func TestStandbyOfADownloadedServerKeepsItsProgramsCached(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	var released atomic.Int32
	dir := filepath.Dir(startWithPrograms(t).BinDir)
	primary, err := startProvided(ctx, Options{Fast: true}, embedded.ProviderFunc(func(context.Context, embedded.BinaryRequest) (*embedded.Installation, error) {
		return &embedded.Installation{Dir: dir, Release: func() error { released.Add(1); return nil }}, nil
	}))
	must(t, err)
	t.Cleanup(primary.Stop)
	ask(t, primary.URL, "CREATE TABLE kept AS SELECT 7")
	standby, err := primary.StartStandby(ctx)
	must(t, err)
	t.Cleanup(standby.Stop)
	primary.Stop()
	if released.Load() != 0 {
		t.Error("the programs were released while the standby ran")
	}
	must(t, standby.Promote(ctx))
	if got := ask(t, standby.URL, "TABLE kept"); got != "7" {
		t.Errorf("the standby has %q, want 7", got)
	}
	standby.Stop()
	if n := released.Load(); n != 1 {
		t.Errorf("the programs were released %d times, want once", n)
	}
}

func TestContainerHasNoStandby(t *testing.T) {
	t.Parallel()
	_, err := (&Server{process: new(container)}).StartStandby(t.Context())
	wantError(t, err, "a standby needs")
}

func TestStandbyKeepsSynchronousCommitsAndLosesThoseAfterDisconnect(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	first := startWithPrograms(t)
	ask(t, first.URL, "CREATE TABLE rows (n int)")

	second, err := first.StartStandby(ctx)
	must(t, err)
	t.Cleanup(second.Stop)
	must(t, second.Synchronize(ctx))
	ask(t, first.URL, "INSERT INTO rows VALUES (1)")
	must(t, first.Crash(ctx))
	must(t, second.Promote(ctx))

	third, err := second.StartStandby(ctx)
	must(t, err)
	t.Cleanup(third.Stop)
	ask(t, second.URL, "INSERT INTO rows VALUES (2)")
	must(t, third.CatchUp(ctx))
	must(t, third.Disconnect(ctx))
	ask(t, second.URL, "INSERT INTO rows VALUES (3)")
	must(t, third.Promote(ctx))

	if got := ask(t, third.URL, "INSERT INTO rows VALUES (4); SELECT array_agg(n ORDER BY n) FROM rows"); got != "{1,2,4}" {
		t.Errorf("the last primary has the rows %s, want {1,2,4}", got)
	}
}
