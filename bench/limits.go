package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	noisyKey  = "noisy"
	quietKeys = 100
	// keySlots is a worker's slots, which one unordered key may fill.
	keySlots = 10
	// sampleClaims is how many claims one figure of buffers is the mean of.
	sampleClaims = 20
)

// keyedKind returns a kind whose args are its key.
func keyedKind(ordered bool) worker.Kind[string] {
	limits := worker.Limits[string]{Key: func(key string) string { return key }, Ordered: ordered}
	if !ordered {
		limits.KeyConcurrency = keySlots
	}
	return worker.Kind[string]{Name: "keyed", Limits: limits}
}

// gauge is a measurement that is taken at two sizes.
type gauge struct {
	title, unit string
	read        func(b *bed, ctx context.Context, kind worker.Kind[string]) (float64, error)
}

func limitsBacklog(ctx context.Context, l *lab) ([]result, error) {
	return l.tenfold(ctx, 1_000_000, "waiting jobs", func(int) string { return noisyKey },
		gauge{"A claim from one key's backlog", "buffers", (*bed).claimBuffers},
		gauge{"Enqueue to last start for 100 quiet keys beside it", "ms", (*bed).quietWait})
}

func limitsKeys(ctx context.Context, l *lab) ([]result, error) {
	return l.tenfold(ctx, 100_000, "keys", strconv.Itoa, gauge{"A claim from keys with one job each", "buffers", (*bed).claimBuffers})
}

// tenfold reads the gauges with a tenth of so many jobs waiting, and then with
// all. Loading takes most of the time, so the runs share one database.
func (l *lab) tenfold(ctx context.Context, jobs int, what string, keyOf func(int) string, gauges ...gauge) ([]result, error) {
	return on(ctx, l, fencepost, func(b *bed) ([]result, error) {
		var results []result
		tenth := max(l.scaled(jobs/10), 1000*l.runs) // each run uses up some hundreds
		for _, size := range []int{tenth, 10 * tenth} {
			if err := b.fill(ctx, size, keyOf); err != nil {
				return nil, err
			}
			latest, err := l.readGauges(ctx, b, number(float64(size))+" "+what, gauges)
			if err != nil {
				return nil, err
			}
			for i, smaller := range results {
				latest[i].figures = append(latest[i].figures, smaller.figures...)
			}
			results = latest
		}
		return results, nil
	})
}

func (l *lab) readGauges(ctx context.Context, b *bed, label string, gauges []gauge) ([]result, error) {
	var results []result
	for _, g := range gauges {
		for _, order := range []string{"unordered", "ordered"} {
			kind := keyedKind(order == "ordered")
			if err := declare(ctx, b.pool, kind); err != nil {
				return nil, err
			}
			r, err := l.compare(g.title+", "+order, g.unit, contender{label, func() (float64, error) { return g.read(b, ctx, kind) }})
			if err != nil {
				return nil, err
			}
			results = append(results, r)
		}
	}
	return results, nil
}

// fill enqueues keyed jobs until n are waiting.
func (b *bed) fill(ctx context.Context, n int, keyOf func(int) string) error {
	var waiting int
	if err := b.side.QueryRow(ctx, `SELECT count(*) FROM fencepost.jobs WHERE state = 'queued'`).Scan(&waiting); err != nil {
		return err
	}
	keys := make([]string, n-waiting)
	for i := range keys {
		b.enqueued++
		keys[i] = keyOf(b.enqueued)
	}
	if err := enqueueKeyed(ctx, b.pool, keys); err != nil {
		return err
	}
	// The work at the smaller size has left dead rows, which it did not start with itself.
	if _, err := b.side.Exec(ctx, `VACUUM fencepost.jobs, fencepost.turns`); err != nil {
		return err
	}
	return b.settle(ctx)
}

func enqueueKeyed(ctx context.Context, pool *pgxpool.Pool, keys []string) error {
	for batch := range slices.Chunk(keys, batchSize) {
		if _, err := keyedKind(false).EnqueueMany(ctx, pool, batch); err != nil {
			return err
		}
	}
	return nil
}

// declare stores the kind's limits, through a worker that serves none of its jobs.
func declare(ctx context.Context, pool *pgxpool.Pool, kind worker.Kind[string]) error {
	w, err := worker.New(pool, worker.Config{Queues: []string{"elsewhere"}})
	if err != nil {
		return err
	}
	worker.Handle(w, kind, func(context.Context, worker.Job[string]) error { return nil })
	return w.Drain(ctx)
}

