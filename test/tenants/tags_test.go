package tenants_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/ledger"
	"github.com/fencepost-go/fencepost/retry"
	"github.com/fencepost-go/fencepost/worker"
	"github.com/fencepost-go/fencepost/workflow"
)

func TestEveryWayToEnqueueStoresTags(t *testing.T) {
	e := newEnv(t)
	const odd = `a,"b" {c}\ é NULL`
	e.wantTags(e.Enqueue(), "")
	e.wantTags(e.Enqueue(worker.Tag(bob, ada), worker.Tag(ada, odd)), odd+" "+ada+" "+bob)
	for _, unique := range []worker.Option{nil, worker.Unique("k")} {
		jobs, err := e.Kind.EnqueueEach(t.Context(), e.DB, []worker.Item[int]{{Options: []worker.Option{worker.Tag(odd), unique}}, {}})
		harness.Must(t, err)
		e.wantTags(jobs[0].ID, odd)
		e.wantTags(jobs[1].ID, "")
	}
	sql := func(args string) int64 { return testdb.Value[int64](t, e.DB, `SELECT fencepost.enqueue(`+args+`)`) }
	e.wantTags(sql(`'task', tags => ARRAY['b', 'a', 'b']`), "a b")
	e.wantTags(sql(`'task', tags => '{}'`), "")
	e.wantTags(sql(`'task', '{}', NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, false, NULL`), "")
}

func TestBadTagsAreRefused(t *testing.T) {
	e := newEnv(t)
	many := strings.Split("a b c d e f g h i j k l m n o p q", " ")
	for want, tags := range map[string][]string{
		"1 to 128 bytes": {""}, "control characters": {"a\nb"}, "surrounding spaces": {" a"},
		"must be 1 to 128": {strings.Repeat("x", 129)}, "the limit is 16": many,
	} {
		_, err := e.Kind.Enqueue(t.Context(), e.DB, 0, worker.Tag(tags...))
		harness.WantError(t, err, want)
		_, err = workflow.Signal[int]{Name: "s"}.Send(t.Context(), e.DB, "t", 0, workflow.Tag(tags...))
		harness.WantError(t, err, want)
		for _, call := range []string{`enqueue('task'`, `send_signal('s', 't'`} {
			_, err = e.DB.Exec(t.Context(), `SELECT fencepost.`+call+`, tags => $1)`, tags)
			harness.WantError(t, err, want)
		}
	}
	_, err := e.DB.Exec(t.Context(), `SELECT fencepost.enqueue('task', tags => ARRAY['a', NULL])`)
	harness.WantError(t, err, "tag NULL")
	e.Want("0", `SELECT count(*) FROM fencepost.jobs`)
}

// Tags go with the args: the job has those of the last enqueue whose args it took and that had any.
func TestTagsGoWithTheArgsOfATwin(t *testing.T) {
	e := newEnv(t)
	random := rand.New(rand.NewPCG(1, 2))
	want := map[string]string{}
	for range 120 {
		key, debounce := strconv.Itoa(random.IntN(12)), random.IntN(2) == 0
		tags := [][]string{nil, {ada}, {bob}, {ada, bob}}[random.IntN(4)]
		if _, twin := want[key]; !twin || debounce && tags != nil {
			want[key] = strings.Join(tags, " ")
		}
		switch {
		case random.IntN(2) == 0:
			e.wantTags(testdb.Value[int64](t, e.DB, `SELECT fencepost.enqueue('task', unique_key => $1, debounce => $2, tags => $3)`, key, debounce, tags), want[key])
		case debounce:
			e.wantTags(e.Enqueue(worker.Debounce(key), worker.Tag(tags...)), want[key])
		default:
			e.wantTags(e.Enqueue(worker.Unique(key), worker.Tag(tags...)), want[key])
		}
	}
	started := e.Enqueue(worker.Unique("started"), worker.Tag(ada))
	e.LeaseToDeadWorker(started, time.Hour)
	e.wantTags(e.Enqueue(worker.Debounce("started"), worker.Tag(bob)), ada)
}

func TestChildrenUndosAndFollowUpsInheritTags(t *testing.T) {
	e := newEnv(t)
	child, undo, after := worker.Kind[int]{Name: "child"}, worker.Kind[int]{Name: "undo"}, worker.Kind[int]{Name: "after"}
	e.Kind.FollowUp = &after
	e.Enqueue(worker.Tag(ada))
	e.Drain(worker.Config{}, func(ctx context.Context, job harness.Job) error {
		_, err := workflow.Spawn(ctx, "g", child, []int{1}, worker.Tag("seen:"+job.Tags[0]))
		return retry.Permanent(errors.Join(err, workflow.Undo(ctx, "u", undo, 1), errors.New("boom")))
	})
	e.Want("after child task undo", `SELECT string_agg(kind, ' ' ORDER BY kind) FROM fencepost.jobs j JOIN fencepost.job_tags t ON t.job_id = j.id AND t.tag = $1`, ada)
	e.wantTags(2, ada+" seen:"+ada)
}

