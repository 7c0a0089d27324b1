package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fencepost-go/fencepost/admin"
	"github.com/fencepost-go/fencepost/internal/testkit/harness"
	"github.com/fencepost-go/fencepost/internal/testkit/testdb"
	"github.com/fencepost-go/fencepost/worker"
)

// all follows a list's cursors to its end, and returns the items' names, sorted.
func all[T any](t *testing.T, limit int, list func(admin.Paging) (admin.Page[T], error), name func(T) string) string {
	t.Helper()
	var names []string
	for paging := (admin.Paging{Limit: limit}); ; {
		page := try(list(paging)).must(t)
		harness.WantEqual(t, "the page is too long", len(page.Items) > limit, false)
		for _, item := range page.Items {
			names = append(names, name(item))
		}
		if paging.Cursor = page.Next; page.Next == "" {
			slices.Sort(names)
			return strings.Join(names, " ")
		}
	}
}

// storeRandomJobs stores seeded random jobs with many ties in every sort key.
func storeRandomJobs(t *testing.T, pool *pgxpool.Pool) {
	testdb.Exec(t, pool, `SELECT setseed(0.25);
		INSERT INTO fencepost.jobs (kind, queue, state, priority, limit_key, run_at, finished_at, lease_token, lease_owner, lease_expires_at)
		SELECT 'k' || floor(random() * 3), 'q' || floor(random() * random() * 3), state, floor(random() * 3) - 1,
			CASE WHEN random() < 0.3 THEN repeat('x', floor(random() * 3)::int) END, now() + (floor(random() * 4) - 1.5) * interval '1 hour',
			CASE WHEN state NOT IN ('queued', 'running') THEN now() - floor(random() * 3) * interval '1 hour' END,
			CASE state WHEN 'running' THEN 1 END, CASE state WHEN 'running' THEN 'w' END, CASE state WHEN 'running' THEN now() END
		FROM (SELECT (ARRAY['running', 'completed', 'dead', 'cancelled', 'queued'])[least(5, 1 + floor(random() * 10))] AS state
			FROM generate_series(1, 3500)) s`)
}

func TestPagingYieldsEveryMatchingJobOnce(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	storeRandomJobs(t, pool)
	for _, state := range []string{"", "queued", "running", "dead"} {
		for _, kind := range []string{"", "k1", "k9"} {
			for _, queue := range []string{"", "q1", "q2"} {
				f := admin.JobFilter{State: state, Kind: kind, Queue: queue}
				const where = ` FROM fencepost.jobs WHERE $1 IN ('', state) AND $2 IN ('', kind) AND $3 IN ('', queue)`
				want := testdb.Value[string](t, pool, `SELECT coalesce(string_agg(id::text, ' ' ORDER BY id::text COLLATE "C"), '')`+where, state, kind, queue)
				count := len(strings.Fields(want))
				listed := all(t, count/5+1, func(p admin.Paging) (admin.Page[admin.Job], error) { return admin.ListJobs(t.Context(), pool, f, p) },
					func(j admin.Job) string { return fmt.Sprint(j.ID) })
				harness.WantEqual(t, fmt.Sprint(f), listed, want)
				if state != "" {
					all := try(admin.SelectJobs(t.Context(), pool, f, 0)).must(t)
					harness.WantEqual(t, fmt.Sprint(f), all.Count, int64(count))
					first, more, err := admin.SelectFirstJobs(t.Context(), pool, f)
					harness.Must(t, err)
					first.AsOf = all.AsOf
					harness.WantEqual(t, "the first jobs", fmt.Sprint(first, more), fmt.Sprint(all, false))
				}
			}
		}
	}
}

