package devdb

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"
	"sync/atomic"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

func startEmbedded(ctx context.Context, opts Options) (*Server, error) {
	return startProvided(ctx, opts, embedded.DownloadProvider{})
}

// startProvided uses embedded-postgres only to fetch, verify and cache the programs. They then run
// as installed ones do, which spares a second download (its supervisor) and allows a crash.
func startProvided(ctx context.Context, opts Options, provider embedded.BinaryProvider) (*Server, error) {
	if errNoCluster != nil {
		return nil, errNoCluster
	}
	inst, err := provider.Acquire(ctx, embedded.BinaryRequest{Version: embedded.V18, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH})
	if err != nil {
		return nil, fmt.Errorf("fetch PostgreSQL %s: %w", embedded.V18, err)
	}
	bin := binaries{dir: filepath.Join(inst.Dir, "bin"), origin: "downloaded by embedded-postgres", relocatable: true}
	bin.cached = &cacheLock{unlock: inst.Release}
	defer bin.cached.hold()()
	return startCluster(ctx, opts, bin)
}

// cacheLock keeps downloaded programs from being pruned while a server or its standbys run them.
type cacheLock struct {
	unlock  func() error
	holders atomic.Int32
}

// hold keeps the lock until release is called. A nil lock, as installed programs have, needs none.
func (l *cacheLock) hold() (release func()) {
	if l == nil || l.unlock == nil {
		return func() {}
	}
	l.holders.Add(1)
	return func() {
		if l.holders.Add(-1) == 0 {
			_ = l.unlock() // it ends with the process anyway
		}
	}
}
