package worker

import (
	"errors"
	"fmt"
)

// Health returns nil if the worker is running and able to work, and otherwise
// says why not: it is starting or stopping, its last round trip to the database
// failed, the database is read-only, or every slot is held by a handler that
// ignores its cancellation. It runs no query, so a probe may call it as often as
// it likes.
func (w *Worker) Health() error {
	w.mu.Lock()
	r := w.current
	w.mu.Unlock()
	if r == nil || !r.serving.Load() {
		return errors.New("fencepost: the worker is not running")
	}
	if err := errors.Join(r.control.trouble(), r.keeper.conn.trouble()); err != nil {
		return fmt.Errorf("fencepost: the worker cannot use the database: %w", err)
	}
	// Heartbeats keep writing on the control connection, so this clears by itself.
	if err := r.control.refusal.Load(); err != nil {
		return fmt.Errorf("fencepost: the worker cannot use the database: %w", *err)
	}
	return r.allStuck()
}

func (r *run) allStuck() error {
	if stuck := int(r.stuck.Load()); stuck >= r.cfg.Concurrency {
		return fmt.Errorf("fencepost: all %d slots are held by handlers that ignore their cancellation", stuck)
	}
	return nil
}
