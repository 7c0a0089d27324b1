package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/worker"
)

// enqueuer stores the job for an order.
type enqueuer func(ctx context.Context, tx pgx.Tx, o order) (worker.Enqueued, error)

func with(kind worker.Kind[order], opts ...worker.Option) enqueuer {
	return func(ctx context.Context, tx pgx.Tx, o order) (worker.Enqueued, error) {
		return kind.Enqueue(ctx, tx, o, opts...)
	}
}

func fromSQL(ctx context.Context, tx pgx.Tx, o order) (job worker.Enqueued, err error) {
	err = tx.QueryRow(ctx, `SELECT fencepost.enqueue('plain', $1, priority => 1)`, o).Scan(&job.ID)
	return job, err
}

// twice enqueues two jobs for one order. They compete for its invoice, or for its key.
func twice(kind worker.Kind[order]) enqueuer {
	return func(ctx context.Context, tx pgx.Tx, o order) (worker.Enqueued, error) {
		jobs, err := kind.EnqueueMany(ctx, tx, []order{o, o})
		if err != nil {
			return worker.Enqueued{}, err
		}
		return jobs[0], nil
	}
}

// produce places rounds of orders until done is closed, and then says so in the table stopped_producers.
func (a app) produce(ctx context.Context, done <-chan struct{}) error {
	if _, err := a.probe().Enqueue(ctx, a.pool, order{}, worker.Priority(10)); err != nil {
		return err
	}
	round := 0
	if err := every(done, 150*time.Millisecond, func() error { round++; return a.round(ctx, round) }); err != nil {
		return err
	}
	_, err := a.pool.Exec(ctx, `INSERT INTO stopped_producers VALUES ($1)`, a.name)
	return err
}

// round places an order for each feature. The queue that it pauses is this process's own.
func (a app) round(ctx context.Context, n int) error {
	queue := "paused " + a.name
	if err := admin.Pause(ctx, a.pool, queue, time.Time{}); err != nil {
		return err
	}
	// The shared keys are used by all processes. An ordered or debounced key has one producer, so that its order is known.
	shared, own, lasting := fmt.Sprint("shared ", n%3), fmt.Sprint(a.name, " ", n%2), fmt.Sprint("lasting ", time.Now().UnixMilli()/250)
	placed := map[string]int64{}
	for _, o := range []struct {
		feature, key string
		enqueue      enqueuer
	}{
		{"pause", "", with(plain, worker.InQueue(queue))},
		{"cancel", "", with(plain, worker.Delay(time.Hour))},
		{"sql", "", fromSQL},
		{"bill", "", twice(bill)},
		{"mail", "", with(mail)},
		{"fragile", "", with(fragile)},
		{"unique", shared, with(unique, worker.Unique(shared), worker.Delay(100*time.Millisecond))},
		{"unique for", lasting, with(unique, worker.UniqueFor(lasting, time.Hour))},
		{"debounce", a.name, with(refresh, worker.Debounce(a.name), worker.Delay(time.Duration(n%2)*time.Second))},
		{"export", shared, twice(export)},
		{"export", own, with(export)},
		{"posting", own, twice(posting)},
	} {
		job, err := a.place(ctx, o.feature, o.key, o.enqueue)
		if err != nil {
			return fmt.Errorf("enqueue for %s: %w", o.feature, err)
		}
		placed[o.feature] = job.ID
	}
	if err := admin.Cancel(ctx, a.pool, placed["cancel"], "not wanted"); err != nil {
		return err
	}
	_, err := a.pool.Exec(ctx, `UPDATE orders SET resumed_at = clock_timestamp() WHERE job_id = $1`, placed["pause"])
	if err == nil {
		_, err = admin.Resume(ctx, a.pool, queue)
	}
	return err
}

// place commits an order together with its job.
func (a app) place(ctx context.Context, feature, key string, enqueue enqueuer) (job worker.Enqueued, err error) {
	defer a.waited("enqueue", time.Now())
	err = pgx.BeginFunc(ctx, a.pool, func(tx pgx.Tx) error {
		o := order{Key: key}
		if err := tx.QueryRow(ctx, `SELECT nextval('orders_id_seq')`).Scan(&o.ID); err != nil {
			return err
		}
		if job, err = enqueue(ctx, tx, o); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, `INSERT INTO orders (id, feature, key, job_id, duplicate) VALUES ($1, $2, $3, $4, $5)`, o.ID, feature, key, job.ID, job.Duplicate)
		return err
	})
	return job, err
}

// operate retries the fragile jobs that have died, and answers for the mails in doubt. Another process may be quicker.
func (a app) operate(ctx context.Context) error {
	dead, err := admin.ListJobs(ctx, a.pool, admin.JobFilter{State: admin.StateDead, Kind: fragile.Name}, admin.Paging{})
	if err != nil {
		return err
	}
	for _, job := range dead.Items {
		if err := admin.Retry(ctx, a.pool, job.ID, "mended"); err != nil && !errors.Is(err, admin.ErrWrongState) {
			return fmt.Errorf("retry: %w", err)
		}
	}
	doubts, err := admin.ListInDoubt(ctx, a.pool, admin.Paging{})
	if err != nil {
		return err
	}
	for _, call := range doubts.Items {
		if len(call.ParkedJobs) == 0 {
			continue
		}
		_, err := admin.Resolve(ctx, a.pool, call.Scope, call.Key, admin.Answer{Outcome: admin.Happened, Result: []byte(`"answered"`)})
		if err != nil && !errors.Is(err, admin.ErrAlreadyDone) {
			return fmt.Errorf("resolve: %w", err)
		}
	}
	return nil
}
