//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/test/chaos/internal/check"
	"github.com/fencepost-go/fencepost/worker"
)

// The paths that a worker process serves. Each is followed by an order's Ref.
const (
	paymentPath = "/payment/"
	webhookPath = "/webhook/"
	profilePath = "/profile/"
)

// reply holds the results of a request's steps, by name.
type reply map[string]parcel

// profileName is a profile's tag, its step's scope and its request's key.
func profileName(ref int64) string { return fmt.Sprint("profile:", ref) }

// serve takes HTTP requests on the socket that the run has passed down, until the process ends.
func (a *app) serve(log *slog.Logger) error {
	l, listenErr := net.FileListener(os.NewFile(3, "socket"))
	idempotent, err := idempotency.New(a.pool, idempotency.Config{
		Caller: func(*http.Request) string { return "chaos" }, Required: true, Logger: log,
		Tags: func(r *http.Request) []string { return r.Header.Values("Tag") },
	})
	if err := errors.Join(listenErr, err); err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("POST "+paymentPath+"{ref}", idempotent(endpoint(func(ctx context.Context, job worker.Job[task]) (reply, error) {
		own, err := step(ctx, job, check.StepRequest, fresh())
		if err != nil {
			return nil, err
		}
		if err := a.reach(ctx, inRequest, job, nil); err != nil {
			return nil, err
		}
		paid, err := pay(ctx, job)
		return reply{check.StepRequest: own, check.StepPay: paid}, err
	})))
	mux.Handle("POST "+webhookPath+"{ref}", endpoint(func(ctx context.Context, job worker.Job[task]) (reply, error) {
		paid, err := pay(ledger.With(ctx, a.pool, ledger.Timeout(lease), ledger.Logger(log)), job)
		return reply{check.StepPay: paid}, err
	}))
	mux.Handle("POST "+profilePath+"{ref}", idempotent(endpoint(func(ctx context.Context, job worker.Job[task]) (reply, error) {
		own, err := step(ctx, job, check.StepRequest, fresh())
		return reply{check.StepRequest: own}, err
	})))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: patience}
	go func() { exitOn(server.Serve(l), 1) }()
	return nil
}

// endpoint gives fn the request's Ref in a job that has nothing else.
func endpoint(fn func(context.Context, worker.Job[task]) (reply, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ref, err := strconv.ParseInt(r.PathValue("ref"), 10, 64)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		answer, err := fn(r.Context(), worker.Job[task]{Args: task{Ref: ref}})
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(w).Encode(answer) // a client that gets no answer asks again
	}
}

// pay is the step that a payment's job, its request and its webhook share.
func pay(ctx context.Context, job worker.Job[task]) (parcel, error) {
	return step(ctx, job, check.StepPay, fresh(), ledger.Scope(fmt.Sprint("payment:", job.Args.Ref)))
}

func (a *app) payment(ctx context.Context, job worker.Job[task]) error {
	began := time.Now()
	paid, err := pay(ctx, job)
	if err == nil {
		a.saw(job.Args.Ref, check.StepPay, paid.Value, began)
	}
	return err
}

// profile stores data under the job's tag, slowly enough for the erasure to meet some jobs running.
func profile(ctx context.Context, job worker.Job[task]) error {
	sleep(ctx, beat)
	stored, err := step(ctx, job, check.StepProfile, fresh(), ledger.Scope(profileName(job.Args.Ref)))
	if err != nil {
		return err
	}
	sleep(ctx, beat)
	return errors.Join(worker.SetProgress(ctx, worker.Progress{Message: check.Secret}), worker.SetResult(ctx, stored))
}
