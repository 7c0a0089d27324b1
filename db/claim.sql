-- name: Claim :many
-- A lane is one priority of a kind in a queue, and a source is lanes of one queue,
-- to be read one after another. A lane is read from its cursor, which skips
-- dead index entries, and stops at the present, which skips jobs for later. The
-- gap above each lane catches a priority that is new. The scans are lazy: each
-- source locks at most its free slots.
--
-- Slots then go to the queue that holds the fewest (slots_held), and within a
-- queue by priority, run_at and id. Locked rows are updated by ctid, which saves
-- a second descent; one that changed since the snapshot is left for next time.
--
-- A claim ends with the job that brings its args to 8 MiB. Compressed args count as
-- a hundred times their stored size, since measuring them would mean reading them.
WITH candidates AS (
    SELECT due.version, due.priority, due.run_at, due.id AS place, source.free_slots, source.slots_held, false AS limited,
        least(2097152, pg_column_size(due.args) * CASE WHEN pg_column_compression(due.args) IS NULL THEN 1 ELSE 100::bigint END) AS bytes
    FROM (
        SELECT unnest(sqlc.arg(queues)::text[]) AS queue,
            unnest(sqlc.arg(free_slots)::integer[]) AS free_slots, unnest(sqlc.arg(slots_held)::float8[]) AS slots_held,
            unnest(sqlc.arg(first_lanes)::integer[]) AS first_lane, unnest(sqlc.arg(last_lanes)::integer[]) AS last_lane
    ) source, LATERAL (
        SELECT found.version, found.id, found.priority, found.run_at, found.args
        FROM generate_series(source.first_lane, source.last_lane) AS lane (n), LATERAL (
            SELECT gap.version, gap.id, gap.priority, gap.run_at, gap.args FROM (
                SELECT j.ctid::tid AS version, j.id, j.priority::integer AS priority, j.run_at::timestamptz AS run_at, j.args
                FROM fencepost.jobs j
                WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = (sqlc.arg(kinds)::text[])[lane.n] AND j.queue = source.queue
                    AND j.priority > (sqlc.arg(priorities)::integer[])[lane.n]
                    AND j.priority < (sqlc.arg(ceilings)::integer[])[lane.n]
                    AND j.run_at <= statement_timestamp()
                ORDER BY j.priority DESC, j.run_at, j.id FOR UPDATE SKIP LOCKED
            ) gap
            UNION ALL
            SELECT known.version, known.id, known.priority, known.run_at, known.args FROM (
                SELECT j.ctid::tid AS version, j.id, j.priority::integer AS priority, j.run_at::timestamptz AS run_at, j.args
                FROM fencepost.jobs j
                WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = (sqlc.arg(kinds)::text[])[lane.n] AND j.queue = source.queue
                    AND j.priority = (sqlc.arg(priorities)::integer[])[lane.n]
                    AND (j.run_at, j.id) > ((sqlc.arg(after_times)::timestamptz[])[lane.n], (sqlc.arg(after_ids)::bigint[])[lane.n])
                    AND j.run_at <= statement_timestamp()
                ORDER BY j.run_at, j.id FOR UPDATE SKIP LOCKED
            ) known
        ) found
        WHERE (sqlc.arg(kinds)::text[])[lane.n] <> ALL (ARRAY(SELECT k.name::text FROM fencepost.kinds k WHERE k.limited))
        LIMIT source.free_slots
    ) due
    WHERE source.queue <> ALL (ARRAY(SELECT p.queue::text FROM fencepost.pauses p WHERE p.paused_until > statement_timestamp()))
    UNION ALL
    SELECT stored.version, offered.priority, offered.run_at, offered.place,
        (sqlc.arg(limited_free_slots)::integer[])[offered.kind_index],
        (sqlc.arg(limited_slots_held)::float8[])[offered.kind_index], true,
        least(2097152, pg_column_size(stored.args) * CASE WHEN pg_column_compression(stored.args) IS NULL THEN 1 ELSE 100::bigint END)
    FROM fencepost.offer(sqlc.arg(limited_kinds)::text[], sqlc.arg(limited_free_slots)::integer[])
        AS offered (kind_index, id, priority, run_at, place),
        LATERAL (SELECT o.ctid::tid AS version, o.args FROM fencepost.jobs o WHERE o.id = offered.id LIMIT 1) stored
    WHERE cardinality(sqlc.arg(limited_kinds)::text[]) > 0
        -- The kind may have moved to a queue that this worker does not serve since it last looked.
        AND (SELECT cardinality(w.queues) = 0 OR (SELECT k.queue::text FROM fencepost.kinds k
                WHERE k.name = (sqlc.arg(limited_kinds)::text[])[offered.kind_index]) = ANY (w.queues)
            FROM fencepost.workers w WHERE w.id = sqlc.arg(owner)::text) IS NOT FALSE
), picked AS MATERIALIZED (
    SELECT ranked.version, ranked.priority, ranked.slots_held,
        sum(ranked.bytes) OVER (ORDER BY ranked.nth + ranked.slots_held ROWS UNBOUNDED PRECEDING) - ranked.bytes < 8388608 AS fits
    FROM (
        SELECT c.version, c.priority, c.free_slots, c.slots_held, c.bytes,
            row_number() OVER (PARTITION BY c.slots_held ORDER BY c.priority DESC, c.run_at, c.place ROWS UNBOUNDED PRECEDING) AS nth
        FROM candidates c
    ) ranked
    WHERE ranked.nth <= ranked.free_slots
    ORDER BY ranked.nth + ranked.slots_held LIMIT sqlc.arg(slots)::integer
)
UPDATE fencepost.jobs j
SET state = 'running', attempt = j.attempt + 1, fencing_token = j.fencing_token + 1,
    lease_token = sqlc.arg(lease_token)::bigint, lease_owner = sqlc.arg(owner)::text,
    lease_expires_at = statement_timestamp() + sqlc.arg(lease_us)::bigint * interval '1 microsecond',
    started_at = statement_timestamp()
