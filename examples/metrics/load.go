package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

type invoice struct{ Number int }

var charge = worker.Kind[invoice]{
	Name:       "charge",
	Retry:      retry.Constant(100 * time.Millisecond),
	Middleware: []worker.EnqueueMiddleware{telemetry.TraceEnqueue(telemetry.Config{})},
}

// handleCharge goes wrong often enough to give the metrics something to show.
func handleCharge(ctx context.Context, job worker.Job[invoice]) error {
	_, err := ledger.External(ctx, "charge", func(context.Context, ledger.Call) (string, error) {
		if job.Args.Number%100 == 3 {
			return "", errors.New("the provider did not answer") // a call in doubt
		}
		return fmt.Sprint("receipt-", job.Args.Number), nil
	}, ledger.Scope(fmt.Sprint("invoice:", job.Args.Number)), ledger.AtMostOnce())
	if err == nil && job.Args.Number%5 == 2 && job.Attempt == 1 {
		return errors.New("the mail server is busy") // the retry replays the charge
	}
	return err
}

// enqueueCharges adds five jobs a second until ctx ends.
func enqueueCharges(ctx context.Context, pool *pgxpool.Pool) error {
	ticks := time.Tick(200 * time.Millisecond)
	for number := 1; ; number++ {
		if _, err := charge.Enqueue(ctx, pool, invoice{number}); err != nil && ctx.Err() == nil {
			// Carry on, so that an outage can be seen in the metrics.
			fmt.Println(err)
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return nil
		}
	}
}
