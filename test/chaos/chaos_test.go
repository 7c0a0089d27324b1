//go:build unix

package main

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"
)

func names(faults []fault) (names []string) {
	for _, f := range faults {
		names = append(names, f.name)
	}
	return names
}

func TestPlanFollowsItsSeedAndBeginsWithEveryKind(t *testing.T) {
	t.Parallel()
	deal := func(seed uint64) []string {
		return names(plan(rand.New(rand.NewPCG(seed, streamPlan)), catalogue, 1000))
	}
	kinds := slices.Compact(slices.Sorted(slices.Values(names(catalogue))))
	for seed := range uint64(20) {
		got := deal(seed)
		if len(got) != 1000 || !slices.Equal(got, deal(seed)) || slices.Equal(got, deal(seed+1)) {
			t.Fatalf("seed %d does not decide a plan of 1000 faults", seed)
		}
		if first := slices.Sorted(slices.Values(got[:len(catalogue)])); !slices.Equal(first, kinds) {
			t.Fatalf("seed %d begins with %q", seed, first)
		}
	}
}

func TestAServerWithoutStandbysNamesTheFaultsThatItCannotMake(t *testing.T) {
	t.Parallel()
	why := errors.New("it is in Docker")
	var said strings.Builder
	rest, err := withoutStandbys(&said, catalogue, why)
	if err != nil || !strings.Contains(said.String(), why.Error()) {
		t.Fatalf("got %v, and the notice %q", err, &said)
	}
	var failovers []fault
	for _, f := range catalogue {
		failover := strings.Contains(f.name, "standby")
		if failover {
			failovers = append(failovers, f)
		}
		if kept, named := slices.Contains(names(rest), f.name), strings.Contains(said.String(), f.name); kept == failover || named != failover {
			t.Errorf("%s: kept %t, named in the notice %t", f.name, kept, named)
		}
	}
	if _, err := withoutStandbys(io.Discard, failovers, why); !errors.Is(err, why) {
		t.Errorf("with only failovers to run: got %v", err)
	}
}

const envOwner = "FENCEPOST_CHAOS_TEST_OWNER"

func TestStoppedWorkerDiesWithItsOwner(t *testing.T) {
	t.Parallel()
	if os.Getenv(envOwner) != "" {
		ownStoppedProcessAndDie(t)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	owner := exec.CommandContext(ctx, os.Args[0], "-test.run=^"+t.Name()+"$")
	owner.Env = append(os.Environ(), envOwner+"=1")
	// The worker inherits the pipe, so its end means that the worker has gone too.
	out, err := owner.StdoutPipe()
	if err == nil {
		err = owner.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	defer context.AfterFunc(ctx, func() { _ = out.Close() })()
	said, err := io.ReadAll(out)
	if killed := owner.Wait(); err != nil || killed == nil || string(said) != "stopped" {
		t.Errorf("the owner said %q and ended with %v; waiting for its worker to end: %v", said, killed, err)
	}
}

func ownStoppedProcessAndDie(t *testing.T) {
	g, err := newGroup()
	if err != nil {
		t.Fatal(err)
	}
	// It ignores the hang-up that an orphaned group gets, so only the watchdog can end it.
	child := exec.Command("/bin/sh", "-c", `trap '' HUP; kill -s STOP $$; exec sleep 120`)
	child.Stdout = os.Stdout
	if err := g.start(child); err != nil {
		t.Fatal(err)
	}
	var status syscall.WaitStatus
	if _, err := syscall.Wait4(child.Process.Pid, &status, syscall.WUNTRACED, nil); err != nil || status.Exited() {
		t.Fatal(status, err)
	}
	_, _ = os.Stdout.WriteString("stopped")
	t.Fatal(syscall.Kill(os.Getpid(), syscall.SIGKILL))
}
