package main

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
)

// order is the args of every job: a row of the table orders.
type order struct {
	ID  int64  `json:"id"`
	Key string `json:"key"`
	// Begin and Finish name the releases that must do the two halves of a handover.
	Begin  string `json:"begin,omitempty"`
	Finish string `json:"finish,omitempty"`
}

func keyOf(o order) string { return o.Key }

var (
	soon = retry.Constant(20 * time.Millisecond)

	plain    = worker.Kind[order]{Name: "plain"}
	bill     = worker.Kind[order]{Name: "bill", Retry: soon}
	handover = worker.Kind[order]{Name: "handover", Retry: soon}
	mail     = worker.Kind[order]{Name: "mail", Retry: soon}
	fragile  = worker.Kind[order]{Name: "fragile"}
	unique   = worker.Kind[order]{Name: "unique"}
	refresh  = worker.Kind[order]{Name: "refresh"}
	tick     = worker.Kind[order]{Name: "tick"}
	export   = worker.Kind[order]{Name: "export", Limits: worker.Limits[order]{
		Key: keyOf, Concurrency: 2, KeyConcurrency: 1, Rate: worker.Rate{Limit: 200, Burst: 10}, KeyRate: worker.Rate{Limit: 100, Burst: 5},
	}}
	posting = worker.Kind[order]{Name: "posting", Retry: soon, Limits: worker.Limits[order]{Key: keyOf, Ordered: true}}

	errPlanned = errors.New("planned failure")
)

// probe is a kind that only this process handles. Its one job is always due, so it shows how long the worker goes without a claim.
func (a app) probe() worker.Kind[order] { return worker.Kind[order]{Name: "probe " + a.name} }

func (a app) handle(w *worker.Worker) {
	for _, kind := range []worker.Kind[order]{plain, unique, refresh, tick} {
		worker.Handle(w, kind, a.record)
	}
	worker.Handle(w, bill, a.bill)
	worker.Handle(w, handover, a.handOver)
	worker.Handle(w, mail, a.mail)
	worker.Handle(w, fragile, func(ctx context.Context, job worker.Job[order]) error {
		if err := a.record(ctx, job); err != nil || job.FencingToken > 1 {
			return err
		}
		return retry.Permanent(errPlanned)
	})
	worker.Handle(w, export, a.record)
	worker.Handle(w, posting, func(ctx context.Context, job worker.Job[order]) error {
		if job.FencingToken == 1 && job.ID%3 == 0 {
			return errPlanned // the next posting must wait for the retry
		}
		return a.record(ctx, job)
	})
	worker.Schedule(w, tick, worker.Recurring{Spec: "@every 1s", CatchUp: 1000}, order{})

	var last atomic.Pointer[time.Time]
	worker.Handle(w, a.probe(), func(context.Context, worker.Job[order]) error {
		now := time.Now()
		if before := last.Swap(&now); before != nil {
			a.waited("claim", *before)
		}
		return worker.Snooze(20 * time.Millisecond)
	})
}

// record writes the job's effect. It takes a moment, so that jobs which break a limit overlap.
func (a app) record(ctx context.Context, job worker.Job[order]) error {
	return ledger.Once(ctx, "record", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO effects (order_id, job_id, kind, key, release, tick_at, began, ended)
			SELECT $1, $2, $3, $4, $5, $6, statement_timestamp(), clock_timestamp() FROM pg_sleep(0.01)`,
			job.Args.ID, job.ID, job.Kind, job.Args.Key, a.release, job.TickAt)
		return err
	})
}

// invoice numbers the order's invoice, once for all the jobs that ask.
func (a app) invoice(ctx context.Context, o order, input order) (int64, error) {
	return ledger.OnceValue(ctx, "number", func(ctx context.Context, tx pgx.Tx) (number int64, err error) {
		err = tx.QueryRow(ctx, `INSERT INTO invoices (order_id) VALUES ($1) RETURNING number`, o.ID).Scan(&number)
		return number, err
	}, ledger.Scope(fmt.Sprint("order:", o.ID)), ledger.Fingerprint(input))
}

// send calls the provider, whose log is the table sends. The reply to an order's first send is lost.
func (a app) send(ctx context.Context, o order, number int64, opts ...ledger.ExternalOption) error {
	_, err := ledger.External(ctx, "send", func(ctx context.Context, call ledger.Call) (string, error) {
		var first bool
		err := a.pool.QueryRow(ctx, `INSERT INTO sends (order_id, number, key, in_doubt, release) VALUES ($1, $2, $3, $4, $5)
			RETURNING NOT EXISTS (SELECT FROM sends WHERE order_id = $1)`, o.ID, number, call.IdempotencyKey, call.InDoubt, a.release).Scan(&first)
		if err == nil && first {
			err = errPlanned
		}
		return "sent", err
	}, opts...)
	return err
}

// bill snoozes once and fails once. Every other order's send has a scope.
func (a app) bill(ctx context.Context, job worker.Job[order]) error {
	o := job.Args
	number, err := a.invoice(ctx, o, o)
	if err != nil {
		return err
	}
	if job.FencingToken == 1 {
		return worker.Snooze(20 * time.Millisecond)
	}
	if _, err := a.invoice(ctx, o, order{}); !errors.Is(err, ledger.ErrMismatch) {
		return retry.Permanent(fmt.Errorf("another fingerprint was not refused: %w", err))
	}
	var opts []ledger.ExternalOption
	if o.ID%2 == 0 {
		opts = append(opts, ledger.Scope(fmt.Sprint("order:", o.ID)))
	}
	if err := a.send(ctx, o, number, opts...); err != nil {
		return err
	}
	return a.record(ctx, job)
}

// handOver is bill, with the invoice and the first send left to one release and the rest to another.
func (a app) handOver(ctx context.Context, job worker.Job[order]) error {
	var begun bool
	if err := a.pool.QueryRow(ctx, `SELECT EXISTS (SELECT FROM sends WHERE order_id = $1)`, job.Args.ID).Scan(&begun); err != nil {
		return err
	}
	if begun && a.release != job.Args.Finish || !begun && a.release != job.Args.Begin {
		return worker.Snooze(30 * time.Millisecond)
	}
	return a.bill(ctx, job)
}

// mail stops at its lost reply until an operator answers.
func (a app) mail(ctx context.Context, job worker.Job[order]) error {
	if err := a.send(ctx, job.Args, 0, ledger.AtMostOnce()); err != nil {
		return err
	}
	return a.record(ctx, job)
}
