//go:build unix

package main

import "syscall"

func (m member) freeze() error { return m.process.Signal(syscall.SIGSTOP) }

func (m member) wake() error { return m.process.Signal(syscall.SIGCONT) }
