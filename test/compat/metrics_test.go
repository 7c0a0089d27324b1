package main

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	sdk "go.opentelemetry.io/otel/sdk/metric"

	"github.com/fencepost-go/fencepost/internal/testkit/baseline"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

// An exporter derives a series' name from the instrument's kind and unit too.
func TestTheMetricListKeepsWhatWasReleased(t *testing.T) {
	t.Parallel()
	var lines []string
	// A view is shown each instrument as it is made, whether or not it ever records a value.
	view := func(i sdk.Instrument) (sdk.Stream, bool) {
		lines = append(lines, strings.TrimSpace(fmt.Sprintf("%s %s %s", i.Name, i.Kind, i.Unit)))
		return sdk.Stream{}, false
	}
	to := telemetry.Config{MeterProvider: sdk.NewMeterProvider(sdk.WithReader(sdk.NewManualReader()), sdk.WithView(view))}
	stop, err := telemetry.Watch(testdb.Empty(t), to)
	if err := errors.Join(err, telemetry.Instrument(&worker.Config{}, to)); err != nil {
		t.Fatal(err)
	}
	stop()
	baseline.Check(t, "testdata/metrics.txt", lines)
}
