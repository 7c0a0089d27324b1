package main

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"strings"
	"sync"
	"testing"
	"time"
)

// The program runs as a child, because testcontainers remembers the first engine that it finds.
func TestMain(m *testing.M) {
	if patience, err := time.ParseDuration(os.Getenv("DOCKERPG_TEST_PATIENCE")); err == nil {
		os.Exit(exitCode(patience))
	}
	os.Exit(m.Run())
}

func program(t *testing.T, engine http.Handler, patience time.Duration) (*exec.Cmd, io.WriteCloser) {
	t.Helper()
	server := httptest.NewServer(engine)
	t.Cleanup(server.Close)
	cmd := exec.CommandContext(t.Context(), os.Args[0], "test-image:1", "23456", "-c", "fsync=off")
	cmd.Env = []string{
		"DOCKERPG_TEST_PATIENCE=" + patience.String(),
		"DOCKER_HOST=tcp://" + server.Listener.Addr().String(),
		"HOME=" + t.TempDir(),
		"POSTGRES_PASSWORD=secret",
		"TESTCONTAINERS_RYUK_DISABLED=true",
	}
	in, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	return cmd, in
}

func TestSilentEngineIsGivenUpOn(t *testing.T) {
	t.Parallel()
	silent := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	cmd, _ := program(t, silent, 200*time.Millisecond)
	if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), "gave no answer") {
		t.Errorf("got %v: %s", err, out)
	}
}

// fakeEngine answers enough of Docker's API for one container, and records the calls that change it.
type fakeEngine struct {
	mu    sync.Mutex
	calls strings.Builder
}

func (e *fakeEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method == http.MethodPost || r.Method == http.MethodDelete {
		body, _ := io.ReadAll(r.Body)
		e.mu.Lock()
		fmt.Fprintf(&e.calls, "%s %s?%s %s\n", r.Method, path.Base(r.URL.Path), r.URL.RawQuery, body)
		e.mu.Unlock()
	}
	w.Header().Set("Api-Version", "1.48")
	w.Header().Set("Content-Type", "application/json")
	reply := `{"Id":"0123456789abcdef","State":{"Running":true},"Config":{},"HostConfig":{},"NetworkSettings":{}}`
	if path.Base(r.URL.Path) == "networks" {
		reply = `[{"Name":"bridge"}]`
	}
	_, _ = io.WriteString(w, reply)
}

func TestContainerObeysAndEndsWithTheInput(t *testing.T) {
	t.Parallel()
	engine := new(fakeEngine)
	cmd, in := program(t, engine, time.Minute)
	cmd.Stderr = t.Output()
	out, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	answers := bufio.NewScanner(out)
	for _, command := range []string{"", "crash\n", "start\n", "stop\n"} {
		if _, err := io.WriteString(in, command); err != nil || !answers.Scan() || answers.Text() != "ok" {
			t.Fatalf("after %q: %q, %v", command, answers.Text(), err)
		}
	}
	_ = in.Close()
	if err := cmd.Wait(); err != nil {
		t.Fatal(err)
	}
	engine.mu.Lock()
	defer engine.mu.Unlock()
	rest := engine.calls.String()
	for _, want := range []string{
		"POST create", "POSTGRES_PASSWORD=secret", `["postgres","-c","fsync=off"]`, `[{"HostIp":"127.0.0.1","HostPort":"23456"}]`,
		"POST start", "POST stop?signal=SIGQUIT", "POST start", "POST stop?signal=SIGINT", "DELETE 0123456789abcdef",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, &engine.calls)
		}
	}
}
