package telemetry_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func Example() {
	ctx := context.Background()
	pool, cleanup := testdb.Example()
	defer cleanup()
	spans := tracetest.NewSpanRecorder()
	tracerProvider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	to := telemetry.Config{TracerProvider: tracerProvider} // what is left out comes from otel

	charge := worker.Kind[string]{
		Name:       "charge",
		Middleware: []worker.EnqueueMiddleware{telemetry.TraceEnqueue(to)},
	}

	cfg := worker.Config{}
	if err := telemetry.Instrument(&cfg, to); err != nil {
		log.Panic(err)
	}
	w, err := worker.New(pool, cfg)
	if err != nil {
		log.Panic(err)
	}

	stop, err := telemetry.Watch(pool, to)
	if err != nil {
		log.Panic(err)
	}
	defer stop()

	worker.Handle(w, charge, func(ctx context.Context, job worker.Job[string]) error {
		return ledger.Once(ctx, "debit", func(ctx context.Context, tx pgx.Tx) error { return nil })
	})
	if _, err := charge.Enqueue(ctx, pool, "invoice:42"); err != nil {
		log.Panic(err)
	}
	if err := w.Drain(ctx); err != nil {
		log.Panic(err)
	}
	for _, span := range spans.Started() {
		fmt.Println(span.Name())
	}
	// Output:
	// enqueue charge
	// attempt charge
	// ledger once
}
