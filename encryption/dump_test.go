package encryption_test

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

// seen records where a program got the secret back.
type seen struct{ sync.Map }

func (s *seen) note(place string, v any) {
	if strings.Contains(fmt.Sprintf("%s", v), secret) {
		s.Store(place, true)
	}
}

// plant runs a program that stores the secret wherever a value can go, and checks that it comes back from each place.
func plant(e *harness.Env, db *pgxpool.Pool) {
	t, ctx := e.T, e.T.Context()
	var got seen
	// Longer than the history keeps, and than a follow-up's metadata does.
	failure := errors.New("declined: " + secret + strings.Repeat(" é", 3000))
	plain := func(name string) worker.Kind[card] { return worker.Kind[card]{Name: name, MaxAttempts: 1} }
	parent, child, failing, undo, tick, last := plain("parent"), plain("child"), plain("failing"), plain("undo"), plain("tick"), plain("last")
	last.Limits = worker.Limits[card]{KeyConcurrency: 1, Key: func(c card) string { return fmt.Sprint("length ", len(c.Number)) }}
	parent.FollowUp = &last
	paid := workflow.Signal[card]{Name: "paid"}
	sqlDB := stdlib.OpenDB(*e.DB.Config().ConnConfig)
	defer func() { _ = sqlDB.Close() }()

	w := harness.NewWorker(t, db, worker.Config{Logger: e.Logs.Logger(), OnDead: func(_ context.Context, job worker.Job[json.RawMessage], _ error) {
		got.note("OnDead", job.Args)
		panic(secret)
	}})
	worker.Handle(w, parent, func(ctx context.Context, job worker.Job[card]) error {
		got.note("args", job.Args)
		own, err := ledger.OnceValue(ctx, "own", func(context.Context, pgx.Tx) (card, error) { return job.Args, nil }, ledger.Fingerprint(job.Args))
		viaSQL, sqlErr := ledger.OnceValueSQL(ctx, sqlDB, "sql", func(ctx context.Context, tx *sql.Tx) (card, error) {
			_, err := plain("idle").Enqueue(ctx, worker.SQL(tx), job.Args)
			return job.Args, err
		})
		called, callErr := ledger.External(ctx, "call", func(context.Context, ledger.Call) (card, error) { return job.Args, nil })
		if job.FencingToken > 1 {
			got.note("OnceValue", own)
			got.note("OnceValueSQL", viaSQL)
			got.note("External", called)
		}
		group, spawnErr := workflow.Spawn(ctx, "children", child, []card{job.Args})
		if err := errors.Join(err, sqlErr, callErr, spawnErr, workflow.Add(ctx, group, "more", failing, []card{job.Args}),
			workflow.Undo(ctx, "undo", undo, job.Args)); err != nil {
			return err
		}
		if job.FencingToken == 1 {
			return worker.Snooze(0) // so that the steps replay, however soon the children end
		}
		for c, err := range workflow.Results[card](ctx, group) {
			if err != nil {
				return err
			}
			got.note("child's result", c.Result)
			got.note("child's args", c.Args)
			got.note("child's error", c.Error)
		}
		for _, topic := range []string{"program", "operator"} {
			payload, err := paid.Wait(ctx, topic, topic, 0)
			if err != nil {
				return err
			}
			got.note("signal from "+topic, payload)
		}
		return failure
	})
	worker.Handle(w, child, func(ctx context.Context, job worker.Job[card]) error {
		return errors.Join(worker.SetResult(ctx, job.Args), worker.SetProgress(ctx, worker.Progress{Message: secret}))
	})
	worker.Handle(w, failing, func(ctx context.Context, job worker.Job[card]) error {
		_, err := ledger.External(ctx, "refused", func(context.Context, ledger.Call) (card, error) { return card{}, ledger.NotApplied(failure) })
		panic(err)
	})
	worker.Handle(w, undo, func(ctx context.Context, job worker.Job[card]) error {
		got.note("undo", job.Args)
		result, _, err := workflow.Happened[card](ctx, "call", "")
		got.note("Happened", result)
		return errors.Join(err, worker.Cancel(failure))
	})
	worker.Handle(w, last, func(_ context.Context, job worker.Job[card]) error {
		got.note("follow-up", job.Args)
		got.note("follow-up's error", job.Metadata["fencepost.dead_job_error"])
		return nil
	})
	worker.Handle(w, tick, func(_ context.Context, job worker.Job[card]) error {
		got.note("schedule", job.Args)
		return nil
	})
	worker.Schedule(w, tick, worker.Recurring{Spec: "@yearly", RunOnStart: true}, planted)
	plantInBatch(e, db, w, &got)

	tx := testdb.Begin(t, db)
	id := harness.Enqueue(t, tx, parent, planted).ID
	harness.Enqueue(t, tx, plain("idle"), planted, worker.Unique("one"))
	harness.Enqueue(t, tx, last, planted)
	harness.Must(t, worker.SetSchedule(ctx, tx, plain("idle"), worker.Recurring{Name: "customer", Spec: "@yearly"}, planted))
	_, err := paid.Send(ctx, tx, "program", planted)
	harness.Must(t, errors.Join(err, tx.Commit(ctx)))
	asJSON, _ := json.Marshal(planted)
	_, err = admin.SendSignal(ctx, db, admin.Signal{Name: "paid", Topic: "operator", Payload: asJSON}, 0)
	harness.Must(t, err)

	running := harness.Run(t, w)
	e.Await(`SELECT count(*) FILTER (WHERE kind IN ('last', 'undo')) = 3 AND bool_and(finished_at IS NOT NULL) FROM fencepost.jobs WHERE kind <> 'idle'`)
	harness.Must(t, running.Stop())
	e.Want("length 12", `SELECT string_agg(DISTINCT limit_key, ',') FROM fencepost.jobs WHERE kind = 'last'`)

	_, err = worker.Await[card](ctx, db, id)
	got.note("Await's error", err)
	childID := testdb.Value[int64](t, db, `SELECT id FROM fencepost.jobs WHERE kind = 'child'`)
	result, _ := worker.Await[card](ctx, db, childID)
	got.note("Await", result)
	progress, _ := worker.GetProgress(ctx, db, childID)
	got.note("progress", progress.Message)
	plantOutsideJobs(e, db, &got)

	for _, place := range []string{
		"args", "OnDead", "OnceValue", "OnceValueSQL", "External", "child's result", "child's args", "child's error", "signal from program",
		"signal from operator", "undo", "Happened", "follow-up", "follow-up's error", "schedule", "Await", "Await's error", "progress",
		"ExternalEach", "GroupBy", "ledger.With", "answer", "response", "response's header",
	} {
		if _, ok := got.Load(place); !ok {
			t.Errorf("the secret did not come back from: %s", place)
		}
	}
}

