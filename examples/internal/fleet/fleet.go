// Package fleet runs copies of an example as worker processes, which the example
// can kill or freeze. None of them outlives its parent.
package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"time"
)

// childEnv holds a worker's settings, and turns a program into that worker.
const childEnv = "FENCEPOST_EXAMPLE_WORKER"

// WorkIfChild returns at once in the parent. In a worker process it calls work
// with the settings that Start was given, and does not return.
func WorkIfChild[C any](work func(context.Context, C) error) {
	env, ok := os.LookupEnv(childEnv)
	if !ok {
		return
	}
	go func() {
		// The parent holds the other end, so this returns however the parent ends.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	var settings C
	if err := json.Unmarshal([]byte(env), &settings); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", childEnv, err)
	} else {
		fmt.Fprintln(os.Stderr, work(context.Background(), settings))
	}
	os.Exit(1)
}

// Fleet is a set of numbered worker processes, whose settings are a C.
type Fleet[C any] struct {
	// OnLine, if set, gets every line of a worker's standard output.
	OnLine func(worker int, line []byte)
	// OnExit gets every exit that neither Kill nor the end of the context caused.
	OnExit func(error)

	mu      sync.Mutex
	members map[int]Member
	running sync.WaitGroup
}

// Member is one worker process.
type Member struct {
	process *os.Process
	kill    context.CancelFunc
}

// Kill has the process ended with SIGKILL, without waiting for that.
func (m Member) Kill() { m.kill() }

// PID returns the process's id.
func (m Member) PID() int { return m.process.Pid }

// Start runs a copy of this program as a worker, until ctx ends.
func (f *Fleet[C]) Start(ctx context.Context, worker int, settings C) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	env, err := json.Marshal(settings)
	if err != nil {
		return err
	}
	ctx, kill := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, self) // SIGKILL, which also ends a stopped process
	var stderr bytes.Buffer
	cmd.Env = append(os.Environ(), childEnv+"="+string(env))
	cmd.Stderr = &stderr
	if f.OnLine != nil {
		cmd.Stdout = &lineWriter{emit: func(line []byte) { f.OnLine(worker, line) }}
	}
	cmd.SysProcAttr = endWithParent()

	f.mu.Lock()
	defer f.mu.Unlock()
	if _, err = cmd.StdinPipe(); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		kill()
		return err
	}
	if f.members == nil {
		f.members = map[int]Member{}
	}
	f.members[worker] = Member{cmd.Process, kill}
	f.running.Go(func() {
		if err := cmd.Wait(); ctx.Err() == nil {
			f.OnExit(fmt.Errorf("worker %d ended by itself (%w): %s", worker, err, bytes.TrimSpace(stderr.Bytes())))
		}
	})
	return nil
}

// Member returns a worker that has been started.
func (f *Fleet[C]) Member(worker int) Member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members[worker]
}

// Wait returns when every worker is gone.
func (f *Fleet[C]) Wait() { f.running.Wait() }

// Poll waits until done says so.
func Poll(ctx context.Context, done func() (bool, error)) error {
	for {
		if ok, err := done(); ok || err != nil {
			return err
		}
		select {
		case <-time.After(100 * time.Millisecond):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

type lineWriter struct {
	emit func([]byte)
	rest []byte
}

func (w *lineWriter) Write(p []byte) (int, error) {
	w.rest = append(w.rest, p...)
	for {
		line, rest, whole := bytes.Cut(w.rest, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		w.emit(line)
		w.rest = rest
	}
}
