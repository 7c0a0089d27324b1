-- No index serves a search or a grouping, since it would slow every enqueue. Each query reads
-- a bounded stretch. A pattern only rules out text, and package admin decides what matches.
-- Of encrypted JSON they return only the prefix.

-- name: AdminJobFacts :many
-- What a filter on status, error or text needs of each job.
SELECT j.id, j.kind, j.state, j.attempt, j.created_at, j.tags, coalesce(j.unique_key, '')::text AS unique_key,
    CASE WHEN j.state <> 'queued' THEN j.state WHEN j.run_at <= statement_timestamp() THEN 'due'
        WHEN j.suspended_token = j.fencing_token THEN 'waiting' WHEN j.attempt > 0 THEN 'retrying' ELSE 'scheduled' END::text AS status,
    (pg_column_size(j.args) > sqlc.arg(largest)::integer)::boolean AS too_large,
    CASE WHEN sqlc.arg(pattern)::text = '' OR pg_column_size(j.args) > sqlc.arg(largest)::integer THEN ''
        WHEN j.args ->> 0 = '$encrypted' THEN '["$encrypted",' WHEN j.args::text ~* sqlc.arg(pattern)::text THEN j.args::text ELSE '' END::text AS args,
    coalesce(CASE WHEN sqlc.arg(with_error)::boolean THEN jsonb_path_query_array(j.history,
        '$[*] ? (exists(@.owner) && @.event != "resolved" && @.event != "cancelled_by_operator").message') ->> -1 END, '')::text AS last_error
FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);

-- name: AdminSearchNamedScopes :many
-- The three searches of the ledger return the same columns. This one goes from the newest row.
SELECT e.scope, e.key, e.job_id, e.created_at, coalesce(pg_column_size(e.result) > sqlc.arg(largest)::integer, false)::boolean AS too_large,
    CASE WHEN pg_column_size(e.result) > sqlc.arg(largest)::integer THEN ''
        WHEN starts_with(e.result::text, '["$encrypted",') THEN '["$encrypted",' WHEN e.result::text ~* sqlc.arg(pattern)::text THEN e.result::text ELSE '' END::text AS result
FROM fencepost.side_effects e
WHERE NOT starts_with(e.scope, 'fencepost.job:') AND e.created_at <= sqlc.arg(at)::timestamptz
    AND (e.created_at, e.scope, e.key) < (sqlc.arg(at)::timestamptz, sqlc.arg(scope)::text, sqlc.arg(key)::text)
ORDER BY e.created_at DESC, e.scope DESC, e.key DESC LIMIT sqlc.arg(most)::integer;

-- name: AdminSearchJobScopes :many
-- From the newest job. The rows with named scopes come along, and the caller passes over them.
SELECT e.scope, e.key, e.job_id, e.created_at, coalesce(pg_column_size(e.result) > sqlc.arg(largest)::integer, false)::boolean AS too_large,
    CASE WHEN pg_column_size(e.result) > sqlc.arg(largest)::integer THEN ''
        WHEN starts_with(e.result::text, '["$encrypted",') THEN '["$encrypted",' WHEN e.result::text ~* sqlc.arg(pattern)::text THEN e.result::text ELSE '' END::text AS result
FROM fencepost.side_effects e
WHERE e.job_id > 0 AND e.job_id <= sqlc.arg(job_id)::bigint
    AND (e.job_id, e.scope, e.key) < (sqlc.arg(job_id)::bigint, sqlc.arg(scope)::text, sqlc.arg(key)::text)
ORDER BY e.job_id DESC, e.scope DESC, e.key DESC LIMIT sqlc.arg(most)::integer;

-- name: AdminSearchScopeRange :many
SELECT e.scope, e.key, e.job_id, e.created_at, coalesce(pg_column_size(e.result) > sqlc.arg(largest)::integer, false)::boolean AS too_large,
    CASE WHEN pg_column_size(e.result) > sqlc.arg(largest)::integer THEN ''
        WHEN starts_with(e.result::text, '["$encrypted",') THEN '["$encrypted",' WHEN e.result::text ~* sqlc.arg(pattern)::text THEN e.result::text ELSE '' END::text AS result
