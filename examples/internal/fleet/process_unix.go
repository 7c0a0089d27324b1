//go:build unix

package fleet

import "syscall"

// Freeze stops the process where it is.
func (m Member) Freeze() error { return m.process.Signal(syscall.SIGSTOP) }

// Wake lets a frozen process go on.
func (m Member) Wake() error { return m.process.Signal(syscall.SIGCONT) }
