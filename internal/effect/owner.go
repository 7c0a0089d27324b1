package effect

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Env is what the owners of one worker share.
type Env struct {
	Pool      *pgxpool.Pool
	Borrower  conn.Borrower
	Report    *report.Reporter
	Namespace string
	// AtBoundary, if set, is called on the caller's goroutine at each boundary. It
	// may block, or end the goroutine with runtime.Goexit.
	AtBoundary func(ctx context.Context, b Boundary)
}

// Reach tells AtBoundary, if it is set, that the caller is at b.
func (e *Env) Reach(ctx context.Context, b Boundary) {
	if e.AtBoundary != nil {
		e.AtBoundary(ctx, b)
	}
}

// Owner is whom a ledger call acts for.
type Owner interface {
	Env() *Env
	Calls() *Calls

	// Writer is the claim that the owner's ledger rows name, and the gate checks.
	Writer() lease.Claim
	// OwnScope is the scope of a call that names none, and OwnIdempotencyKey
	// derives the idempotency key of an external call in that scope.
	OwnScope() string
	OwnIdempotencyKey(key string) string

	// Until is when the owner's time is up.
	Until() time.Time
	// Lost, CheckOwnership, ReportStale and Log are those of a [lease.Lease].
	Lost() bool
	CheckOwnership(ctx context.Context, db store.DBTX) (lease.Ownership, error)
	ReportStale(ctx context.Context, o lease.Ownership) error
	Log(ctx context.Context, level slog.Level, event string, attrs ...slog.Attr)
}

type ownerKey struct{}

// WithOwner returns a context whose ledger calls act for owner, or for nobody if that is nil.
func WithOwner(ctx context.Context, owner Owner) context.Context {
	return context.WithValue(ctx, ownerKey{}, owner)
}

// OwnerFrom returns the owner in ctx, or nil.
func OwnerFrom(ctx context.Context) Owner {
	owner, _ := ctx.Value(ownerKey{}).(Owner)
	return owner
}
