package upgrade_test

import (
	"bytes"
	"encoding/json"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// process is one running copy of the application.
type process struct {
	name  string
	input io.WriteCloser
	// log may be read once exited is closed.
	log    bytes.Buffer
	exited chan struct{}
}

func (r release) command(t *testing.T, url string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), r.program, append(args, "-release", r.name)...)
	cmd.Env = append(os.Environ(), "DATABASE_URL="+url)
	return cmd
}

func (r release) migrate(t *testing.T, url string) {
	t.Helper()
	if out, err := r.command(t, url, "-migrate").CombinedOutput(); err != nil {
		t.Fatalf("the %s release's migrations.Up: %v\n%s", r.name, err, out)
	}
}

// start runs the application. Any error of an enqueue or of an operator's action ends it, and fails the test.
func (r release) start(t *testing.T, url, name string) *process {
	t.Helper()
	p := &process{name: name, exited: make(chan struct{})}
	cmd := r.command(t, url, "-name", name)
	var stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &p.log, &stderr
	var err error
	p.input, err = cmd.StdinPipe()
	harness.Must(t, err)
	harness.Must(t, cmd.Start())
	go func() {
		defer close(p.exited)
		if err := cmd.Wait(); err != nil && t.Context().Err() == nil {
			t.Errorf("%s: %v\n%s", name, err, &stderr)
		}
	}()
	t.Cleanup(func() {
		<-p.exited
		p.checkLog(t)
	})
	return p
}

func (p *process) stopOrders(t *testing.T) {
	t.Helper()
	_, err := io.WriteString(p.input, "\n")
	harness.Must(t, err)
}

// stop shuts the process down as a deploy would.
func (p *process) stop(t *testing.T) {
	t.Helper()
	harness.Must(t, p.input.Close())
	testdb.Receive(t, p.exited)
}

// event is a line of a process's log.
type event struct {
	Time       time.Time
	Level, Msg string
	// For and Took are those of the application's own "waited".
	For  string
	Took time.Duration
	line string
}

func (p *process) events(t *testing.T) (all []event) {
	for line := range strings.Lines(p.log.String()) {
		e := event{line: line}
		if err := json.Unmarshal([]byte(line), &e); err != nil {
			t.Errorf("%s logged %q: %v", p.name, line, err)
		}
		all = append(all, e)
	}
	return all
}

var excused = regexp.MustCompile(`planned failure|SQLSTATE (55P03|57014)`)

// checkLog fails the test on an error from a handler or the server that was not planned. A worker gets
// over most of those by trying again, so the audit alone would miss them. A busy machine may cause timeouts.
func (p *process) checkLog(t *testing.T) {
	seen := map[string]bool{}
	for _, e := range p.events(t) {
		failed := e.Level == "ERROR" || e.Level == "WARN" && e.Msg == "worker_exit" || strings.Contains(e.line, "SQLSTATE")
		if failed && !seen[e.Msg] && !excused.MatchString(e.line) {
			seen[e.Msg] = true
			t.Errorf("%s logged %s", p.name, e.line)
		}
	}
}

// longestWait returns the longest wait for an "enqueue" or a "claim" that overlaps the span. A short span can fall
// between two rounds of orders, so each process's first wait to end after it counts too.
func longestWait(t *testing.T, processes []*process, what string, from, to time.Time) (longest time.Duration) {
	for _, p := range processes {
		for _, e := range p.events(t) {
			if e.For != what || !e.Time.After(from) {
				continue
			}
			longest = max(longest, e.Took)
			if e.Time.After(to) {
				break
			}
		}
	}
	return longest
}
