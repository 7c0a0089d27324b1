//go:build unix

package idempotency_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
)

func init() { child = runChild }

// runChild is a server or a consumer. At the point that it is given, it prints that and waits for a line of input.
func runChild(args []string) error {
	url, haltAt := args[0], args[1]
	pool, err := pgxpool.New(context.Background(), url)
	if err != nil {
		return err
	}
	goOn := make(chan struct{})
	go func() {
		for in := bufio.NewScanner(os.Stdin); in.Scan(); {
			goOn <- struct{}{}
		}
		os.Exit(0) // the test has gone
	}()
	reach := func(point string) {
		if point == haltAt {
			fmt.Println(point)
			<-goOn
		}
	}
	if haltAt == "before the acknowledgement" {
		if err = consume(context.Background(), pool); err == nil {
			reach(haltAt)
		}
		return err
	}
	wrap, err := idempotency.New(pool, idempotency.Config{Caller: account})
	if err != nil {
		return err
	}
	fmt.Println(httptest.NewServer(wrap(threeSteps(pool, reach))).URL)
	select {}
}

func consume(ctx context.Context, pool *pgxpool.Pool) error {
	return ledger.Once(ledger.With(ctx, pool), "credit", func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, `INSERT INTO steps (name) VALUES ('credit')`)
		return err
	}, ledger.Scope("message:1"))
}

// threeSteps ignores cancellation, so that whatever refuses it is the database.
func threeSteps(provider *pgxpool.Pool, reach func(point string)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx := context.WithoutCancel(r.Context())
		_, err := step(ctx, "debit")
		if err == nil {
			_, err = ledger.External(ctx, "send", func(ctx context.Context, _ ledger.Call) (string, error) {
				_, err := provider.Exec(ctx, `INSERT INTO steps (name) VALUES ('send')`)
				reach("inside the call")
				return "sent", err
			}, ledger.AtMostOnce())
		}
		if err == nil {
			_, err = step(ctx, "book", func(pgx.Tx) { reach("inside a transaction") })
		}
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		reach("before the response")
		fmt.Fprint(w, "served by ", os.Getpid())
	}
}

type process struct {
	*exec.Cmd
	in    io.Writer
	lines chan string
}

func (e *env) startChild(haltAt string) *process {
	self, err := os.Executable()
	harness.Must(e.T, err)
	p := &process{Cmd: exec.Command(self, e.URL, haltAt), lines: make(chan string, 10)}
	p.Env = append(os.Environ(), childEnv+"=1")
	p.in, err = p.StdinPipe()
	harness.Must(e.T, err)
	out, err := p.StdoutPipe()
	harness.Must(e.T, err)
	harness.Must(e.T, p.Start())
	e.T.Cleanup(p.kill)
	go func() {
		defer close(p.lines)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			p.lines <- lines.Text()
		}
	}()
	return p
}

func (p *process) kill() {
	_ = p.Process.Kill()
	_ = p.Wait()
}

// haltedServer sends a request to a new process, and returns when that has come to the point. It also starts a healthy server.
func (e *env) haltedServer(point string) (_ *process, first <-chan reply, healthy string) {
	p := e.startChild(point)
	first = postLater(testdb.Receive(e.T, p.lines))
	harness.WantEqual(e.T, "the child's point", testdb.Receive(e.T, p.lines), point)
	return p, first, e.serve(idempotency.Config{}, threeSteps(e.DB, func(string) {}))
}

var servedHere = fmt.Sprint("200 served by ", os.Getpid())

func TestARedeliveryAfterAKilledConsumerReplays(t *testing.T) {
	e := newEnv(t)
	p := e.startChild("before the acknowledgement")
	harness.WantEqual(t, "the child's point", testdb.Receive(t, p.lines), "before the acknowledgement")
	p.kill()
	harness.Must(t, consume(t.Context(), e.DB))
	e.wantSteps("credit")
}

func TestAKilledServersRequestResumes(t *testing.T) {
	e := newEnv(t)
	p, first, url := e.haltedServer("inside a transaction")
	post(url).wantProblem(t, http.StatusConflict)
	p.kill()
	harness.WantError(t, testdb.Receive(t, first).err)
	e.Want("true", `SELECT lease_expires_at <= clock_timestamp() + '10 seconds' FROM fencepost.requests`)
	e.takeOver(url).want(t, servedHere)
	e.wantSteps("debit send book")
}

func TestAServerKilledInsideACallLeavesItInDoubt(t *testing.T) {
	e := newEnv(t)
	p, _, url := e.haltedServer("inside the call")
	harness.WantEqual(t, "calls in doubt while the server lives", len(e.inDoubt()), 0)
	p.kill()
	e.takeOver(url).want(t, "502 ")
	e.wantSteps("debit send")
	e.answer(e.inDoubt()[0])
	post(url).want(t, servedHere)
	e.wantSteps("debit send book")
}

func TestAFrozenServerIsFencedOut(t *testing.T) {
	for point, evicted := range map[string]int{"inside a transaction": 1, "before the response": 0} {
		t.Run(point, func(t *testing.T) {
			e := newEnv(t)
			p, first, url := e.haltedServer(point)
			harness.Must(t, p.Process.Signal(syscall.SIGSTOP))
			e.takeOver(url).want(t, servedHere)
			e.Logs.Await(t, "request_taken_over", "evicted", evicted)

			harness.Must(t, p.Process.Signal(syscall.SIGCONT))
			fmt.Fprintln(p.in)
			testdb.Receive(t, first).wantProblem(t, http.StatusConflict)
			post(url).want(t, servedHere+" replayed")
			e.wantSteps("debit send book")
		})
	}
}
