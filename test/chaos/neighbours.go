//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
)

// The faults in this file are those for which no healthy job may be charged.

// variant is how a fault wants its host's next process to differ.
type variant struct {
	// Poisoned makes it handle check.Poison.
	Poisoned bool
	// Role is the one that its pool logs in as.
	Role string
}

const (
	// logging makes handlers fail until a log record is written, and holds that write.
	logging command = "in a log write"
	// refused is reported, unasked, when the log says that the server has refused a connection.
	refused command = "by a refused connection"
)

const tooManyConnections = "SQLSTATE 53300"

// restartAs replaces the host's process with one of variant v.
func (s *strike) restartAs(ctx context.Context, v variant) error {
	s.host.variant = v
	return s.replace(ctx, s.host, syscall.SIGTERM, func() {})
}

// poison enqueues a job that kills its process, and restarts the one worker that handles it until it is dead.
func poison(ctx context.Context, s *strike) error {
	job, err := newKind(check.Poison, s.rules).Enqueue(ctx, s.db.probe, task{}, worker.MaxAttempts(1))
	if s.tolerate("enqueue a poison job", err); err != nil {
		sleep(ctx, beat)
		return errMissed
	}
	if err := s.restartAs(ctx, variant{Poisoned: true}); err != nil {
		return err
	}
	crashes := 0
	ended := until(ctx, patience, func() bool {
		select {
		case <-s.host.exited:
			crashes++
			err = s.replace(ctx, s.host, syscall.SIGKILL, func() {})
		default:
		}
		// A failover may have lost the job, and given its id to another.
		return err != nil || s.db.holds(ctx,
			`NOT EXISTS (SELECT FROM fencepost.jobs WHERE id = $1 AND kind = $2 AND finished_at IS NULL)`, job.ID, check.Poison)
	})
	if !ended {
		return fmt.Errorf("job %d has killed %d processes in %s, and is not dead", job.ID, crashes, patience)
	}
	if err := errors.Join(err, s.restartAs(ctx, variant{})); err != nil {
		return err
	}
	// A first crash that is also the last had no neighbour to endanger.
	return seen(crashes > 1)
}

// killProcess is the handler of check.Poison.
func killProcess(context.Context, worker.Job[task]) error {
	time.Sleep(beat) // other jobs start meanwhile
	return syscall.Kill(os.Getpid(), syscall.SIGKILL)
}

// blockLogger wants a worker to go on claiming and completing jobs while its logger is blocked.
func blockLogger(ctx context.Context, s *strike, _ report) error {
	defer s.host.order(carryOn)
	blocked := time.Now()
	if !until(ctx, patience, func() bool {
		return s.db.holds(ctx, `EXISTS (SELECT FROM fencepost.jobs
			WHERE state = 'completed' AND split_part(last_owner, ':', -2)::integer = $1 AND started_at > $2)`, s.host.pid(), blocked.Add(lease))
	}) {
		return fmt.Errorf("worker %d has stopped working, with its logger blocked for %s", s.host.pid(), patience)
	}
	return nil
}

// Write is where the process's logger writes.
func (p *puppet) Write(record []byte) (int, error) {
	if armed, released := p.disarm(logging); armed {
		p.tell(report{Reached: logging})
		<-released.Done()
	}
	if bytes.Contains(record, []byte(tooManyConnections)) {
		p.tell(report{Reached: refused})
	}
	return os.Stderr.Write(record)
}

// wantsLog reports whether the run is waiting for a log record.
func (p *puppet) wantsLog() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.armed == logging
}

// createScarceRole makes a role that the server allows a worker's own two connections and one
// more. A superuser would be exempt.
func (d *database) createScarceRole(ctx context.Context, name string) error {
	owner := d.probe.Config().ConnConfig
	_, err := d.probe.Exec(ctx, `CREATE ROLE `+name+` LOGIN CONNECTION LIMIT 3 PASSWORD $1 IN ROLE `+pgx.Identifier{owner.User}.Sanitize(),
		pgx.QueryExecModeSimpleProtocol, owner.Password)
	return err
}

// exhaustConnections runs a worker whose pool is larger than the server allows it.
func exhaustConnections(ctx context.Context, s *strike) error {
	if err := s.restartAs(ctx, variant{Role: s.host.scarceRole}); err != nil {
		return err
	}
	got, _ := receive(ctx, brief, s.host.reached)
	sleep(ctx, lease)
	if err := s.restartAs(ctx, variant{}); err != nil {
		return err
	}
	return seen(got.Reached == refused)
}
