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
    kind, queue, priority, max_attempts, limit_key, args, metadata)
SELECT sqlc.arg(name)::text, sqlc.arg(worker_id)::text, sqlc.arg(spec)::text, sqlc.arg(zone)::text,
    sqlc.arg(catch_up)::integer, sqlc.arg(next_at)::timestamptz,
    sqlc.arg(kind)::text, sqlc.arg(queue)::text, sqlc.arg(priority)::integer, sqlc.arg(max_attempts)::integer,
    sqlc.narg(limit_key)::text, sqlc.arg(args)::text::jsonb, nullif(sqlc.arg(metadata)::text, 'null')::jsonb
WHERE sqlc.arg(starting)::boolean
    OR EXISTS (SELECT FROM fencepost.schedules stored WHERE stored.name = sqlc.arg(name)::text FOR UPDATE SKIP LOCKED)
ON CONFLICT (name) DO UPDATE
SET next_at = CASE WHEN (s.spec, s.zone) = (excluded.spec, excluded.zone) THEN s.next_at ELSE excluded.next_at END,
    updated_at = CASE
        WHEN (s.spec, s.zone, s.catch_up, s.kind, s.queue, s.priority, s.max_attempts, s.limit_key, s.args, s.metadata)
            IS DISTINCT FROM (excluded.spec, excluded.zone, excluded.catch_up, excluded.kind, excluded.queue,
                excluded.priority, excluded.max_attempts, excluded.limit_key, excluded.args, excluded.metadata)
        THEN excluded.updated_at ELSE s.updated_at END,
    declared_by = excluded.declared_by, spec = excluded.spec, zone = excluded.zone, catch_up = excluded.catch_up,
    kind = excluded.kind, queue = excluded.queue, priority = excluded.priority, max_attempts = excluded.max_attempts,
    limit_key = excluded.limit_key, args = excluded.args, metadata = excluded.metadata;

-- name: NextSchedules :many
-- The schedules that come first, due or not, with the database's time.
SELECT s.name, s.spec, s.zone, s.catch_up, s.next_at, statement_timestamp()::timestamptz AS now
FROM fencepost.schedules s WHERE s.name <> ALL (sqlc.arg(skipped)::text[])
ORDER BY s.next_at LIMIT sqlc.arg(batch)::integer;

-- name: FireSchedule :one
-- Inserts the ticks' jobs and moves the schedule on, if it is still as it was
-- read. Of the workers that try, one finds it so.
WITH held AS MATERIALIZED (
    SELECT s.name, s.last_at, s.kind, s.queue, s.priority, s.max_attempts, s.limit_key, s.args, s.metadata
    FROM fencepost.schedules s
    WHERE s.name = sqlc.arg(name)::text AND s.next_at = sqlc.arg(next_at)::timestamptz
        AND s.spec = sqlc.arg(spec)::text AND s.zone = sqlc.arg(zone)::text
    FOR UPDATE SKIP LOCKED
), inserted AS (
    INSERT INTO fencepost.jobs (kind, queue, priority, max_attempts, limit_key, args, metadata, tick_at)
    SELECT held.kind, held.queue, held.priority, held.max_attempts, held.limit_key, held.args, held.metadata, due.tick
    FROM held, unnest(sqlc.arg(ticks)::timestamptz[]) AS due (tick)
    -- A changed spec may have been stored just after the old one fired this tick.
    WHERE held.last_at IS NULL OR due.tick > held.last_at
    ORDER BY due.tick
    RETURNING jobs.tick_at
), turn AS (
    INSERT INTO fencepost.turns (kind, key)
    SELECT held.kind, held.limit_key FROM held WHERE held.limit_key IS NOT NULL AND EXISTS (SELECT FROM inserted)
), moved AS (
    UPDATE fencepost.schedules m
    SET next_at = sqlc.arg(following)::timestamptz, last_at = greatest(m.last_at, (SELECT max(inserted.tick_at) FROM inserted))
    WHERE m.name = (SELECT held.name FROM held)
)
SELECT EXISTS (SELECT FROM held) AS fired;
