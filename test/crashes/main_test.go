// Package crashes_test has the tests of P9 in which a job kills the process that runs it.
package crashes_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	// childEnv turns the test binary into a worker for the database that it names.
	childEnv  = "FENCEPOST_TEST_CHILD"
	crashCode = 42
	// A job's args say whether it kills its process, and when.
	healthy, exitsSoon, exitsAtOnce = 0, 1, 2
)

var (
	plain   = worker.Kind[int]{Name: "plain"}
	limited = worker.Kind[int]{Name: "limited", Limits: worker.Limits[int]{Concurrency: 18}}
)

func TestMain(m *testing.M) {
	if url := os.Getenv(childEnv); url != "" {
		fmt.Fprintln(os.Stderr, runAsChild(url))
		os.Exit(1)
	}
	testdb.Main(m)
}

func runAsChild(url string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	w, err := worker.New(pool, worker.Config{
		Concurrency: 20, Lease: time.Hour, PollInterval: 20 * time.Millisecond, Logger: slog.New(slog.NewTextHandler(os.Stderr, nil)),
	})
	if err != nil {
		return err
	}
	// However slow the machine, no healthy job ends while a culprit runs beside it.
	var doomed sync.RWMutex
	handle := func(_ context.Context, job harness.Job) error {
		if job.Args == healthy {
			time.Sleep(60 * time.Millisecond)
			doomed.RLock()
			defer doomed.RUnlock()
			return nil
		}
		doomed.Lock()
		if job.Args == exitsSoon {
			time.Sleep(20 * time.Millisecond)
		}
		os.Exit(crashCode)
		return nil
	}
	worker.Handle(w, plain, handle)
	worker.Handle(w, limited, handle)
	return w.Run(ctx)
}

// runFleet keeps so many worker processes running until every job has ended, and returns their logs.
func runFleet(t *testing.T, e *harness.Env, processes int) string {
	t.Helper()
	ctx, stop := context.WithCancel(t.Context())
	var supervisors sync.WaitGroup
	crashed := make(chan int, 1000)
	var gone []int
	logs := make([]string, processes)
	for i := range logs {
		supervisors.Go(func() {
			for ctx.Err() == nil {
				child := exec.CommandContext(ctx, os.Args[0])
				child.Env = append(os.Environ(), childEnv+"="+e.URL)
				out, err := child.CombinedOutput()
				if logs[i] += string(out); ctx.Err() != nil {
					return
				}
				if child.ProcessState.ExitCode() != crashCode {
					t.Errorf("a worker ended with %v: %s", err, out)
					return
				}
				crashed <- child.Process.Pid
			}
		})
	}
	defer supervisors.Wait()
	defer stop()
	testdb.Eventually(t, "every job to end", func() bool {
		for len(crashed) > 0 {
			gone = append(gone, <-crashed)
		}
		skipWaits(e, gone)
		return t.Failed() || testdb.Value[bool](t, e.DB, `SELECT bool_and(finished_at IS NOT NULL) FROM fencepost.jobs`)
	})
	stop()
	supervisors.Wait()
	t.Logf("%d crashes", len(gone))
	return strings.Join(logs, "")
}

// skipWaits ends the leases of processes that are gone. It also makes all reaped jobs due
// together, so that the reaper's random delay cannot separate them.
func skipWaits(e *harness.Env, gone []int) {
	e.T.Helper()
	e.Exec(`UPDATE fencepost.jobs SET lease_expires_at = now()
		WHERE split_part(lease_owner, ':', 2)::integer = ANY ($1) AND lease_expires_at > now()`, gone)
	e.Exec(`UPDATE fencepost.jobs SET run_at = now() WHERE state = 'queued' AND run_at > now()`)
}