// claimBuffers returns the mean buffers of a worker's claim for keySlots jobs.
func (b *bed) claimBuffers(ctx context.Context, kind worker.Kind[string]) (float64, error) {
	const read = `SELECT sum(pg_stat_get_xact_blocks_fetched(oid))::integer FROM pg_class WHERE relnamespace = 'fencepost'::regnamespace`
	total := 0
	for range sampleClaims {
		if err := pgx.BeginFunc(ctx, b.side, func(tx pgx.Tx) error {
			var before, after int
			q := store.On(tx)
			if err := errors.Join(q.BeginControl(ctx, patience.Milliseconds()), tx.QueryRow(ctx, read).Scan(&before)); err != nil {
				return err
			}
			claimed, err := q.Claim(ctx, store.ClaimParams{
				LeaseToken: 1, Owner: "bench", LeaseUs: patience.Microseconds(), Slots: keySlots,
				LimitedKinds: []string{kind.Name}, LimitedFreeSlots: []int32{keySlots}, LimitedSlotsHeld: []float64{0},
			})
			if err := errors.Join(err, tx.QueryRow(ctx, read).Scan(&after)); err != nil {
				return err
			}
			if len(claimed) == 0 {
				return errors.New("a claim found no job")
			}
			total += after - before
			var done store.CompleteParams
			for _, job := range claimed {
				done.Ids, done.FencingTokens, done.LeaseTokens = append(done.Ids, job.ID), append(done.FencingTokens, job.FencingToken), append(done.LeaseTokens, 1)
			}
			_, err = q.Complete(ctx, done)
			return err
		}); err != nil {
			return 0, err
		}
	}
	return float64(total) / sampleClaims, nil
}

// quietWait lets a worker get busy with the noisy key, enqueues a job for each
// quiet key, and returns the milliseconds until all of those have started.
func (b *bed) quietWait(ctx context.Context, kind worker.Kind[string]) (ms float64, err error) {
	w, err := worker.New(b.pool, worker.Config{Concurrency: keySlots})
	if err != nil {
		return 0, err
	}
	noisy, busy := countTo(2 * keySlots)
	quiet, served := countTo(quietKeys)
	worker.Handle(w, kind, func(_ context.Context, job worker.Job[string]) error {
		if job.Args == noisyKey {
			noisy()
		} else {
			quiet()
		}
		return nil
	})
	stop := runWorker(ctx, w)
	defer func() { err = errors.Join(err, stop()) }()
	keys := make([]string, quietKeys)
	for i := range keys {
		keys[i] = fmt.Sprint("quiet ", i)
	}
	if err := receive(ctx, busy); err != nil {
		return 0, err
	}
	began := time.Now()
	if err := enqueueKeyed(ctx, b.pool, keys); err != nil {
		return 0, err
	}
	err = receive(ctx, served)
	return float64(time.Since(began).Microseconds()) / 1000, err
}

// limitsUnlimited measures what the limits cost a kind that has none.
func limitsUnlimited(ctx context.Context, l *lab) ([]result, error) {
	n := l.scaled(100_000)
	beside := product{"beside a limited kind's blocked backlog", func(ctx context.Context, pool *pgxpool.Pool) (queue, error) {
		if _, err := fencepost.open(ctx, pool); err != nil {
			return nil, err
		}
		return besideBlocked{fencepostQueue{pool}}, block(ctx, pool, n)
	}}
	without := product{"without the limits' triggers and indexes", func(ctx context.Context, pool *pgxpool.Pool) (queue, error) {
		q, err := fencepost.open(ctx, pool)
		if err == nil {
			_, err = pool.Exec(ctx, `DROP FUNCTION fencepost.pass_turn, fencepost.reconsider_keys CASCADE;
				DROP INDEX fencepost.jobs_limited, fencepost.jobs_ordered, fencepost.jobs_attempted, fencepost.jobs_leased`)
		}
		return q, err
	}}
	rate := func(p product) contender {
		// rateOf's audit also fails if a blocked job has run.
		return contender{p.name, func() (float64, error) { return l.rateOf(ctx, p, n, work{concurrency: 200}, false) }}
	}
	r, err := l.compare("No-op jobs of a kind without limits, 200 at once", "jobs/s", rate(beside), rate(without))
	return []result{r}, err
}

// block leaves n jobs of an ordered key waiting behind a dead one.
func block(ctx context.Context, pool *pgxpool.Pool, n int) error {
	if err := enqueueKeyed(ctx, pool, slices.Repeat([]string{noisyKey}, n+1)); err != nil {
		return err
	}
	w, err := worker.New(pool, worker.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	worker.Handle(w, keyedKind(true), func(context.Context, worker.Job[string]) error {
		return retry.Permanent(errors.New("blocks its key"))
	})
	return w.Drain(ctx)
}

// besideBlocked is Fencepost with a worker that also handles the ordered kind.
type besideBlocked struct{ fencepostQueue }

func (q besideBlocked) start(ctx context.Context, work work) (func() error, error) {
	w, err := worker.New(q.pool, worker.Config{Concurrency: work.concurrency})
	if err != nil {
		return nil, err
	}
	worker.Handle(w, benchKind, func(context.Context, worker.Job[args]) error {
		work.started()
		return nil
	})
	worker.Handle(w, keyedKind(true), func(context.Context, worker.Job[string]) error { return nil })
	return runWorker(ctx, w), nil
}
