-- As workers of the first release send it. Never edit it.
INSERT INTO fencepost.schedules AS s (name, declared_by, spec, zone, catch_up, next_at,
    kind, queue, priority, max_attempts, limit_key, args, metadata)
SELECT $1::text, $2::text, $3::text, $4::text,
    $5::integer, $6::timestamptz,
    $7::text, $8::text, $9::integer, $10::integer,
    $11::text, $12::text::jsonb, nullif($13::text, 'null')::jsonb
WHERE $14::boolean
    OR EXISTS (SELECT FROM fencepost.schedules stored WHERE stored.name = $1::text FOR UPDATE SKIP LOCKED)
ON CONFLICT (name) DO UPDATE
SET next_at = CASE WHEN (s.spec, s.zone) = (excluded.spec, excluded.zone) THEN s.next_at ELSE excluded.next_at END,
    updated_at = CASE
        WHEN (s.spec, s.zone, s.catch_up, s.kind, s.queue, s.priority, s.max_attempts, s.limit_key, s.args, s.metadata)
            IS DISTINCT FROM (excluded.spec, excluded.zone, excluded.catch_up, excluded.kind, excluded.queue,
                excluded.priority, excluded.max_attempts, excluded.limit_key, excluded.args, excluded.metadata)
        THEN excluded.updated_at ELSE s.updated_at END,
    declared_by = excluded.declared_by, spec = excluded.spec, zone = excluded.zone, catch_up = excluded.catch_up,
    kind = excluded.kind, queue = excluded.queue, priority = excluded.priority, max_attempts = excluded.max_attempts,
    limit_key = excluded.limit_key, args = excluded.args, metadata = excluded.metadata
