package workertest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"

	"github.com/jackc/pgx/v5/pgxpool"
)

// RequestScenario is the starting point of one run of [SweepRequest].
type RequestScenario struct {
	// Pool is the pool that was given to idempotency.New.
	Pool *pgxpool.Pool
	// Handler is the endpoint with its middleware, or a router that leads to it.
	Handler http.Handler
	// Request is what the client sends, as httptest.NewRequest makes it. Each run needs
	// a new Idempotency-Key. Every attempt gets a copy, with the same body and context values.
	Request *http.Request
	// Check returns an error if the invariant is broken. It is called when all the
	// attempts have ended, with the response to the last one that no fault struck.
	Check func(ctx context.Context, response *httptest.ResponseRecorder) error
	// Close, if set, is called when the run is over.
	Close func()
}

// SweepRequest is [Sweep] for an HTTP request under package idempotency, or one whose
// handler calls ledger.With. It plays a client that sends the request again after a
// fault. So it does, for up to five attempts in a row, after the status 408, 425, 429
// or 5xx, and after any 4xx with a Retry-After header. The last boundary is after the
// response, which is then lost.
//
// A fault ends every request, and every ledger call outside a job, in the database.
func SweepRequest(ctx context.Context, setup func(ctx context.Context) (RequestScenario, error)) ([]Trial, error) {
	if setup == nil {
		return nil, errNoSetup
	}
	return sweep(func(at strikeAt) (played, error) {
		scenario, err := setup(ctx)
		if scenario.Close != nil {
			defer scenario.Close()
		}
		switch {
		case err != nil:
			return played{}, fmt.Errorf("set up: %w", err)
		case scenario.Check == nil:
			return played{}, errNoCheck
		case scenario.Pool == nil || scenario.Handler == nil || scenario.Request == nil:
			return played{}, errors.New("the scenario's Pool, Handler or Request is nil")
		}
		var body []byte
		if scenario.Request.Body != nil {
			if body, err = io.ReadAll(scenario.Request.Body); err != nil {
				return played{}, fmt.Errorf("read the request's body: %w", err)
			}
		}
		c := client[*httptest.ResponseRecorder]{
			strikeAt: at, pool: scenario.Pool, values: scenario.Request.Context(), check: scenario.Check, failed: invitesRetry,
			end: "after the response, before the client has it",
			send: func(ctx context.Context) *httptest.ResponseRecorder {
				w, r := httptest.NewRecorder(), scenario.Request.Clone(ctx)
				r.Body = io.NopCloser(bytes.NewReader(body))
				scenario.Handler.ServeHTTP(w, r)
				return w
			},
		}
		return c.play(ctx)
	})
}

func invitesRetry(w *httptest.ResponseRecorder) bool {
	switch w.Code {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return true
	}
	return w.Code >= 500 || w.Code >= 400 && w.Header().Get("Retry-After") != ""
}
