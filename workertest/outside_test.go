package workertest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/workertest"
)

// work is what a request or a caller does for an invoice. scope is nil under a request.
type work func(ctx context.Context, inv Invoice, scope ledger.Option) error

func (s *shop) has(ctx context.Context, want string) error {
	var got string
	err := s.pool.QueryRow(ctx, "SELECT coalesce(string_agg(name, ' ' ORDER BY name), '') FROM effects WHERE invoice = $1", s.invoice).Scan(&got)
	if err == nil && got != want {
		err = fmt.Errorf("effects: %q", got)
	}
	return err
}

func (s *shop) asCaller(want string, do work) workertest.CallerScenario {
	s.invoice++
	inv := Invoice{ID: s.invoice}
	return workertest.CallerScenario{
		Pool: s.pool,
		Call: func(ctx context.Context) error {
			return do(ledger.With(ctx, s.pool, ledger.Logger(slog.New(slog.DiscardHandler))), inv, ledger.Scope(fmt.Sprint("invoice:", inv.ID)))
		},
		Check: func(ctx context.Context, err error) error { return errors.Join(err, s.has(ctx, want)) },
	}
}

func (s *shop) asRequest(want string, do work) workertest.RequestScenario {
	s.invoice++
	type invoiceKey struct{} // as a user's authentication would put it there
	r := httptest.NewRequestWithContext(context.WithValue(context.Background(), invoiceKey{}, Invoice{ID: s.invoice}), "POST", "/", nil)
	r.Header.Set("Idempotency-Key", fmt.Sprint(s.invoice))
	return workertest.RequestScenario{
		Pool: s.pool, Request: r,
		Handler: newMiddleware(s.pool)(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if err := do(r.Context(), r.Context().Value(invoiceKey{}).(Invoice), nil); err != nil {
				http.Error(w, err.Error(), http.StatusInternalServerError)
			}
		})),
		Check: func(ctx context.Context, w *httptest.ResponseRecorder) error {
			if w.Code != http.StatusOK {
				return fmt.Errorf("status %d: %s", w.Code, w.Body)
			}
			return s.has(ctx, want)
		},
	}
}

// outside is a shop, and one of the two sweeps outside a job.
type outside struct {
	*shop
	sweep func(want string, do work) ([]workertest.Trial, error)
	// ends are the boundaries after the work.
	ends []string
}

func eachSweep(t *testing.T, test func(*testing.T, outside)) {
	t.Parallel()
	t.Run("caller", func(t *testing.T) {
		t.Parallel()
		s := newShop(t)
		test(t, outside{s, func(want string, do work) ([]workertest.Trial, error) {
			return workertest.SweepCaller(t.Context(), func(context.Context) (workertest.CallerScenario, error) { return s.asCaller(want, do), nil })
		}, []string{"after the call, before its acknowledgement"}})
	})
	t.Run("request", func(t *testing.T) {
		t.Parallel()
		s := newShop(t)
		test(t, outside{s, func(want string, do work) ([]workertest.Trial, error) {
			return workertest.SweepRequest(t.Context(), func(context.Context) (workertest.RequestScenario, error) { return s.asRequest(want, do), nil })
		}, []string{afterHandler, "after the response, before the client has it"}})
	})
}

func TestSweepsOutsideAJobPassCorrectCode(t *testing.T) {
	eachSweep(t, func(t *testing.T, s outside) {
		db := stdlib.OpenDB(*s.pool.Config().ConnConfig)
		defer func() { _ = db.Close() }()
		trials, err := s.sweep("booked noted paid", func(ctx context.Context, inv Invoice, scope ledger.Option) error {
			_, err := ledger.External(ctx, "pay", func(ctx context.Context, call ledger.Call) (bool, error) {
				return s.pay(ctx, inv, call.IdempotencyKey)
			}, scope)
			if err != nil {
				return err
			}
			if err := book(ctx, "book", inv, "booked", scope); err != nil {
				return err
			}
			return ledger.OnceSQL(ctx, db, "note", func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "INSERT INTO effects VALUES ($1, 'noted')", inv.ID)
				return err
			}, scope)
		})
		if err != nil || len(trials) != 2*(4+3+3+len(s.ends)) {
			t.Errorf("%d trials: %v", len(trials), err)
		}
	})
}