func TestStatsAreExactBelowTheBudget(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	storeRandomJobs(t, pool)
	queues := try(admin.Stats(t.Context(), pool)).must(t).Queues
	harness.WantEqual(t, "queues", len(queues), 3)
	for _, q := range queues {
		harness.WantEqual(t, q.Name, fmt.Sprint(q.Due, q.Scheduled, q.Running, q.Dead), testdb.Value[string](t, pool, `SELECT concat_ws(' ',
			count(*) FILTER (WHERE state = 'queued' AND run_at <= now()), count(*) FILTER (WHERE state = 'queued' AND run_at > now()),
			count(*) FILTER (WHERE state = 'running'), count(*) FILTER (WHERE state = 'dead')) FROM fencepost.jobs WHERE queue = $1`, q.Name))
		harness.WantEqual(t, "oldest wait", q.OldestWait.Truncate(10*time.Minute), 90*time.Minute)
	}
}

func TestRareFilterGivesACursorToGoOn(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	rare := worker.Kind[string]{Name: "rare"}
	id := try(rare.Enqueue(t.Context(), pool, strings.Repeat("x", 1<<19), worker.Metadata(map[string]string{"a": "b"}))).must(t).ID
	testdb.Exec(t, pool, `INSERT INTO fencepost.jobs (kind) SELECT 'task' FROM generate_series(1, 10100)`)
	f := admin.JobFilter{Kind: "rare"}
	first := try(admin.ListJobs(t.Context(), pool, f, admin.Paging{})).must(t)
	harness.WantEqual(t, "first page", strings.HasPrefix(string(try(json.Marshal(first)).must(t)), `{"items":[],"next":"`), true)
	second := try(admin.ListJobs(t.Context(), pool, f, admin.Paging{Cursor: first.Next})).must(t)
	j := second.Items[0]
	harness.WantEqual(t, "second page", fmt.Sprint(j.ID, len(j.Args), j.Metadata, second.Next), fmt.Sprint(id, " 0 map[a:b]"))
	harness.WantEqual(t, "whole args", len(job(t, pool, id).Args), 1<<19+2)
}

func TestPagingYieldsEveryMatchingEffectOnce(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	testdb.Exec(t, pool, `INSERT INTO fencepost.side_effects (job_id, fencing_token, attempt, scope, key, method, state, idempotency_key, result)
		SELECT i % 3 + 1, 1, 1, (ARRAY['a%', 'a_', 'ab', 'é'])[i % 4 + 1] || i / 12, 'k' || i % 12, 'external',
			(ARRAY['done', 'unknown', 'calling', 'not_applied', 'done'])[i % 5 + 1], 'fp-' || i, '1' FROM generate_series(1, 1500) i`)
	for _, f := range []admin.EffectFilter{
		{}, {ScopePrefix: "a%"}, {ScopePrefix: "é1", Key: "k3"}, {Key: "k1"}, {JobID: 2}, {JobID: 2, State: "done", ScopePrefix: "a_"},
		{State: "calling"}, {State: "unknown", ScopePrefix: "ab"}, {State: "not_applied"},
	} {
		want := testdb.Value[string](t, pool, `SELECT string_agg(scope || key, ' ' ORDER BY scope || key) FROM fencepost.side_effects
			WHERE starts_with(scope, $1) AND $2 IN ('', key) AND $3::bigint IN (0, job_id) AND $4 IN ('', state)`, f.ScopePrefix, f.Key, f.JobID, f.State)
		listed := all(t, len(strings.Fields(want))/3+1, func(p admin.Paging) (admin.Page[admin.Effect], error) {
			return admin.ListEffects(t.Context(), pool, f, p)
		},
			func(e admin.Effect) string { return e.Scope + e.Key })
		harness.WantEqual(t, fmt.Sprint(f), listed, want)
	}
}

