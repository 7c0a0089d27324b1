package dashboard_test

import (
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func grant(access dashboard.Access) dashboard.Authorizer {
	return func(*http.Request) dashboard.Access { return access }
}

func TestNewRefusesAnUnsafeConfig(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	for _, c := range []struct {
		cfg  dashboard.Config
		want string
	}{
		{dashboard.Config{}, "Authorize"},
		{dashboard.Config{ReadOnly: true}, "Authorize"},
		{dashboard.Config{Authorize: dashboard.BasicAuth("ops", "")}, "password"},
		{dashboard.Config{Authorize: dashboard.BasicAuth("", "secret")}, "user"},
		{dashboard.Config{Authorize: dashboard.Loopback(), Prefix: "/a/../b"}, "prefix"},
		{dashboard.Config{Authorize: dashboard.Loopback(), Prefix: "https://example.com/jobs"}, "prefix"},
	} {
		if _, err := dashboard.New(pool, c.cfg); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("New(%+v) = %v, want an error about %s", c.cfg, err, c.want)
		}
	}
	if _, err := dashboard.New(nil, dashboard.Config{Authorize: dashboard.Loopback()}); err == nil {
		t.Error("New took a nil pool")
	}
}

func TestLoopbackNeedsBothPeerAndHost(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		peer, host, header string
		allowed            bool
	}{
		{"127.0.0.1:9", "127.0.0.1:8080", "", true},
		{"127.0.0.1:9", "LocalHost", "", true},
		{"[::1]:9", "[::1]:8080", "", true},
		{"[::ffff:127.0.0.1]:9", "localhost.:8080", "", true},
		{"192.0.2.1:9", "localhost", "", false},
		{"@", "localhost", "", false},
		{"127.0.0.1:9", "rebound.example", "", false},
		{"127.0.0.1:9", "localhost.example:8080", "", false},
		{"127.0.0.1:9", "127.0.0.1.example", "", false},
		{"127.0.0.1:9", "0.0.0.0:8080", "", false},
		{"127.0.0.1:9", "", "", false},
		{"127.0.0.1:9", "localhost", "X-Forwarded-For", false},
		{"127.0.0.1:9", "localhost", "Forwarded", false},
	} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.RemoteAddr, r.Host = c.peer, c.host
		if c.header != "" {
			r.Header.Set(c.header, "192.0.2.1")
		}
		if got := dashboard.Loopback()(r); (got != dashboard.NoAccess) != c.allowed {
			t.Errorf("%+v got access %d", c, got)
		}
	}
}

func TestBasicAuthAsksAndChecks(t *testing.T) {
	t.Parallel()
	basic := dashboard.BasicAuth("ops", "pass:word")
	s := newSite(t, dashboard.Config{Authorize: func(r *http.Request) dashboard.Access { return basic(r) }})
	for _, c := range [][2]string{{"", ""}, {"ops", "pass"}, {"other", "pass:word"}} {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.SetBasicAuth(c[0], c[1])
		if got := s.do(r).is(http.StatusUnauthorized); !strings.HasPrefix(got.header.Get("WWW-Authenticate"), "Basic ") {
			t.Errorf("%q was not asked for a password", c)
		}
	}
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.SetBasicAuth("ops", "pass:word")
	s.do(r).is(http.StatusOK).shows("Overview")
}

func TestNoAccessSeesAndChangesNothing(t *testing.T) {
	t.Parallel()
	for _, access := range []dashboard.Access{dashboard.NoAccess, -1, 3} {
		s := newSite(t, dashboard.Config{Authorize: grant(access)}).seed()
		before := s.snapshot()
		for _, path := range pages {
			s.get(path).is(http.StatusForbidden).omits("charge")
		}
		for _, path := range actions {
			s.post(path, nil).is(http.StatusForbidden)
		}
		s.unchanged(before)
	}
}

func TestReadersAreOfferedAndAllowedNoAction(t *testing.T) {
	t.Parallel()
	for _, cfg := range []dashboard.Config{{ReadOnly: true}, {Authorize: grant(dashboard.ReadAccess)}} {
		s := newSite(t, cfg).seed()
		writer := mount(t, s.pool, dashboard.Config{})
		before := s.snapshot()
		for _, path := range pages {
			got := s.get(path).is(http.StatusOK).shows("Read-only")
			for _, offer := range []string{`method="post"`, "/retry", "/cancel", "/pause", "/resume", "/resolve"} {
				if strings.Contains(got.body, offer) {
					t.Errorf("%s offers %s", path, offer)
				}
			}
		}
		for _, path := range actions {
			s.get(path).is(http.StatusForbidden).shows("read-only")
			s.post(writer.get(path).form()).is(http.StatusForbidden).shows("read-only")
		}
		s.unchanged(before)
	}
}