func TestScheduledJobsHaveTheSchedulesTags(t *testing.T) {
	e := newEnv(t)
	w := e.Worker(e.Pool(), worker.Config{}, harness.Succeed)
	worker.Schedule(w, e.Kind, worker.Recurring{Spec: "@yearly", RunOnStart: true}, 7, worker.Tag(ada))
	harness.Drain(t, w)
	e.wantTags(1, ada)

	// As a worker of the first release fires it.
	e.Exec(`WITH inserted AS (
		INSERT INTO fencepost.jobs (kind, queue, priority, max_attempts, limit_key, args, metadata, tick_at)
		SELECT kind, queue, priority, max_attempts, limit_key, args, metadata, next_at FROM fencepost.schedules RETURNING tick_at
	), moved AS (UPDATE fencepost.schedules SET last_at = (SELECT max(tick_at) FROM inserted)) SELECT`)
	e.wantTags(2, ada)
}

func TestATagsJobsAreReachedThroughAnIndex(t *testing.T) {
	e := newEnv(t)
	ctx := t.Context()
	e.EnqueueMany(10, worker.Tag(ada))
	e.EnqueueMany(20_000, worker.Tag(bob))
	e.EnqueueMany(20_000)
	e.Exec(`INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, result, tags)
		SELECT 0, 0, 0, 's', i, 'once', 'done', '1', CASE WHEN i % 2 = 0 THEN ARRAY[$1] END FROM generate_series(1, 40000) i`, bob)

	// A scan of either table would read 40,000 rows, and an index of every job 20,000 or more.
	within := func(name string, most int64, do func(admin.DB)) {
		const work = `SELECT ARRAY[sum(pg_stat_get_xact_blocks_fetched(oid)), sum(pg_stat_get_xact_tuples_returned(oid))]::bigint[]
			FROM pg_class WHERE relnamespace = 'fencepost'::regnamespace`
		tx := e.Begin()
		defer tx.Rollback(ctx)
		before := testdb.Value[[]int64](t, tx, work)
		do(tx)
		after := testdb.Value[[]int64](t, tx, work)
		if buffers, rows := after[0]-before[0], after[1]-before[1]; buffers == 0 || max(buffers, rows) > most {
			t.Errorf("%s read %d buffers and %d rows; want 1 to %d of each", name, buffers, rows, most)
		}
	}
	bulk := func(db admin.DB, state string, act func(context.Context, admin.DB, admin.Selection, string) (admin.BulkResult, error)) {
		selection, err := admin.SelectJobs(ctx, db, admin.JobFilter{State: state, Tag: ada}, 0)
		harness.Must(t, err)
		done, err := act(ctx, db, selection, "")
		harness.Must(t, err)
		harness.WantEqual(t, "changed", done.Changed, 10)
	}
	list := func(db admin.DB, f admin.JobFilter, p admin.Paging) admin.Page[admin.Job] {
		page, err := admin.ListJobs(ctx, db, f, p)
		harness.Must(t, err)
		return page
	}
	for _, statistics := range []string{"SELECT", "ANALYZE fencepost.jobs, fencepost.job_tags, fencepost.side_effects"} {
		e.Exec(statistics)
		within("a list", 250, func(db admin.DB) {
			f := admin.JobFilter{Tag: " " + ada, State: "queued"}
			first := list(db, f, admin.Paging{Limit: 6})
			rest := list(db, f, admin.Paging{Cursor: first.Next})
			harness.WantEqual(t, "pages", fmt.Sprint(first.Items[0].ID, first.Items[0].Tags, rest.Items[0].ID, len(rest.Items), rest.Next == ""), "10 ["+ada+"] 4 4 true")
		})
		within("a page of a large tag", 1500, func(db admin.DB) {
			harness.WantEqual(t, "jobs", len(list(db, admin.JobFilter{Tag: bob}, admin.Paging{}).Items), 50)
		})
		within("cancel and retry", 1000, func(db admin.DB) {
			bulk(db, "queued", admin.CancelJobs)
			bulk(db, "cancelled", admin.RetryJobs)
		})
		within("an erasure", 1200, func(db admin.DB) {
			done, err := admin.Erase(ctx, db, ada)
			harness.Must(t, err)
			harness.WantEqual(t, "erased", done.Jobs, 10)
		})
	}
	harness.WantEqual(t, "of another kind", len(list(e.DB, admin.JobFilter{Tag: ada, Kind: "other"}, admin.Paging{}).Items), 0)
}

func TestUntaggedJobsNeverRunTheTagTriggers(t *testing.T) {
	e := newEnv(t)
	for _, name := range []string{"index_tags", "hand_down_tags", "refuse_erased", "keep_writer_tags", "tag_ticks"} {
		e.Exec(`CREATE OR REPLACE FUNCTION fencepost.` + name + `() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'it ran'; END $$`)
	}
	id := e.Enqueue(worker.Unique("k"))
	e.Exec(`SELECT fencepost.enqueue('task', '1')`)
	e.Drain(worker.Config{}, harness.Charge)
	e.WantJob(id, "completed attempt=1 token=1")
	e.prune(id)
	_, err := e.Kind.Enqueue(t.Context(), e.DB, 0, worker.Tag(ada))
	harness.WantError(t, err, "it ran")
}

func TestTheTagsOfOneWithAddUpAndReplaceAnEarlierOnes(t *testing.T) {
	e := newEnv(t)
	both := e.outside(ledger.Tag(ada), ledger.Tag(bob))
	for scope, ctx := range map[string]context.Context{"a": both, "b": ledger.With(both, e.DB), "c": ledger.With(both, e.DB, ledger.Tag(bob))} {
		_, err := e.charge(ctx, scope, "paid", nil)
		harness.Must(t, err)
	}
	e.Want("2 2 1", `SELECT string_agg(cardinality(tags)::text, ' ' ORDER BY scope) FROM fencepost.side_effects`)
}
