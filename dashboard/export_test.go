package dashboard

import (
	"net/http"
	"time"
)

// SetPageTimeout shortens the time that a page may take.
func SetPageTimeout(h http.Handler, d time.Duration) { h.(*handler).pageTimeout = d }
