package request

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/fencepost-go/fencepost/internal/crypt"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// endTimeout is how long End keeps trying.
	endTimeout = 10 * time.Second
	// Once in pruneEvery, a request that ends also deletes up to pruneBatch expired
	// records. After a full batch, so does the next one.
	pruneEvery = time.Second
	pruneBatch = 100
)

var errEffectLost = errors.New("an effect of this request is no longer in the ledger, as after a failover that lost commits")

// Attempt is one run of a request's handler, as the [effect.Owner] of its ledger calls.
type Attempt struct {
	store       *Store
	keys        *crypt.Keys
	scope       string
	fingerprint []byte
	claim       lease.Claim
	calls       effect.Calls
	began       time.Time
	onLost      func()
	lost        atomic.Bool
	// frozen is nil outside workertest; see [WithFreeze].
	frozen *atomic.Bool
}

// Env implements [effect.Owner].
func (a *Attempt) Env() *effect.Env { return a.store.env }

// Calls implements [effect.Owner].
func (a *Attempt) Calls() *effect.Calls { return &a.calls }

// Writer implements [effect.Owner]. The claim has no job, and the fencing token counts the request's attempts.
func (a *Attempt) Writer() lease.Claim { return a.claim }

// OwnScope implements [effect.Owner].
func (a *Attempt) OwnScope() string { return a.scope }

// OwnIdempotencyKey implements [effect.Owner].
func (a *Attempt) OwnIdempotencyKey(key string) string {
	return effect.RequestKey(a.Env().KeyNamespace(), a.scope, a.fingerprint, key)
}

// Until implements [effect.Owner]. A request has no deadline, so this only bounds how long a ledger transaction may sit idle.
func (a *Attempt) Until() time.Time { return time.Now().Add(effect.CallerTimeout) }

// Lost implements [effect.Owner].
func (a *Attempt) Lost() bool { return a.lost.Load() }

// CheckOwnership implements [effect.Owner].
func (a *Attempt) CheckOwnership(ctx context.Context, db store.DBTX) (lease.Ownership, error) {
	row, err := store.On(db).RequestOwner(ctx, store.RequestOwnerParams{Scope: a.scope, LeaseToken: a.claim.LeaseToken})
	o := lease.Ownership{Owner: row.Owned, CurrentToken: row.FencingToken}
	switch {
	case row.Owned:
	case row.FencingToken == a.claim.FencingToken:
		o.Reason = lease.NotRunning
	default:
		o.Reason = lease.TokenMismatch
	}
	return o, err
}

// ReportStale implements [effect.Owner].
func (a *Attempt) ReportStale(ctx context.Context, o lease.Ownership) error {
	a.Log(ctx, slog.LevelWarn, "stale_write_blocked", slog.Int64("stale_token", a.claim.FencingToken),
		slog.Int64("current_token", o.CurrentToken), slog.String("reason", o.Reason))
	a.lose()
	return job.ErrLeaseLost
}

// Log implements [effect.Owner].
func (a *Attempt) Log(ctx context.Context, level slog.Level, event string, attrs ...slog.Attr) {
	head := []slog.Attr{slog.String("request", a.scope), slog.Int64("token", a.claim.FencingToken)}
	a.Env().Report.LogAttrs(ctx, level, event, append(head, attrs...)...)
}

func (a *Attempt) lose() {
	a.lost.Store(true)
	a.onLost()
}

// Confirm returns nil if the attempt still owns its request.
func (a *Attempt) Confirm(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), claimTimeout)
	defer cancel()
	o, err := a.CheckOwnership(ctx, a.Env().Pool)
	if err == nil && !o.Owner {
		return a.ReportStale(ctx, o)
	}
	return err
}

// End stores the response, or frees the key for a retry if that is nil. It returns
// job.ErrLeaseLost if the request was taken over.
func (a *Attempt) End(ctx context.Context, response *Response) error {
	defer a.store.renewer.remove(a)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endTimeout)
	defer cancel()
	end := store.EndRequestParams{Scope: a.scope, LeaseToken: a.claim.LeaseToken}
	if response != nil {
		response = encryptResponse(a.keys, response)
		end.Status, end.Header, end.Body = response.Status, response.Header, response.Body
		for _, id := range a.calls.Done() {
			end.Scopes, end.Keys = append(end.Scopes, id.Scope), append(end.Keys, id.Key)
		}
	}
	var stored []bool
	steps := []store.Step{
		func(q *store.Queries) error { return q.LockRequest(ctx, a.scope) },
		func(q *store.Queries) (err error) {
			stored, err = q.EndRequest(ctx, end)
			return err
		},
	}
	prune := a.store.duePruning(ctx)
	err := backoff.Retry(func() error {
		_, err := a.store.send(ctx, append(steps, prune...)...)
		prune = nil // it may be what failed
		return err
	}, effect.Pauses(ctx))
	switch {
	case err != nil:
		return err
	case len(stored) == 0:
		return job.ErrLeaseLost
	case response != nil && !stored[0]:
		return errEffectLost
	}
	return nil
}

// duePruning returns the step that deletes expired records, if it is time. The step
// shares a request's last transaction, so that it needs no goroutine and no commit.
func (s *Store) duePruning(ctx context.Context) []store.Step {
	now, due := time.Now(), s.pruneAt.Load()
	if now.UnixNano() < due || !s.pruneAt.CompareAndSwap(due, now.Add(pruneEvery).UnixNano()) {
		return nil
	}
	return []store.Step{func(q *store.Queries) error {
		seen, err := q.PruneRequests(ctx, pruneBatch)
		if seen == pruneBatch {
			s.pruneAt.Store(0)
		}
		return err
	}}
}
