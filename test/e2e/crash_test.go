package e2e_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/worker"
)

const (
	// childEnv turns the test binary into a worker for the database that it names.
	childEnv = "FENCEPOST_TEST_CHILD"
	// fatalArg is the job that ends that process, with crashCode.
	fatalArg, crashCode = 3, 42
)

func childMain(url string) int {
	if err := drainAsChild(url); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func drainAsChild(url string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	w, err := worker.New(pool, worker.Config{Concurrency: 1, Lease: time.Hour})
	if err != nil {
		return err
	}
	worker.Handle(w, worker.Kind[int]{Name: "task"}, func(ctx context.Context, job harness.Job) error {
		err := harness.Charge(ctx, job)
		if job.Args == fatalArg {
			os.Exit(crashCode)
		}
		return err
	})
	return w.Drain(ctx)
}

func TestJobThatKillsItsProcessEndsDead(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	e.EnqueueMany(8, worker.MaxAttempts(2))
	self, err := os.Executable()
	harness.Must(t, err)

	for _, want := range []int{crashCode, crashCode, 0} {
		child := exec.CommandContext(t.Context(), self)
		child.Env = append(os.Environ(), childEnv+"="+e.URL)
		out, err := child.CombinedOutput()
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			harness.Must(t, err)
		}
		harness.WantEqual(t, fmt.Sprintf("the exit code after %q", out), child.ProcessState.ExitCode(), want)
		e.Exec(`UPDATE fencepost.jobs SET lease_expires_at = now() WHERE state = 'running'`)
	}
	e.Want("3 dead attempt=2 token=2", `SELECT args || ' ' || `+harness.DescribeJob+` FROM (
		SELECT args::text, state, attempt, fencing_token FROM fencepost.jobs WHERE state <> 'completed') j`)
	e.Want("8 8", `SELECT count(*) || ' ' || count(DISTINCT job_id) FROM charges`)
}
