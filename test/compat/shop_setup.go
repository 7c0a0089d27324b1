package main

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
)

// leaveUnfinished takes the shop's work as far as the dump is to show it.
func (s shop) leaveUnfinished(ctx context.Context) error {
	w, err := s.worker(slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	keep := func(failure error) { err = errors.Join(err, failure) }
	order := func(name string, opts ...worker.Option) {
		_, failure := s.order.Enqueue(ctx, s.pool, name, append(opts, worker.Tag(s.of(name)))...)
		keep(failure)
	}
	for _, name := range []string{"completed", "erased", "doomed", "sleeping doomed", "unpaid", "paid", "timed out", "parent"} {
		order(name)
	}
	order("paid early", worker.Delay(time.Hour))
	for _, topic := range []string{"paid", "paid early"} {
		_, failure := s.paid.Send(ctx, s.pool, topic, "money for "+topic)
		keep(failure)
	}
	_, failure := s.meter.EnqueueMany(ctx, s.pool, []string{"first use", "second use"})
	keep(failure)
	keep(worker.SetSchedule(ctx, s.pool, s.notice, worker.Recurring{Name: s.of("renewal"), Spec: "@yearly"}, "renewal"))
	keep(worker.PauseSchedule(ctx, s.pool, s.of("renewal")))
	_, failure = s.charge(ledger.With(ctx, s.pool), "script")
	keep(failure)
	for key, status := range map[string]int{"answered": http.StatusCreated, "failed": http.StatusBadGateway} {
		_, failure = s.post(ctx, key, status)
		keep(failure)
	}

	// A Drain does not wait for a timeout, however short.
	for resting := 0; resting < 4 && err == nil; {
		keep(w.Drain(ctx))
		keep(s.pool.QueryRow(ctx, `SELECT count(*) FROM fencepost.waits JOIN fencepost.jobs ON id = job_id
			WHERE queue = $1 AND key = 'rest'`, s.name).Scan(&resting))
	}
	_, failure = admin.Erase(admin.WithOperator(ctx, "privacy"), s.pool, s.of("erased"))
	keep(failure)
	return err
}
