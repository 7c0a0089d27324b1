//go:build unix

package devdb

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// kill sends SIGKILL to the postmaster and to each of its children, which have process groups of
// their own, and waits until all are gone.
func (c *cluster) kill(ctx context.Context) error {
	// A stopped postmaster starts no child and reaps none, so the list stays true.
	if err := c.current.Signal(syscall.SIGSTOP); err != nil {
		return err
	}
	children, err := childrenOf(ctx, c.current.Pid)
	for _, pid := range children {
		_ = syscall.Kill(pid, syscall.SIGKILL) // some systems refuse if it has exited
	}
	if err := errors.Join(err, c.current.Kill(), c.awaitExit(ctx)); err != nil {
		return err
	}
	return c.clearLock(ctx)
}

func childrenOf(ctx context.Context, parent int) (pids []int, err error) {
	out, err := exec.CommandContext(ctx, "pgrep", "-P", strconv.Itoa(parent)).Output()
	if err != nil {
		return nil, fmt.Errorf("list the server's processes with pgrep: %w", err)
	}
	for field := range strings.FieldsSeq(string(out)) {
		pid, err := strconv.Atoi(field)
		if err != nil {
			return nil, fmt.Errorf("read the output of pgrep: %w", err)
		}
		pids = append(pids, pid)
	}
	return pids, nil
}

// clearLock removes a killed server's lock file, whose process id may come round again, and the
// System V segment that the file names, which would outlive the sandbox.
func (c *cluster) clearLock(ctx context.Context) error {
	lock, err := os.ReadFile(c.path(lockFile))
	if err != nil {
		return err
	}
	const segmentLine = 6 // holds a key and an id
	if lines := strings.Split(string(lock), "\n"); len(lines) > segmentLine {
		if segment := strings.Fields(lines[segmentLine]); len(segment) == 2 {
			_ = exec.CommandContext(ctx, "ipcrm", "-m", segment[1]).Run() // a failure leaks a few bytes
		}
	}
	return os.Remove(c.path(lockFile))
}
