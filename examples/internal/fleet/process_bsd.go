//go:build unix && !linux

package fleet

import "syscall"

// endWithParent gives a worker its own process group. A stopped worker cannot
// notice that its standard input has closed, but when the parent's death orphans
// its group, the kernel sends it SIGHUP and SIGCONT.
func endWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true}
}
