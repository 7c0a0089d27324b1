package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"
)

// rateOf stores n jobs, works them off and audits them. If hold is set, a
// snapshot from before the first claim stays open throughout.
func (l *lab) rateOf(ctx context.Context, p product, n int, w work, hold bool) (float64, error) {
	return on(ctx, l, p, func(b *bed) (float64, error) {
		if err := errors.Join(b.add(ctx, n), b.settle(ctx)); err != nil {
			return 0, err
		}
		if hold {
			tx, err := b.side.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
			if err != nil {
				return 0, err
			}
			defer func() { _ = tx.Rollback(ctx) }()
			if _, err := tx.Exec(ctx, `SELECT FROM effects`); err != nil {
				return 0, err
			}
		}
		rate, err := b.workOff(ctx, n, w)
		if err != nil {
			return 0, err
		}
		return rate, b.audit(ctx, n, w.effect)
	})
}

func throughput(title string, jobs int, w work) func(context.Context, *lab) ([]result, error) {
	return func(ctx context.Context, l *lab) ([]result, error) {
		var contenders []contender
		for _, p := range l.products() {
			contenders = append(contenders, contender{p.name, func() (float64, error) {
				return l.rateOf(ctx, p, l.jobsFor(p, jobs), w, false)
			}})
		}
		if w.effect {
			contenders = append(contenders, l.bareTransaction(ctx, jobs))
		}
		r, err := l.compare(title, "jobs/s", contenders...)
		r.peers = true
		return []result{r}, err
	}
}

// bareTransaction inserts one row in each transaction, with no job around it.
func (l *lab) bareTransaction(ctx context.Context, jobs int) contender {
	return contender{"the bare transaction", func() (float64, error) {
		return on(ctx, l, fencepost, func(b *bed) (float64, error) {
			return inParallel(l.scaled(jobs), poolSize-2, func(i int) error {
				return pgx.BeginFunc(ctx, b.pool, func(tx pgx.Tx) error {
					_, err := tx.Exec(ctx, insertEffect, i)
					return err
				})
			})
		})
	}}
}

// inParallel returns the rate at which so many clients get through n calls.
func inParallel(n, clients int, call func(i int) error) (float64, error) {
	var next atomic.Int64
	var group errgroup.Group
	began := time.Now()
	for range clients {
		group.Go(func() error {
			for i := int(next.Add(1)); i <= n; i = int(next.Add(1)) {
				if err := call(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return float64(n) / time.Since(began).Seconds(), err
}

func bulkEnqueue(ctx context.Context, l *lab) ([]result, error) {
	stored := map[string]string{fencepost.name: "fencepost.jobs", riverProduct.name: "river_job", dbosProduct.name: "dbos.workflow_status"}
	var contenders []contender
	for _, p := range l.products() {
		contenders = append(contenders, contender{p.name, func() (float64, error) {
			return on(ctx, l, p, func(b *bed) (float64, error) {
				n := l.jobsFor(p, 200_000)
				if _, err := b.side.Exec(ctx, `CHECKPOINT`); err != nil {
					return 0, err
				}
				began := time.Now()
				if err := b.add(ctx, n); err != nil {
					return 0, err
				}
				return float64(n) / time.Since(began).Seconds(), b.holds(ctx, stored[p.name], n)
			})
		}})
	}
	r, err := l.compare("Bulk enqueue in batches of 5,000", "jobs/s", contenders...)
	r.peers = true
	return []result{r}, err
}

func (b *bed) holds(ctx context.Context, table string, n int) error {
	var all bool
	if err := b.side.QueryRow(ctx, `SELECT count(*) = $1 FROM `+table, n).Scan(&all); err != nil || all {
		return err
	}
	return errors.New("not every job that was enqueued is stored")
}

func latency(ctx context.Context, l *lab) ([]result, error) {
	tails := result{title: "Enqueue to start on an idle worker, p99", unit: "ms", peers: true}
	var contenders []contender
	for i, p := range l.products() {
		tails.figures = append(tails.figures, figure{label: p.name})
		contenders = append(contenders, contender{p.name, func() (float64, error) {
			waits, err := on(ctx, l, p, func(b *bed) ([]float64, error) { return b.waits(ctx, l.scaled(400)) })
			if err != nil {
				return 0, err
			}
			tails.figures[i].values = append(tails.figures[i].values, quantile(waits, 0.99))
			return quantile(waits, 0.5), nil
		}})
	}
	medians, err := l.compare("Enqueue to start on an idle worker, median", "ms", contenders...)
	medians.peers = true
	return []result{medians, tails}, err
}

// waits enqueues n jobs one at a time, and returns the milliseconds from before
// each enqueue to the start of its handler.
func (b *bed) waits(ctx context.Context, n int) (waits []float64, err error) {
	const warmUp = 20
	started := make(chan struct{}, 1)
	stop, err := b.start(ctx, work{concurrency: poolSize - 2, started: func() { started <- struct{}{} }})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stop()) }()
	for i := range warmUp + n {
		// An uneven pause, so that no product's timer falls into step with it.
		time.Sleep(10*time.Millisecond + time.Duration(i*7919%10000)*time.Microsecond)
		began := time.Now()
		if err := errors.Join(b.add(ctx, 1), receive(ctx, started)); err != nil {
			return nil, err
		}
		waits = append(waits, float64(time.Since(began).Microseconds())/1000)
	}
	return waits[warmUp:], errors.Join(b.awaitIdle(ctx), b.audit(ctx, warmUp+n, false))
}

func oldSnapshot(ctx context.Context, l *lab) ([]result, error) {
	var results []result
	for _, p := range l.products()[:min(2, len(l.products()))] {
		rate := func(hold bool) func() (float64, error) {
			return func() (float64, error) { return l.rateOf(ctx, p, l.scaled(100_000), work{concurrency: 200}, hold) }
		}
		r, err := l.compare(p.name+": 100,000 no-op jobs, 200 at once", "jobs/s",
			contender{"an old snapshot held", rate(true)}, contender{"none held", rate(false)})
		if err != nil {
			return nil, err
		}
		results = append(results, r)
	}
	return results, nil
}
