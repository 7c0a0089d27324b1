package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dbos-inc/dbos-transact-golang/dbos"
	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// flow is one workflow, written for each product that has workflows.
type flow struct {
	fencepost func(context.Context, worker.Job[args]) error
	dbos      func(dbos.Context, *dbos.DataSource, args) error
}

var proceed = workflow.Signal[int]{Name: "proceed"}

func (l *lab) workflowProducts() []product {
	if !l.peers {
		return []product{fencepost}
	}
	return []product{fencepost, dbosProduct}
}

// insertSteps makes so many ledger steps, which insert the numbers from first on.
func insertSteps(ctx context.Context, first, steps int) error {
	for step := range steps {
		if err := ledger.Once(ctx, fmt.Sprint("insert-", step), func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, insertEffect, first+step)
			return err
		}); err != nil {
			return err
		}
	}
	return nil
}

func (b *bed) hasEffects(ctx context.Context, want int) error {
	var effects, distinct int
	if err := b.side.QueryRow(ctx, `SELECT count(*), count(DISTINCT n) FROM effects`).Scan(&effects, &distinct); err != nil {
		return err
	}
	if effects != want || distinct != want {
		return fmt.Errorf("%d steps left %d effects, %d of them distinct", want, effects, distinct)
	}
	return nil
}

func workflowSteps(ctx context.Context, l *lab) ([]result, error) {
	const steps = 3
	threeSteps := &flow{
		fencepost: func(ctx context.Context, job worker.Job[args]) error {
			return insertSteps(ctx, job.Args.N*steps, steps)
		},
		dbos: func(ctx dbos.Context, source *dbos.DataSource, job args) (err error) {
			for step := 0; step < steps && err == nil; step++ {
				_, err = dbos.RunAsTransaction(ctx, source, func(ctx context.Context, tx dbos.Tx) (bool, error) {
					_, err := tx.Exec(ctx, insertEffect, job.N*steps+step)
					return true, err
				})
			}
			return err
		},
	}
	n := l.scaled(4000)
	var contenders []contender
	for _, p := range l.workflowProducts() {
		contenders = append(contenders, contender{p.name, func() (float64, error) {
			return on(ctx, l, p, func(b *bed) (float64, error) {
				if err := errors.Join(b.add(ctx, n), b.settle(ctx)); err != nil {
					return 0, err
				}
				rate, err := b.workOff(ctx, n, work{concurrency: 200, flow: threeSteps})
				return rate, errors.Join(err, b.audit(ctx, n, false), b.hasEffects(ctx, n*steps))
			})
		}})
	}
	r, err := l.compare("Workflows of three transactional steps, 200 at once", "workflows/s", contenders...)
	return []result{r}, err
}

func workflowSignal(ctx context.Context, l *lab) ([]result, error) {
	median := func(p product, measure func(*bed, context.Context, int) ([]float64, error)) func() (float64, error) {
		return func() (float64, error) {
			waits, err := on(ctx, l, p, func(b *bed) ([]float64, error) { return measure(b, ctx, l.scaled(150)) })
			if err != nil {
				return 0, err
			}
			return quantile(waits, 0.5), nil
		}
	}
	var contenders []contender
	for _, p := range l.workflowProducts() {
		contenders = append(contenders, contender{p.name, median(p, (*bed).signalWaits)})
	}
	contenders = append(contenders, contender{"Fencepost's enqueue to start", median(fencepost, (*bed).waits)})
	r, err := l.compare("Signal to resumed handler on an idle worker, median", "ms", contenders...)
	return []result{r}, err
}

// signalWaits signals n waiting workflows one at a time, and returns the
// milliseconds from before each send until the wait has returned in the handler.
func (b *bed) signalWaits(ctx context.Context, n int) (waits []float64, err error) {
	const warmUp = 20
	var send func() error // set by the workflow that is about to wait
	waiting, resumed := make(chan struct{}, 1), make(chan struct{}, 1)
	stop, err := b.start(ctx, work{concurrency: poolSize - 2, started: func() {}, flow: &flow{
		fencepost: func(handlerCtx context.Context, job worker.Job[args]) error {
			topic := fmt.Sprint(job.ID)
			_, err := proceed.Wait(handlerCtx, "proceed", topic, time.Hour)
			if errors.Is(err, workflow.ErrWaiting) {
				send = func() error {
					_, err := proceed.Send(ctx, b.pool, topic, 1)
					return err
				}
				waiting <- struct{}{}
			} else if err == nil {
				resumed <- struct{}{}
			}
			return err
		},
		dbos: func(ctx dbos.Context, _ *dbos.DataSource, _ args) error {
			id, err := dbos.GetWorkflowID(ctx)
			if err != nil {
				return err
			}
			send = func() error { return dbos.Send(b.queue.(*dbosQueue).ctx, id, 1, "proceed") }
			waiting <- struct{}{}
			if _, err = dbos.Recv[int](ctx, "proceed", time.Hour); err == nil {
				resumed <- struct{}{}
			}
			return err
		},
	}})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, stop()) }()
	for i := range warmUp + n {
		if err := errors.Join(b.add(ctx, 1), receive(ctx, waiting)); err != nil {
			return nil, err
		}
		// Long enough for the wait to be stored, and uneven, so that no timer falls into step with it.
		time.Sleep(15*time.Millisecond + time.Duration(i*7919%10000)*time.Microsecond)
		began := time.Now()
		if err := errors.Join(send(), receive(ctx, resumed)); err != nil {
			return nil, err
		}
		waits = append(waits, float64(time.Since(began).Microseconds())/1000)
	}
	return waits[warmUp:], b.awaitIdle(ctx)
}
