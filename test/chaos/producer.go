//go:build unix

package main

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	batchesPerSecond = 8
	longestDelay     = 3 * time.Second
)

// producer is the side of the application that takes orders and enqueues their jobs.
type producer struct {
	run   *run
	pool  *pgxpool.Pool
	proxy *faultproxy.Proxy
	rng   *rand.Rand
	refs  int64
	// enqueued counts the jobs whose commit was acknowledged, and lastRef is the latest Ref of those.
	enqueued, lastRef atomic.Int64
}

// loop enqueues a batch at a time, until stop is closed.
func (p *producer) loop(ctx context.Context, stop <-chan struct{}) {
	ticker := time.NewTicker(time.Second / batchesPerSecond)
	defer ticker.Stop()
	size := min(p.run.rate()/batchesPerSecond+1, 1000)
	for id := int64(1); ctx.Err() == nil; id++ {
		select {
		case <-ticker.C:
		case <-stop:
			return
		}
		// On a machine that cannot keep up, the run takes longer rather than ending in a long calm.
		const backlog = `(SELECT count(*) FROM fencepost.jobs WHERE state = 'queued' AND limit_key IS NULL) > $1`
		if id%batchesPerSecond == 0 {
			until(ctx, brief, func() bool { return !p.run.db.holds(ctx, backlog, 5*batchesPerSecond*size) })
		}
		items := map[string][]worker.Item[task]{}
		for range size {
			kind, item := p.next()
			items[kind] = append(items[kind], item)
		}
		batch := check.Batch{ID: id, Orders: size, RolledBack: p.rng.IntN(30) == 0, Span: check.Span{From: time.Now()}}
		added, err := p.submit(ctx, batch, items)
		batch.To, batch.Acknowledged = time.Now(), err == nil && !batch.RolledBack
		p.run.tolerate("enqueue", err)
		p.run.note(func(n *check.Notes) { n.Batches = append(n.Batches, batch) })
		if batch.Acknowledged {
			p.enqueued.Add(added)
			p.lastRef.Store(p.refs)
			p.run.clients.follow(ctx, items)
		}
	}
}

// submit writes orders and their jobs in one transaction, and returns how many jobs are new.
func (p *producer) submit(ctx context.Context, batch check.Batch, items map[string][]worker.Item[task]) (added int64, err error) {
	tx, err := p.pool.Begin(ctx)
	if err != nil {
		return 0, err
	}
	defer tx.Rollback(ctx)
	var orders pgx.Batch
	for _, kind := range slices.Sorted(maps.Keys(items)) {
		jobs, err := newKind(kind, p.run.rules).EnqueueEach(ctx, tx, items[kind])
		if err != nil {
			return 0, err
		}
		for i, job := range jobs {
			t := items[kind][i].Args
			orders.Queue(`INSERT INTO chaos.orders VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9)`,
				batch.ID, t.Ref, kind, job.ID, job.Duplicate, t.Key, t.Payer, t.Payee, t.Amount)
			if !job.Duplicate {
				added++
			}
		}
	}
	if err := tx.SendBatch(ctx, &orders).Close(); err != nil || batch.RolledBack {
		return 0, err
	}
	return added, tx.Commit(ctx)
}

// next returns a new order, or now and then a recent transfer, charge or meter again.
func (p *producer) next() (string, worker.Item[task]) {
	if p.refs > 0 && p.rng.IntN(10) == 0 {
		if kind, item := p.order(max(1, p.refs-p.rng.Int64N(20))); kind == check.Transfer || kind == check.Charge || kind == check.Meter {
			return kind, item
		}
	}
	p.refs++
	return p.order(p.refs)
}

// order depends only on the seed, the Ref and the release.
func (p *producer) order(ref int64) (kind string, item worker.Item[task]) {
	rng := p.run.random(streamOrders + uint64(ref))
	t := task{Ref: ref, Secret: check.Secret, Dwell: time.Duration(rng.IntN(40)) * time.Millisecond}
	if n := mishap(rng.IntN(100)); n <= snoozes {
		t.Mishap = n
	}
	key := func(n int) string { return fmt.Sprintf("key-%d", rng.IntN(n)) }
	release := int(p.run.release.Load())
	// The jobs for a batch come four in a row.
	row := p.run.random(streamRows + uint64(ref/4)).IntN(100)
	switch n := rng.IntN(100); {
	case row < 10:
		kind = check.Meter
	case row < 15:
		kind = check.Notice
	case n < 10:
		kind = check.Charge
	case n < 21:
		kind = check.Mail
	case n < 23:
		kind = check.Journey
	case n < 25:
		kind, t.Key = check.Journey, check.Impatient
	case n < 27:
		kind = check.Saga
	case n < 29:
		kind, t.Key = check.Saga, check.Doomed
	case n < 32:
		kind = check.Profile
		item.Options = append(item.Options, worker.Tag(profileName(ref)))
	case n < 40:
		kind, t.Key = check.Refresh, key(p.run.rate()/4)
		item.Options = append(item.Options, worker.Unique(t.Key))
	case n < 45:
		kind, t.Key = check.Export, key(2*p.run.rules.Concurrency)
	case n < 50:
		kind, t.Key = check.Posting, key(p.run.rate()/10)
	case n < 54:
		kind = check.Payment
	case n < 59 && release > 0:
		kind = feature(release)
	default:
		accounts := int32(p.run.rules.Accounts)
		kind, t.Payer, t.Amount = check.Transfer, rng.Int32N(accounts), 1+rng.Int64N(1000)
		t.Payee = (t.Payer + 1 + rng.Int32N(accounts-1)) % accounts
	}
	if kind != check.Posting && kind != check.Export {
		switch n := rng.IntN(200); {
		case n == 0:
			t.Dwell = lease + lease/4 // needs its lease renewed
		case n < 20:
			item.Options = append(item.Options, worker.MaxAttempts(1))
		case n < 40:
			item.Options = append(item.Options, worker.Priority(rng.IntN(5)-2))
		case n < 100 && kind != check.Meter && kind != check.Notice:
			item.Options = append(item.Options, worker.Delay(time.Duration(rng.Int64N(int64(longestDelay)))))
		}
	}
	item.Args = t
	return kind, item
}
