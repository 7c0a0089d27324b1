// Guards removes each of Fencepost's safeguards in turn, and confirms that a test notices. It
// compiles changed copies of the sources through go's -overlay, and never edits the checkout. See
// docs/development.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"
)

// atOnce is how many guards are tried together. Some tests fail only by waiting out their patience.
const atOnce = 3

func main() {
	only := flag.String("only", "", "try only the guards whose name contains this")
	flag.Parse()
	guards := slices.DeleteFunc(catalogue(), func(g guard) bool {
		return !strings.Contains(strings.ToLower(g.name), strings.ToLower(strings.TrimSpace(*only)))
	})
	if len(guards) == 0 || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "guards: the only argument is -only, with text from the name of some guard")
		os.Exit(2)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := tryAll(ctx, guards)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "guards:", err)
		os.Exit(1)
	}
}

func tryAll(ctx context.Context, guards []guard) error {
	goMod, err := exec.CommandContext(ctx, "go", "env", "GOMOD").Output()
	if err != nil {
		return fmt.Errorf("find the module: %w", err)
	}
	root := filepath.Dir(strings.TrimSpace(string(goMod)))
	if err := passWithGuards(ctx, root, guards); err != nil {
		return err
	}

	var missed atomic.Int32
	var trials errgroup.Group
	trials.SetLimit(atOnce)
	for _, g := range guards {
		trials.Go(func() error {
			if err := g.try(ctx, root); ctx.Err() != nil {
				return errors.New("interrupted")
			} else if err != nil {
				missed.Add(1)
				fmt.Printf("MISSED  %-48s %s: %v\n", g.name, g.test, err)
			} else {
				fmt.Printf("caught  %-48s %s\n", g.name, g.test)
			}
			return nil
		})
	}
	if err := trials.Wait(); err != nil {
		return err
	}
	if n := missed.Load(); n > 0 {
		return fmt.Errorf("%d of %d removals were not caught", n, len(guards))
	}
	fmt.Printf("PASS: all %d removals were caught\n", len(guards))
	return nil
}