func TestUnservedKindsAreVisible(t *testing.T) {
	t.Parallel()
	e := harness.New(t)
	enqueue(t, e.DB, worker.Kind[int64]{Name: "new"}, 0)
	enqueue(t, e.DB, worker.Kind[int64]{Name: "new-limited", Limits: worker.Limits[int64]{Concurrency: 1}}, 0)
	enqueue(t, e.DB, worker.Kind[int64]{Name: "new-later"}, 0, worker.Delay(time.Hour))
	enqueue(t, e.DB, task, 0, worker.InQueue("mail"))
	busy := enqueue(t, e.DB, task, 0)
	enqueue(t, e.DB, task, 0)
	start(t, e.DB, worker.Config{Concurrency: 1, Queues: []string{"default"}, Lease: time.Hour}, task, func(ctx context.Context, _ worker.Job[int64]) error {
		<-ctx.Done()
		return ctx.Err()
	})
	e.AwaitState(busy, admin.StateRunning)
	unserved := func() (names string) {
		for _, u := range try(admin.Stats(t.Context(), e.DB)).must(t).Unserved {
			names += fmt.Sprintf("%s/%s:%s ", u.Kind, u.Queue, u.Due)
		}
		return names
	}
	harness.WantEqual(t, "unserved", unserved(), "new/default:1 new-limited/default:1 task/mail:1 ")
	finding(t, e.DB, "unserved", admin.SeverityError, `kind "new" in queue "default"`)
	harness.WantEqual(t, "the live worker", try(admin.Stats(t.Context(), e.DB)).must(t).Workers[0].ID, job(t, e.DB, busy).Attempts[0].Owner)

	testdb.Eventually(t, "a silent worker to serve nothing", func() bool {
		e.Exec(`UPDATE fencepost.workers SET expires_at = now()`)
		return strings.Contains(unserved(), "task/default:1")
	})
}

func TestActivityCountsEndedAttempts(t *testing.T) {
	t.Parallel()
	pool := testdb.New(t)
	enqueue(t, pool, task, 0)
	enqueue(t, pool, task, 0, worker.InQueue("mail"))
	enqueue(t, pool, task, 1, worker.MaxAttempts(1))
	drain(t, pool, task, func(_ context.Context, j worker.Job[int64]) error { return []error{nil, errors.New("no")}[j.Args] })
	testdb.Exec(t, pool, `INSERT INTO fencepost.activity VALUES (now() - interval '2 hours', 'mail', 5, 0)`)
	for span, want := range map[time.Duration]string{time.Hour: "map[default:[1 1] mail:[1 0]]", 3 * time.Hour: "map[default:[1 1] mail:[6 0]]"} {
		sums := map[string][2]int64{}
		for queue, minutes := range try(admin.Activity(t.Context(), pool, span)).must(t) {
			for _, m := range minutes {
				sums[queue] = [2]int64{sums[queue][0] + m.Completed, sums[queue][1] + m.Failed}
			}
		}
		harness.WantEqual(t, "completed and failed", fmt.Sprint(sums), want)
	}
}

func TestEveryQueryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			pool, ctx := testdb.New(t, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode }), t.Context()
			id := enqueue(t, pool, task, 0, worker.Unique("a"))
			call := park(t, pool)
			try(admin.ResolveByIdempotencyKey(ctx, pool, call.IdempotencyKey, happened(`"\u0000"`))).must(t)
			harness.WantEqual(t, "queued", len(try(admin.ListJobs(ctx, pool, admin.JobFilter{State: "queued"}, admin.Paging{})).must(t).Items), 1)
			selected := try(admin.SelectJobs(ctx, pool, admin.JobFilter{State: "queued"}, 0)).must(t)
			harness.WantEqual(t, "cancelled", try(admin.CancelJobs(ctx, pool, selected, "")).must(t).Changed, 1)
			harness.WantEqual(t, "listed", len(try(admin.ListJobs(ctx, pool, admin.JobFilter{State: "cancelled"}, admin.Paging{})).must(t).Items), 1)
			harness.WantEqual(t, "result", string(job(t, pool, id).Effects[0].Result), `"\u0000"`)
			harness.Must(t, admin.Pause(ctx, pool, "default", time.Time{}))
			finding(t, pool, "unserved", admin.SeverityOK, "")
		})
	}
}
