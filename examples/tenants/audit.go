package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/worker"
)

// attempt is one run of a handler. Rates count claims. The other limits count
// from Start to End, which is when the handler ended or its lease was taken.
type attempt struct {
	Change
	Worker              int
	Claimed, Start, End time.Time
	// Cut is true if the handler never ended and its lease was taken.
	Cut bool
}

// recorded returns the attempts in the order of their starts.
func recorded(ctx context.Context, pool *pgxpool.Pool) ([]attempt, error) {
	rows, _ := pool.Query(ctx, `
		SELECT a.tenant, a.n, a.worker, a.claimed_at, a.started_at,
			coalesce(least(a.ended_at, lost.at), j.finished_at, now()), a.ended_at IS NULL AND lost.expired
		FROM attempts a JOIN fencepost.jobs j ON j.id = a.job_id, LATERAL (
			SELECT min((entry ->> 'at')::timestamptz) AS at, coalesce(bool_or(entry ->> 'event' = 'lease_expired'), false) AS expired
			FROM jsonb_array_elements(j.history) entry WHERE (entry ->> 'token')::bigint = a.token
		) lost
		ORDER BY a.started_at`)
	return pgx.CollectRows(rows, pgx.RowToStructByPos[attempt])
}

// findings is what the attempts show.
type findings struct {
	// peak is the most attempts at once, and busiest the most claims in a second.
	peak, busiest int
	// tooMany, tooSoon and outOfOrder count the attempts that broke each limit.
	tooMany, tooSoon, outOfOrder int
	// takenOver is true if the doomed change was cut short and another worker ran it again.
	takenOver bool
}

// audit checks attempts, given in the order of their starts, against the limits.
func audit(attempts []attempt, limits worker.Limits[Change]) findings {
	var f findings
	f.auditRate(attempts, limits.Rate)
	var running []attempt
	latest := map[string]attempt{}
	for _, a := range attempts {
		if a.End.Before(a.Start) {
			continue // it had lost its lease before its handler began
		}
		running = append(slices.DeleteFunc(running, func(r attempt) bool { return !r.End.After(a.Start) }), a)
		f.peak = max(f.peak, len(running))
		if len(running) > limits.Concurrency {
			f.tooMany++
		}
		// A change follows the one before it, or an earlier attempt of its own.
		before := latest[a.Tenant]
		if a.Start.Before(before.End) || a.N != before.N && a.N != before.N+1 {
			f.outOfOrder++
		}
		f.takenOver = f.takenOver || a.Change == doomed && before.Change == doomed && before.Cut && before.Worker != a.Worker
		latest[a.Tenant] = a
	}
	return f
}

// auditRate checks every span between two claims: one of length t may hold Burst + t×Limit/Per.
func (f *findings) auditRate(attempts []attempt, rate worker.Rate) {
	claims := make([]time.Time, len(attempts))
	for i, a := range attempts {
		claims[i] = a.Claimed
	}
	slices.SortFunc(claims, time.Time.Compare)
	step := cmp.Or(rate.Per, time.Second) / time.Duration(rate.Limit)
	for last := range claims {
		early := false
		for first := range last + 1 {
			count, span := last-first+1, claims[last].Sub(claims[first])
			early = early || count > rate.Burst+int(span/step)
			if span <= time.Second {
				f.busiest = max(f.busiest, count)
			}
		}
		if early {
			f.tooSoon++
		}
	}
}

func (f findings) err() error {
	var errs []error
	if f.tooMany > 0 {
		errs = append(errs, fmt.Errorf("attempts over the concurrency limit: %d", f.tooMany))
	}
	if f.tooSoon > 0 {
		errs = append(errs, fmt.Errorf("attempts over the rate limit: %d", f.tooSoon))
	}
	if f.outOfOrder > 0 {
		errs = append(errs, fmt.Errorf("attempts out of order: %d", f.outOfOrder))
	}
	if !f.takenOver {
		errs = append(errs, errors.New("the kill did not strike: no other worker took the hanging job over"))
	}
	return errors.Join(errs...)
}
