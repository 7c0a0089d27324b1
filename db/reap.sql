-- name: Chores :one
-- What the worker's upkeep has to do, so that an idle worker asks only this.
-- The tags are read here, before StaleTags reads the leases: the other way
-- round, a claim newer than the leases would look stale.
SELECT EXISTS (
        SELECT FROM fencepost.jobs j WHERE j.state = 'running' AND j.lease_expires_at <= statement_timestamp()
    ) AS expired,
    ARRAY(
        SELECT a.pid || ' ' || a.application_name FROM pg_catalog.pg_stat_get_activity(NULL) AS a
        WHERE a.application_name ~ '^fencepost:(job:[0-9]{1,18}:[0-9]{1,18}|until:[0-9]{1,18})$' AND a.pid <> pg_backend_pid()
            AND a.datid = (SELECT d.oid FROM pg_catalog.pg_database d WHERE d.datname = current_database())
    )::text[] AS tags,
    (date_part('epoch', least(statement_timestamp() + interval '24 hours', (SELECT min(s.next_at) FROM fencepost.schedules s))
        - statement_timestamp()) * 1000000)::bigint AS next_tick_us;

-- name: StaleTags :many
-- Of the backends that Chores saw, those whose lease or deadline has passed.
SELECT seen.pid::integer AS pid, seen.tag::text AS tag FROM (
    SELECT split_part(t.entry, ' ', 1)::integer AS pid, split_part(t.entry, ' ', 2) AS tag
    FROM unnest(sqlc.arg(tags)::text[]) AS t (entry)
) seen
WHERE CASE split_part(seen.tag, ':', 2)
    WHEN 'until' THEN split_part(seen.tag, ':', 3)::bigint < date_part('epoch', statement_timestamp()) * 1000
    ELSE NOT coalesce((
        SELECT j.lease_token = split_part(seen.tag, ':', 4)::bigint AND j.lease_expires_at > statement_timestamp()
        FROM fencepost.jobs j WHERE j.id = split_part(seen.tag, ':', 3)::bigint), false)
    END;

-- name: Evict :one
-- Reads the tag again, since the backend may have moved on to other work.
SELECT coalesce(bool_or(pg_terminate_backend(a.pid)), false)::boolean AS evicted
FROM pg_catalog.pg_stat_get_activity(sqlc.arg(pid)::integer) AS a
WHERE a.application_name = sqlc.arg(tag)::text;

-- name: Reap :many
-- Takes expired jobs from their owners. FOR UPDATE orders this against a gate,
-- and SKIP LOCKED comes before LIMIT, so locked jobs hide no others. The delay
-- grows from about one second to three, whatever the kind.
UPDATE fencepost.jobs j
SET state = CASE WHEN j.attempt < j.max_attempts THEN 'queued' ELSE 'dead' END,
    run_at = CASE WHEN j.attempt < j.max_attempts
        THEN statement_timestamp() + least(j.attempt, 3) * (0.75 + random() / 4) * interval '1 second' ELSE j.run_at END,
    finished_at = CASE WHEN j.attempt >= j.max_attempts THEN statement_timestamp() END,
    history = fencepost.remember(j, 'lease_expired', 'the lease expired: the worker crashed, froze or lost the database'),
    last_owner = j.lease_owner, lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL
WHERE j.id = ANY (ARRAY(
    SELECT o.id FROM fencepost.jobs o
    WHERE o.state = 'running' AND o.lease_expires_at <= statement_timestamp()
    LIMIT sqlc.arg(batch)::integer FOR UPDATE SKIP LOCKED))
RETURNING j.id, j.kind, j.queue, j.fencing_token, j.state, j.last_owner::text AS last_owner;

-- name: LoadJobs :many
SELECT j.id, j.kind, j.queue, j.priority, j.run_at, j.attempt, j.max_attempts, j.fencing_token, j.seed,
    j.created_at, j.started_at, j.tick_at, j.limit_key, j.args, j.metadata
FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);
