package admin_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/sample"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

var paid = admin.Signal{Name: "paid", Topic: sample.Topic, Payload: []byte("900")}

func waitsOf(waits []admin.Wait) string {
	var all []string
	for _, w := range waits {
		all = append(all, fmt.Sprintf("%s %s %s", w.Key, w.State, w))
	}
	return strings.Join(all, "; ")
}

func wantRefusal(t *testing.T, err, reason error, text string) {
	t.Helper()
	if !errors.Is(err, reason) || !strings.Contains(err.Error(), text) {
		t.Errorf("the error is %v; want %v, with %q", err, reason, text)
	}
}

// finishOrder takes the sample's order, which has had its signal, through its other waits.
func finishOrder(t *testing.T, pool *pgxpool.Pool, w sample.Workflow) {
	t.Helper()
	harness.Must(t, admin.RunNow(t.Context(), pool, w.Sleeper, ""))
	testdb.Eventually(t, "the last sleep", func() bool { return waitsOf(job(t, pool, w.Order).WaitingFor) == "warranty open sleep" })
	harness.Must(t, admin.RunNow(t.Context(), pool, w.Order, " no need "))
	testdb.Await(t, pool, `SELECT state = 'completed' FROM fencepost.jobs WHERE id = $1`, w.Order)
}

func TestAWorkflowIsShownFromItsWaitsToItsResult(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			pool, ctx := testdb.New(t, func(cfg *pgxpool.Config) { cfg.ConnConfig.DefaultQueryExecMode = mode }), t.Context()
			w := sample.RunWorkflow(t, pool, worker.Config{})

			const open = `pack open children: 1 unfinished, 1 completed, 1 dead; settle open signal "paid" for "order:<b>7&x=1"`
			order := job(t, pool, w.Order)
			harness.WantEqual(t, "status", order.State+" "+order.Status, "queued waiting")
			harness.WantEqual(t, "waiting for", waitsOf(order.WaitingFor), open)
			harness.WantEqual(t, "the group has no deadline", order.Waits[0].Until.IsZero(), true)
			harness.WantEqual(t, "the timeout", order.Waits[1].Until.Sub(order.Waits[1].CreatedAt), 24*time.Hour)
			harness.WantEqual(t, "progress", *order.Progress, admin.Progress{Done: 2, Total: 5, Message: "packing"})
			harness.WantEqual(t, "undos", fmt.Sprint(order.Undos), "[{give back refund 0 registered}]")
			var children []string
			for _, c := range order.Children.Items {
				children = append(children, fmt.Sprint(c.JobID, " ", c.Kind, " ", c.State, " ", c.Ended, " ", c.Error, string(c.Result)))
			}
			harness.WantEqual(t, "children", strings.Join(children, "; "),
				fmt.Sprintf(`%d pack completed true "box 1"; %d pack dead true out of stock; %d pack queued false `, w.Done, w.Dead, w.Sleeper))
			harness.WantEqual(t, "parents", fmt.Sprint(job(t, pool, w.Dead).Parents), fmt.Sprintf("[{%d pack false}]", w.Order))
			listed := try(admin.ListJobs(ctx, pool, admin.JobFilter{State: admin.StateQueued}, admin.Paging{})).must(t).Items
			harness.WantEqual(t, "listed", waitsOf(listed[0].WaitingFor)+" | "+waitsOf(listed[1].WaitingFor), open+" | dry open sleep")

			wantRefusal(t, admin.RunNow(ctx, pool, w.Order, ""), admin.ErrWrongState, "would only wait again for children")
			harness.WantEqual(t, "sent", try(admin.SendSignal(ctx, pool, paid, 0)).must(t), admin.Sent{})
			finishOrder(t, pool, w)
			order = job(t, pool, w.Order)
			harness.WantEqual(t, "waits", waitsOf(order.Waits),
				`pack done children: 2 completed, 1 dead; settle done signal "paid" for "order:<b>7&x=1"; warranty done sleep`)
			harness.WantEqual(t, "result and payload", fmt.Sprintf("%s %s", order.Result, order.Waits[1].Signals[0].Payload), "900 900")
			harness.WantEqual(t, "history", order.History[0].Name+": "+order.History[0].Message, "run_now: no need")
			harness.WantEqual(t, "sent again", try(admin.SendSignal(ctx, pool, paid, 0)).must(t), admin.Sent{Duplicate: true})
		})
	}
}

