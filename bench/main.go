// Command bench measures Fencepost against River and DBOS Transact, on one
// PostgreSQL server at default durability. Every run gets a new database and is
// checked for lost jobs and effects. Run it on a machine that is otherwise idle:
//
//	go run -C bench .            # every row
//	go run -C bench . -rows noop # the rows whose name matches
//	go run -C bench . -soak 20m  # steady arrivals, with pruning
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
)

// poolSize is what every product gets.
const poolSize = 20

// lab is one invocation's server and settings.
type lab struct {
	server *devdb.Server
	runs   int
	scale  float64
	// peers is false if only Fencepost is measured.
	peers bool
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	if url := os.Getenv(childURL); url != "" {
		return child(ctx, url)
	}
	var l lab
	flag.IntVar(&l.runs, "runs", 3, "runs of each measurement; the median is reported")
	flag.Float64Var(&l.scale, "scale", 1, "multiplies the number of jobs")
	flag.BoolVar(&l.peers, "peers", true, "also measure River and DBOS")
	pattern := flag.String("rows", "", "a regular expression that selects rows by name")
	chart := flag.String("chart", "", "write an SVG chart to this file")
	profile := flag.String("cpuprofile", "", "write this process's CPU profile to this file")
	soakFor := flag.Duration("soak", 0, "run the soak test for this long instead")
	flag.Parse()
	selected, err := regexp.Compile("(?i)" + *pattern)
	if err != nil {
		return fmt.Errorf("-rows: %w", err)
	}
	if l.runs < 1 || l.scale <= 0 || l.scale > 100 || *soakFor > 24*time.Hour {
		return errors.New("-runs must be at least 1, -scale above 0 and at most 100, and -soak at most 24h")
	}

	if l.server, err = devdb.Start(ctx, devdb.Options{}); err != nil {
		return err
	}
	defer l.server.Stop()
	if err := l.describe(ctx); err != nil {
		return err
	}
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	if *soakFor > 0 {
		return l.soak(ctx, *soakFor)
	}

	results, err := l.measureAll(ctx, selected)
	if err != nil {
		return err
	}
	printTable(os.Stdout, results)
	if *chart != "" {
		return os.WriteFile(*chart, drawChart(results), 0o644)
	}
	return nil
}

// describe prints what the figures depend on, and refuses a server that would flatter them.
func (l *lab) describe(ctx context.Context) error {
	pool, err := connect(ctx, l.server.URL)
	if err != nil {
		return err
	}
	defer pool.Close()
	var version, buffers string
	var durable bool
	if err := pool.QueryRow(ctx, `SELECT current_setting('server_version'), current_setting('shared_buffers'),
		current_setting('fsync') = 'on' AND current_setting('synchronous_commit') = 'on' AND current_setting('full_page_writes') = 'on'`,
	).Scan(&version, &buffers, &durable); err != nil {
		return err
	}
	if !durable {
		return errors.New("the server must have fsync, synchronous_commit and full_page_writes on")
	}
	fmt.Printf("PostgreSQL %s from %s, shared_buffers %s; %s, %d CPUs; pool of %d; medians of %d\n\n",
		version, l.server.Source, buffers, runtime.Version(), runtime.NumCPU(), poolSize, l.runs)
	return nil
}

func (l *lab) measureAll(ctx context.Context, selected *regexp.Regexp) ([]result, error) {
	var results []result
	for _, row := range rows {
		if !selected.MatchString(row.name) {
			continue
		}
		fmt.Fprintf(os.Stderr, "%s\n", row.name)
		more, err := row.measure(ctx, l)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", row.name, err)
		}
		results = append(results, more...)
	}
	if len(results) == 0 {
		return nil, fmt.Errorf("-rows %q selects nothing", selected)
	}
	return results, nil
}

func (l *lab) scaled(n int) int { return max(1, int(float64(n)*l.scale)) }