WHERE j.ctid = ANY (ARRAY(SELECT picked.version FROM picked WHERE picked.fits))
    -- A key whose job lost to higher priorities goes to the back, or it would hide the
    -- keys behind it for as long as those last. This runs once, and is always true.
    AND (SELECT cardinality(sqlc.arg(limited_kinds)::text[]) = 0 OR fencepost.give_up_turns(ARRAY(
        SELECT c.version FROM candidates c
        WHERE c.limited AND c.priority < (SELECT min(p.priority) FROM picked p WHERE p.slots_held = c.slots_held))))
RETURNING j.id, j.kind, j.queue, j.priority, j.run_at, j.attempt, j.max_attempts, j.fencing_token, j.seed,
    j.created_at, j.started_at, j.tick_at, j.limit_key, j.args, j.metadata, j.tags, coalesce(j.shared_crashes, 0)::integer AS shared_crashes,
    (j.in_workflow IS NOT NULL)::boolean AS in_workflow, (EXISTS (SELECT FROM picked WHERE NOT picked.fits))::boolean AS claim_cut;

-- name: ClaimJob :many
-- For test kits: claims one queued job, due or not.
UPDATE fencepost.jobs j
SET state = 'running', attempt = j.attempt + 1, fencing_token = j.fencing_token + 1,
    lease_token = sqlc.arg(lease_token)::bigint, lease_owner = sqlc.arg(owner)::text,
    lease_expires_at = statement_timestamp() + sqlc.arg(lease_us)::bigint * interval '1 microsecond',
    started_at = statement_timestamp()
WHERE j.id = sqlc.arg(id)::bigint AND j.state = 'queued' AND j.kind = ANY (sqlc.arg(kinds)::text[])
RETURNING j.id, j.kind, j.queue, j.priority, j.run_at, j.attempt, j.max_attempts, j.fencing_token, j.seed,
    j.created_at, j.started_at, j.tick_at, j.limit_key, j.args, j.metadata, j.tags, coalesce(j.shared_crashes, 0)::integer AS shared_crashes,
    (j.in_workflow IS NOT NULL)::boolean AS in_workflow, false AS claim_cut;
