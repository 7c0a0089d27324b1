//go:build !unix

package main

import (
	"errors"
	"syscall"
)

var errNoSignals = errors.New("freezing a worker needs SIGSTOP; on Windows, run this example under WSL")

func endWithParent() *syscall.SysProcAttr { return nil }

func (member) freeze() error { return errNoSignals }

func (member) wake() error { return errNoSignals }
