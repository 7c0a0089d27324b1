package effect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fencepost-go/fencepost/internal/input"
	"github.com/fencepost-go/fencepost/internal/job"
	"github.com/fencepost-go/fencepost/internal/store"
)

const (
	// MaxItems bounds the items of one call.
	MaxItems = 10_000
	// maxShared bounds items times jobs, for the items that belong to a whole batch.
	maxShared = 100_000
)

// item is one item of a call with many.
type item struct {
	index int
	scope string
	// owner is the job that the item is, in a batch, and otherwise the call's owner.
	owner Owner
	// first is the earliest item with the same scope, which may be this one.
	first *item
	// fresh is true if the transaction inserted the item's row.
	fresh bool
}

// each is one ledger call for many scopes under one key.
type each struct {
	*effect
	items []item
	// sorted has the first item of each scope, in the order in which every call takes keys.
	sorted []*item
}

// jobItem is a worker.Job, or what embeds one.
type jobItem interface{ JobID() int64 }

// newEach returns nil if there are no items.
func newEach[T any](ctx context.Context, method string, req Request, items []T, scopeOf func(T) string) (*each, error) {
	req.Invalid = cmp.Or(req.Invalid, checkEach(req, len(items), scopeOf != nil))
	c := &each{items: make([]item, len(items))}
	for i := 0; i < len(items) && req.Invalid == nil; i++ {
		c.items[i] = item{index: i, scope: scopeOf(items[i])}
		if err := CheckScope(c.items[i].scope); err != nil {
			req.Invalid = fmt.Errorf("item %d: %w", i, err)
		}
	}
	if req.Invalid == nil {
		if len(items) == 0 {
			return nil, nil
		}
		req.Scope = c.items[0].scope
	}
	var err error
	if c.effect, err = newEffect(ctx, method, req); err != nil {
		return nil, err
	}
	c.each = true

	batch, _ := c.owner.(*BatchOwner)
	firsts, shared := make(map[string]*item, len(items)), 0
	for i := range c.items {
		it := &c.items[i]
		if it.owner = c.owner; batch != nil {
			if member := batch.Member(jobIDOf(&items[i])); member != nil {
				it.owner = member
			} else {
				shared += len(batch.members)
			}
		}
		if it.first = firsts[it.scope]; it.first == nil {
			it.first, firsts[it.scope], c.sorted = it, it, append(c.sorted, it)
		}
	}
	if shared > maxShared {
		return nil, c.wrap(fmt.Errorf("%d items that are not jobs are too many for a batch of %d; embed its worker.Job in each item",
			shared/len(batch.members), len(batch.members)))
	}
	slices.SortFunc(c.sorted, func(a, b *item) int { return cmp.Compare(a.scope, b.scope) })
	return c, nil
}

func checkEach(req Request, items int, hasScope bool) error {
	switch {
	case !hasScope:
		return errors.New("the scope function is nil")
	case req.Scope != "":
		return errors.New("each item has a scope of its own, so ledger.Scope does not apply")
	case req.Fingerprint != Fingerprint{}:
		return errors.New("one ledger.Fingerprint cannot stand for many items")
	case items > MaxItems:
		return fmt.Errorf("there are %d items; the limit is %d", items, MaxItems)
	}
	return nil
}

// CheckScope checks a scope that a user has named.
func CheckScope(name string) error {
	if strings.HasPrefix(name, JobScopePrefix) {
		return fmt.Errorf("scope %.40q starts with %q, which is reserved for jobs' own scopes", name, JobScopePrefix)
	}
	return input.Key("scope", name)
}

// jobIDOf returns 0 for an item that is not a job.
func jobIDOf[T any](v *T) int64 {
	j, ok := any(v).(jobItem) // through the pointer, which copies nothing
	if !ok {
		if j, ok = any(*v).(jobItem); !ok {
			return 0
		}
	}
	return j.JobID()
}

