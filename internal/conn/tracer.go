package conn

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/internal/report"
)

// tracer passes a dedicated connection's traces to the application's tracer, and
// leaves them out while that is blocked, as one that logs to a full pipe is.
type tracer struct {
	user   pgx.QueryTracer
	caller *report.Caller
}

// startedKey says, for one kind of trace, whether the application's tracer saw it start.
type startedKey[T any] struct{}

func traceStart[T any](ctx context.Context, t tracer, call func(T) context.Context) context.Context {
	user, ok := t.user.(T)
	if !ok {
		return ctx
	}
	var traced context.Context
	if t.caller.Try(func() { traced = call(user) }) {
		return context.WithValue(traced, startedKey[T]{}, true)
	}
	return context.WithValue(ctx, startedKey[T]{}, false)
}

func traceRest[T any](ctx context.Context, t tracer, call func(T)) {
	if started, _ := ctx.Value(startedKey[T]{}).(bool); started {
		t.caller.Try(func() { call(t.user.(T)) })
	}
}

func (t tracer) TraceQueryStart(ctx context.Context, c *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	return traceStart(ctx, t, func(u pgx.QueryTracer) context.Context { return u.TraceQueryStart(ctx, c, data) })
}

func (t tracer) TraceQueryEnd(ctx context.Context, c *pgx.Conn, data pgx.TraceQueryEndData) {
	traceRest(ctx, t, func(u pgx.QueryTracer) { u.TraceQueryEnd(ctx, c, data) })
}

func (t tracer) TraceBatchStart(ctx context.Context, c *pgx.Conn, data pgx.TraceBatchStartData) context.Context {
	return traceStart(ctx, t, func(u pgx.BatchTracer) context.Context { return u.TraceBatchStart(ctx, c, data) })
}

func (t tracer) TraceBatchQuery(ctx context.Context, c *pgx.Conn, data pgx.TraceBatchQueryData) {
	traceRest(ctx, t, func(u pgx.BatchTracer) { u.TraceBatchQuery(ctx, c, data) })
}

func (t tracer) TraceBatchEnd(ctx context.Context, c *pgx.Conn, data pgx.TraceBatchEndData) {
	traceRest(ctx, t, func(u pgx.BatchTracer) { u.TraceBatchEnd(ctx, c, data) })
}

func (t tracer) TracePrepareStart(ctx context.Context, c *pgx.Conn, data pgx.TracePrepareStartData) context.Context {
	return traceStart(ctx, t, func(u pgx.PrepareTracer) context.Context { return u.TracePrepareStart(ctx, c, data) })
}

func (t tracer) TracePrepareEnd(ctx context.Context, c *pgx.Conn, data pgx.TracePrepareEndData) {
	traceRest(ctx, t, func(u pgx.PrepareTracer) { u.TracePrepareEnd(ctx, c, data) })
}

func (t tracer) TraceConnectStart(ctx context.Context, data pgx.TraceConnectStartData) context.Context {
	return traceStart(ctx, t, func(u pgx.ConnectTracer) context.Context { return u.TraceConnectStart(ctx, data) })
}

func (t tracer) TraceConnectEnd(ctx context.Context, data pgx.TraceConnectEndData) {
	traceRest(ctx, t, func(u pgx.ConnectTracer) { u.TraceConnectEnd(ctx, data) })
}
