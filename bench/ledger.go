package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "github.com/lib/pq"              // the driver "postgres"
	"golang.org/x/sync/errgroup"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// callForm is one way to make a ledger call that inserts a row.
type callForm struct {
	label string
	// outside makes each call under a ledger.With of its own, with no worker running.
	outside bool
	// driver is that of OnceSQL's *sql.DB, or empty for Once.
	driver string
}

// callForms begins with the one that the others are compared with.
var callForms = []callForm{
	{label: "Once in a job"},
	{label: "Once outside a job", outside: true},
	{label: "OnceSQL on pgx's driver", driver: "pgx"},
	{label: "OnceSQL on lib/pq", driver: "postgres"},
}

// ledgerCalls times only the calls, and not the claims and completions of the jobs around them.
func ledgerCalls(ctx context.Context, l *lab) ([]result, error) {
	var results []result
	for _, load := range []struct {
		title          string
		callers, calls int
	}{
		{"A ledger call with one insert, one at a time", 1, 2000},
		{"A ledger call with one insert, 18 at once", poolSize - 2, 300},
	} {
		var contenders []contender
		for _, form := range callForms {
			contenders = append(contenders, contender{form.label, func() (float64, error) {
				return on(ctx, l, fencepost, func(b *bed) (float64, error) { return b.timeCalls(ctx, form, load.callers, l.scaled(load.calls)) })
			}})
		}
		all, err := l.compare(load.title, "µs a call", contenders...)
		if err != nil {
			return nil, err
		}
		for _, f := range all.figures[1:] {
			results = append(results, result{title: all.title, unit: all.unit, figures: []figure{f, all.figures[0]}})
		}
	}
	return results, nil
}

// timeCalls has each caller make so many calls, and returns the microseconds that passed for each one.
func (b *bed) timeCalls(ctx context.Context, form callForm, callers, calls int) (micros float64, err error) {
	const warmUp = 10
	call, closeDB, err := b.callIn(form)
	if err != nil {
		return 0, err
	}
	defer closeDB()
	var contexts []context.Context
	end := func() error { return nil }
	if form.outside {
		for range callers {
			contexts = append(contexts, ctx)
		}
	} else if contexts, end, err = b.runningJobs(ctx, callers); err != nil {
		return 0, err
	}
	round := func(from, to int) error {
		var group errgroup.Group
		for caller, ctx := range contexts {
			group.Go(func() (err error) {
				for i := from; i < to && err == nil; i++ {
					err = call(ctx, i*callers+caller)
				}
				return err
			})
		}
		return group.Wait()
	}

	if err := errors.Join(b.settle(ctx), round(0, warmUp)); err != nil {
		return 0, errors.Join(err, end())
	}
	began := time.Now()
	err = round(warmUp, warmUp+calls)
	took := time.Since(began)
	if err := errors.Join(err, end()); err != nil {
		return 0, err
	}
	want := callers * (warmUp + calls)
	var effects, distinct int
	if err := b.side.QueryRow(ctx, `SELECT count(*), count(DISTINCT n) FROM effects`).Scan(&effects, &distinct); err != nil {
		return 0, err
	}
	if effects != want || distinct != want {
		return 0, fmt.Errorf("%d calls left %d effects, %d of them distinct", want, effects, distinct)
	}
	return float64(took.Microseconds()) / float64(callers*calls), nil
}

// callIn returns a function that makes call number n. Every form names a scope, since one of them must.
func (b *bed) callIn(form callForm) (call func(ctx context.Context, n int) error, closeDB func(), _ error) {
	scope := func(n int) ledger.Option { return ledger.Scope(fmt.Sprint("event:", n)) }
	if form.driver == "" {
		return func(ctx context.Context, n int) error {
			if form.outside {
				ctx = ledger.With(ctx, b.pool)
			}
			return ledger.Once(ctx, "insert", func(ctx context.Context, tx pgx.Tx) error {
				_, err := tx.Exec(ctx, insertEffect, n)
				return err
			}, scope(n))
		}, func() {}, nil
	}
	db, err := sql.Open(form.driver, b.url)
	if err != nil {
		return nil, nil, err
	}
	db.SetMaxOpenConns(poolSize)
	db.SetMaxIdleConns(poolSize)
	return func(ctx context.Context, n int) error {
		return ledger.OnceSQL(ctx, db, "insert", func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, insertEffect, n)
			return err
		}, scope(n))
	}, func() { _ = db.Close() }, nil
}

// runningJobs returns the contexts of n jobs, whose handlers wait until end is called.
func (b *bed) runningJobs(ctx context.Context, n int) (contexts []context.Context, end func() error, _ error) {
	w, err := worker.New(b.pool, worker.Config{Concurrency: n})
	if err = errors.Join(err, b.add(ctx, n)); err != nil {
		return nil, nil, err
	}
	started, release := make(chan context.Context, n), make(chan struct{})
	count, all := countTo(n)
	worker.Handle(w, benchKind, func(ctx context.Context, _ worker.Job[args]) error {
		started <- ctx
		count()
		<-release
		return nil
	})
	stop := runWorker(ctx, w)
	end = func() error {
		close(release)
		return errors.Join(b.awaitIdle(ctx), b.audit(ctx, n, false), stop())
	}
	if err := receive(ctx, all); err != nil {
		return nil, nil, errors.Join(err, end())
	}
	for range n {
		contexts = append(contexts, <-started)
	}
	return contexts, end, nil
}
