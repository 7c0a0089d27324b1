package tenants_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/idempotency"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

var (
	paid  = workflow.Signal[string]{Name: "paid"}
	order = worker.Kind[string]{Name: "order"}
	part  = worker.Kind[string]{Name: "part"}
	undo  = worker.Kind[string]{Name: "undo"}
)

func remember(ctx context.Context, key, value string, opts ...ledger.Option) (string, error) {
	return ledger.OnceValue(ctx, key, func(context.Context, pgx.Tx) (string, error) { return value, nil }, opts...)
}

// server returns a function that posts as a customer to a handler under the middleware.
func (e *env) server(h http.HandlerFunc) func(customer string) *httptest.ResponseRecorder {
	wrap, err := idempotency.New(e.DB, idempotency.Config{
		Caller: func(r *http.Request) string { return r.Header.Get("Account") },
		Tags:   func(r *http.Request) []string { return []string{r.Header.Get("Account")} },
		Logger: e.Logs.Logger(),
	})
	harness.Must(e.T, err)
	return func(customer string) *httptest.ResponseRecorder {
		r, w := httptest.NewRequestWithContext(e.T.Context(), http.MethodPost, "/", nil), httptest.NewRecorder()
		r.Header.Set("Account", customer)
		r.Header.Set("Idempotency-Key", "k")
		wrap(h).ServeHTTP(w, r)
		return w
	}
}

// plant puts text into every place that holds a customer's data.
func (e *env) plant(tag, text string) {
	t, ctx := e.T, e.T.Context()
	w := e.newWorker()
	worker.Handle(w, order, func(ctx context.Context, job worker.Job[string]) error {
		_, err1 := remember(ctx, "own", text)
		_, err2 := e.charge(ctx, fmt.Sprint("invoice:", job.ID), text, nil)
		_, err3 := paid.Wait(ctx, "paid", tag, 0)
		g, err4 := workflow.Spawn(ctx, "parts", part, []string{text, "fail " + text})
		if err := errors.Join(err1, err2, err3, err4, workflow.Undo(ctx, "undo", undo, text)); err != nil {
			return err
		}
		_, err := g.Wait(ctx)
		return errors.Join(err, worker.SetResult(ctx, text))
	})
	worker.Handle(w, part, func(ctx context.Context, job worker.Job[string]) error {
		if strings.HasPrefix(job.Args, "fail") {
			_, err := e.charge(ctx, fmt.Sprint("refused:", job.ID), "", ledger.NotApplied(errors.New(text)))
			return retry.Permanent(err)
		}
		return worker.SetResult(ctx, text)
	})
	worker.Schedule(w, order, worker.Recurring{Name: tag, Spec: "@yearly"}, text, worker.Tag(tag))
	_, err := admin.SendSignal(ctx, e.DB, admin.Signal{Name: paid.Name, Topic: tag, Payload: json.RawMessage(`"` + text + `"`), Tags: []string{tag}}, 0)
	harness.Must(t, err)
	opts := []worker.Option{worker.Tag(tag), worker.Metadata(map[string]string{"name": text})}
	pruned, kept := harness.Enqueue(t, e.DB, order, text, opts...).ID, harness.Enqueue(t, e.DB, order, text, opts...).ID
	running := harness.Run(t, w)
	e.AwaitState(pruned, "completed")
	e.AwaitState(kept, "completed")
	harness.Must(t, running.Stop())
	e.prune(pruned)
	e.Exec(`UPDATE fencepost.jobs SET progress = json_build_object('message', $2::text) WHERE id = $1`, kept, text)

	harness.Enqueue(t, e.DB, order, text, worker.Tag(tag), worker.Delay(time.Hour))
	harness.Must(t, admin.Cancel(ctx, e.DB, harness.Enqueue(t, e.DB, order, "", worker.Tag(tag)).ID, text))

	_, err = e.charge(e.outside(ledger.Tag(tag)), "webhook:"+tag, "", errors.New(text))
	harness.WantError(t, err, text)
	_, err = admin.Resolve(ctx, e.DB, "webhook:"+tag, "charge", admin.Answer{Outcome: admin.Happened, Result: json.RawMessage(`"` + text + `"`), Note: text})
	harness.Must(t, err)

	reply := e.server(func(w http.ResponseWriter, r *http.Request) {
		v, _ := remember(r.Context(), "step", text)
		w.Header().Set("Name", v)
		fmt.Fprint(w, v)
	})(tag)
	harness.WantEqual(t, "the response", reply.Body.String(), text)
}

