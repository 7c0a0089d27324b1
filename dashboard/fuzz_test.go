package dashboard

import (
	"net/http"
	"net/url"
	"path"
	"strings"
	"testing"
)

func FuzzMountPath(f *testing.F) {
	for _, seed := range [][2]string{{"/admin/jobs/", "/admin/jobs/dead"}, {"", "//elsewhere/jobs"}, {" jobs", "/jobs/../x"}, {"a b", "/a%20b"}, {"/..", "/"}} {
		f.Add(seed[0], seed[1], uint8(0))
		f.Add(seed[0], seed[1], uint8(11))
	}
	f.Fuzz(func(t *testing.T, configured, sent string, stripped uint8) {
		prefix, prefixErr := cleanPrefix(configured)
		u, err := url.ParseRequestURI(sent)
		if prefixErr != nil || err != nil {
			return
		}
		u.Path = u.Path[min(int(stripped), len(u.Path)):]
		base, route := locate(prefix, &http.Request{RequestURI: sent, URL: u})
		// A browser reads a backslash as a slash.
		link, err := url.Parse(strings.ReplaceAll(base, `\`, "/") + "/jobs")
		if err != nil || link.Scheme+link.Host+link.RawQuery+link.Fragment != "" {
			t.Fatalf("links under %q leave the dashboard: %v", base, err)
		}
		if !path.IsAbs(route) || path.Clean(route) != route {
			t.Fatalf("the route is %q", route)
		}
	})
}

func FuzzNotice(f *testing.F) {
	for _, seed := range []string{"done=retried&n=1200&refused=1", "done=cancelled&n=-1", "done=happened&n=%3Cb%3E", "done=%3Cb%3E", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, raw string) {
		query, _ := url.ParseQuery(raw) // as URL.Query, it keeps what it can read
		words := func(text string) string {
			return strings.NewReplacer("jobs", "job", ",", "").Replace(strings.Map(func(r rune) rune {
				if r >= '0' && r <= '9' {
					return -1
				}
				return r
			}, text))
		}
		if got, plain := words(notice(query)), words(notice(url.Values{"done": query["done"]})); !strings.HasPrefix(got, plain) || len(got) > len(plain)+80 {
			t.Fatalf("the address turned the notice %q into %q", plain, got)
		}
	})
}
