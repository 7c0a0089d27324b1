package telemetry_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// rig is a database, and providers that keep what they are given.
type rig struct {
	t      *testing.T
	pool   *pgxpool.Pool
	to     telemetry.Config
	spans  *tracetest.SpanRecorder
	reader *sdkmetric.ManualReader
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, pool: testdb.New(t), spans: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	r.to.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.spans))
	r.to.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	return r
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (r *rig) kind(name string) worker.Kind[string] {
	return worker.Kind[string]{Name: name, MaxAttempts: 1, Middleware: []worker.EnqueueMiddleware{telemetry.TraceEnqueue(r.to)}}
}

func (r *rig) enqueue(ctx context.Context, kind worker.Kind[string], args string, opts ...worker.Option) int64 {
	r.t.Helper()
	job, err := kind.Enqueue(ctx, r.pool, args, opts...)
	must(r.t, err)
	return job.ID
}

func (r *rig) worker(cfg worker.Config) *worker.Worker {
	r.t.Helper()
	cfg.Logger = slog.New(slog.DiscardHandler)
	must(r.t, telemetry.Instrument(&cfg, r.to))
	w, err := worker.New(r.pool, cfg)
	must(r.t, err)
	return w
}

// start runs w until the test ends.
func (r *rig) start(w *worker.Worker) {
	done := make(chan error, 1)
	go func() { done <- w.Run(r.t.Context()) }()
	r.t.Cleanup(func() { must(r.t, testdb.Receive(r.t, done)) })
}

func (r *rig) named(name string) (spans []sdktrace.ReadOnlySpan) {
	for _, span := range r.spans.Ended() {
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
func (r *rig) series() map[string]float64 {
	r.t.Helper()
	var collected metricdata.ResourceMetrics
	must(r.t, r.reader.Collect(context.Background(), &collected))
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

func (r *rig) expect(want map[string]float64) {
	r.t.Helper()
	got := r.series()
	for name, value := range want {
		if v, ok := got[name]; !ok || v != value {
			r.t.Errorf("%s = %v (present: %t), want %v; all: %v", name, v, ok, value, got)
		}
	}
}

// total adds up the series whose names start with prefix, and counts them.
func (r *rig) total(prefix string) (sum float64, series int) {
	for name, value := range r.series() {
		if strings.HasPrefix(name, prefix) {
			sum, series = sum+value, series+1
		}
	}
	return sum, series
}

func (r *rig) awaitSome(prefix string) {
	r.t.Helper()
	testdb.Eventually(r.t, prefix, func() bool {
		sum, _ := r.total(prefix)
		return sum > 0
	})
}