func TestP14APlantedSecretIsAbsentFromADump(t *testing.T) {
	e := newEnv(t)
	const others = "s3cr3t-of-customer-2"
	e.plant(ada, secret)
	e.plant(bob, others)
	everywhere := e.tablesWith(secret)
	for _, table := range strings.Fields("audit_log children jobs requests schedules side_effects signals undos waits") {
		if !strings.Contains(everywhere, table) {
			t.Errorf("the secret was not planted in %s", table)
		}
	}
	const keys = `SELECT string_agg(concat_ws(' ', scope, key, state, idempotency_key), ',' ORDER BY scope, key) FROM fencepost.side_effects`
	const bobsRows = `SELECT (SELECT count(*) FROM fencepost.side_effects e WHERE strpos(e::text, $1) > 0)
		|| ' ' || (SELECT count(*) FROM fencepost.jobs j WHERE strpos(j::text, $1) > 0)`
	keysBefore, bobsBefore := testdb.Value[string](t, e.DB, keys), testdb.Value[string](t, e.DB, bobsRows, others)

	done := e.erase()
	harness.WantEqual(t, "the report", fmt.Sprint(done.Jobs, done.Cancelled, done.Effects, done.Requests, done.Signals, done.Copies, done.Schedules),
		"7 3 7 1 1 4 ["+ada+"]")
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
	harness.WantEqual(t, "tables with another customer's data", e.tablesWith(others), everywhere)
	e.Want("erase erase_ended", `SELECT string_agg(action, ' ' ORDER BY id) FROM fencepost.audit_log WHERE target = $1`, ada)
	e.Want(keysBefore, keys)
	e.Want(bobsBefore, bobsRows, others)
	harness.WantEqual(t, "a second report", fmt.Sprint(e.erase()), fmt.Sprint(admin.Erasure{Tag: ada, Complete: true}))
}

func TestP14AnErasedResultIsAnErrorAndNeverANewCall(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue(worker.Tag(ada))
	steps := func(ctx context.Context) (call, value, plain error) {
		_, call = e.charge(ctx, "invoice", secret, nil)
		_, value = remember(ctx, "value", secret, ledger.Scope("invoice"))
		return call, value, ledger.Once(ctx, "plain", harness.InsertCharge(harness.Job{ID: id}), ledger.Scope("invoice"))
	}
	e.Drain(worker.Config{}, func(ctx context.Context, _ harness.Job) error { return errors.Join(steps(ctx)) })
	e.prune(id)
	harness.WantEqual(t, "rows", e.erase().Effects, 2)

	call, value, plain := steps(e.outside())
	harness.WantIs(t, call, ledger.ErrErased)
	harness.WantIs(t, value, ledger.ErrErased)
	harness.Must(t, plain)
	again := e.Enqueue()
	e.Drain(worker.Config{}, func(ctx context.Context, _ harness.Job) error { return errors.Join(steps(ctx)) })
	e.WantJob(again, "dead attempt=1 token=1")
	harness.WantEqual(t, "calls", e.calls.Load(), 1)
	e.WantCharges(id, "0")

	// A worker of the first release refuses a call whose row has another method, and a value from a row that has none.
	e.Want("0", `SELECT count(*) FROM fencepost.side_effects e WHERE method <> 'once' OR result IS NOT NULL OR fencepost.awaits_answer(e)`)
	row, err := admin.GetEffect(t.Context(), e.DB, "invoice", "charge")
	harness.Must(t, err)
	harness.WantEqual(t, "the row", fmt.Sprint(row.Method, row.Erased, row.InDoubt), "externaltrue false")
	_, err = admin.Resolve(t.Context(), e.DB, "invoice", "charge", admin.Answer{Outcome: admin.DidNotHappen})
	harness.WantIs(t, err, admin.ErrAlreadyDone)
	_, err = admin.Resolve(t.Context(), e.DB, "invoice", "charge", admin.Answer{Outcome: admin.Happened, Result: json.RawMessage(`"` + secret + `"`), Note: "webhook"})
	harness.Must(t, err)
	e.Want("webhook", `SELECT note FROM fencepost.audit_log WHERE action = 'answer_agreed'`)
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
}

