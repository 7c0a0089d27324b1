-- name: Heartbeat :exec
-- Also adds the attempts that ended since the last one to the activity chart.
-- Only workers of the first release use pool_id.
WITH counted AS (
    INSERT INTO fencepost.activity AS a (minute, queue, completed, failed)
    SELECT date_trunc('minute', statement_timestamp()), unnest(sqlc.arg(active_queues)::text[]),
        unnest(sqlc.arg(completed)::bigint[]), unnest(sqlc.arg(failed)::bigint[])
    ON CONFLICT (minute, queue) DO UPDATE
    SET completed = a.completed + excluded.completed, failed = a.failed + excluded.failed
)
INSERT INTO fencepost.workers (id, expires_at, host, pid, pool_id, kinds, queues, concurrency, running, stuck, namespace, retention_ns)
VALUES (sqlc.arg(id)::text, statement_timestamp() + sqlc.arg(ttl_us)::bigint * interval '1 microsecond',
    sqlc.arg(host)::text, sqlc.arg(pid)::integer, '', sqlc.arg(kinds)::text[], sqlc.arg(queues)::text[],
    sqlc.arg(concurrency)::integer, sqlc.arg(running)::integer, sqlc.arg(stuck)::integer,
    sqlc.arg(namespace)::text, sqlc.arg(retention_ns)::bigint[])
ON CONFLICT (id) DO UPDATE
SET seen_at = excluded.seen_at, expires_at = excluded.expires_at, running = excluded.running, stuck = excluded.stuck;

-- name: Leave :exec
DELETE FROM fencepost.workers w WHERE w.id = sqlc.arg(id)::text;

-- name: DeclareKinds :exec
-- The live worker that started last has the say. Kinds come sorted by name, so
-- that workers lock them in one order.
INSERT INTO fencepost.kinds AS k (name, declared_by, queue, max_attempts, limited, keyed, concurrency, key_concurrency,
    ordered, skip_dead, rate_bucket, rate_step, rate_burst, key_rate_bucket, key_rate_step, key_rate_burst)
SELECT d.name, sqlc.arg(worker_id)::text, d.queue, d.max_attempts, d.limited, d.keyed, d.concurrency, d.key_concurrency,
    d.ordered, d.skip_dead, d.rate_bucket, d.rate_step, d.rate_burst, d.key_rate_bucket, d.key_rate_step, d.key_rate_burst
FROM jsonb_populate_recordset(NULL::fencepost.kinds, sqlc.arg(kinds)::text::jsonb) AS d
WHERE NOT EXISTS (
    SELECT FROM fencepost.kinds stored
    JOIN fencepost.workers declarer ON declarer.id = stored.declared_by
    JOIN fencepost.workers me ON me.id = sqlc.arg(worker_id)::text
    WHERE stored.name = d.name AND declarer.expires_at > statement_timestamp() AND declarer.started_at >= me.started_at)
ON CONFLICT (name) DO UPDATE
SET declared_by = excluded.declared_by, queue = excluded.queue, max_attempts = excluded.max_attempts,
    limited = excluded.limited, keyed = excluded.keyed,
    concurrency = excluded.concurrency, key_concurrency = excluded.key_concurrency,
    ordered = excluded.ordered, skip_dead = excluded.skip_dead,
    rate_bucket = excluded.rate_bucket, rate_step = excluded.rate_step, rate_burst = excluded.rate_burst,
    key_rate_bucket = excluded.key_rate_bucket, key_rate_step = excluded.key_rate_step, key_rate_burst = excluded.key_rate_burst;
