package devdb

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"testing"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
	"github.com/jackc/pgx/v5/pgconn"
)

func TestChoiceOfSource(t *testing.T) {
	const all = "local docker embedded"
	for _, c := range []struct {
		forced, url, bin string
		opts             Options
		want             string
	}{
		{want: all},
		{url: " ", want: all},
		{url: "u", want: "url"},
		{url: "u", opts: Options{Private: true}, want: all},
		{url: "u", opts: Options{Settings: map[string]string{"a": "b"}}, want: all},
		{url: "u", bin: "b", want: "local"},
		{forced: " Docker\r\n", url: "u", bin: "b", want: "docker"},
		{forced: "EMBEDDED", want: "embedded"},
		{forced: "url", bin: "b", want: "url"},
		{forced: "url", url: "u", opts: Options{Private: true}, want: all},
		{forced: "podman", want: `devdb: FENCEPOST_DB_SOURCE is "podman"; it must be url, local, docker or embedded`},
	} {
		t.Setenv(envSource, c.forced)
		t.Setenv(envURL, c.url)
		t.Setenv(envBin, c.bin)
		sources, err := chooseSources(c.opts)
		var got []string
		for _, s := range sources {
			got = append(got, s.name)
		}
		if err != nil {
			got = append(got, err.Error())
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

func TestFailureNamesEveryCauseAndWhatToInstall(t *testing.T) {
	t.Setenv(envBin, t.TempDir())
	t.Setenv(envURL, "postgres://me:hunter2@127.0.0.1:port/db")
	mirror := httptest.NewServer(http.NotFoundHandler())
	defer mirror.Close()
	_, err := startFirst(t.Context(), Options{}, []source{
		{"url", startShared},
		{"local", startInstalled},
		{"docker", func(ctx context.Context, o Options) (*Server, error) {
			return startContainer(ctx, o, exec.Command("sh", "-c", "echo no engine >&2; exit 1"))
		}},
		{"embedded", func(ctx context.Context, o Options) (*Server, error) {
			return startProvided(ctx, o, embedded.DownloadProvider{BaseURL: mirror.URL, CacheDir: t.TempDir()})
		}},
	})
	wantError(t, err, "url: DATABASE_URL is not a usable", "local: FENCEPOST_PG_BIN", "docker: no engine", "HTTP 404", "apt install postgresql")
	if strings.Contains(err.Error(), "hunter2") {
		t.Errorf("the password is in %q", err)
	}
}

func TestLaterSourceIsTakenWhenAnEarlierFails(t *testing.T) {
	t.Parallel()
	want := new(Server)
	got, err := startFirst(t.Context(), Options{}, []source{
		{"broken", func(context.Context, Options) (*Server, error) { return nil, errors.New("no") }},
		{"working", func(context.Context, Options) (*Server, error) { return want, nil }},
	})
	if got != want || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestWithDatabaseChangesOnlyTheDatabase(t *testing.T) {
	t.Parallel()
	for _, in := range []string{
		"postgres://me:p%2Fw@db1:5433/app?application_name=a%20b",
		"postgresql://me:pw@db1:5433",
		"postgres://me:pw@db1:5433?dbname=app&sslmode=disable",
		"postgres://me:pw@db1:5433,db2/app",
		"postgres:///app?host=/run/postgresql&user=me",
		"host=db1 dbname=app password='a b'",
	} {
		before, errBefore := pgconn.ParseConfig(in)
		after, errAfter := pgconn.ParseConfig(withDatabase(in, "other"))
		if err := errors.Join(errBefore, errAfter); err != nil {
			t.Fatal(err)
		}
		if after.Database != "other" || after.Host != before.Host || after.Port != before.Port || after.Password != before.Password ||
			after.RuntimeParams["application_name"] != before.RuntimeParams["application_name"] {
			t.Errorf("%s became %s", in, withDatabase(in, "other"))
		}
	}
}

func wantError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Fatalf("got the error %v, want one with %q", err, text)
		}
	}
}
