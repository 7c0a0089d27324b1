package effect

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/lease"
	"github.com/fencepost-go/fencepost/internal/store"
)

var errBatchNeedsScope = errors.New("a call in a batch handler needs ledger.Scope, because a retry groups the jobs differently; " +
	"use ledger.OnceEach, or worker.ForJob for a key of one job")

// BatchOwner is the jobs of one call of a batch handler, as the [Owner] of its effects.
// It is lost as soon as any of them is, and the others then run again without that one.
type BatchOwner struct {
	members []Owner
	byJob   map[int64]Owner
	calls   Calls
	// tags are those of all the members.
	tags []string

	// intact ends when a member is lost.
	intact   context.Context
	noteLoss context.CancelFunc

	mu sync.Mutex
	// stale has the members that CheckOwnership found without a live lease, until they are reported.
	stale map[Owner]lease.Ownership
}

// NewBatchOwner returns the owner for one or more attempts at different jobs, which have these tags between them.
func NewBatchOwner(members []Owner, tags []string) *BatchOwner {
	b := &BatchOwner{members: members, tags: tags, byJob: make(map[int64]Owner, len(members))}
	for _, m := range members {
		b.byJob[m.Writer().JobID] = m
	}
	b.intact, b.noteLoss = context.WithCancel(context.Background())
	return b
}

// Member returns the attempt at a job, or nil if the job is not in the batch.
func (b *BatchOwner) Member(jobID int64) Owner { return b.byJob[jobID] }

// First returns the member that stands for the batch.
func (b *BatchOwner) First() Owner { return b.members[0] }

// NoteLoss interrupts the batch's transactions, which would only hold up the lost job's next owner.
func (b *BatchOwner) NoteLoss() { b.noteLoss() }

func (b *BatchOwner) untilLoss(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(b.intact, func() { cancel(job.ErrLeaseLost) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// Env implements [Owner].
func (b *BatchOwner) Env() *Env { return b.First().Env() }

// Calls implements [Owner].
func (b *BatchOwner) Calls() *Calls { return &b.calls }

// Writer implements [Owner]. It is named in the rows that belong to no one job.
func (b *BatchOwner) Writer() lease.Claim { return b.First().Writer() }

// OwnScope implements [Owner]. A batch has none.
func (b *BatchOwner) OwnScope() string { return "" }

// OwnIdempotencyKey implements [Owner].
func (b *BatchOwner) OwnIdempotencyKey(string) string { return "" }

// Until implements [Owner].
func (b *BatchOwner) Until() time.Time { return b.First().Until() }

// Lost implements [Owner].
func (b *BatchOwner) Lost() bool { return slices.ContainsFunc(b.members, Owner.Lost) }

// CheckOwnership implements [Owner]. The answer is that for a stale member, if there is one.
func (b *BatchOwner) CheckOwnership(ctx context.Context, db store.DBTX) (lease.Ownership, error) {
	rows, err := store.On(db).Owners(ctx, b.claims().JobIds)
	if err != nil {
		return lease.Ownership{}, err
	}
	byID := make(map[int64]store.OwnersRow, len(rows))
	for _, row := range rows {
		byID[row.ID] = row
	}
	answer, stale := lease.Ownership{Owner: true}, map[Owner]lease.Ownership{}
	for _, m := range b.members {
		if o := m.Writer().OwnershipOf(byID[m.Writer().JobID]); o.Reason != "" {
			answer, stale[m] = o, o
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stale = stale
	return answer, nil
}

// ReportStale implements [Owner]. It gives up only the members that were found stale.
func (b *BatchOwner) ReportStale(ctx context.Context, _ lease.Ownership) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for m, o := range b.stale {
		_ = m.ReportStale(ctx, o) // always ErrLeaseLost
	}
	b.stale = nil
	return job.ErrLeaseLost
}

// Log implements [Owner].
func (b *BatchOwner) Log(ctx context.Context, level slog.Level, event string, attrs ...slog.Attr) {
	b.First().Log(ctx, level, event, attrs...)
}

// Share tells every member of the effects that belong to no one job, so that
// each completion checks them, and of the batch's warnings. Call it when the handler has returned.
func (b *BatchOwner) Share() {
	for _, id := range b.calls.Done() {
		for _, m := range b.members {
			m.Calls().addItem(id)
		}
	}
	for _, text := range b.calls.Warnings() {
		b.First().Calls().AddWarning(text)
	}
}

func (b *BatchOwner) claims() (p store.FenceJobsParams) {
	for _, m := range b.members {
		c := m.Writer()
		p.JobIds, p.FencingTokens, p.LeaseTokens = append(p.JobIds, c.JobID), append(p.FencingTokens, c.FencingToken), append(p.LeaseTokens, c.LeaseToken)
	}
	return p
}

// shareRows returns the steps that make rows belong to the whole batch: every member must
// own its job at the commit, and keeps the rows from the pruner until it has completed.
func (b *BatchOwner) shareRows(ctx context.Context, key string, scopes ...string) []store.Step {
	claims, users := b.claims(), store.KeepEffectsParams{Key: key}
	for _, scope := range scopes {
		users.JobIds, users.Scopes = append(users.JobIds, claims.JobIds...), append(users.Scopes, slices.Repeat([]string{scope}, len(claims.JobIds))...)
	}
	return []store.Step{keepAll(ctx, users), func(q *store.Queries) error { return q.FenceJobs(ctx, claims) }}
}

// overlap reports whether two owners act for the same attempt.
func overlap(a, b Owner) bool {
	if batch, ok := a.(*BatchOwner); ok && b != nil && batch.Member(b.Writer().JobID) == b {
		return true
	}
	if batch, ok := b.(*BatchOwner); ok && batch.Member(a.Writer().JobID) == a {
		return true
	}
	return a == b
}
