package idempotency

import (
	"encoding/json"
	"net/http"
)

// What became of a request; see [RequestObserver].
const (
	outcomeStored      = "stored"
	outcomeNotStored   = "not_stored"
	outcomeReplayed    = "replayed"
	outcomeInProgress  = "in_progress"
	outcomeMismatch    = "mismatch"
	outcomeInvalid     = "invalid"
	outcomeErased      = "erased"
	outcomeLeaseLost   = "lease_lost"
	outcomeUnavailable = "unavailable"
)

// problem is one of the middleware's own answers.
type problem struct {
	outcome string
	status  int
	detail  string
}

var (
	missingKey = problem{outcomeInvalid, http.StatusBadRequest, "this request needs an Idempotency-Key header"}
	noCaller   = problem{outcomeInvalid, http.StatusForbidden, "an Idempotency-Key belongs to a caller, and this request has none"}
	inProgress = problem{outcomeInProgress, http.StatusConflict, "a request with this Idempotency-Key is in progress; retry later"}
	takenOver  = problem{outcomeLeaseLost, http.StatusConflict, "a retry with this Idempotency-Key has taken the request over; retry to get its response"}
	mismatch   = problem{outcomeMismatch, http.StatusUnprocessableEntity, "this Idempotency-Key was first used with another method, path, query or body"}
	dbDown     = problem{outcomeUnavailable, http.StatusServiceUnavailable, "the request could not be recorded; retry with the same Idempotency-Key"}
)

// send writes the problem as RFC 9457 describes, and returns its outcome.
func (p problem) send(w http.ResponseWriter) string {
	w.Header().Set("Content-Type", "application/problem+json")
	if p.status == http.StatusConflict || p.status == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	w.WriteHeader(p.status)
	_ = json.NewEncoder(w).Encode(struct { // an error means that the client has gone
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail"`
	}{"about:blank", http.StatusText(p.status), p.status, p.detail})
	return p.outcome
}