func TestACancelledWorkflowShowsItsUndos(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	w := sample.RunWorkflow(t, pool, worker.Config{})
	harness.Must(t, admin.Cancel(t.Context(), pool, w.Order, ""))
	testdb.Eventually(t, "the undo", func() bool { return job(t, pool, w.Order).Undos[0].State == admin.StateCompleted })
	order := job(t, pool, w.Order)
	harness.WantEqual(t, "undoes", job(t, pool, order.Undos[0].JobID).Undoes, w.Order)
	harness.WantEqual(t, "the signal's wait", order.Waits[1].State, admin.WaitNotAwaited)
	harness.WantEqual(t, "undone", try(admin.GetEffect(t.Context(), pool, "order:7", "reserve")).must(t).Undone, true)

	testdb.Exec(t, pool, `DELETE FROM fencepost.jobs WHERE id <> $1`, w.Order)
	order = job(t, pool, w.Order)
	harness.WantEqual(t, "after pruning", fmt.Sprint(order.Undos[0].State, order.Children.Items[2]),
		fmt.Sprint("pruned", admin.Child{JobID: w.Sleeper, Group: "pack", State: "cancelled", Ended: true, Error: "its parent, job 1, was cancelled"}))
}

func TestCountsAndStatusesTellQueuedJobsApart(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]worker.Limits[int64]{"plain": {}, "limited": {Concurrency: 100}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool, ctx := testdb.New(t), t.Context()
			kind := worker.Kind[int64]{Name: "task", Retry: retry.Constant(time.Hour), Limits: limits}
			ids := map[string]int64{}
			for range 3 {
				ids["waiting"] = enqueue(t, pool, kind, 1)
			}
			for range 2 {
				ids["retrying"] = enqueue(t, pool, kind, 0)
			}
			w := newWorker(t, pool, worker.Config{}, kind, func(ctx context.Context, j worker.Job[int64]) error {
				if j.Args == 0 {
					return errors.New("declined")
				}
				return workflow.Sleep(ctx, "grace", time.Hour)
			})
			running := harness.Run(t, w)
			testdb.Await(t, pool, `SELECT bool_and(state = 'queued' AND run_at > now()) FROM fencepost.jobs`)
			harness.Must(t, running.Stop())
			ids["scheduled"] = enqueue(t, pool, kind, 0, worker.Delay(time.Hour))
			// Nothing is due, so with no worker at all there is still nothing to report.
			for _, check := range []string{"unserved", "stuck_slots", "blocked_keys", "job_checks"} {
				finding(t, pool, check, admin.SeverityOK, "")
			}
			harness.WantEqual(t, "oldest wait", try(admin.Stats(ctx, pool)).must(t).Queues[0].OldestWait, 0)

			ids["due"] = enqueue(t, pool, kind, 0)
			q := try(admin.Stats(ctx, pool)).must(t).Queues[0]
			harness.WantEqual(t, "due, scheduled, retrying, waiting", fmt.Sprint(q.Due, q.Scheduled, q.Retrying, q.Waiting), "1 3 2 3")
			for status, id := range ids {
				before := job(t, pool, id)
				harness.WantEqual(t, "status", before.Status, status)
				harness.Must(t, admin.RunNow(ctx, pool, id, ""))
				after := job(t, pool, id)
				harness.WantEqual(t, status+" after RunNow", fmt.Sprint(after.Status, after.Attempt, after.RunAt.Equal(before.RunAt)),
					fmt.Sprint("due", before.Attempt, status == "due"))
			}
		})
	}
}

func TestAnEstimateFindsSleepersBehindManyScheduledJobs(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `INSERT INTO fencepost.jobs (kind, run_at, fencing_token, suspended_token)
		SELECT 'task', now() + i * interval '1 hour', 1, CASE WHEN i > 10000 THEN 1 END FROM generate_series(1, 12000) i`)
	q := try(admin.Stats(t.Context(), pool)).must(t).Queues[0]
	// The table is small enough for the sample to be all of it.
	harness.WantEqual(t, "due, scheduled, waiting", fmt.Sprint(q.Due, q.Scheduled, q.Waiting), "0 ~10000 ~2000")
}

func TestWorkflowActionsRefuseBadInput(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	wantRefusal(t, admin.RunNow(ctx, pool, enqueueDead(t, pool), ""), admin.ErrWrongState, "only a queued job")
	wantRefusal(t, admin.RunNow(ctx, pool, 99, ""), admin.ErrNotFound, "no job 99")
	wantRefusal(t, try(admin.ListChildren(ctx, pool, 99, admin.ChildFilter{}, admin.Paging{})).err, admin.ErrNotFound, "no job 99")
	wantRefusal(t, try(admin.ListChildren(ctx, pool, 1, admin.ChildFilter{State: "queued"}, admin.Paging{})).err, admin.ErrInvalid, "unfinished")
	for text, s := range map[string]admin.Signal{
		"signal name": {Topic: "t", Payload: []byte("1")}, "topic": {Name: "n", Payload: []byte("1")},
		"needs null": {Name: "n", Topic: "t"}, "contents": {Name: "n", Topic: "t", Payload: []byte(`"\u0000"`)},
	} {
		wantRefusal(t, try(admin.SendSignal(ctx, pool, s, 0)).err, admin.ErrInvalid, text)
	}
	wantRefusal(t, try(admin.SendSignal(ctx, pool, paid, -1)).err, admin.ErrInvalid, "keep")
	tx := testdb.Begin(t, pool)
	try(admin.SendSignal(ctx, tx, paid, 0)).must(t)
	harness.Must(t, tx.Rollback(ctx))
	testdb.Want(t, pool, "0", `SELECT count(*)::text FROM fencepost.signals`)
}

