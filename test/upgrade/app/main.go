// App is the application that the upgrade test runs. The test builds it against the first release
// and against this tree, so it may use only what the first release has.
//
// It works until its input ends. It places orders until the first line of its input.
package main

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/worker"
)

type app struct {
	pool *pgxpool.Pool
	log  *slog.Logger
	// name tells this process from the others, and release is "old" or "new".
	name, release string
}

func main() {
	a := app{log: slog.New(slog.NewJSONHandler(os.Stdout, nil))}
	flag.StringVar(&a.name, "name", "", "the name of this process")
	flag.StringVar(&a.release, "release", "", "old or new")
	migrate := flag.Bool("migrate", false, "only run the migrations")
	flag.Parse()
	if err := a.run(context.Background(), *migrate); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func (a app) run(ctx context.Context, migrate bool) error {
	cfg, err := pgxpool.ParseConfig(os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	cfg.MaxConns = 9
	if a.pool, err = pgxpool.NewWithConfig(ctx, cfg); err != nil {
		return err
	}
	defer a.pool.Close()
	if migrate {
		return migrations.Up(ctx, a.pool)
	}

	w, err := worker.New(a.pool, worker.Config{
		Concurrency: 5, Logger: a.log, PollInterval: 50 * time.Millisecond,
		// The shortest of these sets how often the worker prunes.
		Retention: worker.Retention{Cancelled: time.Second, Completed: 24 * time.Hour, Scoped: 24 * time.Hour},
	})
	if err != nil {
		return err
	}
	a.handle(w)

	group, working := errgroup.WithContext(ctx)
	working, stop := context.WithCancel(working)
	defer stop()
	ordering, stopOrders := context.WithCancel(working)
	defer stopOrders()
	go func() {
		input := bufio.NewReader(os.Stdin)
		_, _ = input.ReadString('\n') // an error ends the copy too
		stopOrders()
		_, _ = io.Copy(io.Discard, input)
		stop()
	}()
	group.Go(func() error { return w.Run(working) })
	group.Go(func() error { return a.produce(ctx, ordering.Done()) })
	group.Go(func() error {
		return every(working.Done(), 200*time.Millisecond, func() error { return a.operate(ctx) })
	})
	return group.Wait()
}

// every calls fn, with a pause after each call, until done is closed. It interrupts no call.
func every(done <-chan struct{}, pause time.Duration, fn func() error) error {
	for {
		if err := fn(); err != nil {
			return err
		}
		select {
		case <-done:
			return nil
		case <-time.After(pause):
		}
	}
}

// waited tells the test how long an enqueue took, or the gap between two claims.
func (a app) waited(what string, since time.Time) {
	a.log.Info("waited", "for", what, "took", time.Since(since))
}