func TestP14ARunningJobCannotWriteItsDataBack(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue(worker.Tag(ada))
	e.Start(harness.OneSlotNoPoll, e.Steered)
	a := e.NextAttempt()
	ctx := context.WithoutCancel(a.Ctx)
	commit := a.HoldCharge(harness.Untagged)
	_, err := ledger.External(ctx, "call", func(context.Context, ledger.Call) (string, error) {
		harness.WantEqual(t, "cancelled", e.erase(admin.LeftInDoubt).Cancelled, 1)
		return secret, nil
	})
	harness.WantIs(t, err, ledger.ErrLeaseLost)
	harness.WantIs(t, testdb.Receive(t, commit()), ledger.ErrLeaseLost)
	_, err = remember(ctx, "late", secret)
	harness.WantIs(t, err, ledger.ErrLeaseLost)
	a.Finish(errors.New(secret))
	e.WantJob(id, "cancelled attempt=1 token=1")
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
}

func TestP14AnErasedJobIsNeverRetried(t *testing.T) {
	e := newEnv(t)
	done := e.Enqueue(worker.Tag(ada), worker.UniqueFor("k", time.Hour))
	e.Drain(worker.Config{}, func(ctx context.Context, _ harness.Job) error { return worker.SetResult(ctx, secret) })
	id := e.Enqueue(worker.Tag(ada))
	e.erase()
	harness.WantIs(t, admin.Retry(t.Context(), e.DB, id, ""), admin.ErrWrongState)
	_, err := e.DB.Exec(t.Context(), `UPDATE fencepost.jobs SET state = 'queued', finished_at = NULL WHERE id = $1`, id)
	harness.WantError(t, err, "has been erased")
	harness.WantEqual(t, "the holder of the unique key", e.Enqueue(worker.Unique("k")), done)
	_, err = worker.Await[string](t.Context(), e.DB, done)
	harness.WantIs(t, err, ledger.ErrErased)
}

func TestP14AnErasedRequestNeverRunsAgain(t *testing.T) {
	e := newEnv(t)
	var late error
	post := e.server(func(w http.ResponseWriter, r *http.Request) {
		if e.calls.Add(1) == 1 {
			harness.WantEqual(t, "requests", e.erase().Requests, 1)
			_, late = remember(context.WithoutCancel(r.Context()), "late", secret)
		}
		fmt.Fprint(w, secret)
	})
	harness.WantEqual(t, "the running request's status", post(ada).Code, http.StatusConflict)
	harness.WantIs(t, late, ledger.ErrLeaseLost)
	harness.WantEqual(t, "the retry's status", post(ada).Code, http.StatusGone)
	harness.WantEqual(t, "the status with a bad tag", post("a\tb").Code, http.StatusInternalServerError)
	harness.WantEqual(t, "runs", e.calls.Load(), 1)
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
}

func TestP14ARunningRequestCannotStoreItsResponse(t *testing.T) {
	e := newEnv(t)
	e.server(func(w http.ResponseWriter, _ *http.Request) {
		e.erase()
		fmt.Fprint(w, secret)
	})(ada)
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
}

func TestARepeatedRequestAddsNoTags(t *testing.T) {
	e := newEnv(t)
	post := e.server(func(http.ResponseWriter, *http.Request) {})
	post(ada)
	e.erase()
	post(ada)
	e.Want("NULL", `SELECT tags FROM fencepost.requests`)
}

