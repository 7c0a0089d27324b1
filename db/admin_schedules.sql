-- name: AdminWalkDeclared :many
SELECT s.name FROM fencepost.schedules s
WHERE s.name > sqlc.arg(after)::text AND strpos(lower(s.name COLLATE "default"), lower(sqlc.arg(search)::text)) > 0
ORDER BY s.name LIMIT sqlc.arg(most)::integer;

-- name: AdminWalkRuntime :many
-- The names that match, and the one at which the budget ran out.
SELECT seen.name::text AS name, seen.matches::boolean AS matches, (seen.place = sqlc.arg(budget)::integer)::boolean AS spent FROM (
    SELECT s.name, strpos(lower(s.name COLLATE "default"), lower(sqlc.arg(search)::text)) > 0 AS matches,
        row_number() OVER (ORDER BY s.name ROWS UNBOUNDED PRECEDING) AS place
    FROM fencepost.runtime_schedules s WHERE s.name > sqlc.arg(after)::text ORDER BY s.name LIMIT sqlc.arg(budget)::integer
) seen
WHERE seen.matches OR seen.place = sqlc.arg(budget)::integer ORDER BY seen.name LIMIT sqlc.arg(most)::integer;

-- name: AdminWalkOverdue :many
(SELECT s.name::text AS name, false AS runtime FROM fencepost.schedules s
WHERE s.next_at < statement_timestamp() - sqlc.arg(overdue_us)::bigint * interval '1 microsecond' ORDER BY s.next_at LIMIT sqlc.arg(most)::integer)
UNION ALL
(SELECT r.name::text AS name, true AS runtime FROM fencepost.runtime_schedules r
WHERE r.next_at < statement_timestamp() - sqlc.arg(overdue_us)::bigint * interval '1 microsecond' ORDER BY r.next_at, r.name LIMIT sqlc.arg(most)::integer);

-- name: AdminSchedules :many
-- The named schedules of each table, or all the declared ones, with their last jobs. Times that are missing are the epoch.
SELECT s.runtime::boolean AS runtime, s.name::text AS name, s.spec::text AS spec, s.zone::text AS zone, s.catch_up::integer AS catch_up,
    s.kind::text AS kind, s.queue::text AS queue, s.updated_at::timestamptz AS updated_at,
    CASE WHEN sqlc.arg(whole)::boolean OR pg_column_size(s.args) <= 2000 THEN s.args::text ELSE '' END::text AS args,
    CASE WHEN s.paused_at IS NULL THEN s.next_at ELSE 'epoch' END::timestamptz AS next_at, coalesce(s.last_at, 'epoch')::timestamptz AS last_at,
    coalesce(s.paused_at, 'epoch')::timestamptz AS paused_at, coalesce(s.ran_at, 'epoch')::timestamptz AS ran_at,
    coalesce((SELECT j.id FROM fencepost.jobs j WHERE j.id = s.last_job_id AND (j.tick_at < s.last_at) IS NOT TRUE), 0)::bigint AS last_job_id,
    statement_timestamp()::timestamptz AS now
FROM (
    SELECT false AS runtime, d.name, d.spec, d.zone, d.catch_up, d.kind, d.queue, d.updated_at, d.args, d.next_at, d.last_at, d.paused_at, d.ran_at, d.last_job_id
    FROM fencepost.schedules d WHERE sqlc.arg(all_declared)::boolean OR d.name = ANY (sqlc.arg(declared)::text[])
    UNION ALL
    SELECT true, r.name, r.spec, r.zone, r.catch_up, r.kind, r.queue, r.updated_at, r.args, r.next_at, r.last_at, r.paused_at, r.ran_at, r.last_job_id
    FROM fencepost.runtime_schedules r WHERE r.name = ANY (sqlc.arg(runtime)::text[])
) s ORDER BY s.runtime, s.name;

-- name: AdminLockSchedule :exec
SELECT (SELECT 1 FROM fencepost.schedules d WHERE d.name = sqlc.arg(name)::text AND sqlc.arg(declared)::boolean FOR UPDATE) AS declared,
    (SELECT 1 FROM fencepost.runtime_schedules r WHERE r.name = sqlc.arg(name)::text AND sqlc.arg(runtime)::boolean FOR UPDATE) AS runtime;

-- name: AdminPauseDeclared :exec
-- The trigger keep_paused moves next_at out of reach.
UPDATE fencepost.schedules s SET paused_at = statement_timestamp() WHERE s.name = sqlc.arg(name)::text;

-- name: AdminResumeDeclared :exec
UPDATE fencepost.schedules s SET paused_at = NULL, next_at = sqlc.arg(next_at)::timestamptz WHERE s.name = sqlc.arg(name)::text;

-- name: AdminRunDeclared :one
-- It returns no row if the unique key is held. It leaves last_at alone, so that missed ticks are still made up for.
WITH made AS MATERIALIZED (
    SELECT fencepost.put_ticks(sqlc.arg(name)::text, ARRAY[statement_timestamp()]) AS latest
)
UPDATE fencepost.schedules s SET ran_at = made.latest, last_job_id = currval('fencepost.jobs_id_seq')
FROM made WHERE s.name = sqlc.arg(name)::text AND made.latest IS NOT NULL
RETURNING s.last_job_id::bigint AS job_id;

-- name: AdminRunRuntime :one
-- AdminRunDeclared for a run-time schedule.
WITH made AS MATERIALIZED (
    SELECT (fencepost.put_runtime_ticks(jsonb_build_object(sqlc.arg(name)::text, ARRAY[statement_timestamp()])) -> sqlc.arg(name)::text)::bigint AS id
)
UPDATE fencepost.runtime_schedules s SET ran_at = statement_timestamp(), last_job_id = made.id
FROM made WHERE s.name = sqlc.arg(name)::text AND made.id IS NOT NULL
RETURNING s.last_job_id::bigint AS job_id;
