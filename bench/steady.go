package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
)

// singleEnqueues has a worker listening and working, as there would be.
func singleEnqueues(ctx context.Context, l *lab) ([]result, error) {
	rate := func(notify string) func() (float64, error) {
		return func() (float64, error) {
			return on(ctx, l, fencepost, func(b *bed) (rate float64, err error) {
				cfg := b.pool.Config()
				cfg.ConnConfig.RuntimeParams["fencepost.notify"] = notify
				clients, err := pgxpool.NewWithConfig(ctx, cfg)
				if err != nil {
					return 0, err
				}
				defer clients.Close()
				stop, err := b.start(ctx, work{concurrency: poolSize - 2, started: func() {}})
				if err != nil {
					return 0, err
				}
				n := l.scaled(30_000)
				rate, err = inParallel(n, 16, func(i int) error {
					_, err := benchKind.Enqueue(ctx, clients, args{i})
					return err
				})
				return rate, errors.Join(err, b.awaitFalse(ctx, unfinished, 50*time.Millisecond), stop(), b.audit(ctx, n, false))
			})
		}
	}
	r, err := l.compare("16 clients, one job per transaction", "jobs/s",
		contender{"notifications on", rate("on")}, contender{"off", rate("off")})
	return []result{r}, err
}

// ballast is the kinds of stored job that must not slow a worker down, as the
// columns kind, state, run_at and finished_at.
var ballast = []struct{ name, columns string }{
	{"due", `'bench', 'queued', now(), NULL`},
	{"future", `'bench', 'queued', now() + interval '1 year', NULL`},
	{"finished", `'bench', 'completed', now(), now()`},
	{"other kinds'", `'other' || n % 10, 'queued', now() - interval '1 hour', NULL`},
}

func storedJobs(ctx context.Context, l *lab) ([]result, error) {
	var results []result
	for _, kind := range ballast {
		r, err := on(ctx, l, fencepost, func(large *bed) (result, error) {
			return on(ctx, l, fencepost, func(small *bed) (result, error) {
				if err := errors.Join(large.load(ctx, kind.columns, l.scaled(5_000_000)), small.load(ctx, kind.columns, l.scaled(500_000))); err != nil {
					return result{}, err
				}
				return l.compare(fmt.Sprintf("No-op jobs beside %s jobs, 2,000 at once", kind.name), "jobs/s",
					contender{"5,000,000 stored", func() (float64, error) { return large.workSome(ctx, l.scaled(100_000)) }},
					contender{"500,000", func() (float64, error) { return small.workSome(ctx, l.scaled(100_000)) }})
			})
		})
		if err != nil {
			return nil, err
		}
		results = append(results, r)
	}
	return results, nil
}

// load stores n jobs and vacuums them, as autovacuum would have by the time a table is that large.
func (b *bed) load(ctx context.Context, columns string, n int) error {
	if _, err := b.side.Exec(ctx, `INSERT INTO fencepost.jobs (kind, state, run_at, finished_at, args, seed)
		SELECT `+columns+`, '{"n": 0}', (SELECT gen_random_uuid()) FROM generate_series(1, $1::integer) n`, n); err != nil {
		return err
	}
	_, err := b.side.Exec(ctx, `VACUUM fencepost.jobs`)
	return err
}

// workSome adds n jobs and returns the rate at which the worker starts n, of
// these or of the stored ones. It leaves the rest.
func (b *bed) workSome(ctx context.Context, n int) (float64, error) {
	_, count := b.queries()
	var before, after int
	if err := errors.Join(b.add(ctx, n), b.settle(ctx), b.side.QueryRow(ctx, count).Scan(&before)); err != nil {
		return 0, err
	}
	started, all := countTo(n)
	began := time.Now()
	stop, err := b.start(ctx, work{concurrency: 2000, started: started})
	if err != nil {
		return 0, err
	}
	err = errors.Join(receive(ctx, all), stop())
	took := time.Since(began)
	if err = errors.Join(err, b.side.QueryRow(ctx, count).Scan(&after)); err == nil && after-before < n {
		err = fmt.Errorf("%d jobs started, but %d completed", n, after-before)
	}
	return float64(after-before) / took.Seconds(), err
}

// idle counts a worker's traffic on the wire, BEGIN and COMMIT included.
func idle(ctx context.Context, l *lab) ([]result, error) {
	r, err := on(ctx, l, fencepost, func(b *bed) (result, error) {
		proxy, err := faultproxy.Start(b.url)
		if err != nil {
			return result{}, err
		}
		defer proxy.Close()
		pool, err := connect(ctx, proxy.URL())
		if err != nil {
			return result{}, err
		}
		defer pool.Close()
		stop, err := fencepostQueue{pool}.start(ctx, work{started: func() {}})
		if err != nil {
			return result{}, err
		}
		time.Sleep(3 * time.Second)

		const window = 10 * time.Second // one heartbeat and one renewal
		statements, trips := figure{label: "statements"}, figure{label: "round trips"}
		for range l.runs {
			before := proxy.Stats()
			time.Sleep(window)
			after := proxy.Stats()
			statements.values = append(statements.values, float64(after.Statements-before.Statements)/window.Seconds())
			trips.values = append(trips.values, float64(after.RoundTrips-before.RoundTrips)/window.Seconds())
		}
		return result{title: "An idle worker", unit: "a second", figures: []figure{statements, trips}}, stop()
	})
	return []result{r}, err
}
