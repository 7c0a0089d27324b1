-- The application's queries pass times as microseconds or text and return one row,
-- so that they work through any database/sql driver and in every pgx query mode.

-- name: FindRuntimeSchedule :one
-- A new, changed or resumed schedule takes its first tick after since_us. If there is no such schedule, the spec is empty.
SELECT coalesce(s.spec, '')::text AS spec, coalesce(s.zone, '')::text AS zone,
    (extract(epoch FROM greatest(s.last_at, least(statement_timestamp(), s.next_at - interval '1 microsecond'))) * 1000000)::bigint AS since_us
FROM (SELECT 1) one LEFT JOIN fencepost.runtime_schedules s ON s.name = sqlc.arg(name)::text;

-- name: SetRuntimeSchedule :one
INSERT INTO fencepost.runtime_schedules AS s (name, spec, zone, catch_up, next_at,
    kind, queue, priority, max_attempts, limit_key, unique_key, args, metadata, tags)
VALUES (sqlc.arg(name)::text, sqlc.arg(spec)::text, sqlc.arg(zone)::text, sqlc.arg(catch_up)::integer, sqlc.arg(next_at)::text::timestamptz,
    sqlc.arg(kind)::text, sqlc.arg(queue)::text, sqlc.arg(priority)::integer, sqlc.arg(max_attempts)::integer,
    sqlc.narg(limit_key)::text, nullif(sqlc.arg(unique_key)::text, ''), sqlc.arg(args)::text::jsonb, nullif(sqlc.arg(metadata)::text, 'null')::jsonb,
    string_to_array(nullif(sqlc.arg(tags)::text, ''), chr(10)))
ON CONFLICT (name) DO UPDATE
SET next_at = CASE WHEN s.paused_at IS NOT NULL OR (s.spec, s.zone) = (excluded.spec, excluded.zone) THEN s.next_at ELSE excluded.next_at END,
    updated_at = excluded.updated_at, spec = excluded.spec, zone = excluded.zone, catch_up = excluded.catch_up,
    kind = excluded.kind, queue = excluded.queue, priority = excluded.priority, max_attempts = excluded.max_attempts,
    limit_key = excluded.limit_key, unique_key = excluded.unique_key, args = excluded.args, metadata = excluded.metadata, tags = excluded.tags
RETURNING true AS stored;

-- name: PauseRuntimeSchedule :one
WITH paused AS (
    UPDATE fencepost.runtime_schedules s SET next_at = NULL, paused_at = coalesce(s.paused_at, statement_timestamp())
    WHERE s.name = sqlc.arg(name)::text RETURNING s.name
)
SELECT EXISTS (SELECT FROM paused) AS found;

-- name: ResumeRuntimeSchedule :one
-- It finds nothing if the spec is no longer the one that next_at was computed from.
WITH resumed AS (
    UPDATE fencepost.runtime_schedules s SET next_at = coalesce(s.next_at, sqlc.arg(next_at)::text::timestamptz), paused_at = NULL
    WHERE s.name = sqlc.arg(name)::text AND s.spec = sqlc.arg(spec)::text AND s.zone = sqlc.arg(zone)::text RETURNING s.name
)
SELECT EXISTS (SELECT FROM resumed) AS found;

-- name: RemoveRuntimeSchedule :one
WITH removed AS (DELETE FROM fencepost.runtime_schedules s WHERE s.name = sqlc.arg(name)::text RETURNING s.name)
SELECT EXISTS (SELECT FROM removed) AS found;

-- name: DueRuntimeSchedules :many
-- Those past the cursor that were due at "until", or are due now if that is null.
SELECT s.name, s.spec, s.zone, s.catch_up, s.next_at::timestamptz AS next_at, statement_timestamp()::timestamptz AS now,
    (pg_column_size(s.args) + coalesce(pg_column_size(s.metadata), 0))::integer AS bytes
FROM fencepost.runtime_schedules s
WHERE (s.next_at, s.name) > (sqlc.arg(after_at)::timestamptz, sqlc.arg(after_name)::text)
    AND s.next_at <= coalesce(sqlc.narg(until)::timestamptz, statement_timestamp())
ORDER BY s.next_at, s.name LIMIT sqlc.arg(batch)::integer;

-- name: FireRuntimeSchedules :many
-- FireSchedule for many. The plan maps each name to what was read of it, its ticks and the following tick.
WITH plan AS MATERIALIZED (
    SELECT sqlc.arg(plan)::text::jsonb AS by_name
), held AS MATERIALIZED (
    -- A changed spec may have been stored just after the old one fired this tick.
    SELECT s.name, (SELECT jsonb_agg(due.tick) FROM jsonb_array_elements_text(p.value -> 'ticks') AS due (tick)
        WHERE s.last_at IS NULL OR due.tick::timestamptz > s.last_at) AS ticks
    FROM plan, jsonb_each(plan.by_name) AS p (key, value), LATERAL (
        SELECT o.name, o.last_at FROM fencepost.runtime_schedules o
        WHERE o.name = p.key AND o.next_at = (p.value ->> 'next_at')::timestamptz
            AND o.spec = p.value ->> 'spec' AND o.zone = p.value ->> 'zone'
        FOR UPDATE SKIP LOCKED) s
), made AS MATERIALIZED (
    SELECT due.ticks, fencepost.put_runtime_ticks(due.ticks) AS jobs
    FROM (SELECT jsonb_object_agg(held.name, held.ticks) AS ticks FROM held WHERE held.ticks IS NOT NULL) due
)
UPDATE fencepost.runtime_schedules m
SET next_at = (SELECT (plan.by_name -> m.name ->> 'following')::timestamptz FROM plan),
    last_at = coalesce((SELECT (made.ticks -> m.name ->> -1)::timestamptz FROM made WHERE made.jobs -> m.name IS NOT NULL), m.last_at),
    last_job_id = coalesce((SELECT (made.jobs -> m.name)::bigint FROM made), m.last_job_id)
WHERE m.name = ANY (ARRAY(SELECT held.name FROM held))
RETURNING m.name, (SELECT made.ticks -> m.name IS NOT NULL AND made.jobs -> m.name IS NULL FROM made)::boolean AS duplicate;
