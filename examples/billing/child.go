package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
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

// childEnv holds a childConfig, and turns this program into a worker process.
const childEnv = "FENCEPOST_BILLING_WORKER"

// lease is short so that the takeovers are soon over. The default is 30 seconds.
const lease = 2 * time.Second

type childConfig struct {
	Worker                    int
	Database, Provider, Stage string
}

// workIfChild does not return in a worker process.
func workIfChild() {
	env, ok := os.LookupEnv(childEnv)
	if !ok {
		return
	}
	go func() {
		// The parent holds the other end, so this returns however the parent ends.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	fmt.Fprintln(os.Stderr, work(context.Background(), env))
	os.Exit(1)
}

// work is an ordinary worker, but for the checkpoints at which faults are staged.
func work(ctx context.Context, env string) error {
	var c childConfig
	if err := json.Unmarshal([]byte(env), &c); err != nil {
		return fmt.Errorf("%s: %w", childEnv, err)
	}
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
