package effect

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/conn"
	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/report"
	"github.com/fencepost-go/fencepost/internal/store"
)

// Env is what the owners of one worker, middleware or ledger.With share.
type Env struct {
	Pool      *pgxpool.Pool
	Borrower  conn.Borrower
	Report    *report.Reporter
	Namespace string
	// Keys are those of Pool, and nil if it has none.
	Keys *crypt.Keys
	// AtBoundary, if set, is called on the caller's goroutine at each boundary. It
	// may block, or end the goroutine with runtime.Goexit.
	AtBoundary func(ctx context.Context, b Boundary)

	findSchema sync.Once
	schema     store.Schema
}

// Schema is that of Pool.
func (e *Env) Schema() store.Schema {
	e.findSchema.Do(func() { e.schema = store.SchemaOf(e.Pool) })
	return e.schema
}

// CheckSchema says what is wrong with the name of the pool's schema, if anything.
func CheckSchema(pool *pgxpool.Pool) error { return store.SchemaOf(pool).Err() }

// KeyNamespace goes into idempotency keys. Services in different schemas may
// share a provider's account, and must not get each other's replies from it.
func (e *Env) KeyNamespace() string {
	if schema := e.Schema(); !schema.IsDefault() {
		return e.Namespace + "\x00" + schema.Name() // no namespace holds a NUL
	}
	return e.Namespace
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
	// Its JobID is 0 outside a job, and its FencingToken 0 outside a request too.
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

// binding is whom the ledger calls of a context act for: its owner if there is one, or else its caller.
type binding struct {
	owner  Owner
	caller *Caller
	// requestTags are those of the HTTP request that the calls are part of.
	requestTags input.Tags
}

type bindingKey struct{}

func bindingFrom(ctx context.Context) binding {
	b, _ := ctx.Value(bindingKey{}).(binding)
	return b
}

// WithOwner returns a context whose ledger calls act for owner, or for nobody if that is nil.
func WithOwner(ctx context.Context, owner Owner) context.Context {
	if owner != nil {
		ctx = store.WithSchema(ctx, owner.Env().Schema())
	}
	return context.WithValue(ctx, bindingKey{}, binding{owner: owner})
}

// OwnerFrom returns the job or request in ctx, or nil.
func OwnerFrom(ctx context.Context) Owner { return bindingFrom(ctx).owner }