func TestEveryActionRefusesOtherOrigins(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	before := s.snapshot()
	for _, path := range actions {
		for _, header := range [][2]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "https://other.example"}} {
			r := formRequest(s.get(path).form())
			r.Header.Del("Sec-Fetch-Site")
			r.Header.Set(header[0], header[1])
			s.do(r).is(http.StatusForbidden).shows("another site")
		}
	}
	// Nor did asking for the confirmations change anything.
	s.unchanged(before)
}

func TestOversizedRequestsAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	before := s.snapshot()
	for _, path := range actions {
		action, form := s.get(path).form()
		form.Set("padding", strings.Repeat("x", 1<<20))
		s.post(action, form).is(http.StatusRequestEntityTooLarge).shows("limit")
	}
	s.get("/search?q=" + strings.Repeat("x", 1<<16)).is(http.StatusRequestURITooLong)
	s.unchanged(before)
}

func TestEveryAnswerCarriesTheStrictPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{}).seed()
	for _, path := range append(append([]string{"/nowhere", "/assets/icon.svg"}, pages...), actions...) {
		got := s.get(path)
		policy := got.header.Get("Content-Security-Policy")
		if !strings.Contains(policy, "default-src 'none'") || !strings.Contains(policy, "frame-ancestors 'none'") || strings.Contains(policy, "unsafe") {
			t.Errorf("%s has the policy %q", path, policy)
		}
		if got.header.Get("X-Content-Type-Options") != "nosniff" || got.header.Get("Cache-Control") != "no-store" {
			t.Errorf("%s has the headers %v", path, got.header)
		}
	}
}

func TestMountsUnderAnyPrefix(t *testing.T) {
	t.Parallel()
	pool := newSite(t, dashboard.Config{}).seed().pool
	for _, c := range []struct{ prefix, strip, at string }{
		{"", "", ""},
		{"/", "", ""},
		{"/ops/queue", "", "/ops/queue"},
		{" ops/queue/ ", "/ops/queue", "/ops/queue"},
		{"/ops/queue/", "/ops/queue/", "/ops/queue"},
		{"/ops/queue", "/ops", "/ops/queue"},
		{"", "/ops/queue", "/ops/queue"},
		{"", "/ops/queue/", "/ops/queue"},
		{"/jobs", "", "/jobs"},
		{"/jobs", "/jobs", "/jobs"},
		{"/två ord", "", "/tv%C3%A5%20ord"},
	} {
		s := mount(t, pool, dashboard.Config{Prefix: c.prefix})
		s.handler = http.StripPrefix(c.strip, s.handler)
		if !strings.HasSuffix(c.strip, "/") && c.at != "" {
			s.get(c.at).is(http.StatusOK).shows("Queues")
		}
		s.get(c.at + "/jobs/").is(http.StatusOK).shows("Newest first")
		s.get(c.at + "/jobs/2").is(http.StatusOK).shows("Timeline")
		for _, link := range s.get(c.at + "/").is(http.StatusOK).shows("Queues").links() {
			if !strings.HasPrefix(link, c.at+"/") {
				t.Errorf("%+v links to %s", c, link)
			}
			if got := s.get(link); got.status != http.StatusOK {
				got.follow()
			}
		}
		if to := s.post(c.at+"/queues/resume?queue=nothing", url.Values{}).header.Get("Location"); !strings.HasPrefix(to, c.at+"/?") {
			t.Errorf("%+v redirects to %q", c, to)
		}
	}
}

func TestMountsBehindAProxyThatStripsThePrefix(t *testing.T) {
	t.Parallel()
	s := newSite(t, dashboard.Config{Prefix: "/ops"}).seed()
	for _, link := range s.get("/jobs/2").is(http.StatusOK).links() {
		if !strings.HasPrefix(link, "/ops/") {
			t.Errorf("links to %s", link)
		}
	}
}
