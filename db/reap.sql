-- name: DueMaintenance :one
-- What the worker's maintenance has to do, so that an idle worker asks only this.
-- The tags are read here, before StaleTags reads the leases: the other way
-- round, a claim newer than the leases would look stale.
SELECT EXISTS (
        SELECT FROM fencepost.jobs j WHERE j.state = 'running' AND j.lease_expires_at <= statement_timestamp()
    ) AS expired,
    EXISTS (SELECT FROM fencepost.job_checks c WHERE c.due_at <= statement_timestamp()) AS job_checks,
    EXISTS (SELECT FROM fencepost.signals g WHERE g.kept_until < statement_timestamp()) AS expired_signals,
    (to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL)::boolean AS citus,
    ARRAY(
        SELECT a.pid || ' ' || a.application_name FROM pg_catalog.pg_stat_get_activity(NULL) AS a
        WHERE a.application_name ~ '^fencepost:(job:[0-9]{1,18}:[0-9]{1,18}|until:[0-9]{1,18})$' AND a.pid <> pg_backend_pid()
            AND a.datid = (SELECT d.oid FROM pg_catalog.pg_database d WHERE d.datname = current_database())
    )::text[] AS tags,
    (date_part('epoch', least(statement_timestamp() + interval '24 hours', (SELECT min(s.next_at) FROM fencepost.schedules s))
        - statement_timestamp()) * 1000000)::bigint AS next_tick_us,
    (date_part('epoch', least(statement_timestamp() + interval '24 hours',
        (SELECT r.next_at FROM fencepost.runtime_schedules r WHERE r.next_at IS NOT NULL ORDER BY r.next_at LIMIT 1))
        - statement_timestamp()) * 1000000)::bigint AS next_runtime_tick_us;

-- name: StaleTags :many
-- Of the backends that DueMaintenance saw, those whose lease or deadline has passed.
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

-- name: ActAsLogin :exec
-- Until the transaction ends, undoes SET ROLE and ALTER ROLE ... SET role.
SELECT set_config('role', 'none', true);

-- name: Evict :one
-- Reads the tag again, since the backend may have moved on to other work.
SELECT coalesce(bool_or(pg_terminate_backend(a.pid)), false)::boolean AS evicted
FROM pg_catalog.pg_stat_get_activity(sqlc.arg(pid)::integer) AS a
WHERE a.application_name = sqlc.arg(tag)::text;

-- name: LoadJobs :many
SELECT j.id, j.kind, j.queue, j.priority, j.run_at, j.attempt, j.max_attempts, j.fencing_token, j.seed,
    j.created_at, j.started_at, j.tick_at, j.limit_key, j.args, j.metadata, j.tags, coalesce(j.shared_crashes, 0)::integer AS shared_crashes,
    (j.in_workflow IS NOT NULL)::boolean AS in_workflow, false AS claim_cut
FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);
