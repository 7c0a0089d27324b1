package main

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// serving runs the dashboard on a free loopback port until the test ends, and returns its URL.
func (c cli) serving(flags ...string) string {
	c.t.Helper()
	stdout, w := io.Pipe()
	var stderr strings.Builder
	a := &app{stdout: w, stderr: &stderr, getenv: func(name string) string { return c.env[name] }}
	done := make(chan int, 1)
	go func() {
		status := a.run(c.t.Context(), append([]string{"dashboard", "--json", "--listen", "127.0.0.1:0"}, flags...))
		_ = w.Close()
		done <- status
	}()
	c.t.Cleanup(func() {
		if status := testdb.Receive(c.t, done); status != 0 || strings.Contains(stderr.String(), "hunter2") {
			c.t.Errorf("exit status %d: %s", status, &stderr)
		}
	})
	var started struct{ URL string }
	must(c.t, json.NewDecoder(stdout).Decode(&started))
	return started.URL
}

func fetch(t *testing.T, url string, edit func(*http.Request)) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	if edit != nil {
		edit(request)
	}
	reply, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	must(t, err)
	text, err := io.ReadAll(reply.Body)
	must(t, err)
	must(t, reply.Body.Close())
	return reply.StatusCode, string(text)
}

func TestTheDashboardAnswersOnlyToALoopbackHost(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.ok("enqueue", "polish-the-doorknobs")
	for _, flags := range [][]string{{"--prefix", "ops/"}, {"--read-only"}} {
		url := c.serving(flags...) + "jobs/1"
		status, body := fetch(t, url, nil)
		if status != http.StatusOK || !strings.Contains(body, "polish-the-doorknobs") || strings.Contains(body, "/cancel") == (flags[0] == "--read-only") {
			t.Errorf("%s %q: %d\n%s", url, flags, status, body)
		}
		if status, _ := fetch(t, url, func(r *http.Request) { r.Host = "example.invalid" }); status != http.StatusForbidden {
			t.Errorf("another Host got %d", status)
		}
	}
}

func TestTheDashboardAsksForItsPassword(t *testing.T) {
	t.Parallel()
	c := newCLI(t)
	c.env[passwordVariable] = "hunter2"
	for url, login := range map[string][2]string{
		c.serving(): {"admin", "hunter2"},
		c.serving("--user", "ops", "--password-file", c.file(byteOrderMark+"hunter2 too\r\n")): {"ops", "hunter2 too"},
	} {
		for password, want := range map[string]int{login[1]: http.StatusOK, "wrong": http.StatusUnauthorized} {
			if status, _ := fetch(t, url, func(r *http.Request) { r.SetBasicAuth(login[0], password) }); status != want {
				t.Errorf("%s with %q: %d, want %d", login[0], password, status, want)
			}
		}
	}
}

// This asks only for the decision, so nothing is bound even if a guard is broken.
func TestOtherAddressesThanLoopbackNeedAPassword(t *testing.T) {
	t.Parallel()
	open := &app{getenv: func(string) string { return "" }}
	locked := &app{getenv: func(string) string { return "hunter2" }}
	for listen, want := range map[string]string{"127.0.0.1:80": "127.0.0.1:80", "[::1]:80": "[::1]:80", "LocalHost:80": "127.0.0.1:80", "80": "127.0.0.1:80"} {
		if e, err := open.expose(t.Context(), dashboardFlags{listen: listen}); err != nil || e.address != want {
			t.Errorf("%q: %q, %v", listen, e.address, err)
		}
	}
	for _, listen := range []string{":80", "0.0.0.0:80", "[::]:80", "192.0.2.1:80", "localhost.invalid:80"} {
		if _, err := open.expose(t.Context(), dashboardFlags{listen: listen}); err == nil || !strings.Contains(err.Error(), "needs a password") {
			t.Errorf("%q without a password: %v", listen, err)
		}
		if e, err := locked.expose(t.Context(), dashboardFlags{listen: listen}); err != nil || e.loopback {
			t.Errorf("%q with a password: %+v, %v", listen, e, err)
		}
	}
}

func TestTheDashboardRefusesToStartBadly(t *testing.T) {
	t.Parallel()
	c := cliOn(t, testdb.Empty(t))
	c.fails(exitUsage, "a host and a port", "dashboard", "--listen", "127.0.0.1")
	c.fails(exitUsage, "--user needs a password", "dashboard", "--listen", "0", "--user", "ops")
	c.fails(exitUsage, "cannot hold a colon", "dashboard", "--listen", "0", "--user", "a:b", "--password-file", c.file("x"))
	c.fails(exitFailure, "on one line", "dashboard", "--listen", "0", "--password-file", c.file("\n"))
	c.fails(exitFailure, "fencepost migrate up", "dashboard", "--listen", "0")
}
