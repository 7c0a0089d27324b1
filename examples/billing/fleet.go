package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"sync"
)

// event is a line of a worker's log.
type event struct {
	Msg          string `json:"msg"`
	Job          int64  `json:"job_id"`
	Token        int64  `json:"token"`
	CurrentToken int64  `json:"current_token"`
	Reason       string `json:"reason"`
}

// fleet is the worker processes, numbered from 1.
type fleet struct {
	// onEvent gets every line that a worker logs, and onExit every exit that kill did not cause.
	onEvent func(worker int, e event)
	onExit  func(error)

	mu      sync.Mutex
	members map[int]member
	running sync.WaitGroup
}

type member struct {
	process *os.Process
	kill    context.CancelFunc
}

// start runs a copy of this program as a worker, until ctx ends.
func (f *fleet) start(ctx context.Context, c childConfig) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	env, err := json.Marshal(c)
	if err != nil {
		return err
	}
	ctx, kill := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, self) // SIGKILL, which also ends a stopped process
	var stderr bytes.Buffer
	cmd.Env = append(os.Environ(), childEnv+"="+string(env))
	cmd.Stdout, cmd.Stderr = &eventWriter{emit: func(e event) { f.onEvent(c.Worker, e) }}, &stderr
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
	f.members[c.Worker] = member{cmd.Process, kill}
	f.running.Go(func() {
		if err := cmd.Wait(); ctx.Err() == nil {
			f.onExit(fmt.Errorf("worker %d ended by itself (%w): %s", c.Worker, err, bytes.TrimSpace(stderr.Bytes())))
		}
	})
	return nil
}

func (f *fleet) member(worker int) member {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.members[worker]
}

// eventWriter decodes JSON lines.
type eventWriter struct {
	emit func(event)
	rest []byte
}

func (w *eventWriter) Write(p []byte) (int, error) {
	w.rest = append(w.rest, p...)
	for {
		line, rest, whole := bytes.Cut(w.rest, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		var e event
		if json.Unmarshal(line, &e) == nil {
			w.emit(e)
		}
		w.rest = rest
	}
}
