package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	batchSize = 5000
	// patience bounds any one wait.
	patience = 10 * time.Minute

	insertEffect = `INSERT INTO effects (n) VALUES ($1)`
)

// args is every product's payload.
type args struct {
	N int `json:"n"`
}

// work is what the workers of one run do.
type work struct {
	concurrency int
	// effect makes each job insert one row, in the product's safest way.
	effect bool
	// batched makes the jobs share their transactions. DBOS has no such row.
	batched bool
	// started is called as each job's handler begins.
	started func()
	// flow, if set, is what each job does instead.
	flow *flow
}

// queue is one product on one database.
type queue interface {
	// enqueue adds jobs in one call, the product's fastest for so many.
	enqueue(ctx context.Context, jobs []args) error
	// start runs workers until stop is called.
	start(ctx context.Context, w work) (stop func() error, err error)
	// queries returns SQL for whether a job is still running, and for how many have completed.
	queries() (running, completed string)
	close()
}

type product struct {
	name string
	open func(ctx context.Context, pool *pgxpool.Pool) (queue, error)
}

// bed is a new database with a product installed.
type bed struct {
	queue
	url string
	// pool is the product's, and side the harness's own.
	pool, side *pgxpool.Pool
	// enqueued counts the jobs, which are numbered from 1.
	enqueued int
}

func connect(ctx context.Context, url string) (*pgxpool.Pool, error) {
	cfg, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, err
	}
	cfg.MaxConns = poolSize
	return pgxpool.NewWithConfig(ctx, cfg)
}

// on calls fn with a new bed, and removes it afterwards.
func on[T any](ctx context.Context, l *lab, p product, fn func(*bed) (T, error)) (v T, err error) {
	url, drop, err := l.server.CreateDatabase(ctx, "")
	if err != nil {
		return v, err
	}
	defer drop()
	b := &bed{url: url}
	if b.pool, err = connect(ctx, url); err != nil {
		return v, err
	}
	defer b.pool.Close()
	if b.side, err = connect(ctx, url); err != nil {
		return v, err
	}
	defer b.side.Close()
	if b.queue, err = p.open(ctx, b.pool); err != nil {
		return v, err
	}
	defer b.close()
	if _, err := b.side.Exec(ctx, `CREATE TABLE effects (n integer NOT NULL)`); err != nil {
		return v, err
	}
	return fn(b)
}

func (b *bed) add(ctx context.Context, n int) error {
	for n > 0 {
		jobs := make([]args, min(n, batchSize))
		for i := range jobs {
			b.enqueued++
			jobs[i].N = b.enqueued
		}
		if err := b.enqueue(ctx, jobs); err != nil {
			return err
		}
		n -= len(jobs)
	}
	return nil
}

// settle gives every product fresh statistics and a whole checkpoint interval.
func (b *bed) settle(ctx context.Context) error {
	_, err := b.side.Exec(ctx, `ANALYZE; CHECKPOINT`)
	return err
}

// workOff returns the rate at which n stored jobs are worked, from the workers'
// start until the database shows them done.
func (b *bed) workOff(ctx context.Context, n int, w work) (float64, error) {
	var all <-chan struct{}
	w.started, all = countTo(n)
	before, err := b.usage(ctx)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	stop, err := b.start(ctx, w)
	if err != nil {
		return 0, err
	}
	if err = receive(ctx, all); err == nil {
		err = b.awaitIdle(ctx)
	}
	took := time.Since(began)
	after, usageErr := b.usage(ctx)
	if err := errors.Join(err, usageErr, stop()); err != nil {
		return 0, err
	}
	fmt.Fprintf(os.Stderr, "    %s\n", after.since(before, n))
	return float64(n) / took.Seconds(), nil
}

func (b *bed) awaitIdle(ctx context.Context) error {
	running, _ := b.queries()
	return b.awaitFalse(ctx, running, 5*time.Millisecond)
}

func (b *bed) awaitFalse(ctx context.Context, sql string, every time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for busy := true; ; time.Sleep(every) {
		if err := b.side.QueryRow(ctx, sql).Scan(&busy); err != nil || !busy {
			return err
		}
	}
}

// audit checks that n jobs completed and, if asked, that each left one effect.
func (b *bed) audit(ctx context.Context, n int, effect bool) error {
	_, count := b.queries()
	var completed, effects, distinct int
	if err := b.side.QueryRow(ctx, `SELECT (`+count+`), count(*), count(DISTINCT n) FROM effects`).Scan(&completed, &effects, &distinct); err != nil {
		return err
	}
	if completed != n || effect && (effects != n || distinct != n) {
		return fmt.Errorf("of %d jobs, %d completed and left %d effects, %d of them distinct", n, completed, effects, distinct)
	}
	return nil
}

func receive(ctx context.Context, ch <-chan struct{}) error {
	select {
	case <-ch:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(patience):
		return fmt.Errorf("the jobs did not start within %s", patience)
	}
}

// countTo returns a channel that is closed by the nth call of count.
func countTo(n int) (count func(), reached <-chan struct{}) {
	var calls atomic.Int64
	ch := make(chan struct{})
	return func() {
		if calls.Add(1) == int64(n) {
			close(ch)
		}
	}, ch
}
