//go:build unix

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	lease = 3 * time.Second
	beat  = 200 * time.Millisecond
	// jobTimeout is well past the bound on recovery, so that only eviction can meet that bound.
	jobTimeout = 30 * time.Second
)

func rules(rate int) check.Rules {
	return check.Rules{
		Accounts: max(100, 2*rate), OpeningBalance: 1_000_000,
		Lease: lease, Grace: 5 * time.Second, Backoff: 3 * time.Second, Beat: beat, Nap: time.Second / 2,
		Concurrency: max(3, rate/50), KeyConcurrency: 1, Rate: max(10, rate/8), Burst: 2,
	}
}

// task is the args of every kind.
type task struct {
	Ref          int64
	Key          string
	Payer, Payee int32
	Amount       int64
	Dwell        time.Duration
	// Mishap befalls the job's first claim.
	Mishap mishap
	// Step tells a workflow's two children, or its two undos, apart.
	Step   int
	Secret string
}

type mishap int

const (
	noMishap mishap = iota
	failsInside
	failsAfter
	panics
	snoozes
)

var errMishap = errors.New("a planned failure, about " + check.Secret)

// feature names the kind that a release adds.
func feature(release int) string { return fmt.Sprintf("feature-%d", release) }

func newKind(name string, r check.Rules) worker.Kind[task] {
	k := worker.Kind[task]{Name: name, Timeout: jobTimeout, Retry: retry.Constant(200 * time.Millisecond)}
	byKey := func(t task) string { return t.Key }
	switch name {
	case check.Charge, check.Mail, check.Notice:
		k.Queue = "calls"
	case check.Export:
		k.Limits = worker.Limits[task]{
			Key: byKey, Concurrency: r.Concurrency, KeyConcurrency: r.KeyConcurrency, Rate: worker.Rate{Limit: r.Rate, Burst: r.Burst},
		}
	case check.Posting:
		k.Limits = worker.Limits[task]{Key: byKey, Ordered: true}
	}
	return k
}

// app is the application inside a worker process.
type app struct {
	spec workerSpec
	sql  *sql.DB
	*puppet
}

func (a *app) register(w *worker.Worker) {
	names := []string{
		check.Transfer, check.Charge, check.Mail, check.Refresh, check.Export, check.Posting, check.Tick,
		check.Journey, check.Part, check.Saga, check.Undo, check.Payment, check.Profile,
	}
	for release := range a.spec.Release {
		names = append(names, feature(release+1))
	}
	for _, name := range names {
		worker.Handle(w, newKind(name, a.spec.Rules), a.handle)
	}
	for _, name := range []string{check.Meter, check.Notice} {
		worker.HandleBatch(w, newKind(name, a.spec.Rules), worker.Batch{Size: 8, Wait: beat}, a.handleBatch)
	}
	if a.spec.Poisoned {
		worker.Handle(w, newKind(check.Poison, a.spec.Rules), killProcess)
	}
	worker.Schedule(w, newKind(check.Tick, a.spec.Rules), worker.Recurring{Spec: "@every 1s", CatchUp: 1000}, task{Secret: check.Secret})
}

