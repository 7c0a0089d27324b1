package dashboard_test

import (
	"html"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/dashboard"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

const (
	doubtful     = "key=charge&scope=invoice%3A2"
	happened     = "/ledger/resolve?outcome=happened&" + doubtful
	didNotHappen = "/ledger/resolve?outcome=did_not_happen&" + doubtful
)

// Every page and every action, as they apply to what sample.Seed stores.
var (
	pages = []string{
		"/", "/jobs", "/jobs?state=queued", "/jobs?state=running", "/dead", "/failures", "/search?q=2", "/doubts", "/ledger", "/ledger/entry?" + doubtful,
		"/ledger/entry?key=charge&scope=invoice%3A1", "/jobs/1", "/jobs/2", "/jobs/3", "/jobs/4", "/jobs/5",
	}
	actions = []string{
		"/jobs/3/retry", "/jobs/4/cancel", "/jobs/4/move", "/jobs/retry?state=dead", "/jobs/cancel?state=queued",
		"/queues/pause?queue=billing", "/queues/resume?queue=mail", happened, didNotHappen,
	}
)

// A site is a dashboard over a private database.
type site struct {
	t       testing.TB
	pool    *pgxpool.Pool
	handler http.Handler
}

func newSite(t testing.TB, cfg dashboard.Config) *site { return mount(t, testdb.New(t), cfg) }

func mount(t testing.TB, pool *pgxpool.Pool, cfg dashboard.Config) *site {
	t.Helper()
	if cfg.Authorize == nil {
		cfg.Authorize = dashboard.AlreadyAuthorized()
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
	}
	handler, err := dashboard.New(pool, cfg)
	harness.Must(t, err)
	return &site{t, pool, handler}
}

func (s *site) seed() *site {
	sample.Seed(s.t, s.pool)
	return s
}

func (s *site) exec(sql string, args ...any) {
	s.t.Helper()
	testdb.Exec(s.t, s.pool, sql, args...)
}

// holds fails the test unless the query selects true.
func (s *site) holds(boolSQL string, args ...any) {
	s.t.Helper()
	testdb.Want(s.t, s.pool, "true", boolSQL, args...)
}

func (s *site) snapshot() string {
	return testdb.Value[string](s.t, s.pool, `SELECT concat((SELECT array_agg(j ORDER BY id) FROM fencepost.jobs j),
		(SELECT array_agg(e ORDER BY scope, key) FROM fencepost.side_effects e), (SELECT array_agg(p ORDER BY queue) FROM fencepost.pauses p))`)
}

func (s *site) unchanged(before string) {
	s.t.Helper()
	if after := s.snapshot(); after != before {
		s.t.Errorf("the database changed from\n%s\nto\n%s", before, after)
	}
}

func (s *site) do(r *http.Request) reply {
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	body, _ := io.ReadAll(w.Body)
	return reply{s, r.Method + " " + r.RequestURI, w.Code, w.Header(), string(body)}
}

func (s *site) get(path string) reply { return s.do(httptest.NewRequest(http.MethodGet, path, nil)) }

func (s *site) post(path string, form url.Values) reply { return s.do(formRequest(path, form)) }

func formRequest(path string, form url.Values) *http.Request {
	r := httptest.NewRequest(http.MethodPost, path, strings.NewReader(form.Encode()))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Header.Set("Sec-Fetch-Site", "same-origin")
	return r
}

type reply struct {
	*site
	asked  string
	status int
	header http.Header
	body   string
}

var (
	tagPattern    = regexp.MustCompile(`<[^>]*>`)
	linkPattern   = regexp.MustCompile(`(?:href|src|action)="([^"#]+)`)
	nextPattern   = regexp.MustCompile(`rel="next" href="([^"]+)"`)
	formPattern   = regexp.MustCompile(`method="post" action="([^"]+)"`)
	hiddenPattern = regexp.MustCompile(`type="hidden" name="([^"]+)" value="([^"]*)"`)
)

// text is what a reader sees, on one line.
func (r reply) text() string {
	return strings.Join(strings.Fields(html.UnescapeString(tagPattern.ReplaceAllString(r.body, ""))), " ")
}

func (r reply) is(status int) reply {
	r.t.Helper()
	if r.status != status {
		r.t.Fatalf("%.200s gave status %d, want %d: %.2000s", r.asked, r.status, status, r.text())
	}
	return r
}

// shows checks that the page says these things, in this order.
func (r reply) shows(wanted ...string) reply {
	r.t.Helper()
	rest := r.text()
	for _, want := range wanted {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			r.t.Fatalf("%.200s does not show %q in its place: %.3000s", r.asked, want, r.text())
		}
	}
	return r
}

func (r reply) omits(unwanted string) reply {
	r.t.Helper()
	if strings.Contains(r.text(), unwanted) {
		r.t.Errorf("%s shows %q: %.3000s", r.asked, unwanted, r.text())
	}
	return r
}

func (r reply) matches(pattern *regexp.Regexp) (all []string) {
	for _, m := range pattern.FindAllStringSubmatch(r.body, -1) {
		all = append(all, html.UnescapeString(m[1]))
	}
	return all
}

func (r reply) links() []string { return r.matches(linkPattern) }

// link returns the first address that holds part.
func (r reply) link(part string) string {
	r.t.Helper()
	links := r.links()
	i := slices.IndexFunc(links, func(link string) bool { return strings.Contains(link, part) })
	if i < 0 {
		r.t.Fatalf("%s has no link with %q", r.asked, part)
	}
	return links[i]
}

func (r reply) open(part string) reply {
	r.t.Helper()
	return r.get(r.link(part))
}

// form returns where the page's form posts to, and its hidden fields.
func (r reply) form() (string, url.Values) {
	r.t.Helper()
	action := r.matches(formPattern)
	if len(action) != 1 {
		r.t.Fatalf("%s has %d forms: %s", r.asked, len(action), r.text())
	}
	form := url.Values{}
	for _, m := range hiddenPattern.FindAllStringSubmatch(r.body, -1) {
		form.Set(m[1], html.UnescapeString(m[2]))
	}
	return action[0], form
}

// submit confirms the page, with fields filled in from pairs of name and value.
func (r reply) submit(pairs ...string) reply {
	r.t.Helper()
	action, form := r.form()
	for i := 0; i < len(pairs); i += 2 {
		form.Set(pairs[i], pairs[i+1])
	}
	return r.post(action, form)
}

func (r reply) follow() reply {
	r.t.Helper()
	return r.get(r.is(http.StatusSeeOther).header.Get("Location")).is(http.StatusOK)
}
