package effect

import (
	"context"
	"time"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

// queryTimeout bounds one statement of [Env.Query], which may count a large group of children.
const queryTimeout = time.Minute

// Query runs some of the library's queries in a transaction of their own, in one round trip.
func (e *Env) Query(ctx context.Context, steps ...store.Step) error {
	c, err := e.Borrower.Acquire(ctx, e.Pool)
	if err != nil {
		return err
	}
	defer c.Release() // which closes a connection that is left in a transaction
	_, err = conn.Transaction(ctx, queryTimeout, steps...).Send(ctx, c.Conn())
	return err
}

// Fenced reports a write of the owner's that the database refused, and returns ErrLeaseLost.
func Fenced(ctx context.Context, owner Owner) error {
	detached, cancel := context.WithTimeout(context.WithoutCancel(ctx), readTimeout)
	defer cancel()
	ownership, err := owner.CheckOwnership(detached, owner.Env().Pool)
	if err != nil || ownership.Reason == "" {
		ownership.Reason = lease.Unconfirmed
	}
	return owner.ReportStale(ctx, ownership)
}

// Inside returns the key of the ledger call whose function was given ctx, if there is one.
func Inside(ctx context.Context) (key string, inside bool) {
	if outer, ok := ctx.Value(insideKey{}).(*effect); ok && overlap(outer.owner, OwnerFrom(ctx)) {
		return outer.Key, true
	}
	return "", false
}