func (a *app) handle(ctx context.Context, job worker.Job[task]) (err error) {
	defer func() { a.failed(job, err) }()
	if job.FencingToken > 1 {
		job.Args.Mishap = noMishap
	}
	if a.wantsLog() {
		return errMishap
	}
	if job.Kind == check.Tick {
		job.Args.Ref = -job.TickAt.Unix()
	}
	if err := errors.Join(a.reach(ctx, inHandler, job, nil), a.reach(ctx, starving, job, nil)); err != nil {
		return err
	}
	if !sleep(ctx, job.Args.Dwell) {
		return ctx.Err()
	}
	if job.Args.Mishap == snoozes {
		return worker.Snooze(100 * time.Millisecond)
	}

	// Several jobs may ask for one transfer or charge.
	scope := ledger.Scope(fmt.Sprintf("%s:%d", job.Kind, job.Args.Ref))
	var shared []ledger.Option
	var receipt int64
	switch job.Kind {
	case check.Transfer:
		shared = append(shared, scope)
	case check.Charge:
		shared = append(shared, scope)
		receipt, err = a.call(ctx, job, scope)
	case check.Mail:
		receipt, err = a.call(ctx, job, ledger.AtMostOnce())
	case check.Journey:
		err = a.journey(ctx, job)
	case check.Saga:
		err = a.saga(ctx, job)
	case check.Part:
		return a.part(ctx, job)
	case check.Undo:
		return undo(ctx, job)
	case check.Payment:
		err = a.payment(ctx, job)
	case check.Profile:
		err = profile(ctx, job)
	}
	if err != nil {
		return err
	}
	// A job's next claim, or its twin, meets the same key through the other driver.
	if (job.ID+job.FencingToken)%3 == 0 {
		err = ledger.OnceSQL(ctx, a.sql, "book", func(ctx context.Context, tx *sql.Tx) error {
			return a.book(ctx, func(query string, args ...any) pgx.Row { return tx.QueryRowContext(ctx, query, args...) }, job, receipt)
		}, shared...)
	} else {
		err = ledger.Once(ctx, "book", func(ctx context.Context, tx pgx.Tx) error { return a.book(ctx, on(ctx, tx), job, receipt) }, shared...)
	}
	if err != nil {
		return err
	}
	if job.Args.Mishap == failsAfter {
		return errMishap
	}
	return a.reach(ctx, afterCommit, job, nil)
}

// transaction runs a query in a ledger transaction of either driver.
type transaction func(query string, args ...any) pgx.Row

func on(ctx context.Context, tx pgx.Tx) transaction {
	return func(query string, args ...any) pgx.Row { return tx.QueryRow(ctx, query, args...) }
}

// book writes the job's effect.
func (a *app) book(ctx context.Context, tx transaction, job worker.Job[task], receipt int64) error {
	t := job.Args
	err := tx(`INSERT INTO chaos.effects VALUES ($1, $2, $3, $4, $5) RETURNING ref`, t.Ref, job.ID, job.FencingToken, os.Getpid(), receipt).Scan(new(int64))
	if job.Kind == check.Transfer {
		// The lower account first, so that transfers cannot deadlock.
		change := map[int32]int64{t.Payer: -t.Amount, t.Payee: t.Amount}
		for _, id := range []int32{min(t.Payer, t.Payee), max(t.Payer, t.Payee)} {
			if err == nil {
				err = tx(`UPDATE chaos.accounts SET balance = balance + $2 WHERE id = $1 RETURNING balance`, id, change[id]).Scan(new(int64))
			}
		}
	}
	switch {
	case err != nil:
		return err
	case t.Mishap == failsInside:
		return errMishap
	case t.Mishap == panics:
		panic(errMishap)
	case job.Kind != check.Transfer:
		return nil
	}
	return errors.Join(a.reach(ctx, inTransaction, job, tx), a.reach(ctx, inHiddenTransaction, job, tx))
}

// call asks the provider for the job's effect, and returns its receipt.
func (a *app) call(ctx context.Context, job worker.Job[task], policy ledger.ExternalOption) (int64, error) {
	began := time.Now()
	return ledger.External(ctx, "send", func(ctx context.Context, call ledger.Call) (int64, error) {
		return a.ask(ctx, job, call, began)
	}, policy)
}

// ask makes one try at a call.
func (a *app) ask(ctx context.Context, job worker.Job[task], call ledger.Call, began time.Time) (int64, error) {
	receipt, err := send(ctx, a.spec.Provider, check.Send{
		Kind: job.Kind, Ref: job.Args.Ref, Job: job.ID, Token: job.FencingToken, PID: os.Getpid(),
		Key: call.IdempotencyKey, InDoubt: call.InDoubt, Began: began,
	})
	switch {
	case errors.Is(err, errRefused):
		return 0, ledger.NotApplied(err)
	case err != nil:
		return 0, err
	}
	return receipt, a.reach(ctx, afterSend, job, nil)
}
