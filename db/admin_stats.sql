-- Every count here stops at a budget. The AdminCount queries return the same
-- columns; capped says that there is more than was counted. They tell the classes
-- of queued jobs apart as AdminJobs does for a job's status.

-- name: AdminCountQueued :many
-- Steps from lane to lane of jobs_queued, and shares the budget among them.
WITH RECURSIVE lanes (kind, queue, priority, run_at, place) AS (
    SELECT ''::text COLLATE "C", ''::text COLLATE "C", 0, NULL::timestamptz, 0
    UNION ALL
    SELECT head.kind, head.queue, head.priority, head.run_at, lanes.place + 1 FROM lanes, LATERAL (
        (SELECT j.kind::text AS kind, j.queue::text AS queue, j.priority::integer AS priority, j.run_at::timestamptz AS run_at
        FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = lanes.kind AND j.queue = lanes.queue AND j.priority < lanes.priority
        ORDER BY j.priority DESC, j.run_at LIMIT 1)
        UNION ALL
        (SELECT j.kind::text, j.queue::text, j.priority::integer, j.run_at::timestamptz FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = lanes.kind AND j.queue > lanes.queue
        ORDER BY j.queue, j.priority DESC, j.run_at LIMIT 1)
        UNION ALL
        (SELECT j.kind::text, j.queue::text, j.priority::integer, j.run_at::timestamptz FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind > lanes.kind
        ORDER BY j.kind, j.queue, j.priority DESC, j.run_at LIMIT 1)
        LIMIT 1
    ) head WHERE lanes.place < sqlc.arg(most_lanes)::integer
), share AS (
    SELECT sqlc.arg(budget)::integer / greatest(1, max(lanes.place)) AS most FROM lanes
)
SELECT l.kind::text AS kind, l.queue::text AS queue, c.class::text AS class, c.jobs::bigint AS jobs,
    l.run_at::timestamptz AS oldest, (c.seen >= share.most)::boolean AS capped, l.place::integer AS place
FROM lanes l, share, LATERAL (
    SELECT 'due' AS class, count(*) AS jobs, count(*) AS seen FROM (SELECT FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = l.kind AND j.queue = l.queue AND j.priority = l.priority
            AND j.run_at <= statement_timestamp() ORDER BY j.run_at LIMIT share.most) due
    UNION ALL
    SELECT later.class, count(*), sum(count(*)) OVER () FROM (
        SELECT CASE WHEN j.suspended_token = j.fencing_token THEN 'waiting' WHEN j.attempt > 0 THEN 'retrying' ELSE 'scheduled' END AS class
        FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = l.kind AND j.queue = l.queue AND j.priority = l.priority
            AND j.run_at > statement_timestamp() ORDER BY j.run_at LIMIT share.most) later GROUP BY later.class
) c WHERE l.place > 0 AND c.jobs > 0;

-- name: AdminCountLimited :many
-- jobs_limited is ordered by key, so a kind's first jobs stand for its queue.
WITH RECURSIVE lanes (kind, place) AS (
    SELECT ''::text COLLATE "C", 0
    UNION ALL
    SELECT head.kind, lanes.place + 1 FROM lanes, LATERAL (
        SELECT j.kind::text AS kind FROM fencepost.jobs j WHERE j.state = 'queued' AND j.limit_key IS NOT NULL AND j.kind > lanes.kind
        ORDER BY j.kind, j.limit_key, j.priority DESC LIMIT 1
    ) head WHERE lanes.place < sqlc.arg(most_lanes)::integer
), share AS (
    SELECT sqlc.arg(budget)::integer / greatest(1, max(lanes.place)) AS most FROM lanes
)
SELECT l.kind::text AS kind, c.queue::text AS queue, c.class::text AS class, c.jobs::bigint AS jobs,
    c.oldest::timestamptz AS oldest, (c.seen >= share.most)::boolean AS capped, l.place::integer AS place
FROM lanes l, share, LATERAL (
    SELECT f.queue, f.class, count(*) AS jobs, min(f.run_at) AS oldest, sum(count(*)) OVER () AS seen FROM (
        SELECT j.queue, j.run_at, CASE WHEN j.run_at <= statement_timestamp() THEN 'due'
            WHEN j.suspended_token = j.fencing_token THEN 'waiting' WHEN j.attempt > 0 THEN 'retrying' ELSE 'scheduled' END AS class
        FROM fencepost.jobs j WHERE j.state = 'queued' AND j.limit_key IS NOT NULL AND j.kind = l.kind
        ORDER BY j.limit_key, j.priority DESC LIMIT share.most
    ) f GROUP BY f.queue, f.class
) c WHERE l.place > 0;

-- name: AdminCountRest :many
SELECT f.kind::text AS kind, f.queue::text AS queue, f.state::text AS class, count(*) AS jobs, min(f.run_at)::timestamptz AS oldest,
    (sum(count(*)) OVER (PARTITION BY f.state) >= sqlc.arg(budget)::integer)::boolean AS capped, 0::integer AS place
FROM (
    (SELECT j.kind, j.queue, j.state, j.run_at FROM fencepost.jobs j WHERE j.state = 'running'
    ORDER BY j.kind, j.limit_key LIMIT sqlc.arg(budget)::integer)
    UNION ALL
    (SELECT j.kind, j.queue, j.state, j.run_at FROM fencepost.jobs j WHERE j.state = 'dead' AND j.finished_at IS NOT NULL
    ORDER BY j.finished_at DESC LIMIT sqlc.arg(budget)::integer)
) f GROUP BY f.kind, f.queue, f.state;

-- name: AdminSamplePercent :one
SELECT least(100, 100.0 * sqlc.arg(pages)::integer * current_setting('block_size')::integer
    / greatest(1, pg_relation_size('fencepost.jobs')))::float8 AS percent;

-- name: AdminCountSample :many
-- Scales up a sample of the table's pages, which needs no ANALYZE. The seed is
-- fixed so that the figures hold still while the table does.
SELECT kind::text AS kind, queue::text AS queue,
    CASE WHEN state <> 'queued' THEN state WHEN run_at <= statement_timestamp() THEN 'due'
        WHEN suspended_token = fencing_token THEN 'waiting' WHEN attempt > 0 THEN 'retrying' ELSE 'scheduled' END::text AS class,
    (count(*) * 100 / sqlc.arg(percent)::float8)::bigint AS jobs, min(run_at)::timestamptz AS oldest, true AS capped, 0::integer AS place
FROM fencepost.jobs TABLESAMPLE SYSTEM (sqlc.arg(percent)::float8) REPEATABLE (1)
WHERE state IN ('queued', 'running', 'dead') GROUP BY 1, 2, 3;

-- name: AdminKnownQueues :many
SELECT q.queue::text AS queue, (p.queue IS NOT NULL)::boolean AS paused,
    coalesce(nullif(p.paused_until, 'infinity'), 'epoch')::timestamptz AS paused_until
FROM (
    SELECT k.queue FROM fencepost.kinds k
    UNION SELECT s.queue FROM fencepost.pauses s WHERE s.paused_until > statement_timestamp()
    UNION SELECT a.queue FROM fencepost.activity a WHERE a.minute > statement_timestamp() - interval '1 hour'
) q LEFT JOIN fencepost.pauses p ON p.queue = q.queue AND p.paused_until > statement_timestamp();
