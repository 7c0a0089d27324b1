// Command dockerpg runs PostgreSQL in a container for package devdb. It is a program of its own so
// that tests and examples need not link testcontainers, and so that it can clean up after a caller
// that was killed.
//
//	POSTGRES_PASSWORD=... dockerpg IMAGE PORT [POSTGRES ARGUMENT...]
//
// It starts the container, then obeys the lines "stop", "crash" and "start". It prints "ok" after
// each of these steps, and removes the container when its input ends or a step fails.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/testcontainers/testcontainers-go"
)

const (
	engineTimeout = 15 * time.Second
	serverPort    = "5432/tcp"
)

func main() { os.Exit(exitCode(engineTimeout)) }

func exitCode(patience time.Duration) int {
	signal.Ignore(syscall.SIGPIPE) // writing to a dead caller must not skip the clean-up
	if err := run(os.Args[1:], os.Stdin, os.Stdout, patience); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func run(args []string, in io.Reader, out io.Writer, patience time.Duration) (err error) {
	if len(args) < 2 {
		return errors.New("usage: dockerpg IMAGE PORT [POSTGRES ARGUMENT...]")
	}
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	commands := make(chan string, 1)
	go func() {
		defer cancel()
		for lines := bufio.NewScanner(in); lines.Scan(); {
			commands <- lines.Text()
		}
	}()

	engine, err := findEngine(ctx, patience)
	if err != nil {
		return fmt.Errorf("no Docker engine: %w", err)
	}
	ctr, err := launch(ctx, args[0], args[1], args[2:])
	defer func() {
		err = errors.Join(err, testcontainers.TerminateContainer(ctr, testcontainers.StopTimeout(0)))
	}()
	for err == nil {
		if _, err := fmt.Fprintln(out, "ok"); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case command := <-commands:
			err = obey(ctx, engine, ctr.GetContainerID(), command)
		}
	}
	return err
}

// findEngine has a timer of its own, because testcontainers waits for ever on a silent socket.
func findEngine(ctx context.Context, patience time.Duration) (client.APIClient, error) {
	var provider *testcontainers.DockerProvider
	found := make(chan error, 1)
	go func() {
		var err error
		defer func() {
			if p := recover(); p != nil { // how testcontainers reports some missing sockets
				err = fmt.Errorf("%v", p)
			}
			found <- err
		}()
		provider, err = testcontainers.NewDockerProvider()
	}()
	select {
	case err := <-found:
		if err != nil {
			return nil, err
		}
		return provider.Client(), nil
	case <-time.After(patience):
		return nil, fmt.Errorf("its socket gave no answer in %s", patience)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// launch fixes the host port, since Docker would choose a new one at each start.
func launch(ctx context.Context, image, port string, serverArgs []string) (*testcontainers.DockerContainer, error) {
	return testcontainers.Run(ctx, image,
		testcontainers.WithEnv(map[string]string{
			"POSTGRES_PASSWORD":    os.Getenv("POSTGRES_PASSWORD"),
			"POSTGRES_INITDB_ARGS": "--encoding=UTF8 --locale=C --no-sync",
		}),
		testcontainers.WithCmd(append([]string{"postgres"}, serverArgs...)...),
		testcontainers.WithExposedPorts(serverPort),
		testcontainers.WithHostConfigModifier(func(host *container.HostConfig) {
			host.ShmSize = 256 << 20
			host.PortBindings = network.PortMap{
				network.MustParsePort(serverPort): {{HostIP: netip.MustParseAddr("127.0.0.1"), HostPort: port}},
			}
		}),
	)
}

func obey(ctx context.Context, engine client.APIClient, id, command string) error {
	switch command {
	case "start":
		_, err := engine.ContainerStart(ctx, id, client.ContainerStartOptions{})
		return err
	case "stop":
		return end(ctx, engine, id, "SIGINT")
	case "crash":
		return end(ctx, engine, id, "SIGQUIT")
	}
	return fmt.Errorf("unknown command %q", command)
}

// end signals the server and waits for it to exit. ContainerStop would not do, because engines
// before API 1.42 ignore its signal, and a crash would be a clean shutdown.
func end(ctx context.Context, engine client.APIClient, id, signal string) error {
	// A conflict means that the container is not running.
	if _, err := engine.ContainerKill(ctx, id, client.ContainerKillOptions{Signal: signal}); err != nil && !errdefs.IsConflict(err) {
		return err
	}
	wait := engine.ContainerWait(ctx, id, client.ContainerWaitOptions{Condition: container.WaitConditionNotRunning})
	select {
	case <-wait.Result:
		return nil
	case err := <-wait.Error:
		return err
	}
}
