package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// The environment that makes this program a worker process.
const (
	childURL         = "FENCEPOST_BENCH_URL"
	childConcurrency = "FENCEPOST_BENCH_CONCURRENCY"
)

// unfinished is cheap enough to poll: ids are worked roughly in order.
const unfinished = `SELECT coalesce(
	(SELECT true FROM (SELECT finished_at FROM fencepost.jobs ORDER BY id DESC LIMIT 1) j WHERE finished_at IS NULL),
	(SELECT true FROM fencepost.jobs WHERE state = 'running' ORDER BY kind LIMIT 1),
	(SELECT true FROM fencepost.jobs WHERE state = 'queued' AND limit_key IS NULL
		AND kind = 'bench' AND queue = 'default' AND priority = 0 AND run_at <= now() ORDER BY run_at LIMIT 1), false)`

// child works no-op jobs until its standard input closes, then prints its peak
// resident size in kB, which needs Linux.
func child(ctx context.Context, url string) error {
	concurrency, err := strconv.Atoi(os.Getenv(childConcurrency))
	if err != nil {
		return err
	}
	pool, err := connect(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	stop, err := fencepostQueue{pool}.start(ctx, work{concurrency: concurrency, started: func() {}})
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	if err = errors.Join(err, stop()); err != nil {
		return err
	}
	// Not getrusage, which would count the parent's memory from before the exec.
	status, _ := os.ReadFile("/proc/self/status")
	if peak := regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status); peak != nil {
		fmt.Printf("%s\n", peak[1])
	}
	return nil
}

// fleetRun is what worker processes made of a backlog.
type fleetRun struct {
	rate float64
	// peak is the first process's report.
	peak string
}

// peakMB returns the peak resident size that the first process reported.
func (r fleetRun) peakMB() (float64, error) {
	kB, err := strconv.ParseFloat(r.peak, 64)
	if err != nil {
		return 0, errors.New("peak memory can only be read on Linux")
	}
	return kB / 1000, nil
}

func (l *lab) runFleet(ctx context.Context, processes, concurrency, n int) (fleetRun, error) {
	return on(ctx, l, fencepost, func(b *bed) (fleetRun, error) { return b.runFleet(ctx, processes, concurrency, n) })
}

// runFleet adds n jobs and has worker processes work them off.
func (b *bed) runFleet(ctx context.Context, processes, concurrency, n int) (run fleetRun, err error) {
	self, err := os.Executable()
	if err = errors.Join(err, b.add(ctx, n), b.settle(ctx)); err != nil {
		return run, err
	}
	began := time.Now()
	for range processes {
		var out strings.Builder
		cmd := exec.CommandContext(ctx, self)
		cmd.Env = append(os.Environ(), childURL+"="+b.url, childConcurrency+"="+strconv.Itoa(concurrency/processes))
		cmd.Stdout, cmd.Stderr = &out, os.Stderr
		stdin, startErr := cmd.StdinPipe()
		if startErr = errors.Join(startErr, cmd.Start()); startErr != nil {
			return run, startErr
		}
		defer func() {
			err = errors.Join(err, stdin.Close(), cmd.Wait())
			run.peak = strings.TrimSpace(out.String())
		}()
	}
	if err := b.awaitFalse(ctx, unfinished, 20*time.Millisecond); err != nil {
		return run, err
	}
	run.rate = float64(n) / time.Since(began).Seconds()
	return run, b.audit(ctx, b.enqueued, false)
}

func processes(ctx context.Context, l *lab) ([]result, error) {
	rate := func(processes int) func() (float64, error) {
		return func() (float64, error) {
			run, err := l.runFleet(ctx, processes, 2000, l.scaled(200_000))
			return run.rate, err
		}
	}
	r, err := l.compare("No-op jobs, 2,000 at once in all", "jobs/s", contender{"four processes", rate(4)}, contender{"one", rate(1)})
	return []result{r}, err
}

func memory(ctx context.Context, l *lab) ([]result, error) {
	peak := func(n int) func() (float64, error) {
		return func() (float64, error) {
			run, err := l.runFleet(ctx, 1, 2000, l.scaled(n))
			if err != nil {
				return 0, err
			}
			return run.peakMB()
		}
	}
	r, err := l.compare("Peak resident memory, 2,000 no-op jobs at once", "MB",
		contender{"backlog of 500,000", peak(500_000)}, contender{"50,000", peak(50_000)})
	return []result{r}, err
}
