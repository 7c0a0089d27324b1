package conn

import (
	"context"
	"strings"
	"time"

	"github.com/fencepost-go/fencepost/internal/store"
)

// What a notification can say, besides "kind:" and the kind of a new job.
const (
	topicWork   = "work"
	topicLeases = "leases"
)

// Notification tells workers to look for work. The zero value is about any kind.
type Notification struct {
	// Kind, unless empty, is the only kind that has new work.
	Kind string
	// CheckLeases is true if an operator may have cancelled a running job.
	CheckLeases bool
}

func parseNotification(payload string) Notification {
	if kind, ok := strings.CutPrefix(payload, "kind:"); ok {
		return Notification{Kind: kind}
	}
	return Notification{CheckLeases: payload == topicLeases}
}

// AnnounceWork is the step that tells every worker, at commit, to look for work.
func AnnounceWork(ctx context.Context) store.Step {
	return func(q *store.Queries) error { return q.Wake(ctx, topicWork) }
}

// Listen makes the connection LISTEN, and must come before its first use.
// notified runs inside whichever call reads the connection. It also gets the zero
// Notification after each dial, when real ones may have been missed.
func (c *Dedicated) Listen(notified func(Notification)) { c.notified = notified }

// Wait returns after a notification or a dial, at until, or when ctx ends. It
// needs that no other goroutine uses c.
func (c *Dedicated) Wait(ctx context.Context, until time.Time) error {
	before := c.conn
	if err := c.connect(ctx); err != nil || c.conn != before {
		return err
	}
	ctx, cancel := context.WithDeadline(ctx, until)
	defer cancel()
	if err := c.conn.PgConn().WaitForNotification(ctx); err != nil && ctx.Err() == nil {
		c.drop()
		return err
	}
	return nil
}
