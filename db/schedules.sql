-- name: SchedulesToDeclare :many
-- Of a worker's schedules, those that it should write: the live worker that
-- started last has the say. A changed spec takes its first tick after "since".
SELECT mine.name::text AS name,
    greatest(s.last_at, least(statement_timestamp(), s.next_at - interval '1 microsecond'))::timestamptz AS since
FROM unnest(sqlc.arg(names)::text[]) AS mine (name)
LEFT JOIN fencepost.schedules s ON s.name = mine.name
WHERE (s.name IS NOT NULL OR sqlc.arg(starting)::boolean) AND NOT EXISTS (
    SELECT FROM fencepost.workers declarer, fencepost.workers me
    WHERE declarer.id = s.declared_by AND me.id = sqlc.arg(worker_id)::text
        AND declarer.expires_at > statement_timestamp() AND declarer.started_at >= me.started_at);

-- name: DeclareSchedule :exec
-- Only a worker that is starting adds a row, so that a removal holds. The lock
-- keeps a removal from slipping in between the check and the insert.
INSERT INTO fencepost.schedules AS s (name, declared_by, spec, zone, catch_up, next_at,
    kind, queue, priority, max_attempts, limit_key, args, metadata, unique_key, unique_by, tags)
SELECT sqlc.arg(name)::text, sqlc.arg(worker_id)::text, sqlc.arg(spec)::text, sqlc.arg(zone)::text,
    sqlc.arg(catch_up)::integer, sqlc.arg(next_at)::timestamptz,
    sqlc.arg(kind)::text, sqlc.arg(queue)::text, sqlc.arg(priority)::integer, sqlc.arg(max_attempts)::integer,
    sqlc.narg(limit_key)::text, sqlc.arg(args)::text::jsonb, nullif(sqlc.arg(metadata)::text, 'null')::jsonb,
    nullif(sqlc.arg(unique_key)::text, ''), sqlc.arg(worker_id)::text, string_to_array(nullif(sqlc.arg(tags)::text, ''), chr(10))
WHERE sqlc.arg(starting)::boolean
    OR EXISTS (SELECT FROM fencepost.schedules stored WHERE stored.name = sqlc.arg(name)::text FOR UPDATE SKIP LOCKED)
ON CONFLICT (name) DO UPDATE
SET next_at = CASE WHEN (s.spec, s.zone) = (excluded.spec, excluded.zone) THEN s.next_at ELSE excluded.next_at END,
    updated_at = CASE
        WHEN (s.spec, s.zone, s.catch_up, s.kind, s.queue, s.priority, s.max_attempts, s.limit_key, s.args, s.metadata, s.unique_key, s.tags)
            IS DISTINCT FROM (excluded.spec, excluded.zone, excluded.catch_up, excluded.kind, excluded.queue,
                excluded.priority, excluded.max_attempts, excluded.limit_key, excluded.args, excluded.metadata, excluded.unique_key, excluded.tags)
        THEN excluded.updated_at ELSE s.updated_at END,
    declared_by = excluded.declared_by, spec = excluded.spec, zone = excluded.zone, catch_up = excluded.catch_up,
    kind = excluded.kind, queue = excluded.queue, priority = excluded.priority, max_attempts = excluded.max_attempts,
    limit_key = excluded.limit_key, args = excluded.args, metadata = excluded.metadata,
    unique_key = excluded.unique_key, unique_by = excluded.unique_by, tags = excluded.tags;

-- name: NextSchedules :many
-- The schedules that come first, due or not, with the database's time.
SELECT s.name, s.spec, s.zone, s.catch_up, s.next_at, statement_timestamp()::timestamptz AS now
FROM fencepost.schedules s WHERE s.name <> ALL (sqlc.arg(skipped)::text[]) AND s.paused_at IS NULL
ORDER BY s.next_at LIMIT sqlc.arg(batch)::integer;

-- name: ScheduleSpecs :many
SELECT s.name, s.spec, s.zone FROM fencepost.schedules s ORDER BY s.name;

-- name: FireSchedule :one
-- Inserts the ticks' jobs and moves the schedule on, if it is still as it was
-- read. Of the workers that try, one finds it so.
WITH held AS MATERIALIZED (
    -- A changed spec may have been stored just after the old one fired this tick.
    SELECT s.name, ARRAY(SELECT due.tick FROM unnest(sqlc.arg(ticks)::timestamptz[]) AS due (tick)
        WHERE s.last_at IS NULL OR due.tick > s.last_at) AS ticks
    FROM fencepost.schedules s
    WHERE s.name = sqlc.arg(name)::text AND s.next_at = sqlc.arg(next_at)::timestamptz
        AND s.spec = sqlc.arg(spec)::text AND s.zone = sqlc.arg(zone)::text
    FOR UPDATE SKIP LOCKED
), inserted AS MATERIALIZED (
    SELECT held.ticks, fencepost.put_ticks(held.name, held.ticks) AS latest FROM held
), moved AS (
    UPDATE fencepost.schedules m
    SET next_at = sqlc.arg(following)::timestamptz, last_at = greatest(m.last_at, (SELECT inserted.latest FROM inserted)),
        last_job_id = coalesce((SELECT currval('fencepost.jobs_id_seq') FROM inserted WHERE inserted.latest IS NOT NULL), m.last_job_id)
    WHERE m.name = (SELECT held.name FROM held)
)
SELECT EXISTS (SELECT FROM held) AS fired,
    EXISTS (SELECT FROM inserted WHERE cardinality(inserted.ticks) > 0 AND inserted.latest IS NULL) AS duplicate;

-- name: RunScheduleOnStart :exec
-- Workers that start within a minute of the first share its job. It leaves
-- last_at alone, so that missed ticks are still made up for.
WITH held AS MATERIALIZED (
    SELECT s.name FROM fencepost.schedules s
    WHERE s.name = sqlc.arg(name)::text AND s.paused_at IS NULL AND (s.started_at > statement_timestamp() - interval '1 minute') IS NOT TRUE
    FOR UPDATE
), inserted AS MATERIALIZED (
    SELECT fencepost.put_ticks(held.name, ARRAY[statement_timestamp()]) AS latest FROM held
)
UPDATE fencepost.schedules m SET started_at = statement_timestamp(),
    last_job_id = coalesce((SELECT currval('fencepost.jobs_id_seq') FROM inserted WHERE inserted.latest IS NOT NULL), m.last_job_id)
WHERE m.name = (SELECT held.name FROM held);
