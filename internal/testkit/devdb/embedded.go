package devdb

import (
	"context"
	"fmt"
	"path/filepath"
	"runtime"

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
	release := func() {
		if inst.Release != nil {
			_ = inst.Release() // only a lock against pruning the cache
		}
	}
	bin := binaries{dir: filepath.Join(inst.Dir, "bin"), origin: "downloaded by embedded-postgres", relocatable: true}
	s, err := startCluster(ctx, opts, bin)
	if err != nil {
		release()
		return nil, err
	}
	s.process = cachedProcess{s.process, release}
	return s, nil
}

// cachedProcess holds its programs in the download cache until it is removed.
type cachedProcess struct {
	process
	release func()
}

func (p cachedProcess) remove() {
	p.process.remove()
	p.release()
}
