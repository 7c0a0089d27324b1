//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
)

const (
	fleetSize = 4
	// patience bounds a wait for something that must happen, and brief one for something that may not.
	patience = 3 * time.Minute
	brief    = 10 * time.Second
)

// host is a place for one worker process, with its own network path to the database.
type host struct {
	proxy *faultproxy.Proxy
	// socket is where each of its processes in turn takes HTTP requests, at url.
	socket *os.File
	url    string
	// scarceRole is a login of the host's own that has too few connections.
	scarceRole string
	// afflicted is set during a fault, when the process's beats do not count.
	afflicted atomic.Bool

	mu      sync.Mutex // held by the fault that is aimed at the host
	variant variant
	*process
}

type process struct {
	cmd      *exec.Cmd
	commands *json.Encoder
	reached  chan report
	// doomed is set before a signal that ends the process, and from the start if a job may send one.
	doomed        atomic.Bool
	ready, exited chan struct{}
	// pulse has all its beats, even those during a fault. It is guarded by run.mu.
	pulse []time.Time
}

func (p *process) pid() int { return p.cmd.Process.Pid }

// These two fail only if the process has ended, which watch reports.
func (p *process) order(c command)           { _ = p.commands.Encode(c) }
func (p *process) signal(sig syscall.Signal) { _ = p.cmd.Process.Signal(sig) }

// listen opens the host's socket. The run keeps it open, so that no stranger can get its port.
func (h *host) listen() error {
	l, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return err
	}
	h.url = "http://" + l.Addr().String()
	h.socket, err = l.File()
	return errors.Join(err, l.Close())
}

// afflict gives fn the host to itself.
func (h *host) afflict(fn func() error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.afflicted.Store(true)
	defer h.afflicted.Store(false)
	return fn()
}

// spawn starts a process of the current release on h, and waits until it works.
func (r *run) spawn(ctx context.Context, h *host) error {
	release := int(r.release.Load())
	spec, specErr := json.Marshal(workerSpec{
		Database: h.proxy.URL(), Provider: r.providerURL, Keyring: r.db.keyring, Release: release, Rules: r.rules, variant: h.variant,
	})
	self, selfErr := os.Executable()
	cmd := exec.Command(self)
	cmd.Env, cmd.Stderr = append(os.Environ(), envWorker+"="+string(spec)), r.log
	cmd.ExtraFiles = []*os.File{h.socket}
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	err := errors.Join(specErr, selfErr, inErr, outErr)
	if err == nil {
		err = r.group.start(cmd)
	}
	if err != nil {
		return fmt.Errorf("start a worker: %w", err)
	}
	p := &process{
		cmd: cmd, commands: json.NewEncoder(in), reached: make(chan report, 1), ready: make(chan struct{}), exited: make(chan struct{}),
	}
	p.doomed.Store(h.variant.Poisoned)
	h.process = p
	r.note(func(n *check.Notes) { n.Releases[p.pid()] = release })
	r.watchers.Go(func() { r.watch(h, p, out) })
	if _, ok := receive(ctx, patience, p.ready); !ok {
		return fmt.Errorf("worker %d did not start", p.pid())
	}
	return nil
}

// watch takes a process's reports until it ends.
func (r *run) watch(h *host, p *process, out io.Reader) {
	defer close(p.exited)
	var beats []time.Time
	ready := sync.OnceFunc(func() { close(p.ready) })
	defer ready() // a poison job can come before the first beat
	for reports := json.NewDecoder(out); ; {
		var got report
		if reports.Decode(&got) != nil {
			break
		}
		switch {
		case got.Event != "":
			r.note(func(*check.Notes) { r.events[got.Event]++ })
		case got.Saw != nil:
			r.note(func(n *check.Notes) { n.Sightings = append(n.Sightings, *got.Saw) })
		case got.Failed != nil:
			r.note(func(n *check.Notes) { n.Failures = append(n.Failures, *got.Failed) })
		case got.Reached != "":
			select {
			case p.reached <- got:
			default:
			}
		default:
			r.note(func(*check.Notes) { p.pulse = append(p.pulse, got.Beat) })
			if ready(); !h.afflicted.Load() {
				beats = append(beats, got.Beat)
			}
		}
	}
	r.note(func(n *check.Notes) { n.Beats = append(n.Beats, beats) })
	if err := p.cmd.Wait(); !p.doomed.Load() || p.cmd.ProcessState.ExitCode() > 0 {
		r.abort(errors.Join(fmt.Errorf("worker %d ended by itself", p.pid()), err))
	}
}

// end signals the host's process and waits for it to exit. sent runs in between.
func (r *run) end(ctx context.Context, h *host, sig syscall.Signal, sent func()) error {
	h.doomed.Store(true)
	h.signal(sig)
	sent()
	if _, ok := receive(ctx, patience, h.exited); !ok {
		return fmt.Errorf("worker %d outlived its signal (%s) by %s", h.pid(), sig, patience)
	}
	if sig == syscall.SIGKILL {
		r.note(func(n *check.Notes) { n.Kills = append(n.Kills, check.Kill{PID: h.pid(), At: time.Now()}) })
	}
	return nil
}

// replace is end, then spawn.
func (r *run) replace(ctx context.Context, h *host, sig syscall.Signal, sent func()) error {
	if err := r.end(ctx, h, sig, sent); err != nil {
		return err
	}
	return r.spawn(ctx, h)
}

// hold gives a command, and waits until the process reports that it has got there.
func (h *host) hold(ctx context.Context, c command) (report, error) {
	select {
	case <-h.reached: // too late for an earlier fault
	default:
	}
	h.order(c)
	if got, ok := receive(ctx, brief, h.reached); ok && got.Reached == c {
		return got, nil
	}
	h.order(carryOn)
	return report{}, errMissed
}
