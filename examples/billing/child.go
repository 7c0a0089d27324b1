package main

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/examples/billing/standin"
	"github.com/fencepost-go/fencepost/worker"
)

// lease is short so that the takeovers are soon over. The default is 30 seconds.
const lease = 2 * time.Second

type childConfig struct {
	Worker                    int
	Database, Provider, Stage string
}

// work is an ordinary worker, but for the checkpoints at which faults are staged.
func work(ctx context.Context, c childConfig) error {
	cfg, err := pgxpool.ParseConfig(c.Database)
	if err != nil {
		return err
	}
	cfg.MaxConns = 5
	cfg.ConnConfig.Tracer = checkpoints{c}
	pool, err := pgxpool.NewWithConfig(ctx, cfg)
	if err != nil {
		return err
	}
	defer pool.Close()

	w, err := worker.New(pool, worker.Config{
		Lease:      lease,
		Logger:     slog.New(slog.NewJSONHandler(os.Stdout, &slog.HandlerOptions{Level: slog.LevelWarn})),
		Middleware: []worker.Middleware{checkpoints{c}.middleware},
	})
	if err != nil {
		return err
	}
	biller := Biller{Stripe: standin.Client(c.Provider)}
	worker.Handle(w, Charge, biller.Charge)
	worker.Handle(w, Receipt, biller.Receipt)
	return w.Run(ctx)
}

// checkpoints stop a charge at two places and let the parent decide what befalls
// the process. They hook in from outside, so that the handler needs no trace of them.
type checkpoints struct{ childConfig }

// The checkpoints.
const (
	booking = "booking" // inside Once, with the invoice's row locked
	booked  = "booked"  // after the handler, before the job's completion
)

// arrival is an attempt at a checkpoint.
type arrival struct {
	Point, Invoice string
	Worker         int
	Job, Token     int64
}

type arrivalKey struct{}

func (c checkpoints) middleware(next worker.HandlerFunc) worker.HandlerFunc {
	return func(ctx context.Context, job worker.Job[json.RawMessage]) error {
		var inv Invoice
		if job.Kind != Charge.Name || json.Unmarshal(job.Args, &inv) != nil {
			return next(ctx, job)
		}
		a := arrival{Invoice: inv.ID, Worker: c.Worker, Job: job.ID, Token: job.FencingToken}
		if err := next(context.WithValue(ctx, arrivalKey{}, a), job); err != nil {
			return err
		}
		c.reach(booked, a)
		return nil
	}
}

func (c checkpoints) TraceQueryStart(ctx context.Context, _ *pgx.Conn, query pgx.TraceQueryStartData) context.Context {
	if a, ok := ctx.Value(arrivalKey{}).(arrival); ok && strings.HasPrefix(query.SQL, "INSERT INTO payments") {
		c.reach(booking, a)
	}
	return ctx
}

func (checkpoints) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData) {}

// reach waits for the parent's leave to go on. If that fails, no fault strikes,
// and the parent reports as much.
func (c checkpoints) reach(point string, a arrival) {
	a.Point = point
	body, _ := json.Marshal(a) // strings and numbers
	if reply, err := http.Post(c.Stage, "application/json", strings.NewReader(string(body))); err == nil {
		_ = reply.Body.Close()
	}
}