func TestSweepsOutsideAJobCatchAWriteThatBypassesTheTransaction(t *testing.T) {
	eachSweep(t, func(t *testing.T, s outside) {
		trials, err := s.sweep("booked", func(ctx context.Context, inv Invoice, scope ledger.Option) error {
			return ledger.Once(ctx, "book", func(ctx context.Context, _ pgx.Tx) error { return record(ctx, s.pool, inv, "booked") }, scope)
		})
		wantBroken(t, trials, "inside Once, before its commit")
		harness.WantError(t, err, `broken by a crash inside Once, before its commit (attempt 1, key "book"`, `effects: "booked booked"`)
	})
}

func TestSweepsOutsideAJobCatchAWriteOutsideTheLedger(t *testing.T) {
	eachSweep(t, func(t *testing.T, s outside) {
		trials, _ := s.sweep("booked mailed", func(ctx context.Context, inv Invoice, scope ledger.Option) error {
			if err := record(ctx, s.pool, inv, "mailed"); err != nil {
				return err
			}
			return book(ctx, "book", inv, "booked", scope)
		})
		// Once a response is stored, the handler does not run again.
		wantBroken(t, trials, "before Once", "inside Once, before its commit", "after Once", s.ends[0])
	})
}

func TestSweepsOutsideAJobCatchACallThatIgnoresItsKey(t *testing.T) {
	eachSweep(t, func(t *testing.T, s outside) {
		_, err := s.sweep("paid", func(ctx context.Context, inv Invoice, scope ledger.Option) error {
			_, err := ledger.External(ctx, "pay", func(ctx context.Context, _ ledger.Call) (bool, error) { return s.pay(ctx, inv, "") }, scope)
			return err
		})
		harness.WantError(t, err, "takeover inside External, before the call", "crash inside External, after the call", `"paid paid"`)
	})
}

func TestOnlyATakeoverOutsideAJobBreaksACheckBeforeAWrite(t *testing.T) {
	eachSweep(t, func(t *testing.T, s outside) {
		trials, _ := s.sweep("booked", func(ctx context.Context, inv Invoice, scope ledger.Option) error {
			var done bool
			if err := s.pool.QueryRow(ctx, "SELECT count(*) > 0 FROM effects WHERE invoice = $1", inv.ID).Scan(&done); err != nil || done {
				return err
			}
			if err := ledger.Once(ctx, "other", func(context.Context, pgx.Tx) error { return nil }, scope); err != nil {
				return err
			}
			return record(ctx, s.pool, inv, "booked")
		})
		for i, trial := range trials {
			if trial.Err != nil && trial.Fault != workertest.Takeover || i == 5 && trial.Err == nil {
				t.Errorf("%s: %v", trial, trial.Err)
			}
		}
		harness.WantEqual(t, "the trial that must break", trials[5].Boundary.Point, "after Once")
	})
}

func TestAFaultOutsideAJobCanLeaveACallInDoubt(t *testing.T) {
	eachSweep(t, func(t *testing.T, s outside) {
		trials, err := s.sweep("paid", func(ctx context.Context, inv Invoice, scope ledger.Option) error {
			_, err := ledger.External(ctx, "pay", func(ctx context.Context, _ ledger.Call) (bool, error) { return s.pay(ctx, inv, "") },
				scope, ledger.AtMostOnce())
			return err
		})
		wantBroken(t, trials, "inside External, before the call", "inside External, after the call")
		harness.WantError(t, err, ledger.ErrInDoubt.Error())
		testdb.Want(t, s.pool, "0", "SELECT count(*) - count(DISTINCT invoice) FROM effects")
	})
}