// fillChildren gives a waiting job a group of n children, of which the first half have ended, and a small one after it.
func fillChildren(t *testing.T, pool *pgxpool.Pool, n int) (parent int64) {
	parent = enqueue(t, pool, task, 0, worker.Delay(time.Hour))
	testdb.Exec(t, pool, `ALTER TABLE fencepost.children SET (autovacuum_enabled = false);
		UPDATE fencepost.jobs SET in_workflow = true, fencing_token = 1, suspended_token = 1`)
	testdb.Exec(t, pool, `INSERT INTO fencepost.waits (job_id, key, type, open_token) VALUES ($1, 'big', 'children', 1), ($1, 'small', 'children', NULL)`, parent)
	try(pool.Exec(t.Context(), `INSERT INTO fencepost.children (parent_id, child_id, key, detached, state)
		SELECT $1, 10 + i, CASE WHEN i > $2 THEN 'small' ELSE 'big' END, false, CASE WHEN i = $2 / 2 THEN 'dead' WHEN i < $2 / 2 THEN 'completed' END
		FROM generate_series(1, $2::integer + 3) i`, parent, n)).must(t)
	return parent
}

func TestPagingSeesEachChildOnceWhileChildrenEnd(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	parent := fillChildren(t, pool, 1000)
	want, paging := int64(11), admin.Paging{Limit: 125}
	for more := true; more; more = paging.Cursor != "" {
		page := try(admin.ListChildren(t.Context(), pool, parent, admin.ChildFilter{}, paging)).must(t)
		for _, c := range page.Items {
			if c.JobID != want {
				t.Fatalf("child %d came in place of %d", c.JobID, want)
			}
			want++
		}
		paging.Cursor = page.Next
		testdb.Exec(t, pool, `UPDATE fencepost.children SET state = 'completed' WHERE child_id % 7 = $1`, want%7)
	}
	harness.WantEqual(t, "children seen", want-11, 1003)
}

func TestAParentOf100000ChildrenTakesBoundedWork(t *testing.T) {
	t.Parallel()
	pool, ctx := testdb.New(t), t.Context()
	parent := fillChildren(t, pool, 100_000)
	bounded := func(name string, most int64, read func(admin.DB)) {
		const work = `SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class WHERE relnamespace = 'fencepost'::regnamespace`
		tx := testdb.Begin(t, pool)
		defer tx.Rollback(ctx)
		before := testdb.Value[int64](t, tx, work)
		read(tx)
		if rows := testdb.Value[int64](t, tx, work) - before; rows == 0 || rows > most {
			t.Errorf("%s read %d rows; want 1 to %d", name, rows, most)
		}
	}
	for _, statistics := range []string{"SELECT", "ANALYZE fencepost.children"} {
		testdb.Exec(t, pool, statistics)
		bounded("the job", 21_000, func(db admin.DB) {
			harness.WantEqual(t, "waits", waitsOf(job(t, db, parent).Waits),
				"big open children: 5000+ unfinished, 5000+ completed; small not_awaited children: 3 unfinished")
		})
		bounded("the list of jobs", 21_000, func(db admin.DB) { try(admin.ListJobs(ctx, db, admin.JobFilter{}, admin.Paging{})).must(t) })
		for f, want := range map[admin.ChildFilter]int{{}: 50, {State: "unfinished"}: 50, {State: "dead"}: 0, {Group: "small"}: 3, {Group: "none"}: 0} {
			bounded(fmt.Sprint("children ", f), 11_000, func(db admin.DB) {
				harness.WantEqual(t, fmt.Sprint(f), len(try(admin.ListChildren(ctx, db, parent, f, admin.Paging{})).must(t).Items), want)
			})
		}
	}
	var dead []admin.Child
	for paging, more := (admin.Paging{}), true; more; more = paging.Cursor != "" {
		page := try(admin.ListChildren(ctx, pool, parent, admin.ChildFilter{State: " Dead"}, paging)).must(t)
		dead, paging.Cursor = append(dead, page.Items...), page.Next
	}
	if len(dead) != 1 || dead[0].JobID != 50_010 {
		t.Errorf("the dead children are %+v", dead)
	}
}

