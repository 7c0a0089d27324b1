package dashboard

import (
	"maps"
	"net/http"
	"slices"
	"time"
)

// Routes returns the pattern of every route.
func Routes() []string { return slices.Collect(maps.Keys(new(handler).routes())) }

// SetPageTimeout shortens the time that a page may take.
func SetPageTimeout(h http.Handler, d time.Duration) { h.(*handler).pageTimeout = d }
