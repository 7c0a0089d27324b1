// Package devdb gives examples and tests a PostgreSQL server with no set-up.
//
// It takes the first source that works: DATABASE_URL, installed server binaries, Docker, or a
// download of the binaries. FENCEPOST_DB_SOURCE (url, local, docker or embedded) forces one.
// FENCEPOST_PG_BIN names the directory of the binaries, and selects them unless a source is forced.
//
// A server that this package starts listens on loopback, asks for a random password, and ends with
// the calling process, however that ends.
package devdb

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
)

const (
	envURL    = "DATABASE_URL"
	envSource = "FENCEPOST_DB_SOURCE"
	envBin    = "FENCEPOST_PG_BIN"
)

const advice = `Do one of these:
  - install the PostgreSQL server (apt install postgresql, dnf install postgresql-server, brew install postgresql)
  - set FENCEPOST_PG_BIN to the directory that holds initdb and postgres
  - start Docker
  - set DATABASE_URL to a server where you may create databases`

// ErrShared is returned for an attempt to stop or restart the server at DATABASE_URL.
var ErrShared = errors.New("devdb: the server at DATABASE_URL is not ours to restart; set Options.Private")

// Options says what kind of server is wanted. The zero value is any server, at default durability.
type Options struct {
	// Fast turns fsync off and makes connecting cheap. It has no effect on the server at DATABASE_URL.
	Fast bool
	// Private ignores DATABASE_URL, so that the caller may crash or restart the server.
	Private bool
	// Settings are server parameters, such as "wal_level". Giving any implies Private.
	Settings map[string]string
}

func (o Options) settings() map[string]string {
	s := map[string]string{"max_connections": "500", "timezone": "UTC"}
	if o.Fast {
		s["fsync"] = "off"
		s["full_page_writes"] = "off"
	}
	maps.Copy(s, o.Settings)
	return s
}

// Server is a running PostgreSQL server. Its methods are safe for concurrent use.
type Server struct {
	// URL connects to the maintenance database. It may hold a password.
	URL string
	// Source says where the server came from. It holds no password.
	Source string
	// BinDir is the directory of the server's programs, or empty if that is unknown.
	BinDir string

	process process   // nil for DATABASE_URL
	owner   string    // prefix of the names of this Server's databases
	beacon  *pgx.Conn // tells other processes that the owner is alive; DATABASE_URL only
	serial  atomic.Int64

	mu      sync.Mutex // orders Stop, Shutdown, Crash and Resume
	stopped bool
}

// process controls a server that this package started.
type process interface {
	up(ctx context.Context) error
	down(ctx context.Context, crash bool) error
	remove()
}

type source struct {
	name  string
	start func(context.Context, Options) (*Server, error)
}

// Start returns a server that accepts connections. ctx bounds only the start; call Stop when done.
func Start(ctx context.Context, opts Options) (*Server, error) {
	candidates, err := chooseSources(opts)
	if err != nil {
		return nil, err
	}
	return startFirst(ctx, opts, candidates)
}

func startFirst(ctx context.Context, opts Options, candidates []source) (*Server, error) {
	var failures []error
	for _, src := range candidates {
		s, err := src.start(ctx, opts)
		if err == nil {
			return s, nil
		}
		if ctx.Err() != nil {
			return nil, fmt.Errorf("devdb: start PostgreSQL: %w", context.Cause(ctx))
		}
		failures = append(failures, fmt.Errorf("  %s: %w", src.name, err))
	}
	return nil, fmt.Errorf("devdb: no PostgreSQL server:\n%w\n%s", errors.Join(failures...), advice)
}

// chooseSources lists the sources to try. One that the user named is never passed over for another.
func chooseSources(opts Options) ([]source, error) {
	shared := source{"url", startShared}
	own := []source{{"local", startInstalled}, {"docker", startDocker}, {"embedded", startEmbedded}}
	private := opts.Private || len(opts.Settings) > 0

	forced := strings.ToLower(env(envSource))
	for _, src := range own {
		if src.name == forced {
			return []source{src}, nil
		}
	}
	switch {
	case forced != "" && forced != shared.name:
		return nil, fmt.Errorf("devdb: %s is %q; it must be url, local, docker or embedded", envSource, env(envSource))
	case forced == shared.name && !private:
		return []source{shared}, nil
	case env(envBin) != "":
		return own[:1], nil
	case env(envURL) != "" && !private:
		return []source{shared}, nil
	}
	return own, nil
}

func env(name string) string { return strings.TrimSpace(os.Getenv(name)) }

// Open starts a server at default durability, prints its source to out, and returns the URL of a
// new, empty database. stop drops the database and stops the server.
func Open(ctx context.Context, out io.Writer) (url string, stop func(), err error) {
	s, err := Start(ctx, Options{})
	if err != nil {
		return "", nil, err
	}
	if url, _, err = s.CreateDatabase(ctx, ""); err == nil {
		_, err = fmt.Fprintf(out, "PostgreSQL: %s\n", s.Source)
	}
	if err != nil {
		s.Stop()
		return "", nil, err
	}
	return url, s.Stop, nil
}

// Stop ends the server and deletes its files. At DATABASE_URL it only drops what is left of the
// databases that CreateDatabase made. Later calls do nothing.
func (s *Server) Stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped {
		return
	}
	s.stopped = true
	if s.process == nil {
		s.leaveShared()
		return
	}
	s.process.remove()
}

// Shutdown stops the server cleanly, ending its sessions, and keeps its data for Resume.
func (s *Server) Shutdown(ctx context.Context) error {
	return s.control(func(p process) error { return p.down(ctx, false) })
}

// Crash ends all the server's processes with SIGKILL, or in Docker with SIGQUIT, so that Resume has
// to recover from the WAL.
func (s *Server) Crash(ctx context.Context) error {
	return s.control(func(p process) error { return p.down(ctx, true) })
}

// Resume starts the server on the same port after Shutdown or Crash, and waits until it accepts
// connections. It does nothing to a running server.
func (s *Server) Resume(ctx context.Context) error {
	return s.control(func(p process) error { return p.up(ctx) })
}

// Restart is Shutdown, then Resume.
func (s *Server) Restart(ctx context.Context) error {
	if err := s.Shutdown(ctx); err != nil {
		return err
	}
	return s.Resume(ctx)
}

func (s *Server) control(do func(process) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.process == nil:
		return ErrShared
	case s.stopped:
		return errors.New("devdb: the server was stopped for good")
	}
	if err := do(s.process); err != nil {
		return fmt.Errorf("devdb: %w", err)
	}
	return nil
}