func TestP14ACallInDoubtIsLeftUntilItIsAnswered(t *testing.T) {
	e := newEnv(t)
	id := e.Enqueue(worker.Tag(ada))
	e.Drain(worker.Config{}, func(ctx context.Context, _ harness.Job) error {
		_, err := ledger.External(ctx, "mail", func(context.Context, ledger.Call) (int, error) { return 0, errors.New(secret) },
			ledger.Scope("s"), ledger.AtMostOnce())
		return err
	})
	harness.WantEqual(t, "left", e.erase(admin.LeftInDoubt).Left[0], admin.Leftover{Reason: admin.LeftInDoubt, JobID: id, Scope: "s", Key: "mail"})
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "side_effects")
	_, err := admin.Resolve(t.Context(), e.DB, "s", "mail", admin.Answer{Outcome: admin.Happened, Result: json.RawMessage("1"), Note: secret})
	harness.Must(t, err)
	e.erase()
	e.WantJob(id, "cancelled attempt=1 token=1")
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
}

func TestP14UndosRunBeforeTheirDataIsErased(t *testing.T) {
	e := newEnv(t)
	e.Enqueue(worker.Tag(ada))
	e.Drain(worker.Config{}, func(ctx context.Context, _ harness.Job) error {
		err1, err2 := workflow.Undo(ctx, "a", undo, secret), workflow.Undo(ctx, "b", undo, secret)
		_, err3 := remember(ctx, "step", secret)
		return errors.Join(err1, err2, err3, workflow.Sleep(ctx, "wait", time.Hour))
	})
	e.erase(admin.LeftForUndos, admin.LeftUndo)

	w := e.newWorker()
	worker.Handle(w, undo, func(ctx context.Context, job worker.Job[string]) error {
		if result, _, err := workflow.Happened[string](ctx, "step", ""); err == nil && result == secret && job.Args == secret {
			e.calls.Add(1)
		}
		return nil
	})
	harness.Run(t, w)
	e.Await(`SELECT bool_and(ended) FROM fencepost.undos`)
	harness.WantEqual(t, "undos that had their data", e.calls.Load(), 2)
	e.erase()
	harness.WantEqual(t, "tables with the secret", e.tablesWith(secret), "")
}

func TestP14TheRowsOfAJobThatWasDeletedByHandAreErased(t *testing.T) {
	e := newEnv(t)
	e.Enqueue(worker.Tag(ada))
	e.Enqueue(worker.Tag(bob))
	e.Drain(worker.Config{}, func(ctx context.Context, job harness.Job) error {
		_, err := remember(ctx, "own", job.Tags[0])
		return err
	})
	e.Exec(`DELETE FROM fencepost.jobs`)
	harness.WantEqual(t, "rows", e.erase().Effects, 1)
	e.Want(`"`+bob+`"`, `SELECT string_agg(result::text, ' ') FROM fencepost.side_effects`)
}

func TestAnErasureCommitsABatchAtATime(t *testing.T) {
	e := newEnv(t)
	e.EnqueueMany(1100, worker.Tag(ada))
	e.Exec(`INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, result, tags)
		SELECT i % 2, 0, 0, 's', i, 'once', 'done', '1', CASE WHEN i % 2 = 0 THEN ARRAY[$1] END FROM generate_series(1, 4200) i`, ada)

	tx := e.Begin()
	testdb.Exec(t, tx, `SELECT FROM fencepost.jobs WHERE id = 1100 FOR UPDATE`)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped := make(chan error, 1)
	go func() {
		_, err := admin.Erase(ctx, e.DB, ada)
		stopped <- err
	}()
	e.Await(`SELECT count(erased_at) = 1000 FROM fencepost.jobs`)
	stop()
	harness.WantError(t, testdb.Receive(t, stopped))
	harness.Must(t, tx.Rollback(t.Context()))

	done := e.erase()
	harness.WantEqual(t, "the rest", fmt.Sprint(done.Jobs, done.Effects), "100 2100")
	e.Want("0 2000", `SELECT sum(results) || ' ' || max(n) FROM (SELECT count(result) AS results, count(*) AS n FROM fencepost.side_effects GROUP BY xmin::text) batches`)
}
