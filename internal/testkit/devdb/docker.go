package devdb

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"time"
)

const dockerImage = "postgres:18-alpine"

// startDocker builds dockerpg only now, so that those who never use Docker never compile its client.
func startDocker(ctx context.Context, opts Options) (*Server, error) {
	if env(envSource) == "" && !dockerInstalled() {
		return nil, errors.New("not installed")
	}
	tools, err := toolsModule()
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("go", "run", "./dockerpg")
	cmd.Dir = tools
	return startContainer(ctx, opts, cmd)
}

// toolsModule finds the development module above this file or, after -trimpath, the working directory.
func toolsModule() (string, error) {
	_, file, _, _ := runtime.Caller(0)
	workDir, _ := os.Getwd()
	for _, dir := range []string{file, workDir} {
		for ; filepath.IsAbs(dir) && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
			if tools := filepath.Join(dir, "tools"); exists(filepath.Join(tools, "dockerpg")) {
				return tools, nil
			}
		}
	}
	return "", errors.New("this source needs tools/dockerpg, which is only in a clone of the repository")
}

func dockerInstalled() bool {
	_, dockerErr := exec.LookPath("docker")
	_, podmanErr := exec.LookPath("podman")
	return dockerErr == nil || podmanErr == nil || env("DOCKER_HOST") != "" || exists("/var/run/docker.sock")
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// container is a server that a dockerpg process runs for as long as its input stays open.
type container struct {
	url      string
	commands io.WriteCloser
	done     chan struct{} // receives once for each finished step
	exited   chan struct{}
	stderr   bytes.Buffer // complete once exited is closed
}

func startContainer(ctx context.Context, opts Options, cmd *exec.Cmd) (*Server, error) {
	port, err := freePort()
	if err != nil {
		return nil, err
	}
	password := rand.Text()
	cmd.Args = append(cmd.Args, dockerImage, strconv.Itoa(port))
	cmd.Args = append(cmd.Args, settingArgs(opts.settings())...)
	cmd.Env = append(cmd.Environ(), "POSTGRES_PASSWORD="+password)
	c := &container{url: loopbackURL(port, password), done: make(chan struct{}, 1), exited: make(chan struct{})}
	if err := c.spawn(cmd); err != nil {
		return nil, err
	}
	var v string
	if err = c.await(ctx); err == nil {
		v, err = c.ready(ctx)
	}
	if err != nil {
		_ = c.commands.Close() // it cleans up by itself; waiting could mean waiting for the compiler
		return nil, err
	}
	source := fmt.Sprintf("version %s, in Docker (%s, temporary server on port %d)", v, dockerImage, port)
	return &Server{URL: c.url, Source: source, process: c, owner: newOwner()}, nil
}

func (c *container) spawn(cmd *exec.Cmd) (err error) {
	detach(cmd)
	cmd.Stderr = &c.stderr
	if c.commands, err = cmd.StdinPipe(); err != nil {
		return err
	}
	answers, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() {
		defer close(c.exited)
		for lines := bufio.NewScanner(answers); lines.Scan(); {
			if lines.Text() == "ok" {
				c.done <- struct{}{}
			}
		}
		_ = cmd.Wait() // the cause is in c.stderr
	}()
	return nil
}

func (c *container) await(ctx context.Context) error {
	select {
	case <-c.done:
		return nil
	case <-c.exited:
		return errors.New(tail(c.stderr.Bytes()))
	case <-ctx.Done():
		// A late answer would be taken for the next step's, so there is no next step.
		_ = c.commands.Close()
		return ctx.Err()
	}
}

func (c *container) order(ctx context.Context, command string) error {
	if _, err := fmt.Fprintln(c.commands, command); err != nil {
		return fmt.Errorf("the container is gone: %w", err)
	}
	return c.await(ctx)
}

func (c *container) ready(ctx context.Context) (string, error) {
	return awaitReady(ctx, c.url, func() bool { return true }, c.exited)
}

func (c *container) up(ctx context.Context) error {
	if err := c.order(ctx, "start"); err != nil {
		return err
	}
	_, err := c.ready(ctx)
	return err
}

func (c *container) down(ctx context.Context, crash bool) error {
	if crash {
		return c.order(ctx, "crash")
	}
	return c.order(ctx, "stop")
}

func (c *container) remove() {
	_ = c.commands.Close()
	select {
	case <-c.exited:
	case <-time.After(time.Minute): // a stuck engine must not hold the caller
	}
}