func plantInBatch(e *harness.Env, db *pgxpool.Pool, w *worker.Worker, got *seen) {
	type job = worker.Job[card]
	kind := worker.Kind[card]{Name: "batch", MaxAttempts: 1}
	worker.HandleBatch(w, kind, worker.Batch{}, func(ctx context.Context, jobs []job) error {
		// The second pass replays.
		for range 2 {
			outcomes, err := ledger.ExternalEach(ctx, "send", jobs, func(j job) string { return fmt.Sprint("item:", j.ID) },
				func(_ context.Context, pending []ledger.Pending[job, card]) error {
					for _, p := range pending {
						p.Done(p.Item.Args)
					}
					return nil
				})
			if err != nil {
				return err
			}
			got.Delete("ExternalEach")
			got.note("ExternalEach", outcomes[0].Result)
		}
		for _, j := range jobs {
			harness.Must(e.T, worker.SetResult(worker.ForJob(ctx, j), j.Args))
		}
		return nil
	}, worker.GroupBy(func(c card) string {
		got.note("GroupBy", c)
		return ""
	}))
	_, err := kind.EnqueueMany(e.T.Context(), db, []card{planted, planted})
	harness.Must(e.T, err)
}

func plantOutsideJobs(e *harness.Env, db *pgxpool.Pool, got *seen) {
	t, ctx := e.T, ledger.With(e.T.Context(), db, ledger.Logger(e.Logs.Logger()))
	for range 2 {
		v, err := remember(ctx, "webhook", planted)
		harness.Must(t, err)
		got.note("ledger.With", v)
	}

	call := func() (card, error) {
		return ledger.External(ctx, "call", func(context.Context, ledger.Call) (card, error) { return card{}, errors.New(secret) },
			ledger.Scope("doubt"), ledger.AtMostOnce())
	}
	_, err := call()
	harness.WantIs(t, err, ledger.ErrInDoubt)
	asJSON, _ := json.Marshal(planted)
	for _, changes := range []bool{true, false} {
		resolved, err := admin.Resolve(ctx, db, "doubt", "call", admin.Answer{Outcome: admin.Happened, Result: asJSON})
		harness.Must(t, err)
		harness.WantEqual(t, "the answer changed the call", resolved.Changed, changes)
	}
	answer, _ := call()
	got.note("answer", answer)

	post(t.Context(), e, db, "request", secret, func(w http.ResponseWriter, r *http.Request) {
		_, err := ledger.OnceValue(r.Context(), "step", func(context.Context, pgx.Tx) (card, error) { return planted, nil })
		harness.Must(t, err)
		answerWithSecret(w, r)
	})
	replay := post(t.Context(), e, db, "request", secret, http.NotFound)
	got.note("response", replay.Body)
	got.note("response's header", replay.Header())
}

func TestAPlantedSecretIsInNoDumpAndNoLog(t *testing.T) {
	t.Parallel()
	// The same program without keys shows that the search finds what is there.
	control := harness.New(t)
	plant(control, pool(control))
	plainDump := dump(control)
	hashes := testdb.Value[[]string](t, control.DB, `SELECT ARRAY[e.fingerprint, e.content_hash, encode(r.fingerprint, 'hex')]
		FROM fencepost.side_effects e, fencepost.requests r WHERE e.scope = 'webhook'`)
	harness.WantEqual(t, "the fingerprint", hashes[0], fmt.Sprintf("%x", sha256.Sum256([]byte(`{"Number":"`+secret+`"}`))))
	if len(leaks(plainDump, secret)) < 25 || len(leaks(control.Logs.String(), secret)) == 0 || len(leaks(plainDump, hashes[2])) == 0 {
		t.Fatalf("without keys, the secret is in only %d rows, or not in the log", len(leaks(plainDump, secret)))
	}

	e := harness.New(t)
	plant(e, pool(e, newKey))
	stored := dump(e) + e.Logs.String()
	for _, text := range append(hashes, secret, newKey) {
		for _, line := range leaks(stored, text) {
			t.Errorf("%s is in: %.300s", text, line)
		}
	}
	e.WantNoLog("args_not_encrypted", "key_missing")
}
