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

// fakeEngine answers enough of Docker's API 1.41 (engine 20.10) for one container, and records the
// calls that change it. Like that engine, it ignores the signal parameter of a stop.
type fakeEngine struct {
	mu      sync.Mutex
	calls   strings.Builder
	running bool
	// dying is a signal that was sent with kill. It takes effect only when someone waits.
	dying string
	// endings has the signal that ended each run of the container.
	endings []string
}

func (e *fakeEngine) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	call := path.Base(r.URL.Path)
	e.mu.Lock()
	defer e.mu.Unlock()
	if r.Method == http.MethodPost || r.Method == http.MethodDelete {
		fmt.Fprintf(&e.calls, "%s %s?%s %s\n", r.Method, call, r.URL.RawQuery, body)
	}
	w.Header().Set("Api-Version", "1.41")
	w.Header().Set("Content-Type", "application/json")
	reply := fmt.Sprintf(`{"Id":"0123456789abcdef","State":{"Running":%t},"Config":{},"HostConfig":{},"NetworkSettings":{}}`, e.running)
	switch call {
	case "networks":
		reply = `[{"Name":"bridge"}]`
	case "start":
		e.running = true
	case "stop":
		e.end("SIGINT") // the image's STOPSIGNAL
	case "kill":
		e.dying = r.URL.Query().Get("signal")
		if !e.running {
			w.WriteHeader(http.StatusConflict)
			reply = `{"message":"the container is not running"}`
		}
	case "wait":
		e.end(e.dying)
	}
	_, _ = io.WriteString(w, reply)
}

func (e *fakeEngine) end(signal string) {
	if e.running {
		e.running, e.endings = false, append(e.endings, signal)
	}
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
	for _, command := range []string{"", "crash\n", "crash\n", "start\n", "stop\n", "stop\n"} {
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
	if got := strings.Join(engine.endings, " "); got != "SIGQUIT SIGINT" {
		t.Errorf("a crash and a stop ended the server with %q, want SIGQUIT and SIGINT", got)
	}
	rest := engine.calls.String()
	for _, want := range []string{
		"POST create", "POSTGRES_PASSWORD=secret", `["postgres","-c","fsync=off"]`, `[{"HostIp":"127.0.0.1","HostPort":"23456"}]`,
		"POST start", "POST start", "DELETE 0123456789abcdef",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("%q is missing or out of order in:\n%s", want, &engine.calls)
		}
	}
}
