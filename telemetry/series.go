package telemetry

import (
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
)

const (
	// defaultMaxSeries is the OpenTelemetry SDK's default limit for one metric.
	defaultMaxSeries = 2000
	minMaxSeries     = 100
	// reservedSeries is room for every outcome of the kind "(other)", for the ledger calls
	// outside jobs, which another observer may count, and for the SDK's own overflow series.
	reservedSeries = 35
)

// series is the labels of one series. Those that its metric lacks are empty.
type series struct{ kind, queue, method, outcome string }

// seriesLimit keeps one metric below max series. Three quarters of them may name
// a queue, so that the rest are left for telling kinds apart.
type seriesLimit struct {
	metric string
	max    int

	mu     sync.Mutex
	seen   map[series]bool
	warned sync.Once
}

func newSeriesLimit(metric string, maxSeries int) *seriesLimit {
	return &seriesLimit{metric: metric, max: maxSeries, seen: map[series]bool{}}
}

// fit returns the labels to record s under.
func (l *seriesLimit) fit(s series) series {
	fitted := l.admit(s)
	if fitted != s {
		l.warned.Do(func() {
			otel.Handle(fmt.Errorf("fencepost: %s is near its limit of %d series, so new ones get the queue or kind %q; "+
				"raise telemetry.Config.MaxSeries and the SDK's cardinality limit", l.metric, l.max, other))
		})
	}
	return fitted
}

func (l *seriesLimit) admit(s series) series {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.seen[s] {
		return s
	}
	if s.queue != "" && len(l.seen) >= l.max*3/4 {
		s.queue = other
	}
	if !l.seen[s] && len(l.seen) >= l.max-reservedSeries {
		s.kind = other
	}
	l.seen[s] = true
	return s
}
