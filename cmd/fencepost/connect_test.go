package main

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// These only parse, so a broken guard dials nothing.
func TestBadConnectionSettingsAreRefusedWithoutTheirPassword(t *testing.T) {
	t.Parallel()
	for target, want := range map[string]string{
		"":                                                    "no database is named",
		"postgres://u:hunter2@127.0.0.1:port/db":              "not valid",
		"postgres://u:hunter2%zz@127.0.0.1/db":                "percent-encode",
		"postgres://u:12/hunter2@127.0.0.1/db":                "percent-encode",
		"postgres://u:12?hunter2@127.0.0.1/db":                "percent-encode",
		"postgres://u:12#hunter2@127.0.0.1/db":                "percent-encode",
		"postgres://u:12@hunter2@127.0.0.1/db":                "percent-encode",
		"mysql://u:hunter2@127.0.0.1/db?a=b":                  "postgres://",
		"host=127.0.0.1 password=my hunter2":                  "not valid",
		"host=127.0.0.1 password='hunter2":                    "not valid",
		"postgres://u:hunter2@127.0.0.1/db?sslmode=x":         "sslmode",
		"postgres://127.0.0.1/db?password=hunter2&sslmode=x":  "sslmode",
		"postgres://u:hunter2@127.0.0.1/db?pool_max_conns=no": "not valid",
	} {
		a := app{databaseURL: target, getenv: func(string) string { return "" }}
		if _, err := a.poolConfig(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %q", target, err, want)
		}
	}
}

func TestErrorsNeverShowAPassword(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	target, err := url.Parse(c.env["DATABASE_URL"])
	must(t, err)
	target.User = url.UserPassword("nobody_by_this_name", "hunter2")
	c.env["DATABASE_URL"] = target.String()
	for _, args := range [][]string{
		{"migrate", "status"},
		{target.String(), "stats"},
		{"migrate", target.String()},
		{"migrate", "status", "-d" + target.String()},
		{"migrate", "status", "host=127.0.0.1 password='my hunter2'"},
		{"migrate", "status", "postgres://u:a@hunter2@127.0.0.1/db"},
	} {
		if r := c.run(args...); r.status == 0 || strings.Contains(r.stdout+r.stderr, "hunter2") {
			t.Errorf("%q: %+v", args, r)
		}
	}
	if help := c.ok("--help"); strings.Contains(help, "hunter2") {
		t.Error(help)
	}
}

func TestTheFlagOverridesDatabaseURL(t *testing.T) {
	t.Parallel()
	c, other := newCLI(t), newCLI(t)
	c.ok("enqueue", "k", "--database-url", ` "`+testdb.URLOf(other.pool)+"\"\r\n")
	c.expect("0", countJobs)
	other.expect("1", countJobs)
}

func TestThePGVariablesNameTheDatabase(t *testing.T) {
	c := newCLI(t)
	cfg := c.pool.Config().ConnConfig
	c.env = map[string]string{"PGHOST": cfg.Host, "PGPORT": fmt.Sprint(cfg.Port), "PGUSER": cfg.User, "PGPASSWORD": cfg.Password, "PGDATABASE": cfg.Database}
	for name, value := range c.env {
		t.Setenv(name, value)
	}
	if os.Getenv("PGHOST") == "" {
		t.Fatal("the test's server has no host")
	}
	c.ok("enqueue", "k")
	c.expect("1", countJobs)
}
