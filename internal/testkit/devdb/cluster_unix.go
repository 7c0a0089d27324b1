//go:build unix

package devdb

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// errNoCluster says why this system cannot run the server's programs.
var errNoCluster error

const lockFile = "data/postmaster.pid"

// cluster is a server run from its programs, in a sandbox.
type cluster struct {
	box      *sandbox
	bin      string
	cached   *cacheLock
	release  func() // lets go of cached
	settings map[string]string
	password string
	fast     bool
	port     int
	version  string

	current *os.Process // initdb or pg_basebackup, then the latest postmaster
	exited  chan struct{}
}

func startCluster(ctx context.Context, opts Options, bin binaries) (*Server, error) {
	return startClusterWith(ctx, opts, bin, rand.Text())
}

func startClusterWith(ctx context.Context, opts Options, bin binaries, password string) (*Server, error) {
	box, err := newSandbox()
	if err != nil {
		return nil, err
	}
	c := &cluster{box: box, bin: bin.dir, cached: bin.cached, release: bin.cached.hold(), settings: opts.settings(), password: password, fast: opts.Fast}
	if err := c.create(ctx, bin.relocatable); err != nil {
		c.remove()
		return nil, err
	}
	return c.server(bin.origin), nil
}

func (c *cluster) server(origin string) *Server {
	return &Server{
		URL:     loopbackURL(c.port, c.password),
		Source:  fmt.Sprintf("version %s, %s (temporary server on port %d)", c.version, origin, c.port),
		BinDir:  c.bin,
		process: c,
		owner:   newOwner(),
	}
}

func (c *cluster) create(ctx context.Context, relocatable bool) error {
	if relocatable && c.box.account != nil && !openToAll(c.bin) {
		if err := c.copyPrograms(); err != nil {
			return fmt.Errorf("copy the programs out of root's cache: %w", err)
		}
	}
	if err := c.initdb(ctx); err != nil {
		return err
	}
	return c.firstUp(ctx)
}

func (c *cluster) firstUp(ctx context.Context) (err error) {
	// Another process can take the port between our choosing it and the server binding it.
	for range 5 {
		if c.port, err = freePort(); err != nil {
			return err
		}
		if err = c.up(ctx); err == nil || !strings.Contains(err.Error(), "could not bind") {
			break
		}
	}
	return err
}

func (c *cluster) copyPrograms() error {
	home := c.path("programs")
	if err := os.CopyFS(home, os.DirFS(filepath.Dir(c.bin))); err != nil {
		return err
	}
	c.bin = filepath.Join(home, "bin")
	return filepath.WalkDir(home, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.Type() == fs.ModeSymlink {
			return err
		}
		return c.box.handOver(path)
	})
}

func (c *cluster) path(name string) string { return filepath.Join(c.box.dir, name) }

func (c *cluster) initdb(ctx context.Context) (err error) {
	method, stored := "scram-sha-256", c.password
	if c.fast {
		// The server checks the password itself, since lib/pq refuses a SCRAM exchange with so few iterations.
		method = "password"
		if stored, err = quickVerifier(c.password); err != nil {
			return err
		}
	}
	if err := os.WriteFile(c.path("password"), []byte(stored+"\n"), 0o600); err != nil {
		return err
	}
	if err := c.box.handOver(c.path("password"), c.box.dir); err != nil {
		return err
	}
	cmd := c.box.command(filepath.Join(c.bin, "initdb"), "--pgdata", c.path("data"), "--username=postgres",
		"--auth", method, "--pwfile", c.path("password"), "--encoding=UTF8", "--locale=C", "--no-sync")
	return c.run(ctx, cmd)
}

// run starts cmd and waits for it to succeed.
func (c *cluster) run(ctx context.Context, cmd *exec.Cmd) error {
	if err := c.spawn(cmd); err != nil {
		return err
	}
	if err := c.awaitExit(ctx); err != nil {
		return err
	}
	if !cmd.ProcessState.Success() {
		return fmt.Errorf("%s: %s: %s", filepath.Base(cmd.Path), cmd.ProcessState, c.logTail())
	}
	return nil
}

// spawn starts cmd with a new log. c.exited is closed when it and all its children have ended.
func (c *cluster) spawn(cmd *exec.Cmd) error {
	log, err := os.Create(c.path("log"))
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	cmd.Stdout, cmd.Stderr = log, log
	// Children inherit the pipe, so it ends with the last of them.
	family, member, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = member.Close() }()
	cmd.ExtraFiles = append(cmd.ExtraFiles, member)
	if err := cmd.Start(); err != nil {
		_ = family.Close()
		if c.box.account != nil && errors.Is(err, fs.ErrPermission) {
			return fmt.Errorf("%w (PostgreSQL refuses to run as root, so user %d must be able to run it)", err, c.box.account.Uid)
		}
		return err
	}
	exited := make(chan struct{})
	c.current, c.exited = cmd.Process, exited
	go func() {
		defer close(exited)
		_ = cmd.Wait() // the outcome is in cmd.ProcessState and the log
		_, _ = io.Copy(io.Discard, family)
		_ = family.Close()
	}()
	return nil
}

func (c *cluster) up(ctx context.Context) (err error) {
	if !c.running() {
		// With mmap, what a killed server leaves of its dynamic shared memory is in the sandbox.
		args := append([]string{"-D", c.path("data"), "-c", "dynamic_shared_memory_type=mmap"}, settingArgs(c.settings)...)
		// These come last so that no setting overrides them.
		args = append(args, "-h", "127.0.0.1", "-p", strconv.Itoa(c.port), "-k", "")
		if err := c.spawn(c.box.command(filepath.Join(c.bin, "postgres"), args...)); err != nil {
			return err
		}
	}
	// The port may be someone else's until our server says that it has it.
	bound := func() bool {
		pidFile, _ := os.ReadFile(c.path(lockFile))
		return bytes.Contains(pidFile, []byte("\n127.0.0.1\n"))
	}
	if c.version, err = awaitReady(ctx, loopbackURL(c.port, c.password), bound, c.exited); err != nil {
		return fmt.Errorf("%w: %s", err, c.logTail())
	}
	return nil
}

func (c *cluster) running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return c.current != nil
	}
}

func (c *cluster) down(ctx context.Context, crash bool) error {
	if !c.running() {
		return nil
	}
	if crash {
		return c.kill(ctx)
	}
	const fastShutdown = syscall.SIGINT
	if err := c.current.Signal(fastShutdown); err != nil && !errors.Is(err, os.ErrProcessDone) {
		return err
	}
	return c.awaitExit(ctx)
}

func (c *cluster) awaitExit(ctx context.Context) error {
	select {
	case <-c.exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *cluster) remove() {
	c.box.remove()
	if c.exited != nil {
		<-c.exited
	}
	c.release()
}

func (c *cluster) logTail() string {
	log, err := os.ReadFile(c.path("log"))
	if err != nil {
		return err.Error()
	}
	return tail(log)
}
