//go:build unix

package devdb

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
)

// watchdogScript waits for the end of its input, which comes when the owner closes it or dies. It
// then tells its process group to quit (an immediate shutdown, to PostgreSQL), waits until the last
// holder of descriptor 3 has exited, and deletes the directory.
const watchdogScript = `trap '' HUP INT QUIT TERM
read -r _
kill -s QUIT 0
kill -s CONT 0
read -r _ <&3
rm -rf "$1"`

// sandbox is a temporary directory and a process group, neither of which outlives this process.
type sandbox struct {
	dir      string
	account  *syscall.Credential // nil unless we are root, which PostgreSQL refuses to run as
	watchdog *exec.Cmd
	lifeline io.Closer // the watchdog's input
	presence *os.File  // inherited by every process in the sandbox
}

func newSandbox() (*sandbox, error) {
	b := &sandbox{account: unprivilegedAccount()}
	parent, err := filepath.Abs(os.TempDir())
	if err != nil {
		return nil, err
	}
	if b.account != nil && !openToAll(parent) {
		parent = "/tmp"
	}
	b.dir = filepath.Join(parent, "fencepost-pg-"+rand.Text()[:12])
	// The watchdog comes first, so that the directory never exists unwatched.
	if err := b.startWatchdog(); err != nil {
		return nil, fmt.Errorf("start the watchdog: %w", err)
	}
	if err = os.Mkdir(b.dir, 0o700); err != nil {
		b.remove()
		return nil, err
	}
	return b, nil
}

func (b *sandbox) startWatchdog() error {
	r, w, err := os.Pipe()
	if err != nil {
		return err
	}
	defer func() { _ = r.Close() }()
	b.presence = w
	b.watchdog = exec.Command("/bin/sh", "-c", watchdogScript, "fencepost-watchdog", b.dir)
	b.watchdog.Env = append(os.Environ(), "PATH=/usr/bin:/bin:"+os.Getenv("PATH"))
	b.watchdog.ExtraFiles = []*os.File{r}
	detach(b.watchdog)
	if b.lifeline, err = b.watchdog.StdinPipe(); err == nil {
		err = b.watchdog.Start()
	}
	if err != nil {
		return errors.Join(err, w.Close())
	}
	return nil
}

// detach gives cmd a process group of its own. Ctrl-C then reaches only the program, which can
// still use its database while it shuts down.
func detach(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

// command prepares a program to run in the sandbox.
func (b *sandbox) command(path string, args ...string) *exec.Cmd {
	cmd := exec.Command(path, args...)
	cmd.Dir = b.dir
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "PG") })
	cmd.Env = append(cmd.Env, "LC_ALL=C")
	cmd.ExtraFiles = []*os.File{b.presence}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: b.watchdog.Process.Pid, Credential: b.account}
	return cmd
}

// handOver gives paths to the account that the programs run as.
func (b *sandbox) handOver(paths ...string) error {
	if b.account == nil {
		return nil
	}
	for _, path := range paths {
		if err := os.Chown(path, int(b.account.Uid), int(b.account.Gid)); err != nil {
			return err
		}
	}
	return nil
}

// remove returns once the processes and the directory are gone.
func (b *sandbox) remove() {
	_ = b.lifeline.Close()
	_ = b.presence.Close()
	_ = b.watchdog.Wait()
}

func unprivilegedAccount() *syscall.Credential {
	if os.Geteuid() != 0 {
		return nil
	}
	for _, name := range []string{"postgres", "nobody"} {
		u, err := user.Lookup(name)
		if err != nil {
			continue
		}
		uid, uidErr := strconv.ParseUint(u.Uid, 10, 32)
		gid, gidErr := strconv.ParseUint(u.Gid, 10, 32)
		if uidErr == nil && gidErr == nil && uid != 0 {
			return &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
		}
	}
	const nobody = 65534
	return &syscall.Credential{Uid: nobody, Gid: nobody}
}

// openToAll reports whether every user may enter dir, an absolute path.
func openToAll(dir string) bool {
	for {
		info, err := os.Stat(dir)
		if err != nil || info.Mode().Perm()&0o001 == 0 {
			return false
		}
		if filepath.Dir(dir) == dir {
			return true
		}
		dir = filepath.Dir(dir)
	}
}
