package worker

import (
	"context"
	"strings"
	"time"
)

// What a notification can say, besides "kind:" and the kind of a new job.
const (
	topicWork   = "work"
	topicLeases = "leases"
)

// listen takes notifications until the given time, or until one asks for a check.
func (k *keeper) listen(ctx context.Context, until time.Time) error {
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	if !k.conn.connected() {
		return k.conn.connect(context.WithoutCancel(ctx))
	}
	for !k.checkAt.IsZero() {
		// No other goroutine uses this connection, so the turn is not needed.
		if err := k.conn.conn.PgConn().WaitForNotification(ctx); err != nil {
			if ctx.Err() != nil {
				return nil
			}
			k.conn.close()
			return err
		}
	}
	return nil
}

// notified runs on loop's goroutine, inside whatever call reads the connection.
func (k *keeper) notified(topic string) {
	kind, isKind := strings.CutPrefix(topic, "kind:")
	if isKind && k.run.handlers[kind] == nil {
		return
	}
	if topic == topicLeases {
		k.checkAt = time.Time{}
	}
	k.run.inbox.wake()
}
