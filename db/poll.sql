-- name: ScanHeads :many
-- Finds, from the start of the index, the first job of every lane of these
-- kinds, and each kind's first turn, with the time from which it can be claimed.
-- One more row, with an empty kind, carries the database's time.
WITH RECURSIVE lanes (kind, queue, priority, run_at, id) AS (
    SELECT handled.kind COLLATE "C", ''::text COLLATE "C", -1001, NULL::timestamptz, 0::bigint
    FROM unnest(sqlc.arg(kinds)::text[]) AS handled (kind)
    UNION ALL
    SELECT lanes.kind, head.queue, head.priority, head.run_at, head.id FROM lanes, LATERAL (
        (SELECT j.queue::text AS queue, j.priority::integer AS priority, j.run_at::timestamptz AS run_at, j.id FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = lanes.kind AND j.queue = lanes.queue AND j.priority < lanes.priority
        ORDER BY j.priority DESC, j.run_at, j.id LIMIT 1)
        UNION ALL
        (SELECT j.queue::text, j.priority::integer, j.run_at::timestamptz, j.id FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = lanes.kind AND j.queue > lanes.queue
        ORDER BY j.queue, j.priority DESC, j.run_at, j.id LIMIT 1)
        LIMIT 1
    ) head
), heads AS (
    SELECT false AS turn, l.kind, l.queue, l.priority, l.run_at, l.id, l.run_at AS ready_at
    FROM lanes l WHERE l.id <> 0
    UNION ALL
    SELECT true, k.name, k.queue, 0, t.due_at, t.id,
        CASE WHEN fencepost.concurrency_room(k.name, k.concurrency) <= 0 THEN 'infinity'
        ELSE greatest(t.due_at, fencepost.rate_opens_at(k.rate_bucket, '', k.rate_step, k.rate_burst)) END
    FROM fencepost.kinds k, LATERAL (
        SELECT u.id, u.due_at FROM fencepost.turns u WHERE u.kind = k.name ORDER BY u.due_at, u.id LIMIT 1
    ) t
    WHERE k.name = ANY (sqlc.arg(kinds)::text[])
    UNION ALL
    SELECT false, '', '', 0, statement_timestamp(), 0, statement_timestamp()
)
SELECT h.turn::boolean AS turn, h.kind::text AS kind, h.queue::text AS queue, h.priority::integer AS priority,
    h.run_at::timestamptz AS run_at, h.id::bigint AS id,
    least(statement_timestamp() + interval '24 hours',
        greatest(h.ready_at, (SELECT p.paused_until FROM fencepost.pauses p WHERE p.queue = h.queue)))::timestamptz AS ready_at,
    coalesce((SELECT k.limited FROM fencepost.kinds k WHERE k.name = h.kind), false)::boolean AS limited,
    coalesce((SELECT k.keyed FROM fencepost.kinds k WHERE k.name = h.kind), false)::boolean AS keyed,
    -- The lane's queue is paused, and is not its kind's.
    EXISTS (SELECT FROM fencepost.pauses p JOIN fencepost.kinds k ON k.name = h.kind AND k.queue <> p.queue
        WHERE p.queue = h.queue AND p.paused_until > statement_timestamp()) AS paused_apart,
    (h.turn AND (SELECT k.keyed AND fencepost.waits_for_keys(k) FROM fencepost.kinds k WHERE k.name = h.kind))::boolean AS waits_for_keys
FROM heads h;

-- name: Pending :one
-- Whether Drain has anything left to wait for: a job that runs, is due, waits
-- for a limit, has just been taken from a dead worker, or may be about to be woken.
WITH paused AS (
    SELECT p.queue FROM fencepost.pauses p WHERE p.paused_until > statement_timestamp()
), served AS (
    SELECT k.name, k.limited, k.ordered, k.skip_dead FROM fencepost.kinds k
    WHERE k.name = ANY (sqlc.arg(kinds)::text[]) AND k.queue NOT IN (SELECT paused.queue FROM paused)
        AND (cardinality(sqlc.arg(queues)::text[]) = 0 OR k.queue = ANY (sqlc.arg(queues)::text[]))
        -- An ordered kind waits for its jobs in other queues, and so for their pauses.
        AND NOT (k.ordered AND EXISTS (SELECT FROM paused JOIN fencepost.jobs o ON o.queue = paused.queue
            WHERE o.state = 'queued' AND o.limit_key IS NULL AND o.kind = k.name))
)
SELECT (EXISTS (
    SELECT FROM fencepost.job_checks c
    WHERE c.due_at <= statement_timestamp() + interval '1 second'
        AND (SELECT o.state FROM fencepost.jobs o WHERE o.id = c.job_id) <> 'running'
) OR EXISTS (
    SELECT FROM fencepost.jobs j
    WHERE j.state = 'running' AND j.kind = ANY (sqlc.arg(kinds)::text[])
        AND (cardinality(sqlc.arg(queues)::text[]) = 0 OR j.queue = ANY (sqlc.arg(queues)::text[]))
) OR EXISTS (
    SELECT FROM fencepost.jobs j
    WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = ANY (sqlc.arg(kinds)::text[])
        AND (cardinality(sqlc.arg(queues)::text[]) = 0 OR j.queue = ANY (sqlc.arg(queues)::text[])
            OR j.kind IN (SELECT served.name FROM served WHERE served.limited))
        AND j.queue NOT IN (SELECT paused.queue FROM paused)
        AND j.run_at <= statement_timestamp() + interval '5 seconds'
        AND (j.run_at <= statement_timestamp()
            OR j.history -> -1 @> jsonb_build_object('event', 'lease_expired', 'token', j.fencing_token))
) OR EXISTS (
    -- A turn alone proves nothing: behind a closed rate it outlives its key's last job.
    SELECT FROM served k JOIN fencepost.turns t ON t.kind = k.name
    WHERE (t.throttled OR t.due_at <= statement_timestamp() + interval '5 seconds') AND EXISTS (
        SELECT FROM (
            (SELECT o.state, o.run_at, o.history, o.fencing_token FROM fencepost.jobs o
            WHERE k.ordered AND o.kind = t.kind AND o.limit_key = t.key AND o.state IN ('queued', 'running', 'dead')
                AND NOT (k.skip_dead AND o.state = 'dead')
            ORDER BY o.fencing_token = 0, o.id LIMIT 1)
            UNION ALL
            SELECT u.state, u.run_at, u.history, u.fencing_token FROM fencepost.jobs u
            WHERE NOT k.ordered AND u.state = 'queued' AND u.kind = t.kind AND u.limit_key = t.key
        ) line
        WHERE line.state = 'queued' AND line.run_at <= statement_timestamp() + interval '5 seconds'
            AND (line.run_at <= statement_timestamp()
                OR line.history -> -1 @> jsonb_build_object('event', 'lease_expired', 'token', line.fencing_token))
        OFFSET 0)
))::boolean AS pending;
