package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/encryption"
	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// shopsSince is the first schema version whose dump holds the shops' work.
const shopsSince = 5

// shopKey protects nothing. It is fixed because the dumps hold what it encrypted.
const shopKey = "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"

const century = 36500 * 24 * time.Hour

// A shop is an application with workflows, batches and HTTP requests that outlives releases.
// Its name is its queue, and starts each of its other names.
type shop struct {
	name string
	pool *pgxpool.Pool
	// An order's args say where it is to be left when the dump is taken.
	order, refund, notice, meter worker.Kind[string]
	paid                         workflow.Signal[string]
}

// openShops returns a shop that stores plain values, and one that encrypts them. The caller closes their pools.
func openShops(ctx context.Context, url string) (shops []shop, err error) {
	ring, err := encryption.ParseKeyring(shopKey)
	if err != nil {
		return nil, err
	}
	keys, err := encryption.New(ctx, ring)
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"plain", "secret"} {
		cfg, err := pgxpool.ParseConfig(url)
		if err != nil {
			return nil, err
		}
		if cfg.MaxConns = 8; name == "secret" {
			keys.Configure(cfg.ConnConfig)
		}
		s := shop{name: name, paid: workflow.Signal[string]{Name: name + ".paid", Keep: century}}
		if s.pool, err = pgxpool.NewWithConfig(ctx, cfg); err != nil {
			return nil, err
		}
		kind := func(word string) worker.Kind[string] {
			return worker.Kind[string]{Name: name + "." + word, Queue: name}
		}
		s.order, s.refund, s.notice, s.meter = kind("order"), kind("refund"), kind("notice"), kind("meter")
		s.order.FollowUp = &s.notice
		shops = append(shops, s)
	}
	return shops, nil
}

func (s shop) of(name string) string { return s.name + ":" + name }

func (s shop) worker(log *slog.Logger) (*worker.Worker, error) {
	w, err := worker.New(s.pool, worker.Config{Logger: log, PollInterval: 100 * time.Millisecond, Retention: keepAll})
	if err != nil {
		return nil, err
	}
	worker.Handle(w, s.order, s.runOrder)
	worker.Handle(w, s.refund, func(ctx context.Context, job worker.Job[string]) error {
		charged, _, err := workflow.Happened[string](ctx, "charge", s.of(job.Args))
		if err == nil {
			_, err = s.step(ctx, "refund of "+charged, job.Args)
		}
		return err
	})
	worker.Handle(w, s.notice, func(ctx context.Context, job worker.Job[string]) error {
		_, err := s.step(ctx, "notice", job.Args)
		return err
	})
	worker.HandleBatch(w, s.meter, worker.Batch{}, func(ctx context.Context, jobs []worker.Job[string]) error {
		scope := func(job worker.Job[string]) string { return s.of(job.Args) }
		return ledger.OnceEach(ctx, "count", jobs, scope, func(ctx context.Context, tx pgx.Tx, fresh []worker.Job[string]) (err error) {
			for _, job := range fresh {
				err = errors.Join(err, s.record(ctx, tx, "count", job.Args))
			}
			return err
		})
	})
	return w, nil
}

func (s shop) record(ctx context.Context, tx pgx.Tx, key, name string) error {
	_, err := tx.Exec(ctx, `INSERT INTO steps VALUES ($1, $2, $3)`, s.name, name, key)
	return err
}

// step makes an effect whose result is its key and name.
func (s shop) step(ctx context.Context, key, name string, opts ...ledger.Option) (string, error) {
	return ledger.OnceValue(ctx, key, func(ctx context.Context, tx pgx.Tx) (string, error) {
		return key + " " + name, s.record(ctx, tx, key, name)
	}, opts...)
}

func (s shop) charge(ctx context.Context, name string) (string, error) {
	return s.step(ctx, "charge", name, ledger.Scope(s.of(name)), ledger.Fingerprint(name))
}

func (s shop) runOrder(ctx context.Context, job worker.Job[string]) error {
	name := job.Args
	err := errors.Join(worker.SetProgress(ctx, worker.Progress{Done: 1, Total: 2, Message: name}), workflow.Undo(ctx, "refund", s.refund, name))
	if err != nil {
		return err
	}
	result, err := s.charge(ctx, name)
	switch {
	case err != nil:
	case name == "parent":
		result, err = s.gather(ctx)
	case name == "timed out":
		if _, err = s.paid.Wait(ctx, "pay", name, time.Millisecond); errors.Is(err, workflow.ErrTimeout) {
			result, err = "no payment", nil
		}
	case strings.Contains(name, "paid"):
		result, err = s.paid.Wait(ctx, "pay", name, 0)
	}
	if err == nil && (name == "paid" || name == "timed out" || strings.HasPrefix(name, "sleeping")) {
		err = workflow.Sleep(ctx, "rest", century)
	}
	if err != nil {
		return err
	}
	if strings.HasSuffix(name, "doomed") {
		return retry.Permanent(errors.New("out of stock"))
	}
	return worker.SetResult(ctx, result)
}

func (s shop) gather(ctx context.Context) (string, error) {
	group, err := workflow.Spawn(ctx, "parts", s.order, []string{"quick child", "child doomed", "sleeping child"})
	if err != nil {
		return "", err
	}
	var endings []string
	for child, err := range workflow.Results[string](ctx, group) {
		if err != nil {
			return "", err
		}
		endings = append(endings, child.State+": "+child.Result+child.Error)
	}
	return strings.Join(endings, ", "), nil
}

// post sends a request whose handler makes a step and then answers with the given status.
func (s shop) post(ctx context.Context, key string, status int) (string, error) {
	wrap, err := idempotency.New(s.pool, idempotency.Config{
		Caller: func(*http.Request) string { return s.name }, Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		return "", err
	}
	request, reply := httptest.NewRequestWithContext(ctx, http.MethodPost, "/refunds", strings.NewReader(key)), httptest.NewRecorder()
	request.Header.Set("Idempotency-Key", key)
	wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var result string
		result, err = s.step(r.Context(), "post", key)
		w.WriteHeader(status)
		fmt.Fprint(w, result)
	})).ServeHTTP(reply, request)
	return fmt.Sprintf("%d %s, replayed: %q", reply.Code, reply.Body, reply.Header().Get("Idempotent-Replayed")), err
}