// open begins a transaction and takes the keys that are free. If any is not, it calls
// read with the items that did not get theirs.
func (c *each) open(ctx context.Context, read func(lt *ledgerTx, existing []*item) error) (*ledgerTx, error) {
	if c.owner.Lost() {
		return nil, c.explain(ctx, job.ErrLeaseLost, false)
	}
	n := len(c.sorted)
	p := store.OpenEffectsParams{
		Key: c.Key, Method: c.method, JobIds: make([]int64, n), FencingTokens: make([]int64, n), LeaseTokens: make([]int64, n),
		Attempts: make([]int32, n), Scopes: make([]string, n), Shared: make([]bool, n), Tags: string(c.tags), ResultShape: c.resultShape,
	}
	for i, it := range c.sorted {
		w := it.owner.Writer()
		p.JobIds[i], p.FencingTokens[i], p.LeaseTokens[i], p.Attempts[i], p.Scopes[i] = w.JobID, w.FencingToken, w.LeaseToken, w.Attempt, it.scope
		if c.method == methodExternal {
			p.IdempotencyKeys = append(p.IdempotencyKeys, ScopedKey(c.env.KeyNamespace(), it.scope, c.Key))
		}
		_, p.Shared[i] = it.owner.(*BatchOwner)
	}
	if slices.Contains(p.Shared, true) {
		p.SharedTags = c.storedTags()
	}
	return c.begin(ctx, func(lt *ledgerTx) error {
		var taken store.OpenEffectsRow
		p.IdleMs = c.idleMillis()
		if err := lt.tx.begin(ctx, c.Isolation, func(q *store.Queries) (err error) {
			taken, err = q.OpenEffects(ctx, p)
			return err
		}); err != nil {
			return err
		}
		slices.Sort(taken.Scopes)
		var existing []*item
		for _, it := range c.sorted {
			if it.fresh = len(taken.Scopes) > 0 && taken.Scopes[0] == it.scope; it.fresh {
				taken.Scopes = taken.Scopes[1:]
			} else {
				existing = append(existing, it)
			}
		}
		lt.fence = c.users(ctx)
		if len(existing) == 0 {
			return nil
		}
		if err := c.checkOwner(ctx, lt); err != nil {
			return err
		}
		return read(lt, existing)
	})
}

// users returns the steps that keep each row from the pruner for the items whose
// owner it does not name, and that fence the jobs which share an item.
func (c *each) users(ctx context.Context) (steps []store.Step) {
	users := store.KeepEffectsParams{Key: c.Key}
	if c.writer.JobID == 0 {
		users.Request = c.owner.OwnScope()
	}
	batch, _ := c.owner.(*BatchOwner)
	var shared []string
	for i := range c.items {
		switch it := &c.items[i]; {
		case batch != nil && it.owner == c.owner:
			shared = append(shared, it.scope)
		case it.first.fresh && it.first.owner == it.owner, c.writer.JobID == 0 && users.Request == "":
		default:
			users.JobIds, users.Scopes = append(users.JobIds, it.owner.Writer().JobID), append(users.Scopes, it.scope)
		}
	}
	if len(users.Scopes) > 0 {
		steps = append(steps, keepAll(ctx, users))
	}
	if len(shared) > 0 {
		steps = append(steps, batch.shareRows(ctx, c.Key, shared...)...)
	}
	return steps
}

func keepAll(ctx context.Context, users store.KeepEffectsParams) store.Step {
	return func(q *store.Queries) error {
		kept, err := q.KeepEffects(ctx, users)
		if err == nil && !kept {
			return errPruned
		}
		return err
	}
}

// single returns the call that the item would be by itself.
func (c *each) single(it *item) *effect {
	e := &effect{Request: c.Request, owner: it.owner, env: c.env, keys: c.keys, writer: it.owner.Writer(), method: c.method, tags: c.tags}
	e.Scope, e.resultShape = it.scope, c.resultShape
	return e
}
