package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	// soakBatch jobs arrive at every soakPace: 1,000 a second.
	soakBatch = 10
	soakPace  = 10 * time.Millisecond
	// One job in so many sits in its ledger transaction for longer than a lease.
	soakLongEvery = 60_000
	soakLongFor   = 40 * time.Second
	soakRetention = time.Minute
	soakReports   = 10
)

// soak keeps jobs with an effect arriving while finished ones are pruned, and
// prints what must level off.
func (l *lab) soak(ctx context.Context, length time.Duration) error {
	_, err := on(ctx, l, fencepost, func(b *bed) (struct{}, error) {
		var waits waitLog
		w, err := worker.New(b.pool, worker.Config{Concurrency: 200, Retention: worker.Retention{Completed: soakRetention}})
		if err != nil {
			return struct{}{}, err
		}
		worker.Handle(w, benchKind, func(ctx context.Context, job worker.Job[args]) error {
			waits.add(time.Since(job.CreatedAt))
			return ledger.Once(ctx, "insert", func(ctx context.Context, tx pgx.Tx) error {
				_, err := tx.Exec(ctx, insertEffect, job.Args.N)
				if job.Args.N%soakLongEvery == 0 {
					time.Sleep(soakLongFor)
				}
				return err
			})
		})
		stop := runWorker(ctx, w)
		err = b.feed(ctx, length, &waits)
		if err = errors.Join(err, b.awaitFalse(ctx, unfinished, time.Second), stop()); err != nil {
			return struct{}{}, err
		}
		var effects, distinct int
		if err := b.side.QueryRow(ctx, `SELECT count(*), count(DISTINCT n) FROM effects`).Scan(&effects, &distinct); err != nil {
			return struct{}{}, err
		}
		fmt.Printf("\n%d jobs left %d effects, %d of them distinct\n", b.enqueued, effects, distinct)
		if effects != b.enqueued || distinct != b.enqueued {
			return struct{}{}, errors.New("an effect is missing or doubled")
		}
		return struct{}{}, nil
	})
	return err
}

func (b *bed) feed(ctx context.Context, length time.Duration, waits *waitLog) error {
	fmt.Print("| Minute | Jobs | Wait p50, ms | Wait p99, ms | Tables, MB | Indexes, MB | Go memory, MB | Multixacts |\n|---|---|---|---|---|---|---|---|\n")
	began := time.Now()
	for report, batches := 1, 0; report <= soakReports; batches++ {
		time.Sleep(time.Until(began.Add(time.Duration(batches) * soakPace)))
		if err := b.add(ctx, soakBatch); err != nil {
			return err
		}
		if time.Since(began) < length*time.Duration(report)/soakReports {
			continue
		}
		report++
		var tables, indexes float64
		var multixacts int
		if err := b.side.QueryRow(ctx, `SELECT sum(pg_table_size(oid)) / 1e6, sum(pg_indexes_size(oid)) / 1e6,
			(SELECT mxid_age(datminmxid) FROM pg_database WHERE datname = current_database())
			FROM pg_class WHERE relnamespace = 'fencepost'::regnamespace AND relkind = 'r'`).Scan(&tables, &indexes, &multixacts); err != nil {
			return err
		}
		var memory runtime.MemStats
		runtime.ReadMemStats(&memory)
		p50, p99 := waits.take()
		fmt.Printf("| %.0f | %s | %s | %s | %.0f | %.0f | %.0f | %d |\n", time.Since(began).Minutes(), number(float64(b.enqueued)),
			number(p50), number(p99), tables, indexes, float64(memory.Sys-memory.HeapReleased)/1e6, multixacts)
	}
	return nil
}

// waitLog collects the milliseconds from enqueue to start. The database must share this machine's clock.
type waitLog struct {
	mu    sync.Mutex
	waits []float64
}

func (w *waitLog) add(d time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.waits = append(w.waits, float64(d.Microseconds())/1000)
}

func (w *waitLog) take() (p50, p99 float64) {
	w.mu.Lock()
	waits := w.waits
	w.waits = nil
	w.mu.Unlock()
	if len(waits) == 0 {
		return 0, 0
	}
	return quantile(waits, 0.5), quantile(waits, 0.99)
}
