package model

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"
	"pgregory.net/rapid"

	effects "github.com/fencepost-go/fencepost/internal/effect"
	requests "github.com/fencepost-go/fencepost/internal/request"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

const (
	requestRunning  event = "a repeat of a running request"
	requestReplayed event = "a response replayed"
	requestResumed  event = "a request resumed after a failure"
	requestTaken    event = "a frozen request taken over"
	otherPayload    event = "a key with another payload"
	staleResponse   event = "a stale response"
	responseLost    event = "a response without its effect"
	evicted         event = "a request's transaction ended by a takeover"
	gatedSQL        event = "OnceSQL stopped at the gate"

	ofRequest event = " (request)"
	ofCaller  event = " (caller)"
)

func outsideEvents() []event {
	events := []event{
		requestRunning, requestReplayed, requestResumed, requestTaken, otherPayload, staleResponse, responseLost, evicted, gatedSQL,
		staleCall + ofRequest, gated + ofRequest, lateCommit + ofRequest,
	}
	for _, e := range []event{replay, inProgress, resend, parked, lateResult, answerRefused, newKey} {
		events = append(events, e, e+ofRequest, e+ofCaller)
	}
	return events
}

// Here requests and lone callers share the ledger with jobs, and half of the Once calls go through database/sql.
func TestTheDatabaseFollowsTheModelOutsideJobs(t *testing.T) {
	pool := testdb.New(t)
	db := stdlib.OpenDB(*pool.Config().ConnConfig)
	defer func() { _ = db.Close() }()
	explore(t, pool, outsideEvents(), func(t *rapid.T, w *world) {
		w.outside = &outside{db: db, store: requests.NewStore(w.env, time.Hour)}
		t.Cleanup(func() {
			for _, a := range w.outside.attempts {
				if !a.ended {
					_ = a.End(context.Background(), nil) // it stops the renewer
				}
			}
		})
	})
}

// outside is the part of a world that is not jobs.
type outside struct {
	db       *sql.DB
	store    *requests.Store
	requests []*request // by scope
	attempts []*requestAttempt
}

// sawOf notes an event, apart for each sort of owner.
func (w *world) sawOf(o owner, e event) {
	switch o.(type) {
	case *requestAttempt:
		e += ofRequest
	case *caller:
		e += ofCaller
	}
	w.saw(e)
}

func (w *world) someOwner(t *rapid.T) owner {
	if w.outside == nil {
		return w.someAttempt(t)
	}
	switch pick(t, "owner", []string{"job", "caller", "caller", "request", "request", "request"}) {
	case "caller":
		t.Logf("a caller")
		return &caller{env: w.env}
	case "request":
		return w.someRequestAttempt(t)
	}
	return w.someAttempt(t)
}

// nextScope moves on from shared effects that may all be done.
func (w *world) nextScope(*rapid.T) { w.shared += "+" }

// caller is one ledger call under ledger.With. Nothing takes its ownership, but its time can run out.
type caller struct {
	memory
	env     *effects.Env
	expired bool
}

func (c *caller) context(t *rapid.T) context.Context {
	return ledger.With(t.Context(), c.env.Pool, ledger.Timeout(time.Hour), ledger.Logger(slog.New(slog.DiscardHandler)))
}

func (c *caller) OwnScope() string { return "" }
func (c *caller) itsJob() *job     { return nil }
func (c *caller) mayCall() bool    { return true }
func (c *caller) owns() bool       { return true }
func (c *caller) live() bool       { return !c.expired }

// maybeFreeze may let the time of an owner outside a job run out during its external call.
func (w *world) maybeFreeze(t *rapid.T, o owner, id effects.ID) {
	if o.itsJob() != nil || !oneIn(t, "frozen in the call", 2) {
		return
	}
	switch o := o.(type) {
	case *caller:
		w.exec(t, `UPDATE fencepost.side_effects SET held_until = now() - interval '1 second' WHERE scope = $1 AND key = $2`, id.Scope, id.Key)
		o.expired = true
	case *requestAttempt:
		w.setLease(t, o.request, true)
	}
}

type request struct {
	scope string
	token int64
	// last is the latest attempt. It is the owner until it ends.
	last    *requestAttempt
	expired bool
	// body is the stored response, or empty.
	body string
}

const describeRequests = `SELECT format('%s token=%s running=%s live=%s body=%s', scope, fencing_token, (lease_expires_at IS NOT NULL)::text,
		coalesce(lease_expires_at > now(), false)::text, encode(body, 'escape'))
	FROM fencepost.requests ORDER BY scope`

func (r *request) String() string {
	return fmt.Sprintf("%s token=%d running=%t live=%t body=%s", r.scope, r.token, r.last.owns(), r.last.live(), r.body)
}

// requestAttempt goes on acting whether or not it still owns its request.
type requestAttempt struct {
	*requests.Attempt
	memory
	request          *request
	ended, takenOver bool
}

func (a *requestAttempt) context(t *rapid.T) context.Context {
	return effects.WithOwner(t.Context(), a.Attempt)
}

