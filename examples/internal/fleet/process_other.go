//go:build !unix

package fleet

import (
	"errors"
	"syscall"
)

var errNoSignals = errors.New("freezing a worker needs SIGSTOP; on Windows, run this example under WSL")

func endWithParent() *syscall.SysProcAttr { return nil }

// Freeze stops the process where it is.
func (Member) Freeze() error { return errNoSignals }

// Wake lets a frozen process go on.
func (Member) Wake() error { return errNoSignals }
