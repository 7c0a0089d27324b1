package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/fencepost-go/fencepost/examples/internal/fleet"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
)

// parentEnv holds a database URL, and makes the test below play the parent that crashes.
const parentEnv = "FENCEPOST_BILLING_TEST_PARENT"

func TestAFrozenWorkerDiesWithItsParent(t *testing.T) {
	if url := os.Getenv(parentEnv); url != "" {
		freezeAWorker(t, url)
		return
	}
	t.Parallel()
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), parentEnv+"="+testdb.URL(t))
	if _, err := parent.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	out, err := parent.StdoutPipe()
	if err == nil {
		err = parent.Start()
	}
	var pid int
	if err == nil {
		_, err = fmt.Fscan(out, &pid)
	}
	if err != nil {
		t.Fatal(err)
	}
	if worker, err := os.FindProcess(pid); err == nil {
		defer func() { _ = worker.Kill() }() // in case the test fails
	}
	state := func() string {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)) // empty once it is gone
		_, fields, _ := strings.Cut(string(stat), ") ")
		return fields[:min(1, len(fields))]
	}
	testdb.Eventually(t, "the worker is stopped", func() bool { return state() == "T" })
	if err := parent.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	_ = parent.Wait() // it was killed
	testdb.Eventually(t, "the worker is gone", func() bool { return state() == "" || state() == "Z" })
}

func freezeAWorker(t *testing.T, url string) {
	f := fleet.Fleet[childConfig]{OnExit: func(err error) { t.Error(err) }}
	// There are no jobs, so the provider is never called.
	if err := f.Start(t.Context(), 1, childConfig{Worker: 1, Database: url}); err != nil {
		t.Fatal(err)
	}
	if err := f.Member(1).Freeze(); err != nil {
		t.Fatal(err)
	}
	fmt.Println(f.Member(1).PID())
	_, _ = io.Copy(io.Discard, os.Stdin)
}