func TestSweepsOutsideAJobCopeWithSeveralGoroutines(t *testing.T) {
	eachSweep(t, func(t *testing.T, s outside) {
		trials, err := s.sweep("a b", func(ctx context.Context, inv Invoice, scope ledger.Option) error {
			var calls sync.WaitGroup
			var errs [2]error
			for i, name := range []string{"a", "b"} {
				calls.Go(func() { errs[i] = book(ctx, name, inv, name, scope) })
			}
			calls.Wait()
			return errors.Join(errs[:]...)
		})
		if err != nil || len(trials) != 2*(6+len(s.ends)) {
			t.Errorf("%d trials: %v", len(trials), err)
		}
	})
}

func TestSweepsOutsideAJobRetryAFailureAndAPanic(t *testing.T) {
	eachSweep(t, func(t *testing.T, s outside) {
		var tries sync.Map
		trials, err := s.sweep("booked", func(ctx context.Context, inv Invoice, scope ledger.Option) error {
			if _, failed := tries.LoadOrStore(inv.ID, true); !failed {
				return errBoom
			}
			return book(ctx, "book", inv, "booked", scope)
		})
		if err != nil || trials[len(trials)-1].Boundary.Attempt != 2 {
			t.Errorf("%v: %v", trials, err)
		}

		panics := 0
		_, err = s.sweep("", func(context.Context, Invoice, ledger.Option) error {
			panics++
			panic("no stock")
		})
		harness.WantError(t, err, "without any fault", "panicked: no stock")
		harness.WantEqual(t, "attempts", panics, 5)
	})
}

func TestSweepRequestCatchesAMissingKey(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	_, err := workertest.SweepRequest(t.Context(), func(context.Context) (workertest.RequestScenario, error) {
		scenario := s.asRequest("booked", func(ctx context.Context, inv Invoice, _ ledger.Option) error { return book(ctx, "book", inv, "booked") })
		scenario.Request.Header.Del("Idempotency-Key")
		return scenario, nil
	})
	harness.WantError(t, err, "crash after Once", "crash after the response", `"booked booked"`)
}

func TestSweepsOutsideAJobSayWhyTheyCannotGoOn(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	open := 0
	right := func(ctx context.Context, inv Invoice, scope ledger.Option) error {
		return book(ctx, "book", inv, "booked", scope)
	}
	caller := func(change func(*workertest.CallerScenario)) error {
		_, err := workertest.SweepCaller(t.Context(), func(context.Context) (workertest.CallerScenario, error) {
			scenario := s.asCaller("booked", right)
			open++
			scenario.Close = func() { open-- }
			change(&scenario)
			return scenario, nil
		})
		return err
	}
	request := func(change func(*workertest.RequestScenario)) error {
		_, err := workertest.SweepRequest(t.Context(), func(context.Context) (workertest.RequestScenario, error) {
			scenario := s.asRequest("booked", right)
			open++
			scenario.Close = func() { open-- }
			change(&scenario)
			return scenario, nil
		})
		return err
	}
	harness.WantError(t, caller(func(c *workertest.CallerScenario) {
		call := c.Call
		c.Call = func(context.Context) error { return call(context.Background()) }
	}), "no ledger call was seen")
	harness.WantError(t, caller(func(c *workertest.CallerScenario) { c.Call = nil }), "Call is nil")
	harness.WantError(t, caller(func(c *workertest.CallerScenario) { c.Check = nil }), "no Check")
	harness.WantError(t, request(func(c *workertest.RequestScenario) { c.Request = nil }), "Request is nil")
	harness.WantError(t, request(func(c *workertest.RequestScenario) { c.Check = nil }), "no Check")
	harness.WantError(t, request(func(c *workertest.RequestScenario) {
		c.Request.Header.Set("Idempotency-Key", "the same every time")
		c.Check = func(context.Context, *httptest.ResponseRecorder) error { return nil }
	}), "must start afresh")
	harness.WantEqual(t, "scenarios left open", open, 0)
	_, err := workertest.SweepCaller(t.Context(), nil)
	harness.WantError(t, err, "nil")
	_, err = workertest.SweepRequest(t.Context(), func(context.Context) (workertest.RequestScenario, error) {
		return workertest.RequestScenario{}, errBoom
	})
	harness.WantError(t, err, "set up: boom")
}