func (a *requestAttempt) itsJob() *job  { return nil }
func (a *requestAttempt) mayCall() bool { return a.owns() }
func (a *requestAttempt) owns() bool    { return a.request.last == a && !a.ended }
func (a *requestAttempt) live() bool    { return a.owns() && !a.request.expired }

// someRequestAttempt is usually an owner, and otherwise one of the latest few.
func (w *world) someRequestAttempt(t *rapid.T) *requestAttempt {
	if !slices.ContainsFunc(w.outside.attempts, (*requestAttempt).owns) {
		w.newRequest(t)
	}
	all := w.outside.attempts
	from := slices.DeleteFunc(slices.Clone(all), func(a *requestAttempt) bool { return !a.owns() })
	if oneIn(t, "any attempt", 4) {
		from = all[max(0, len(all)-4):]
	}
	a := pick(t, "attempt", from)
	t.Logf("attempt %d, of %s", a.Writer().FencingToken, a.request)
	return a
}

func (w *world) requestSteps() []step {
	return []step{w.repeat, w.repeat, w.repeat, w.respond, w.respond, w.expireRequest, w.renewRequest, w.takeOver}
}

func (w *world) newRequest(t *rapid.T) {
	r := &request{scope: requests.Scope("client", fmt.Sprintf("%04d", len(w.outside.requests)))}
	w.outside.requests = append(w.outside.requests, r)
	w.send(t, r, "payload")
}

func (w *world) repeat(t *rapid.T) {
	r := w.someRequestAttempt(t).request
	w.send(t, r, pick(t, "payload", []string{"payload", "payload", "payload", "payload", "payload", "another"}))
}

// takeOver is the client's retry after its server has stood still for a lease.
func (w *world) takeOver(t *rapid.T) {
	r := w.someRequestAttempt(t).request
	w.setLease(t, r, true)
	w.send(t, r, "payload")
}

func (w *world) send(t *rapid.T, r *request, payload string) {
	t.Logf("send %s to %s", payload, r.scope)
	var frozen atomic.Bool // so that only a step renews a lease
	frozen.Store(true)
	claimed, response, err := w.outside.store.Claim(requests.WithFreeze(t.Context(), &frozen), r.scope, []byte(payload), func() {})
	a := &requestAttempt{Attempt: claimed, request: r}
	if claimed != nil {
		w.outside.attempts = append(w.outside.attempts, a)
	}
	switch {
	case payload != "payload":
		w.saw(otherPayload)
		is(t, err, requests.ErrOtherPayload)
		return
	case r.body != "":
		w.saw(requestReplayed)
		must(t, err)
		equal(t, "the response is replayed", response != nil && string(response.Body) == r.body, true)
		return
	case r.last == nil:
	case r.last.live():
		w.saw(requestRunning)
		is(t, err, requests.ErrRunning)
		return
	case r.last.owns():
		w.saw(requestTaken)
		r.last.takenOver = true
	default:
		w.saw(requestResumed)
	}
	must(t, err)
	equal(t, "the request is claimed", claimed != nil, true)
	r.last, r.token = a, r.token+1
	equal(t, "fencing token", claimed.Writer().FencingToken, r.token)
	w.setLease(t, r, false)
}

// setLease makes the lease of a running request expire, or outlast the test.
func (w *world) setLease(t *rapid.T, r *request, expired bool) {
	w.exec(t, `UPDATE fencepost.requests SET lease_expires_at = now() + CASE WHEN $2 THEN interval '-1 second' ELSE interval '1 hour' END
		WHERE scope = $1 AND lease_expires_at IS NOT NULL`, r.scope, expired)
	r.expired = expired
}

func (w *world) expireRequest(t *rapid.T) {
	t.Logf("expire a request")
	w.setLease(t, w.someRequestAttempt(t).request, true)
}

// renewRequest revives even a lease that has run out, since only a takeover ends a request's ownership.
func (w *world) renewRequest(t *rapid.T) {
	t.Logf("renew a request")
	a := w.someRequestAttempt(t)
	lost, err := w.q.RenewRequests(t.Context(), store.RenewRequestsParams{LeaseUs: time.Hour.Microseconds(), LeaseTokens: []int64{a.Writer().LeaseToken}})
	must(t, err)
	if equal(t, "renewed", len(lost) == 0, a.owns()); a.owns() {
		a.request.expired = false
	}
}

// respond ends an attempt, with a response to store or with a failure.
func (w *world) respond(t *rapid.T) {
	a := w.someRequestAttempt(t)
	if a.ended {
		return
	}
	var response *requests.Response
	if oneIn(t, "a response to store", 2) {
		w.values++
		response = &requests.Response{Status: 200, Body: fmt.Append(nil, w.values)}
	}
	t.Logf("respond with %v", response)
	switch err := a.End(t.Context(), response); {
	case !a.owns():
		w.saw(staleResponse)
		is(t, err, ledger.ErrLeaseLost)
	case response == nil:
		must(t, err)
	case slices.ContainsFunc(a.done, func(id effects.ID) bool { return w.effects[id] == nil || w.effects[id].state != done }):
		w.saw(responseLost)
		equal(t, "the response is refused", err != nil, true)
	default:
		must(t, err)
		a.request.body = string(response.Body)
	}
	a.ended = true
}
