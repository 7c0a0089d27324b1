package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
)

var errDeclined = errors.New("not confirmed; nothing was changed")

// confirm asks before a bulk or destructive action, unless --yes was given.
// action states what and how many, as in "cancel 3 jobs".
func (a *app) confirm(ctx context.Context, action string) error {
	if a.yes {
		return nil
	}
	if !a.canAsk {
		return fmt.Errorf("this would %s, and there is no terminal to ask at; pass --yes to go ahead", action)
	}
	fmt.Fprintf(a.stderr, "This will %s. Go ahead? [y/N] ", safe(action))
	answer, err := interruptible(ctx, func() (string, error) {
		return bufio.NewReader(io.LimitReader(a.stdin, 1024)).ReadString('\n')
	})
	if err != nil {
		fmt.Fprintln(a.stderr)
		return errDeclined
	}
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errDeclined
	}
	return nil
}

// interruptible waits for a read that cannot be cancelled. If ctx ends first, the
// read is left to end with the process.
func interruptible[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var value, none T
	done := make(chan error, 1)
	go func() {
		var err error
		value, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return value, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}
