package main

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	jobsInBatch   = 100
	insertEffects = `INSERT INTO effects (n) SELECT unnest($1::integer[])`
)

// batchedEffects compares one scoped effect for each job, in batches, with the ways to do without.
func batchedEffects(ctx context.Context, l *lab) ([]result, error) {
	rate := func(p product, jobs int, w work) func() (float64, error) {
		return func() (float64, error) { return l.rateOf(ctx, p, l.scaled(jobs), w, false) }
	}
	// Both batched contenders hold as many jobs at once.
	const slots = poolSize - 2
	contenders := []contender{{fencepost.name, rate(fencepost, 200_000, work{concurrency: slots, effect: true, batched: true})}}
	if l.peers {
		contenders = append(contenders,
			contender{"River, one insert a job", rate(riverProduct, 20_000, work{concurrency: 200, effect: true})},
			contender{"River, hand-made batch", rate(riverProduct, 100_000, work{concurrency: slots * jobsInBatch, effect: true, batched: true})})
	}
	r, err := l.compare("One scoped effect per job, in batches of 100", "jobs/s", append(contenders, l.bareTransaction(ctx, 20_000))...)
	r.peers = true
	return []result{r}, err
}

func handleBatches(w *worker.Worker, work work) {
	worker.HandleBatch(w, benchKind, worker.Batch{Size: jobsInBatch}, func(ctx context.Context, jobs []worker.Job[args]) error {
		for range jobs {
			work.started()
		}
		return ledger.OnceEach(ctx, "insert", jobs, func(j worker.Job[args]) string { return "event:" + strconv.Itoa(j.Args.N) },
			func(ctx context.Context, tx pgx.Tx, fresh []worker.Job[args]) error {
				ns := make([]int, len(fresh))
				for i, j := range fresh {
					ns[i] = j.Args.N
				}
				_, err := tx.Exec(ctx, insertEffects, ns)
				return err
			})
	})
}

// riverBatcher is the batch that a user of River would make by hand. Handlers pass it their
// rows and wait, it inserts each batch in one transaction, and River completes the jobs afterwards.
// A unique index stands in for the ledger, since a crash between the two runs the jobs again.
type riverBatcher struct {
	pool *pgxpool.Pool
	rows chan riverRow
}

type riverRow struct {
	n    int
	done chan error
}

// startRiverBatcher returns the handler, and a function to call once River has stopped.
func startRiverBatcher(ctx context.Context, pool *pgxpool.Pool, work work) (_ river.Worker[args], stop func(), _ error) {
	if _, err := pool.Exec(ctx, `CREATE UNIQUE INDEX ON effects (n)`); err != nil {
		return nil, nil, err
	}
	b := riverBatcher{pool, make(chan riverRow, work.concurrency)}
	go b.gather(ctx)
	return river.WorkFunc(func(_ context.Context, job *river.Job[args]) error {
		work.started()
		row := riverRow{job.Args.N, make(chan error, 1)}
		b.rows <- row
		return <-row.done
	}), func() { close(b.rows) }, nil
}

func (b riverBatcher) gather(ctx context.Context) {
	for first := range b.rows {
		batch, wait := []riverRow{first}, time.After(10*time.Millisecond)
		for waiting := true; waiting && len(batch) < jobsInBatch; {
			select {
			case row := <-b.rows:
				batch = append(batch, row)
			case <-wait:
				waiting = false
			}
		}
		go b.insert(ctx, batch)
	}
}

func (b riverBatcher) insert(ctx context.Context, batch []riverRow) {
	ns := make([]int, len(batch))
	for i, row := range batch {
		ns[i] = row.n
	}
	err := pgx.BeginFunc(ctx, b.pool, func(tx pgx.Tx) error {
		_, err := tx.Exec(ctx, insertEffects+` ON CONFLICT DO NOTHING`, ns)
		return err
	})
	for _, row := range batch {
		row.done <- err
	}
}
