package encryption_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workertest"
	"github.com/fencepost-go/fencepost/workflow"
)

const customer = "customer:42"

// erase erases the customer's data as an operator without the key, and checks that no encrypted value is left.
func erase(e *harness.Env) admin.Erasure {
	e.T.Helper()
	done, err := admin.Erase(e.T.Context(), e.DB, customer)
	harness.Must(e.T, err)
	harness.WantEqual(e.T, "complete", done.Complete, true)
	harness.WantEqual(e.T, "rows with encrypted values", fmt.Sprint(leaks(dump(e), "$encrypted")), "[]")
	return done
}

func TestErasedValuesReadAsErasedWithAnyKeyOrNone(t *testing.T) {
	t.Parallel()
	e, ctx, calls := harness.New(t), t.Context(), 0
	db := pool(e, newKey)
	steps := func(ctx context.Context) []error {
		_, valueErr := remember(ctx, "invoice", planted)
		_, callErr := ledger.External(ctx, "charge", func(context.Context, ledger.Call) (card, error) {
			calls++
			return planted, nil
		}, ledger.Scope("invoice"), ledger.Fingerprint(planted))
		items, _ := ledger.ExternalEach(ctx, "mail", []string{"invoice"}, strings.Clone, func(_ context.Context, pending []ledger.Pending[string, card]) error {
			calls++
			pending[0].Done(planted)
			return nil
		})
		return []error{valueErr, callErr, items[0].Err}
	}
	request := func(db *pgxpool.Pool) int {
		account := func(*http.Request) string { return customer }
		wrap, err := idempotency.New(db, idempotency.Config{Caller: account, Tags: func(r *http.Request) []string { return []string{account(r)} }})
		harness.Must(t, err)
		w, r := httptest.NewRecorder(), httptest.NewRequestWithContext(ctx, http.MethodPost, "/cards", strings.NewReader(secret))
		r.Header.Set("Idempotency-Key", "key")
		wrap(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			calls++
			answerWithSecret(w, r)
		})).ServeHTTP(w, r)
		return w.Code
	}
	id := harness.Enqueue(t, db, pay, planted, worker.Tag(customer)).ID
	drain(e, db, pay, func(ctx context.Context, job worker.Job[card]) error {
		return errors.Join(append(steps(ctx), worker.SetResult(ctx, job.Args), worker.SetProgress(ctx, worker.Progress{Message: secret}))...)
	})
	harness.WantEqual(t, "the first status", request(db), http.StatusOK)

	harness.WantEqual(t, "ledger rows", erase(e).Effects, 3)
	e.Want("0", `SELECT count(*) FROM fencepost.requests WHERE header IS NOT NULL OR body IS NOT NULL OR fingerprint <> ''`)
	for _, reader := range []*pgxpool.Pool{db, pool(e, wrongKey), pool(e)} {
		_, err := worker.Await[card](ctx, reader, id)
		for _, err := range append(steps(ledger.With(ctx, reader)), err) {
			harness.WantIs(t, err, ledger.ErrErased)
		}
		harness.WantEqual(t, "the status", request(reader), http.StatusGone)
		job, err := admin.GetJob(ctx, reader, id)
		harness.Must(t, err)
		harness.WantEqual(t, "the job", fmt.Sprint(string(job.Args), job.ErasedAt.IsZero()), "{}false")
	}
	harness.WantEqual(t, "calls", calls, 3)
	findings, err := admin.Doctor(ctx, db)
	harness.Must(t, err)
	for _, f := range findings {
		if f.Check == "encryption" {
			harness.WantEqual(t, f.Message, f.Severity, admin.SeverityOK)
		}
	}
}

func TestAWorkflowMeetsErasedValuesAsErased(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	db, paid, next := pool(e, newKey), workflow.Signal[card]{Name: "paid"}, workflow.Signal[int]{Name: "next"}
	// The parent serves many customers, so it has no tag. Its args are plain, which leaves the dump to the customer's values.
	parent, seen := e.Enqueue(), []error(nil)
	run := func() {
		w := e.Worker(db, worker.Config{}, func(ctx context.Context, _ harness.Job) error {
			group, spawnErr := workflow.Spawn(ctx, "cards", pay, []card{planted, {"bad"}}, worker.Tag(customer))
			_, early := paid.Wait(ctx, "early", "invoice", 0)
			if _, err := next.Wait(ctx, "next", "invoice", 0); spawnErr != nil || err != nil {
				return errors.Join(spawnErr, err)
			}
			_, late := paid.Wait(ctx, "late", "invoice", 0)
			seen = []error{early, late}
			for _, err := range workflow.Results[card](ctx, group) {
				seen = append(seen, err)
			}
			return nil
		})
		worker.Handle(w, pay, func(ctx context.Context, job worker.Job[card]) error {
			return errors.Join(wantPlanted(ctx, job), worker.SetResult(ctx, job.Args))
		})
		harness.Drain(t, w)
	}
	_, err := paid.Send(ctx, db, "invoice", planted, workflow.Tag(customer))
	harness.Must(t, err)
	run()
	e.Want("completed dead", `SELECT string_agg(state, ' ' ORDER BY child_id) FROM fencepost.children`)

	erase(e)
	_, err = next.Send(ctx, db, "invoice", 0)
	harness.Must(t, err)
	run()
	e.AwaitState(parent, "completed")
	harness.WantEqual(t, "errors", len(seen), 4)
	for _, err := range seen {
		harness.WantIs(t, err, ledger.ErrErased)
	}
}

// The empty args of an erased job are plain JSON, which every worker could decode.
func TestNoHandlerRunsOnErasedArgs(t *testing.T) {
	t.Parallel()
	e, ctx := harness.New(t), t.Context()
	db, followed := pool(e, newKey), worker.Kind[card]{Name: "followed", MaxAttempts: 1, FollowUp: &pay}
	harness.Enqueue(t, db, followed, planted, worker.Tag(customer))
	drain(e, db, followed, func(context.Context, worker.Job[card]) error { return errors.New(secret) })
	harness.Must(t, worker.SetSchedule(ctx, db, pay, worker.Recurring{Name: "renewal", Spec: "@yearly"}, planted, worker.Tag(customer)))
	harness.Must(t, workertest.MakeDue(ctx, db))
	e.Want("followed pay pay", `SELECT string_agg(kind, ' ' ORDER BY id) FROM fencepost.jobs`)

	done := erase(e)
	harness.WantEqual(t, "the report", fmt.Sprint(done.Cancelled, done.Schedules), "3 [renewal]")
	harness.WantIs(t, worker.ResumeSchedule(ctx, db, "renewal"), worker.ErrScheduleNotFound)
	for id := range int64(3) {
		harness.WantIs(t, admin.Retry(ctx, db, id+1, ""), admin.ErrWrongState)
	}
	harness.Must(t, workertest.MakeDue(ctx, db))
	drain(e, db, pay, wantPlanted)
	e.Want("cancelled:1 cancelled:0 cancelled:0", `SELECT string_agg(state || ':' || fencing_token, ' ' ORDER BY id) FROM fencepost.jobs`)
}