func TestDoctorNamesOverdueJobChecks(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	ended, parked := enqueueDead(t, pool), enqueueDead(t, pool)
	testdb.Exec(t, pool, `INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, idempotency_key, parked_jobs)
		VALUES ($1, 1, 1, 'invoice:1', 'charge', 'external', 'unknown', 'k', ARRAY[$1::bigint])`, parked)
	// At this level, the commit leaves the checks to a worker.
	testdb.Exec(t, pool, `BEGIN ISOLATION LEVEL REPEATABLE READ; INSERT INTO fencepost.job_checks (job_id) SELECT id FROM fencepost.jobs; COMMIT`)
	finding(t, pool, "job_checks", admin.SeverityOK, "")
	testdb.Exec(t, pool, `UPDATE fencepost.job_checks SET due_at = now() - interval '1 hour'`)
	finding(t, pool, "job_checks", admin.SeverityWarning, fmt.Sprintf("job %d has had a row due in fencepost.job_checks for 1h", ended))
	if f, found := find(t, pool, "job_checks", admin.SeverityWarning, fmt.Sprintf("job %d ", parked)); found {
		t.Errorf("a parked job was reported: %+v", f)
	}
	start(t, pool, worker.Config{}, task, harness.Succeed[int64])
	testdb.Await(t, pool, `SELECT NOT EXISTS (SELECT FROM fencepost.job_checks WHERE job_id = $1)`, ended)
	finding(t, pool, "job_checks", admin.SeverityOK, "")
}

// documentedRole connects as a new role that has what the manual grants to the roles of these names.
func documentedRole(t *testing.T, owner *pgxpool.Pool, documented string) (*pgxpool.Pool, string) {
	page := try(os.ReadFile("../docs/deployment.md")).must(t)
	role, password := "workflow_"+strings.ToLower(rand.Text()), rand.Text()
	testdb.Exec(t, owner, "CREATE ROLE "+role+" LOGIN PASSWORD '"+password+"'")
	t.Cleanup(func() { testdb.Exec(t, owner, "DROP OWNED BY "+role+"; DROP ROLE "+role) })
	for _, grant := range regexp.MustCompile(`(?m)^(GRANT .* TO )`+documented+`;`).FindAllSubmatch(page, -1) {
		testdb.Exec(t, owner, string(grant[1])+role)
	}
	return testdb.Connect(t, testdb.URLOf(owner), func(cfg *pgxpool.Config) { cfg.ConnConfig.User, cfg.ConnConfig.Password = role, password }), role
}

func TestWorkflowsWithOnlyTheDocumentedGrants(t *testing.T) {
	t.Parallel()
	for _, ending := range []string{"completed", "undone"} {
		t.Run(ending, func(t *testing.T) {
			t.Parallel()
			owner := testdb.New(t)
			app, _ := documentedRole(t, owner, "app_worker")
			finding(t, app, "grants", admin.SeverityOK, "")
			w := sample.RunWorkflow(t, app, worker.Config{})
			if ending == "undone" {
				harness.Must(t, admin.Cancel(t.Context(), app, w.Order, ""))
				testdb.Eventually(t, "the undo", func() bool { return job(t, app, w.Order).Undos[0].State == admin.StateCompleted })
				return
			}
			sender, _ := documentedRole(t, owner, "app_sender")
			sent := try(workflow.Signal[int]{Name: "paid"}.Send(t.Context(), sender, sample.Topic, 900)).must(t)
			harness.WantEqual(t, "sent", sent, workflow.Sent{})
			finishOrder(t, app, w)
			reader, _ := documentedRole(t, owner, "app_reader")
			harness.WantEqual(t, "result", try(worker.Await[int](t.Context(), reader, w.Order)).must(t), 900)
			harness.WantEqual(t, "progress", try(worker.GetProgress(t.Context(), reader, w.Order)).must(t).Done, 2)
		})
	}
}

func TestDoctorNamesMissingGrantsOnWorkflowTables(t *testing.T) {
	t.Parallel()
	const tables = "fencepost.children, fencepost.follow_ups, fencepost.job_checks, fencepost.signals, fencepost.subscriptions, fencepost.undos, fencepost.waits"
	owner := testdb.New(t)
	app, role := documentedRole(t, owner, "app_worker")
	testdb.Exec(t, owner, "REVOKE ALL ON "+tables+" FROM "+role)
	finding(t, owner, "grants", admin.SeverityWarning, tables)
	remedy := finding(t, app, "grants", admin.SeverityError, tables).Remedy
	testdb.Exec(t, owner, strings.TrimPrefix(remedy, "If workers run as this role: "))
	finding(t, app, "grants", admin.SeverityOK, "")
}
