//go:build unix

package devdb

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"time"
)

// Standby streams the WAL of a primary, asynchronously at first. It has the primary's databases,
// settings and password, and is stopped like any other Server.
type Standby struct {
	*Server
	primary *Server
}

// CheckStandby returns the reason why StartStandby would refuse, or nil.
func (s *Server) CheckStandby() error {
	if _, ok := s.process.(*cluster); !ok {
		return errors.New("a standby needs a private server that runs from installed or downloaded programs")
	}
	return nil
}

// StartStandby copies s and returns once the copy accepts connections. s must be a private server
// that runs from installed or downloaded programs, and have no other standby.
func (s *Server) StartStandby(ctx context.Context) (*Standby, error) {
	if err := s.CheckStandby(); err != nil {
		return nil, fmt.Errorf("devdb: %w, not this one: %s", err, s.Source)
	}
	primary := s.process.(*cluster)
	box, err := newSandbox()
	if err != nil {
		return nil, fmt.Errorf("devdb: start a standby: %w", err)
	}
	c := &cluster{
		box: box, bin: primary.bin, cached: primary.cached, release: primary.cached.hold(),
		settings: primary.settings, password: primary.password,
	}
	if err := c.clone(ctx, primary); err != nil {
		c.remove()
		return nil, fmt.Errorf("devdb: start a standby: %w", err)
	}
	return &Standby{Server: c.server("a standby"), primary: s}, nil
}

func (c *cluster) clone(ctx context.Context, primary *cluster) error {
	// Programs in the primary's sandbox would go when it does.
	if c.bin == primary.path("programs/bin") {
		if err := c.copyPrograms(); err != nil {
			return err
		}
	}
	if err := c.box.handOver(c.box.dir); err != nil {
		return err
	}
	cmd := c.box.command(filepath.Join(c.bin, "pg_basebackup"), "--pgdata", c.path("data"), "--host=127.0.0.1",
		"--port", strconv.Itoa(primary.port), "--username=postgres", "--no-password", "--write-recovery-conf",
		"--checkpoint=fast", "--no-sync", "--no-manifest")
	cmd.Env = append(cmd.Env, "PGPASSWORD="+c.password)
	if err := c.run(ctx, cmd); err != nil {
		return err
	}
	return c.firstUp(ctx)
}

// CatchUp waits until the standby has replayed all that the primary had flushed before the call.
func (s *Standby) CatchUp(ctx context.Context) error {
	conn, err := connect(ctx, s.primary.URL, s.owner)
	if err != nil {
		return fmt.Errorf("devdb: %w", err)
	}
	defer disconnect(conn)
	var position string
	if err := conn.QueryRow(ctx, "SELECT pg_current_wal_flush_lsn()::text").Scan(&position); err != nil {
		return fmt.Errorf("devdb: %w", err)
	}
	return s.await(ctx, "SELECT pg_last_wal_replay_lsn() >= '"+position+"'")
}

// Synchronize makes the primary's commits wait for the standby. From its return on, the standby
// has every commit that the primary acknowledged.
func (s *Standby) Synchronize(ctx context.Context) error {
	if err := s.primary.set(ctx, "synchronous_standby_names = '*'"); err != nil {
		return err
	}
	if err := s.primary.await(ctx, "SELECT EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')"); err != nil {
		return err
	}
	// Commits wait only once the checkpointer has read the setting, which it does before a checkpoint.
	if err := s.primary.exec(ctx, "CHECKPOINT"); err != nil {
		return fmt.Errorf("devdb: %w", err)
	}
	return s.CatchUp(ctx)
}

// Disconnect stops the stream, so that the standby misses the primary's later commits.
func (s *Standby) Disconnect(ctx context.Context) error {
	if err := s.set(ctx, "primary_conninfo = ''"); err != nil {
		return err
	}
	return s.await(ctx, "SELECT NOT EXISTS (SELECT FROM pg_stat_wal_receiver)")
}

// Promote makes the standby a primary, and waits until it accepts writes.
func (s *Standby) Promote(ctx context.Context) error {
	if err := s.exec(ctx, "SELECT pg_promote(wait => false)"); err != nil {
		return fmt.Errorf("devdb: promote: %w", err)
	}
	return s.await(ctx, "SELECT NOT pg_is_in_recovery()")
}

func (s *Server) set(ctx context.Context, assignment string) error {
	for _, sql := range []string{"ALTER SYSTEM SET " + assignment, "SELECT pg_reload_conf()"} {
		if err := s.exec(ctx, sql); err != nil {
			return fmt.Errorf("devdb: set %s: %w", assignment, err)
		}
	}
	return nil
}

// await repeats a query until it returns true.
func (s *Server) await(ctx context.Context, sql string) error {
	ctx, cancel := context.WithTimeout(ctx, readyTimeout)
	defer cancel()
	conn, err := connect(ctx, s.URL, s.owner)
	if err != nil {
		return fmt.Errorf("devdb: %w", err)
	}
	defer disconnect(conn)
	for {
		var done bool
		if err := conn.QueryRow(ctx, sql).Scan(&done); err != nil {
			return fmt.Errorf("devdb: wait for %q: %w", sql, errors.Join(err, ctx.Err()))
		}
		if done {
			return nil
		}
		time.Sleep(20 * time.Millisecond)
	}
}
