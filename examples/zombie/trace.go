package main

import (
	"context"
	"io"
	"log/slog"
)

// trace prints the events of the race as JSON lines, and leaves the others out.
type trace struct {
	slog.Handler
	exited barrier
}

func newTrace(out io.Writer) trace {
	return trace{Handler: slog.NewJSONHandler(out, &slog.HandlerOptions{
		Level: slog.LevelDebug,
		// Without the time, two runs can be compared byte for byte.
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			switch a.Key {
			case slog.TimeKey, slog.LevelKey, "kind", "attempt":
				return slog.Attr{}
			case slog.MessageKey:
				a.Key = "event"
			}
			return a
		},
	})}
}

// logger returns a worker's logger, which opens exited once it has printed worker_exit.
func (t trace) logger(name string, exited barrier) *slog.Logger {
	return slog.New(trace{t.WithAttrs([]slog.Attr{slog.String("worker", name)}), exited})
}

func (t trace) Handle(ctx context.Context, r slog.Record) error {
	switch r.Message {
	case "worker_exit":
		defer t.exited.open()
		return t.Handler.Handle(ctx, r)
	case "lease_acquired", "execution_started", "stale_write_blocked":
		return t.Handler.Handle(ctx, r)
	}
	return nil
}
