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
	worker.Handle(w, worker.Kind[int]{Name: "task"}, func(ctx context.Context, job intJob) error {
		err := charge(ctx, job)
		if job.Args == fatalArg {
			os.Exit(crashCode)
		}
		return err
	})
	return w.Drain(ctx)
}

func TestJobThatKillsItsProcessEndsDead(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.enqueueMany(8, worker.MaxAttempts(2))
	self, err := os.Executable()
	must(t, err)

	for _, want := range []int{crashCode, crashCode, 0} {
		child := exec.CommandContext(t.Context(), self)
		child.Env = append(os.Environ(), childEnv+"="+s.url)
		out, err := child.CombinedOutput()
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			must(t, err)
		}
		wantEqual(t, fmt.Sprintf("the exit code after %q", out), child.ProcessState.ExitCode(), want)
		s.exec(`UPDATE fencepost.jobs SET lease_expires_at = now() WHERE state = 'running'`)
	}
	s.want("3 dead attempt=2 token=2", `SELECT args || ' ' || `+describeJob+` FROM (
		SELECT args::text, state, attempt, fencing_token FROM fencepost.jobs WHERE state <> 'completed') j`)
	s.want("8 8", `SELECT count(*) || ' ' || count(DISTINCT job_id) FROM charges`)
}
