package fleet

import "syscall"

// endWithParent has the kernel kill a worker, even a stopped one, when this
// process dies. Its own process group keeps Ctrl-C for the parent to handle.
func endWithParent() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
