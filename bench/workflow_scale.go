package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/faultproxy"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

var parentKind = worker.Kind[int]{Name: "parent"}

func workflowChildren(ctx context.Context, l *lab) ([]result, error) {
	const concurrency = 2000
	children := func(n int) func() (float64, error) {
		return func() (float64, error) {
			return on(ctx, l, fencepost, func(b *bed) (float64, error) { return b.fanOut(ctx, l.scaled(n), concurrency) })
		}
	}
	r, err := l.compare("No-op children from the spawn to the parent's summary, 2,000 at once", "jobs/s",
		contender{"100,000 children", children(100_000)},
		contender{"10,000 children", children(10_000)},
		contender{"100,000 plain jobs, already stored", func() (float64, error) {
			return l.rateOf(ctx, fencepost, l.scaled(100_000), work{concurrency: concurrency}, false)
		}})
	return []result{r}, err
}

// fanOut returns the rate at which one parent spawns n children, page by page, and sees them end.
func (b *bed) fanOut(ctx context.Context, n, concurrency int) (float64, error) {
	w, err := worker.New(b.pool, worker.Config{Concurrency: concurrency})
	if err != nil {
		return 0, err
	}
	var sum workflow.Summary
	counted := make(chan struct{})
	worker.Handle(w, benchKind, func(context.Context, worker.Job[args]) error { return nil })
	worker.Handle(w, parentKind, func(ctx context.Context, _ worker.Job[int]) error {
		group, err := workflow.Spawn(ctx, "children", benchKind, nil)
		for from := 0; from < n && err == nil; from += batchSize {
			err = workflow.Add(ctx, group, fmt.Sprint(from), benchKind, make([]args, min(batchSize, n-from)))
		}
		if err != nil {
			return err
		}
		if sum, err = group.Wait(ctx); err == nil {
			close(counted)
		}
		return err
	})
	_, err = parentKind.Enqueue(ctx, b.pool, 0)
	if err = errors.Join(err, b.settle(ctx)); err != nil {
		return 0, err
	}
	began := time.Now()
	stop := runWorker(ctx, w)
	err = receive(ctx, counted)
	took := time.Since(began)
	if err = errors.Join(err, stop()); err == nil && sum != (workflow.Summary{Completed: int64(n)}) {
		err = fmt.Errorf("the summary of %d children is %+v", n, sum)
	}
	return float64(n) / took.Seconds(), err
}

func workflowSleepers(ctx context.Context, l *lab) ([]result, error) {
	return on(ctx, l, fencepost, func(with *bed) ([]result, error) {
		return on(ctx, l, fencepost, func(without *bed) ([]result, error) {
			if err := with.loadSleepers(ctx, l.scaled(1_000_000)); err != nil {
				return nil, err
			}
			peaks := result{title: "Peak resident memory of that worker", unit: "MB", figures: []figure{{label: "1,000,000 sleeping"}, {label: "none"}}}
			var contenders []contender
			for i, b := range []*bed{with, without} {
				contenders = append(contenders, contender{peaks.figures[i].label, func() (float64, error) {
					run, err := b.runFleet(ctx, 1, 2000, l.scaled(100_000))
					if err != nil {
						return 0, err
					}
					peak, err := run.peakMB()
					peaks.figures[i].values = append(peaks.figures[i].values, peak)
					return run.rate, err
				}})
			}
			rates, err := l.compare("No-op jobs beside sleeping jobs of their kind, 2,000 at once", "jobs/s", contenders...)
			return []result{rates, peaks}, err
		})
	})
}

// loadSleepers puts one job to sleep for a year, and copies its rows until there are n.
func (b *bed) loadSleepers(ctx context.Context, n int) error {
	w, err := worker.New(b.pool, worker.Config{})
	if err != nil {
		return err
	}
	worker.Handle(w, benchKind, func(ctx context.Context, _ worker.Job[args]) error {
		return workflow.Sleep(ctx, "year", 365*24*time.Hour)
	})
	first, err := benchKind.Enqueue(ctx, b.pool, args{})
	if err = errors.Join(err, w.Drain(ctx)); err != nil {
		return err
	}
	if _, err := b.side.Exec(ctx, `WITH copies AS (
			INSERT INTO fencepost.jobs (kind, state, args, seed, attempt, fencing_token, suspended_token, in_workflow, last_owner, history, run_at)
			SELECT kind, state, args, seed, attempt, fencing_token, suspended_token, in_workflow, last_owner, history, run_at + n * interval '1 second'
			FROM fencepost.jobs, generate_series(2, $2::integer) n WHERE id = $1 RETURNING id, run_at)
		INSERT INTO fencepost.waits (job_id, deadline, key, type, open_token)
		SELECT c.id, c.run_at, w.key, w.type, w.open_token FROM copies c, fencepost.waits w WHERE w.job_id = $1`, first.ID, n); err != nil {
		return err
	}
	_, err = b.side.Exec(ctx, `VACUUM fencepost.jobs, fencepost.waits`)
	return errors.Join(err, b.holds(ctx, "fencepost.waits", n))
}

// workflowResume counts the round trips from a resumed handler's start until its wait has returned.
func workflowResume(ctx context.Context, l *lab) ([]result, error) {
	trips := func(steps int) func() (float64, error) {
		return func() (float64, error) {
			return on(ctx, l, fencepost, func(b *bed) (float64, error) { return b.resumeTrips(ctx, l.scaled(steps)) })
		}
	}
	r, err := l.compare("Resuming a workflow", "round trips", contender{"after 1,000 steps", trips(1000)}, contender{"after 100", trips(100)})
	return []result{r}, err
}

func (b *bed) resumeTrips(ctx context.Context, steps int) (trips float64, err error) {
	proxy, err := faultproxy.Start(b.url)
	if err != nil {
		return 0, err
	}
	defer proxy.Close()
	cfg, err := pgxpool.ParseConfig(proxy.URL())
	if err != nil {
		return 0, err
	}
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return 0, err
	}
	defer pool.Close()
	// The worker's own connections go around the proxy, so only the handler's traffic counts.
	w, err := worker.New(pool, worker.Config{DirectPool: b.pool})
	if err != nil {
		return 0, err
	}
	worker.Handle(w, parentKind, func(ctx context.Context, job worker.Job[int]) error {
		before := proxy.Stats().RoundTrips
		if err := insertSteps(ctx, job.Args*steps, steps); err != nil {
			return err
		}
		_, err := proceed.Wait(ctx, "proceed", fmt.Sprint(job.Args), 0)
		trips = float64(proxy.Stats().RoundTrips - before)
		return err
	})
	const rounds = 2 // the first prepares the statements
	for round := range rounds {
		job, err := parentKind.Enqueue(ctx, b.pool, round)
		if err = errors.Join(err, w.Drain(ctx)); err != nil {
			return 0, err
		}
		_, err = proceed.Send(ctx, b.pool, fmt.Sprint(round), 1)
		if err = errors.Join(err, w.Drain(ctx)); err != nil {
			return 0, err
		}
		if _, err := worker.Await[struct{}](ctx, b.pool, job.ID); err != nil {
			return 0, err
		}
	}
	return trips, b.hasEffects(ctx, rounds*steps)
}
