package idempotency

import (
	"net/http"

	"github.com/fencepost-go/fencepost/internal/effect"
	"github.com/fencepost-go/fencepost/internal/input"
)

var (
	erased  = problem{outcomeErased, http.StatusGone, "a request with this Idempotency-Key was received, and its data has since been erased"}
	badTags = problem{outcomeInvalid, http.StatusInternalServerError, "the server could not tag this request"}
)

// tagged returns the request with its tags in its context. Serving it without them would hide its data from an erasure.
func (m *middleware) tagged(r *http.Request) (*http.Request, *problem) {
	if m.Tags == nil {
		return r, nil
	}
	tags, err := effect.RequestTags(r.Context()).With(m.Tags(r)...)
	if err != nil {
		m.env.Report.ErrorContext(r.Context(), "request_not_recorded", "error", "Config.Tags: "+input.ErrorMessage(err))
		return r, &badTags
	}
	return r.WithContext(effect.WithRequestTags(r.Context(), tags)), nil
}
