package dashboard

import (
	"fmt"
	"net/http"
	"net/url"
	"path"
	"strings"
	"unicode"
)

// cleanPrefix returns the prefix with a leading slash and no trailing one. The root is "".
func cleanPrefix(prefix string) (string, error) {
	trimmed := strings.Trim(strings.TrimSpace(prefix), "/")
	if trimmed == "" {
		return "", nil
	}
	clean := "/" + trimmed
	if path.Clean(clean) != clean || strings.ContainsAny(clean, `?#\{}`) || strings.ContainsFunc(clean, unicode.IsControl) {
		return "", fmt.Errorf("prefix %q must be a plain URL path, such as /admin/jobs", prefix)
	}
	return clean, nil
}

// locate splits a request's path into the base that links start with and the
// route within the dashboard. It goes by the path that the client sent, since
// under the prefix /jobs a URL.Path of /jobs may or may not have been stripped.
func locate(prefix string, r *http.Request) (base, route string) {
	sent := r.URL.Path
	if u, err := url.ParseRequestURI(r.RequestURI); err == nil {
		sent = u.Path
	}
	route = r.URL.Path
	if prefix == "" {
		// Whatever http.StripPrefix took off is the prefix.
		if stripped, ok := strings.CutSuffix(sent, route); ok {
			prefix = strings.TrimSuffix(path.Clean("/"+stripped), "/")
		}
	} else if rest, ok := strings.CutPrefix(sent, prefix); ok && (rest == "" || rest[0] == '/') {
		route = rest
	}
	return (&url.URL{Path: prefix}).EscapedPath(), path.Clean("/" + route)
}
