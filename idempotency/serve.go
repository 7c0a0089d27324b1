package idempotency

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"time"

	"github.com/fencepost-go/fencepost/internal/clock"
	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/request"
	"github.com/fencepost-go/fencepost/ledger"
)

// hangUpGrace is how long the handler's context outlives the client's connection.
// A client that timed out will retry, and is best served by a stored response.
const hangUpGrace = 5 * time.Second

type middleware struct {
	Config
	calls   effect.CallerSettings
	env     *effect.Env
	records *request.Store
	next    http.Handler
}

func (m *middleware) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	r, refusal := m.tagged(r)
	if refusal != nil {
		refusal.send(w)
		return
	}
	safe := r.Method == http.MethodGet || r.Method == http.MethodHead || r.Method == http.MethodOptions || r.Method == http.MethodTrace
	if safe || !m.Required && len(r.Header.Values(keyHeader)) == 0 {
		m.passThrough(w, r)
		return
	}
	var outcome string // a variable, because serve may panic
	if observer, ok := m.Observer.(RequestObserver); ok {
		defer func() {
			if outcome != "" {
				observer.RequestEnded(r.Context(), outcome)
			}
		}()
	}
	m.serve(w, r, &outcome)
}

// serve answers a request that has a key, or must have one.
func (m *middleware) serve(w http.ResponseWriter, r *http.Request, outcome *string) {
	scope, body, refusal := m.identify(w, r)
	if refusal != nil {
		*outcome = refusal.send(w)
		return
	}
	ctx, cancel := handlerContext(r.Context())
	defer cancel(nil)
	inner := r.WithContext(r.Context())
	inner.Body = io.NopCloser(bytes.NewReader(body))
	// Wrapped twice, a handler would find its own request in progress.
	if owner := effect.OwnerFrom(ctx); owner != nil && owner.OwnScope() == scope {
		m.serveNext(w, inner)
		return
	}

	attempt, stored, err := m.records.Claim(ctx, scope, fingerprint(r, body), func() { cancel(ledger.ErrLeaseLost) })
	switch {
	case errors.Is(err, request.ErrOtherPayload):
		*outcome = mismatch.send(w)
	case errors.Is(err, ledger.ErrErased):
		*outcome = erased.send(w)
	case errors.Is(err, request.ErrRunning):
		*outcome = inProgress.send(w)
	case err != nil:
		m.env.Report.ErrorContext(ctx, "request_not_recorded", "request", scope, "error", err.Error())
		*outcome = dbDown.send(w)
	case stored != nil:
		replay(w, stored)
		*outcome = outcomeReplayed
	default:
		*outcome = outcomeNotStored
		m.run(w, inner.WithContext(effect.WithRequestTags(effect.WithOwner(ctx, attempt), effect.RequestTags(ctx))), attempt, outcome)
	}
}

// identify returns the name of the request's record, and its body.
func (m *middleware) identify(w http.ResponseWriter, r *http.Request) (scope string, body []byte, _ *problem) {
	values := r.Header.Values(keyHeader)
	if len(values) == 0 {
		return "", nil, &missingKey
	}
	key, err := parseKey(values)
	if err != nil {
		return "", nil, &problem{outcomeInvalid, http.StatusBadRequest, err.Error()}
	}
	body, err = readBody(w, r, m.MaxBody)
	if tooLong, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return "", nil, &problem{outcomeInvalid, http.StatusRequestEntityTooLarge, fmt.Sprintf("the body is longer than %d bytes", tooLong.Limit)}
	} else if err != nil {
		return "", nil, &problem{outcomeInvalid, http.StatusBadRequest, "the body could not be read to its end"}
	}
	// Caller may read the body, as r.FormValue does.
	asked := r.WithContext(r.Context())
	asked.Body = io.NopCloser(bytes.NewReader(body))
	caller := m.Caller(asked)
	if caller == "" {
		return "", nil, &noCaller
	}
	return request.Scope(caller, key), body, nil
}

// run calls the handler, ends the attempt, and only then lets the response out.
func (m *middleware) run(w http.ResponseWriter, r *http.Request, attempt *request.Attempt, outcome *string) {
	ctx := r.Context()
	rec := newRecorder(w, max(m.MaxBody, defaultMaxBody), func() error { return attempt.Confirm(ctx) })
	returned := false
	defer func() {
		if !returned {
			_ = attempt.End(ctx, nil) // the panic is the error, and the lease runs out anyway
		}
	}()
	m.serveNext(rec, r)
	rec.WriteHeader(http.StatusOK)
	m.env.Reach(ctx, effect.Boundary{Point: effect.HandlerReturned})
	returned = true

	if rec.tooLong {
		attempt.Log(ctx, slog.LevelWarn, "response_too_long", slog.Int64("limit", rec.limit),
			slog.String("hint", "it is not stored, so a repeat runs the handler again; raise Config.MaxBody"))
	}
	// A handler whose context has ended may have stopped anywhere, even in a 200.
	var response *request.Response
	if rec.final() && !rec.tooLong && rec.err == nil && ctx.Err() == nil && !attempt.Calls().Unsettled() {
		response = rec.response()
	}
	err := attempt.End(ctx, response)
	if err == nil && !rec.streaming {
		err = rec.err
	}
	refusal := dbDown
	switch {
	case err == nil:
		if rec.finish(); response != nil {
			*outcome = outcomeStored
		}
		return
	case errors.Is(err, ledger.ErrLeaseLost):
		attempt.Log(ctx, slog.LevelWarn, "stale_response_blocked")
		refusal = takenOver
	default:
		attempt.Log(ctx, slog.LevelError, "request_not_recorded", slog.String("error", err.Error()))
	}
	if *outcome = refusal.outcome; rec.streaming {
		panic(http.ErrAbortHandler) // the only way left to tell the client
	}
	refusal.send(w)
}

// serveNext calls the handler with a copy of the request, whose uploaded files net/http does not know to remove.
func (m *middleware) serveNext(w http.ResponseWriter, r *http.Request) {
	parsedBefore := r.MultipartForm
	defer func() {
		if r.MultipartForm != nil && r.MultipartForm != parsedBefore {
			_ = r.MultipartForm.RemoveAll()
		}
	}()
	m.next.ServeHTTP(w, r)
}

// handlerContext has the values and deadline of the request's context, and ends hangUpGrace after it.
func handlerContext(parent context.Context) (context.Context, context.CancelCauseFunc) {
	ctx, endDeadline := context.WithoutCancel(parent), func() {}
	if deadline, ok := parent.Deadline(); ok {
		ctx, endDeadline = context.WithDeadline(ctx, deadline)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(parent, func() {
		clock.Sleep(ctx, hangUpGrace)
		cancel(context.Cause(parent))
	})
	return ctx, func(cause error) {
		stop()
		cancel(cause)
		endDeadline()
	}
}
