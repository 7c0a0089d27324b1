//go:build unix

package main

import (
	"fmt"
	"io"
	"os/exec"
	"syscall"
)

// group is a process group that is killed when this process ends, however it ends. A stopped
// member could not notice that by itself, so a watchdog does, from the end of its input.
type group struct {
	watchdog *exec.Cmd
	lifeline io.Closer
}

func newGroup() (*group, error) {
	// The system hangs up on an orphaned group that has a stopped member.
	watchdog := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r _; kill -s KILL 0`)
	watchdog.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := watchdog.StdinPipe()
	if err == nil {
		err = watchdog.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the workers' watchdog: %w", err)
	}
	return &group{watchdog, lifeline}, nil
}

func (g *group) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: g.watchdog.Process.Pid}
	return cmd.Start()
}

func (g *group) kill() {
	_ = g.lifeline.Close()
	_ = g.watchdog.Wait() // it kills itself too
}
