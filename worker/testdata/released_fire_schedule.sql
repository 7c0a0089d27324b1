-- As workers of the first release send it. Never edit it.
WITH held AS MATERIALIZED (
    SELECT s.name, s.last_at, s.kind, s.queue, s.priority, s.max_attempts, s.limit_key, s.args, s.metadata
    FROM fencepost.schedules s
    WHERE s.name = $1::text AND s.next_at = $2::timestamptz
        AND s.spec = $3::text AND s.zone = $4::text
    FOR UPDATE SKIP LOCKED
), inserted AS (
    INSERT INTO fencepost.jobs (kind, queue, priority, max_attempts, limit_key, args, metadata, tick_at)
    SELECT held.kind, held.queue, held.priority, held.max_attempts, held.limit_key, held.args, held.metadata, due.tick
    FROM held, unnest($5::timestamptz[]) AS due (tick)
    -- A changed spec may have been stored just after the old one fired this tick.
    WHERE held.last_at IS NULL OR due.tick > held.last_at
    ORDER BY due.tick
    RETURNING jobs.tick_at
), turn AS (
    INSERT INTO fencepost.turns (kind, key)
    SELECT held.kind, held.limit_key FROM held WHERE held.limit_key IS NOT NULL AND EXISTS (SELECT FROM inserted)
), moved AS (
    UPDATE fencepost.schedules m
    SET next_at = $6::timestamptz, last_at = greatest(m.last_at, (SELECT max(inserted.tick_at) FROM inserted))
    WHERE m.name = (SELECT held.name FROM held)
)
SELECT EXISTS (SELECT FROM held) AS fired
