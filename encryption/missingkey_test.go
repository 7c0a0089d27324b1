package encryption_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/encryption"
	"github.com/fencepost-go/fencepost/internal/store"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// withoutTheKey runs a test for a program that has no keys, and for one that has another.
func withoutTheKey(t *testing.T, test func(e *harness.Env, right, wrong *pgxpool.Pool)) {
	t.Parallel()
	for name, keys := range map[string][]string{"no key": nil, "wrong key": {wrongKey}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := harness.New(t)
			test(e, pool(e, newKey), pool(e, keys...))
		})
	}
}

func TestAWorkerWithoutTheKeyLeavesTheJob(t *testing.T) {
	withoutTheKey(t, func(e *harness.Env, right, wrong *pgxpool.Pool) {
		for range 3 {
			harness.Enqueue(e.T, right, pay, planted)
		}
		// Raw JSON takes anything, so no failure to decode can be what stops this handler.
		drain(e, wrong, worker.Kind[json.RawMessage]{Name: pay.Name}, func(_ context.Context, job worker.Job[json.RawMessage]) error {
			e.T.Errorf("the handler ran on %s", job.Args)
			return nil
		})
		e.Want("3", `SELECT count(*) FROM fencepost.jobs WHERE state = 'queued' AND attempt = 0 AND fencing_token > 0 AND history IS NULL`)
		harness.WantEqual(e.T, "key_missing events", len(e.Logs.Find("key_missing", "kind", pay.Name)), 1)

		makeDue(e)
		drain(e, right, pay, wantPlanted)
		e.Want("3", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
	})
}

func TestABatchRunsWithoutTheJobsThatItCannotRead(t *testing.T) {
	withoutTheKey(t, func(e *harness.Env, right, wrong *pgxpool.Pool) {
		for _, db := range []*pgxpool.Pool{right, e.DB, right, e.DB} {
			harness.Enqueue(e.T, db, pay, planted)
		}
		w := harness.NewWorker(e.T, wrong, worker.Config{})
		worker.HandleBatch(w, worker.Kind[any]{Name: pay.Name}, worker.Batch{}, func(ctx context.Context, jobs []worker.Job[any]) error {
			for _, job := range jobs {
				if job.ID == 4 {
					worker.SetOutcome(ctx, job, errors.New("declined"))
				}
			}
			return nil
		})
		harness.Drain(e.T, w)
		e.Want("queued 0, completed 1, queued 0, dead 1", `SELECT string_agg(state || ' ' || attempt, ', ' ORDER BY id) FROM fencepost.jobs`)
	})
}

func TestAPlainJobWaitsForAStepOrASignalThatItsWorkerCannotRead(t *testing.T) {
	withoutTheKey(t, func(e *harness.Env, right, wrong *pgxpool.Pool) {
		paid := workflow.Signal[card]{Name: "paid"}
		_, err := remember(ledger.With(e.T.Context(), right), "card", planted)
		_, sendErr := paid.Send(e.T.Context(), right, "card", planted)
		harness.Must(e.T, errors.Join(err, sendErr))
		kind := worker.Kind[string]{Name: "read", MaxAttempts: 1}
		harness.Enqueue(e.T, e.DB, kind, "step")
		harness.Enqueue(e.T, e.DB, kind, "signal")
		handle := func(ctx context.Context, job worker.Job[string]) (err error) {
			var got card
			if job.Args == "step" {
				got, err = remember(ctx, "card", planted)
			} else {
				got, err = paid.Wait(ctx, "paid", "card", 0)
			}
			if err == nil && got != planted {
				e.T.Errorf("the %s gave %v", job.Args, got)
			}
			return err
		}

		drain(e, wrong, kind, handle)
		e.Want("2", `SELECT count(*) FROM fencepost.jobs WHERE state = 'queued' AND attempt = 0`)
		makeDue(e)
		drain(e, right, kind, handle)
		e.Want("2", `SELECT count(*) FROM fencepost.jobs WHERE state = 'completed'`)
	})
}

func TestCallersWithoutTheKeyRepeatNothing(t *testing.T) {
	withoutTheKey(t, func(e *harness.Env, right, wrong *pgxpool.Pool) {
		t, ctx := e.T, e.T.Context()
		calls := 0
		call := func(ctx context.Context) error {
			_, err := ledger.External(ctx, "call", func(context.Context, ledger.Call) (card, error) {
				calls++
				return planted, nil
			}, ledger.Scope("card"))
			return err
		}
		harness.Must(t, call(ledger.With(ctx, right)))
		harness.WantIs(t, call(ledger.With(ctx, wrong)), encryption.ErrNoKey)
		harness.WantEqual(t, "calls", calls, 1)

		post(ctx, e, right, "first", "body", answerWithSecret)
		harness.WantEqual(t, "a repeat's status", post(ctx, e, wrong, "first", "body", http.NotFound).Code, http.StatusServiceUnavailable)

		// A handler that blames the client for the missing key must not settle the request.
		post(ctx, e, wrong, "second", "body", func(w http.ResponseWriter, r *http.Request) {
			harness.WantIs(t, call(r.Context()), encryption.ErrNoKey)
			w.WriteHeader(http.StatusBadRequest)
		})
		e.Want("1", `SELECT count(status) FROM fencepost.requests`)

		id := harness.Enqueue(t, right, pay, planted).ID
		drain(e, right, pay, func(ctx context.Context, job worker.Job[card]) error { return worker.SetResult(ctx, job.Args) })
		_, err := worker.Await[any](ctx, wrong, id)
		harness.WantIs(t, err, encryption.ErrNoKey)
	})
}

func TestOnlyAWorkerWithTheKeyGivesALimitKey(t *testing.T) {
	withoutTheKey(t, func(e *harness.Env, right, wrong *pgxpool.Pool) {
		unreadable := harness.Enqueue(e.T, right, pay, planted).ID
		readable := harness.Enqueue(e.T, e.DB, pay, card{"plain"}).ID
		limited := pay
		limited.Limits = worker.Limits[card]{KeyConcurrency: 1, Key: func(c card) string { return "starts with " + c.Number[:1] }}
		w := harness.NewWorker(e.T, wrong, worker.Config{})
		worker.Handle(w, limited, harness.Succeed)
		running := harness.Run(e.T, w)
		e.AwaitState(readable, "completed")
		harness.Must(e.T, running.Stop())

		makeDue(e)
		drain(e, right, limited, wantPlanted)
		e.Want("completed, starts with 4", `SELECT state || ', ' || limit_key FROM fencepost.jobs WHERE id = $1`, unreadable)
	})
}

func TestAWorkerOfTheFirstReleaseCannotClaimAnEncryptedJob(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	right := pool(e, newKey)
	encrypted := harness.Enqueue(t, right, pay, planted, worker.Debounce("card")).ID
	plain := harness.Enqueue(t, e.DB, pay, planted).ID
	claim := func(id int64) int {
		rows, err := store.New(e.DB).ClaimJob(t.Context(), store.ClaimJobParams{
			ID: id, Kinds: []string{pay.Name}, Owner: "host:17:abcdefgh", LeaseToken: 1, LeaseUs: 3600e6,
		})
		harness.Must(t, err)
		return len(rows)
	}

	before := e.Now()
	harness.WantEqual(t, "encrypted jobs claimed", claim(encrypted), 0)
	e.WantJob(encrypted, "queued attempt=0 token=0")
	e.Want("true", `SELECT (run_at > $2)::text FROM fencepost.jobs WHERE id = $1`, encrypted, before)
	harness.WantEqual(t, "plain jobs claimed", claim(plain), 1)

	e.Exec(`DELETE FROM fencepost.jobs WHERE id = $1`, plain)
	makeDue(e)
	drain(e, right, pay, wantPlanted)
	e.WantJob(encrypted, "completed attempt=1 token=1")
}

func TestDamagedArgsFailTheAttempt(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	right := pool(e, newKey)
	id := harness.Enqueue(t, right, pay, planted).ID
	e.Exec(`UPDATE fencepost.jobs SET args = jsonb_set(args, '{1,v1}', to_jsonb(overlay(args #>> '{1,v1}' PLACING 'AAAAAAAA' FROM 140)))`)
	drain(e, right, pay, harness.Succeed)
	_, err := worker.Await[card](t.Context(), right, id)
	harness.WantError(t, err, "the job is dead", "damaged")
}

// service is a key management service that counts its calls, and can be down.
type service struct {
	encryption.Keyring
	down    atomic.Bool
	unwraps atomic.Int64
}

func (s *service) Unwrap(ctx context.Context, wrapped []byte) ([]byte, error) {
	if s.unwraps.Add(1); s.down.Load() {
		return nil, errors.New("the service is down")
	}
	return s.Keyring.Unwrap(ctx, wrapped)
}

func TestJobsOutlastAnOutageOfTheKeyService(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	ring, err := encryption.ParseKeyring(newKey)
	harness.Must(t, err)
	kms := &service{Keyring: ring}
	keys, err := encryption.New(t.Context(), kms)
	harness.Must(t, err)
	db := e.Pool(func(cfg *pgxpool.Config) { keys.Configure(cfg.ConnConfig) })
	other := pool(e, newKey)
	for range 20 {
		harness.Enqueue(t, other, pay, planted)
	}

	kms.down.Store(true)
	own := harness.Enqueue(t, db, pay, planted).ID
	drain(e, db, pay, wantPlanted)
	e.WantJob(own, "completed attempt=1 token=1")
	e.Want("20", `SELECT count(*) FROM fencepost.jobs WHERE state = 'queued' AND attempt = 0`)

	kms.down.Store(false)
	kms.unwraps.Store(0)
	testdb.Eventually(t, "the jobs to complete", func() bool {
		makeDue(e)
		drain(e, db, pay, wantPlanted)
		return testdb.Value[bool](t, e.DB, `SELECT bool_and(state = 'completed') FROM fencepost.jobs`)
	})
	harness.WantEqual(t, "calls of the service for 20 jobs", kms.unwraps.Load(), 1)
}
