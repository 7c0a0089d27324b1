package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

// start serves until the test ends, and returns a function that fetches a path.
func start(t *testing.T, pool *pgxpool.Pool) (get func(path string) (status int, body string)) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error, 1)
	go func() { done <- serve(t.Context(), pool, listener) }()
	t.Cleanup(func() {
		if err := testdb.Receive(t, done); err != nil {
			t.Error(err)
		}
	})
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	return func(path string) (int, string) {
		reply, err := client.Get("http://" + listener.Addr().String() + path)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = reply.Body.Close() }()
		body, err := io.ReadAll(reply.Body)
		if err != nil {
			t.Fatal(err)
		}
		return reply.StatusCode, string(body)
	}
}

func TestAScrapeHasEveryMetricThatTheDocsName(t *testing.T) {
	t.Parallel()
	get := start(t, testdb.New(t))
	var scrape string
	for _, sample := range []string{
		`fencepost_attempts_total{kind="charge",outcome="success",queue="default"}`,
		`fencepost_ledger_calls_total{kind="charge",method="external",outcome="replayed"}`,
		`fencepost_queue_depth{queue="default",state="dead"}`,
		`fencepost_calls_in_doubt`,
		`fencepost_workers`,
	} {
		testdb.Eventually(t, sample, func() bool {
			_, scrape = get("/metrics")
			return regexp.MustCompile("\n" + regexp.QuoteMeta(sample) + " [1-9]").MatchString(scrape)
		})
	}

	pages := map[string]string{}
	for _, page := range []string{"metrics.md", "alerts.md"} {
		text, err := os.ReadFile("../../docs/" + page)
		if err != nil {
			t.Fatal(err)
		}
		pages[page] = string(text)
		uses := regexp.MustCompile(`\b(fencepost_\w+)(?:\{([^}]*)\})?`).FindAllStringSubmatch(pages[page], -1)
		if len(uses) < 10 {
			t.Errorf("%s names only %d metrics", page, len(uses))
		}
		for _, use := range uses {
			checkUse(t, page, scrape, use[1], use[2])
		}
	}
	for _, family := range regexp.MustCompile(`# TYPE (fencepost_\w+)`).FindAllStringSubmatch(scrape, -1) {
		if !strings.Contains(pages["metrics.md"], "`"+family[1]+"`") {
			t.Errorf("metrics.md leaves out %s", family[1])
		}
	}
}

// checkUse looks for a metric in the scrape, with each label that matchers select by.
func checkUse(t *testing.T, page, scrape, name, matchers string) {
	samples := strings.Join(regexp.MustCompile(`(?m)^`+name+`(_count)?[ {].*`).FindAllString(scrape, -1), "\n")
	if samples == "" {
		t.Errorf("%s names %s, which is not served", page, name)
	}
	for _, m := range regexp.MustCompile(`(\w+)(=~|!~|!=|=)"([^"]*)"`).FindAllStringSubmatch(matchers, -1) {
		want := m[1] + `="`
		if !strings.Contains(m[2], "~") {
			want += m[3] + `"`
		}
		if !strings.Contains(samples, want) {
			t.Errorf("%s selects %s by %s, which no sample has", page, name, m[0])
		}
	}
}

func TestHealthFailsUntilTheWorkerRuns(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	tx, err := pool.Begin(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer tx.Rollback(context.Background())
	testdb.Exec(t, tx, `LOCK TABLE fencepost.schema_version`) // a starting worker reads it
	get := start(t, pool)
	if status, body := get("/healthz"); status != http.StatusServiceUnavailable || !strings.Contains(body, "not running") {
		t.Errorf("while starting: %d %s", status, body)
	}
	if err := tx.Commit(t.Context()); err != nil {
		t.Fatal(err)
	}
	testdb.Eventually(t, "health", func() bool {
		status, body := get("/healthz")
		return status == http.StatusOK && body == "ok\n"
	})
}
