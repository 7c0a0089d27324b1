//go:build unix

package devdb

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	if os.Getenv("DEVDB_TEST_CHILD") == "" {
		goleak.VerifyTestMain(m)
	}
	s, err := Start(context.Background(), Options{Fast: true, Private: true})
	if err != nil {
		panic(err)
	}
	fmt.Println(s.URL)
	_, _ = io.Copy(io.Discard, os.Stdin)
	panic("the child's input ended")
}

func TestNothingOutlivesTheCaller(t *testing.T) {
	t.Parallel()
	// A shell's background job ignores Ctrl-C, and so would the child, unless the signal has a handler here.
	if signal.Ignored(os.Interrupt) {
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	for name, end := range map[string]func(pid int, stdin io.Closer) error{
		"Ctrl-C":  func(pid int, _ io.Closer) error { return syscall.Kill(-pid, syscall.SIGINT) },
		"SIGKILL": func(pid int, _ io.Closer) error { return syscall.Kill(-pid, syscall.SIGKILL) },
		"panic":   func(_ int, stdin io.Closer) error { return stdin.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			child := exec.CommandContext(t.Context(), os.Args[0])
			child.Env = append(os.Environ(), "DEVDB_TEST_CHILD=1")
			var stderr strings.Builder
			child.Stderr = &stderr
			detach(child)
			stdin, err := child.StdinPipe()
			must(t, err)
			stdout, err := child.StdoutPipe()
			must(t, err)
			must(t, child.Start())
			url, err := bufio.NewReader(stdout).ReadString('\n')
			if err != nil {
				t.Fatalf("the child ended (%v): %s", child.Wait(), &stderr)
			}
			url = strings.TrimSpace(url)
			dir := filepath.Dir(ask(t, url, "SHOW data_directory"))
			ours := strings.Contains(dir, "fencepost-pg-") // else it is inside a container
			if got := ask(t, url, "SHOW listen_addresses"); ours && (got != "127.0.0.1" || !exists(dir)) {
				t.Errorf("the server listens on %s, with files in %s", got, dir)
			}

			must(t, end(child.Process.Pid, stdin))
			if child.Wait() == nil {
				t.Error("the child ended cleanly")
			}
			eventually(t, "the server and its files to go", func() bool {
				conn, err := connect(t.Context(), url, "test")
				if err == nil {
					disconnect(conn)
				}
				return errors.Is(err, syscall.ECONNREFUSED) && (!ours || !exists(dir))
			})
		})
	}
}

func TestSandboxEndsAProgramThatIsStillStarting(t *testing.T) {
	t.Parallel()
	box, err := newSandbox()
	must(t, err)
	must(t, box.handOver(box.dir))
	cmd := box.command("/bin/sh", "-c", "exec sleep 60")
	must(t, cmd.Start())
	box.remove()
	wantError(t, cmd.Wait(), "quit")
	if exists(box.dir) {
		t.Errorf("%s is still there", box.dir)
	}
}

func TestNewestUsableInstallationWins(t *testing.T) {
	// Not parallel: a concurrent fork would hold the scripts open for writing, and they would not run.
	root := t.TempDir()
	for version, programs := range map[string][]string{
		"9": {"initdb", "postgres"}, "14": {"initdb", "postgres"}, "17": {"initdb", "postgres"}, "18": {"psql"},
	} {
		must(t, os.Mkdir(filepath.Join(root, version), 0o700))
		for _, name := range programs {
			script := "#!/bin/sh\necho 'postgres (PostgreSQL) " + version + ".1'\n"
			must(t, os.WriteFile(filepath.Join(root, version, name), []byte(script), 0o700))
		}
	}
	if got, err := newestIn(t.Context(), []string{root + "/*"}); err != nil || filepath.Base(got) != "17" {
		t.Errorf("got %q, %v; want version 17", got, err)
	}
	t.Setenv(envBin, filepath.Join(root, "9"))
	_, err := findBinDir(t.Context())
	wantError(t, err, "version 9 is installed; 14 or later")
}
