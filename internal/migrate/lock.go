package migrate

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	lockID   = `hashtextextended('fencepost:migrations', 0)`
	lockWait = 5 * time.Minute
)

var errLockHeld = fmt.Errorf("another process has been migrating for %v; try again when it has finished", lockWait)

// locker takes turns on an advisory lock of Fencepost's own. goose's locker
// polls once a second at best, which would slow every start of a fleet.
type locker struct{ schema store.Schema }

// SessionLock also corrects the history, which goose reads next.
func (l locker) SessionLock(ctx context.Context, conn *sql.Conn) error {
	if _, err := conn.ExecContext(ctx, `SET statement_timeout = 0; SET lock_timeout = '2s'; `+keepTablesLocal); err != nil {
		return err
	}
	// A statement that waited for the lock would hold a snapshot, and so deadlock
	// with the holder's CREATE INDEX CONCURRENTLY.
	err := backoff.Retry(func() error {
		var locked bool
		if err := conn.QueryRowContext(ctx, l.schema.SQL(`SELECT pg_try_advisory_lock(`+lockID+`)`)).Scan(&locked); err != nil {
			return backoff.Permanent(err)
		}
		if !locked {
			return errLockHeld
		}
		return nil
	}, backoff.WithContext(backoff.NewExponentialBackOff(
		backoff.WithInitialInterval(5*time.Millisecond), backoff.WithMaxInterval(250*time.Millisecond), backoff.WithMaxElapsedTime(lockWait)), ctx))
	if err != nil {
		return err
	}
	if err := trimHistory(ctx, conn, l.schema); err != nil {
		return errors.Join(err, l.SessionUnlock(ctx, conn))
	}
	return nil
}

func (l locker) SessionUnlock(ctx context.Context, conn *sql.Conn) error {
	_, err := conn.ExecContext(ctx, l.schema.SQL(`SELECT pg_advisory_unlock(`+lockID+`)`))
	return err
}
