package testdb

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"
)

// Record is one logged event.
type Record struct {
	Time    time.Time
	Level   slog.Level
	Message string
	// Attrs holds the logger's attributes and the event's. Keys in a group read "group.key".
	Attrs map[string]slog.Value
}

// String renders the record on one line.
func (r Record) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "%s %s %s", r.Time.Format("15:04:05.000"), r.Level, r.Message)
	for _, key := range slices.Sorted(maps.Keys(r.Attrs)) {
		fmt.Fprintf(&b, " %s=%s", key, r.Attrs[key])
	}
	return b.String()
}

// Logs records events at every level. The zero value is ready, and is safe for concurrent use.
type Logs struct {
	mu      sync.Mutex
	records []Record
}

// NewLogs returns a recorder whose last records are printed if the test fails.
func NewLogs(t testing.TB) *Logs {
	const most = 500
	l := new(Logs)
	t.Cleanup(func() {
		if all := l.Records(); t.Failed() && len(all) > 0 {
			last := all[max(0, len(all)-most):]
			t.Logf("last %d of %d log records:\n%s", len(last), len(all), render(last))
		}
	})
	return l
}

// Logger returns a logger that writes to l.
func (l *Logs) Logger() *slog.Logger { return slog.New(recorder{logs: l}) }

// Records returns everything logged so far, in order.
func (l *Logs) Records() []Record {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.records)
}

// Find returns the records that have this message and these attributes, given as to slog: key,
// value, key, value. Values are compared as text, so 2 matches int64(2).
func (l *Logs) Find(msg string, attrs ...any) []Record {
	want := map[string]slog.Value{}
	flatten(want, "", slog.Group("", attrs...))
	return slices.DeleteFunc(l.Records(), func(r Record) bool {
		for key, value := range want {
			if got, ok := r.Attrs[key]; !ok || got.String() != value.String() {
				return true
			}
		}
		return r.Message != msg
	})
}

// Await waits until Find has a result, and returns the first.
func (l *Logs) Await(t testing.TB, msg string, attrs ...any) Record {
	t.Helper()
	var found []Record
	Eventually(t, fmt.Sprint("the log record ", msg, " ", attrs), func() bool {
		found = l.Find(msg, attrs...)
		return len(found) > 0
	})
	return found[0]
}

// String renders every record, one a line.
func (l *Logs) String() string { return render(l.Records()) }

func render(records []Record) string {
	var b strings.Builder
	for _, r := range records {
		b.WriteString(r.String() + "\n")
	}
	return b.String()
}

// recorder is the slog.Handler of a Logs.
type recorder struct {
	logs   *Logs
	prefix string
	attrs  map[string]slog.Value
}

func (recorder) Enabled(context.Context, slog.Level) bool { return true }

func (h recorder) Handle(_ context.Context, r slog.Record) error {
	attrs := h.with(slices.Collect(r.Attrs))
	h.logs.mu.Lock()
	defer h.logs.mu.Unlock()
	h.logs.records = append(h.logs.records, Record{Time: r.Time, Level: r.Level, Message: r.Message, Attrs: attrs})
	return nil
}

func (h recorder) WithAttrs(attrs []slog.Attr) slog.Handler {
	h.attrs = h.with(attrs)
	return h
}

func (h recorder) WithGroup(name string) slog.Handler {
	h.prefix += name + "."
	return h
}

func (h recorder) with(attrs []slog.Attr) map[string]slog.Value {
	all := map[string]slog.Value{}
	maps.Copy(all, h.attrs)
	for _, a := range attrs {
		flatten(all, h.prefix, a)
	}
	return all
}

func flatten(into map[string]slog.Value, prefix string, a slog.Attr) {
	value := a.Value.Resolve()
	if value.Kind() != slog.KindGroup {
		into[prefix+a.Key] = value
		return
	}
	if a.Key != "" {
		prefix += a.Key + "."
	}
	for _, member := range value.Group() {
		flatten(into, prefix, member)
	}
}
