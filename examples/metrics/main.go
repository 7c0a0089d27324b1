// Metrics runs a worker under a light load, and serves its metrics for Prometheus
// and its health for a probe until it is interrupted. It needs no set-up:
//
//	go run ./examples/metrics
//	curl http://127.0.0.1:9464/metrics
//	curl http://127.0.0.1:9464/healthz
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"golang.org/x/sync/errgroup"

	"github.com/fencepost-go/fencepost/internal/testkit/devdb"
	"github.com/fencepost-go/fencepost/migrations"
	"github.com/fencepost-go/fencepost/telemetry"
	"github.com/fencepost-go/fencepost/worker"
)

func main() {
	port := flag.Int("port", 9464, "the port to serve on, at 127.0.0.1")
	flag.Parse()
	if err := run(*port, os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "metrics:", err)
		os.Exit(1)
	}
}

func run(port int, out io.Writer) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	url, stopDB, err := devdb.Open(ctx, out)
	if err != nil {
		return err
	}
	defer stopDB()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := migrations.Up(ctx, pool); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", port))
	if err != nil {
		return fmt.Errorf("%w; choose another port with -port", err)
	}
	fmt.Fprintf(out, "Metrics: http://%s/metrics\nHealth:  http://%[1]s/healthz\nPress Ctrl-C to stop.\n", listener.Addr())
	return serve(ctx, pool, listener)
}

// serve works jobs and answers on listener until ctx ends.
func serve(ctx context.Context, pool *pgxpool.Pool, listener net.Listener) error {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry), otelprometheus.WithoutScopeInfo())
	if err != nil {
		return err
	}
	to := telemetry.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))}

	cfg := worker.Config{Logger: slog.New(slog.DiscardHandler)} // the load fails on purpose
	if err := telemetry.Instrument(&cfg, to); err != nil {
		return err
	}
	stopWatching, err := telemetry.Watch(pool, to)
	if err != nil {
		return err
	}
	defer stopWatching()
	w, err := worker.New(pool, cfg)
	if err != nil {
		return err
	}
	worker.Handle(w, charge, handleCharge)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(rw http.ResponseWriter, _ *http.Request) {
		if err := w.Health(); err != nil {
			http.Error(rw, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(rw, "ok")
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}

	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return errors.Join(w.Run(ctx), server.Close()) })
	tasks.Go(func() error { return enqueueCharges(ctx, pool) })
	tasks.Go(func() error {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			return err
		}
		return nil
	})
	return tasks.Wait()
}
