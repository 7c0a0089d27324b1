// Package telemetry reports Fencepost's work to OpenTelemetry. A program links
// OpenTelemetry only if it imports this package.
//
// [TraceEnqueue] starts a job's trace, [Instrument] continues it through each attempt
// and ledger call and counts what a worker does, [NewObserver] covers HTTP requests
// and ledger calls outside jobs, and [Watch] reports what is in the database.
// None of them records args, results, scopes or metadata.
package telemetry

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

const scopeName = "github.com/fencepost-go/fencepost/telemetry"

// Config says where telemetry goes. The zero value is ready for use.
type Config struct {
	// TracerProvider defaults to otel.GetTracerProvider().
	TracerProvider trace.TracerProvider
	// MeterProvider defaults to otel.GetMeterProvider().
	MeterProvider metric.MeterProvider
	// Propagator writes the trace context to a job's metadata and reads it back.
	// The default is W3C Trace Context, without baggage.
	Propagator propagation.TextMapPropagator
	// RecordText adds ledger keys and handlers' error messages to spans. It is off
	// by default because the application writes them, and they may name people or
	// hold secrets. They never become labels of metrics.
	RecordText bool
	// MaxSeries is the number of series that each of a worker's metrics stays below,
	// at least 100. The default is 2,000, past which the OpenTelemetry SDK drops
	// every label. Near the limit, a new series gets the queue "(other)" and then the
	// kind "(other)", but keeps its outcome, and otel.Handle is told once. Workers
	// that share a MeterProvider share its limit, so divide it between them.
	MaxSeries int
}

// Instrument sets cfg up to trace every attempt and ledger call and to report the
// worker's metrics. Call it before worker.New. The attempt's span surrounds cfg's
// own Middleware, and an Observer that cfg already has is still told everything.
func Instrument(cfg *worker.Config, to Config) error {
	if cfg == nil {
		return errors.New("fencepost: telemetry.Instrument: the worker config is nil")
	}
	if _, again := cfg.Observer.(*observer); again {
		return errors.New("fencepost: telemetry.Instrument: the worker config is instrumented already")
	}
	o, err := newObserver(to)
	if err != nil {
		return fmt.Errorf("fencepost: telemetry.Instrument: %w", err)
	}
	o.meters.startAtZero(context.Background())
	o.next = cfg.Observer
	cfg.Middleware = append([]worker.Middleware{o.tracer.attempt}, cfg.Middleware...)
	cfg.BatchMiddleware = append([]worker.BatchMiddleware{o.tracer.batch}, cfg.BatchMiddleware...)
	cfg.Observer = o
	return nil
}

// NewObserver returns an observer for work outside jobs. Give it to ledger.ObservedBy
// and to idempotency.Config.Observer; one serves any number of them. It traces and counts
// ledger calls, under the kind "(request)" or "(caller)", and counts the middleware's requests.
func NewObserver(to Config) (ledger.Observer, error) {
	o, err := newObserver(to)
	if err != nil {
		return nil, fmt.Errorf("fencepost: telemetry.NewObserver: %w", err)
	}
	return o, nil
}

func newObserver(to Config) (*observer, error) {
	maxSeries := cmp.Or(to.MaxSeries, defaultMaxSeries)
	if maxSeries < minMaxSeries {
		return nil, fmt.Errorf("MaxSeries is %d; it must be at least %d", maxSeries, minMaxSeries)
	}
	meters, err := newMeters(to.meter(), maxSeries)
	if err != nil {
		return nil, err
	}
	return &observer{tracer: newTracer(to), meters: meters}, nil
}

// TraceEnqueue returns middleware for worker.Kind.Middleware. It records a span for
// each enqueue and stores the span's context in the jobs' metadata, so that their
// attempts join the caller's trace. A job whose metadata has no room left for the
// context is enqueued without it.
//
// It can be used in a package-level variable, before otel's providers are set.
func TraceEnqueue(to Config) worker.EnqueueMiddleware {
	return newTracer(to).enqueue
}

func (c Config) meter() metric.Meter {
	if c.MeterProvider == nil {
		return otel.Meter(scopeName)
	}
	return c.MeterProvider.Meter(scopeName)
}
