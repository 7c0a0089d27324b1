package telemetry_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// telemetryEnv is a database, and providers that keep what they are given.
type telemetryEnv struct {
	*harness.Env
	to     telemetry.Config
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

func newTelemetryEnv(t *testing.T) *telemetryEnv {
	e := &telemetryEnv{Env: harness.New(t), spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	e.to.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(e.spans))
	e.to.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(e.reader))
	return e
}

func (e *telemetryEnv) kind(name string) worker.Kind[string] {
	return worker.Kind[string]{Name: name, MaxAttempts: 1, Middleware: []worker.EnqueueMiddleware{telemetry.TraceEnqueue(e.to)}}
}

func (e *telemetryEnv) enqueue(ctx context.Context, kind worker.Kind[string], args string, opts ...worker.Option) int64 {
	e.T.Helper()
	job, err := kind.Enqueue(ctx, e.DB, args, opts...)
	harness.Must(e.T, err)
	return job.ID
}

func (e *telemetryEnv) worker(cfg worker.Config) *worker.Worker {
	e.T.Helper()
	harness.Must(e.T, telemetry.Instrument(&cfg, e.to))
	return harness.NewWorker(e.T, e.DB, cfg)
}

func (e *telemetryEnv) named(name string) (spans []sdktrace.ReadOnlySpan) {
	for _, span := range e.spans.Ended() {
		if span.Name() == name {
			spans = append(spans, span)
		}
	}
	return spans
}

func attr(span sdktrace.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	if value, ok := set.Value(key); ok {
		return fmt.Sprint(value.AsInterface())
	}
	return "-"
}

// series returns every value as "name{label=value,...}". A histogram gives ":count" and ":sum".
func (e *telemetryEnv) series() map[string]float64 {
	e.T.Helper()
	var collected metricdata.ResourceMetrics
	harness.Must(e.T, e.reader.Collect(context.Background(), &collected))
	values := map[string]float64{}
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			put := func(suffix string, labels attribute.Set, v float64) {
				values[m.Name+suffix+"{"+labels.Encoded(attribute.DefaultEncoder())+"}"] = v
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					put("", p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[int64]:
				for _, p := range data.DataPoints {
					put("", p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					put("", p.Attributes, p.Value)
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					put(":count", p.Attributes, float64(p.Count))
					put(":sum", p.Attributes, p.Sum)
				}
			}
		}
	}
	return values
}

func (e *telemetryEnv) wantSeries(want map[string]float64) {
	e.T.Helper()
	got := e.series()
	for name, value := range want {
		if v, ok := got[name]; !ok || v != value {
			e.T.Errorf("%s = %v (present: %t), want %v; all: %v", name, v, ok, value, got)
		}
	}
}

// total adds up the series whose names start with prefix, and counts them.
func (e *telemetryEnv) total(prefix string) (sum float64, series int) {
	for name, value := range e.series() {
		if strings.HasPrefix(name, prefix) {
			sum, series = sum+value, series+1
		}
	}
	return sum, series
}

func (e *telemetryEnv) awaitSome(prefix string) {
	e.T.Helper()
	testdb.Eventually(e.T, prefix, func() bool {
		sum, _ := e.total(prefix)
		return sum > 0
	})
}