FROM fencepost.side_effects e
WHERE (e.scope, e.key) > (sqlc.arg(scope)::text, sqlc.arg(key)::text) AND e.scope < sqlc.arg(before)::text
ORDER BY e.scope, e.key LIMIT sqlc.arg(most)::integer;

-- name: AdminFindUniqueKey :many
-- The jobs of declared kinds that hold one of these unique keys.
SELECT twin.id FROM (SELECT k.name FROM fencepost.kinds k ORDER BY k.name LIMIT sqlc.arg(most_kinds)::integer) kinds, LATERAL (
    SELECT j.id FROM fencepost.jobs j
    WHERE j.kind = kinds.name AND j.unique_key = ANY (sqlc.arg(keys)::text[]) AND CASE j.state
        WHEN 'completed' THEN j.unique_for IS NOT NULL
        ELSE j.finished_at IS NULL AND (j.debounced IS NULL OR j.fencing_token = 0) END
    LIMIT 10
) twin;

-- name: AdminWalkFailing :many
-- The jobs that may have failed, with a row for each stretch that was read. In each lane of jobs_queued
-- it reads outwards from now, which is where a job is between attempts however long the backlog.
WITH RECURSIVE lanes (kind, queue, priority, place) AS (
    SELECT ''::text COLLATE "C", ''::text COLLATE "C", 0, 0
    UNION ALL
    SELECT head.kind, head.queue, head.priority, lanes.place + 1 FROM lanes, LATERAL (
        (SELECT j.kind::text AS kind, j.queue::text AS queue, j.priority::integer AS priority FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = lanes.kind AND j.queue = lanes.queue AND j.priority < lanes.priority
        ORDER BY j.priority DESC LIMIT 1)
        UNION ALL
        (SELECT j.kind::text, j.queue::text, j.priority::integer FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND (j.kind, j.queue) >= (lanes.kind, lanes.queue || chr(1))
        ORDER BY j.kind, j.queue, j.priority DESC LIMIT 1)
        LIMIT 1
    ) head WHERE lanes.place < sqlc.arg(most_lanes)::integer
), share AS (
    SELECT greatest(1, sqlc.arg(budget)::integer / greatest(1, max(lanes.place))) AS most FROM lanes
)
SELECT c.seen::bigint AS seen, (c.seen >= share.most OR l.place = sqlc.arg(most_lanes)::integer)::boolean AS capped, c.ids::bigint[] AS ids
FROM lanes l, share, LATERAL (
    SELECT count(*) AS seen, array_agg(later.id) FILTER (WHERE later.attempt > 0) AS ids FROM (SELECT j.id, j.attempt FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = l.kind AND j.queue = l.queue AND j.priority = l.priority
            AND j.run_at > statement_timestamp() ORDER BY j.run_at LIMIT share.most) later
    UNION ALL
    SELECT count(*), array_agg(due.id) FILTER (WHERE due.attempt > 0) FROM (SELECT j.id, j.attempt FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = l.kind AND j.queue = l.queue AND j.priority = l.priority
            AND j.run_at <= statement_timestamp() ORDER BY j.run_at DESC LIMIT share.most) due
) c WHERE l.place > 0
UNION ALL
SELECT count(*), count(*) >= sqlc.arg(budget)::integer, array_agg(limited.id) FILTER (WHERE limited.attempt > 0 AND limited.state = 'queued') FROM (
    SELECT j.id, j.attempt, j.state FROM fencepost.jobs j WHERE j.limit_key IS NOT NULL AND j.fencing_token > 0 AND j.state IN ('queued', 'dead')
    ORDER BY j.kind, j.limit_key, (j.state = 'dead'), j.id LIMIT sqlc.arg(budget)::integer) limited
UNION ALL
SELECT count(*), count(*) >= sqlc.arg(budget)::integer, array_agg(running.id) FILTER (WHERE running.attempt > 1) FROM (
    SELECT j.id, j.attempt FROM fencepost.jobs j WHERE j.state = 'running' ORDER BY j.kind, j.limit_key LIMIT sqlc.arg(budget)::integer) running
UNION ALL
SELECT count(*), count(*) >= sqlc.arg(budget)::integer, array_agg(dead.id) FROM (
    SELECT j.id FROM fencepost.jobs j WHERE j.state = 'dead' AND j.finished_at IS NOT NULL
    ORDER BY j.finished_at DESC LIMIT sqlc.arg(budget)::integer) dead;
