-- A sweep reads one batch past its cursor, deletes what it may, and returns
-- where the batch ended, so that rows which must stay are passed only once.

-- name: PruneJobs :one
WITH batch AS MATERIALIZED (
    SELECT j.id, j.finished_at, j.kind, j.limit_key, j.unique_for FROM fencepost.jobs j
    WHERE j.state = sqlc.arg(state)::text
        AND (j.finished_at, j.id) > (sqlc.arg(after_time)::timestamptz, sqlc.arg(after_id)::bigint)
        AND j.finished_at < statement_timestamp() - sqlc.arg(age_us)::bigint * interval '1 microsecond'
    ORDER BY j.finished_at, j.id LIMIT sqlc.arg(batch)::integer
), expired AS MATERIALIZED (
    SELECT b.id, b.finished_at FROM batch b
    WHERE (sqlc.arg(state)::text = 'completed' AND b.finished_at + b.unique_for > statement_timestamp()) IS NOT TRUE
        AND NOT (sqlc.arg(state)::text = 'dead' AND b.limit_key IS NOT NULL
            AND b.kind IN (SELECT k.name FROM fencepost.kinds k WHERE k.ordered AND NOT k.skip_dead))
        AND (SELECT bool_or(fencepost.awaits_answer(e)) FROM fencepost.side_effects e WHERE e.job_id = b.id) IS NOT TRUE
        AND b.id NOT IN (SELECT unnest(p.parked_jobs) FROM fencepost.side_effects p
            WHERE NOT p.parked_jobs <@ ARRAY[p.job_id] AND fencepost.awaits_answer(p))
), deleted AS (
    -- finished_at is checked again under the lock: the job may just have been retried.
    DELETE FROM fencepost.jobs d WHERE d.id = ANY (ARRAY(
        SELECT o.id FROM expired, LATERAL (
            SELECT c.id FROM fencepost.jobs c
            WHERE c.id = expired.id AND c.finished_at IS NOT DISTINCT FROM expired.finished_at FOR UPDATE SKIP LOCKED) o))
    RETURNING d.id
), forgotten AS (
    DELETE FROM fencepost.side_effects f WHERE f.scope = ANY (ARRAY(SELECT 'fencepost.job:' || deleted.id FROM deleted))
), unused AS (
    DELETE FROM fencepost.effect_users u WHERE u.job_id = ANY (ARRAY(SELECT deleted.id FROM deleted))
), last AS (
    SELECT b.finished_at, b.id FROM batch b ORDER BY b.finished_at DESC, b.id DESC LIMIT 1
)
SELECT (SELECT count(*) FROM batch)::integer AS seen, (SELECT count(*) FROM deleted)::integer AS deleted,
    coalesce((SELECT last.finished_at FROM last), sqlc.arg(after_time)::timestamptz)::timestamptz AS after_time,
    coalesce((SELECT last.id FROM last), sqlc.arg(after_id)::bigint)::bigint AS after_id;

-- name: PruneScoped :one
-- A row stays while the job that wrote it could still run again. The trigger
-- keep_used_effect, which knows this query by its name, does the same for other jobs.
WITH batch AS MATERIALIZED (
    SELECT e.scope, e.key, e.created_at FROM fencepost.side_effects e
    WHERE NOT starts_with(e.scope, 'fencepost.job:') AND e.created_at > sqlc.arg(after_time)::timestamptz
        AND e.created_at < statement_timestamp() - sqlc.arg(age_us)::bigint * interval '1 microsecond'
    ORDER BY e.created_at FETCH FIRST (sqlc.arg(batch)::integer) ROWS WITH TIES
), deleted AS (
    DELETE FROM fencepost.side_effects d WHERE d.ctid = ANY (ARRAY(
        SELECT o.ctid FROM batch, LATERAL (
            SELECT c.ctid FROM fencepost.side_effects c
            WHERE c.scope = batch.scope AND c.key = batch.key AND NOT fencepost.awaits_answer(c)
                AND c.updated_at < statement_timestamp() - sqlc.arg(age_us)::bigint * interval '1 microsecond'
                AND (SELECT j.state <> 'completed' FROM fencepost.jobs j WHERE j.id = c.job_id) IS NOT TRUE
            FOR UPDATE SKIP LOCKED) o))
    RETURNING d.job_id
)
SELECT (SELECT count(*) FROM batch)::integer AS seen, (SELECT count(*) FROM deleted)::integer AS deleted,
    coalesce((SELECT max(batch.created_at) FROM batch), sqlc.arg(after_time)::timestamptz)::timestamptz AS after_time,
    0::bigint AS after_id;

-- name: Tidy :one
-- Deletes rows that no longer mean anything, and returns the most from one table.
WITH old_buckets AS (
    DELETE FROM fencepost.buckets b WHERE b.ctid = ANY (ARRAY(
        SELECT o.ctid FROM fencepost.buckets o WHERE o.full_at < statement_timestamp() - interval '1 minute'
        LIMIT sqlc.arg(batch)::integer FOR UPDATE SKIP LOCKED))
    RETURNING 1
), old_workers AS (
    DELETE FROM fencepost.workers w WHERE w.ctid = ANY (ARRAY(
        SELECT o.ctid FROM fencepost.workers o WHERE o.expires_at < statement_timestamp() - interval '1 hour'
        LIMIT sqlc.arg(batch)::integer FOR UPDATE SKIP LOCKED))
    RETURNING 1
), old_activity AS (
    DELETE FROM fencepost.activity a WHERE a.ctid = ANY (ARRAY(
        SELECT o.ctid FROM fencepost.activity o WHERE o.minute < statement_timestamp() - interval '25 hours'
        LIMIT sqlc.arg(batch)::integer FOR UPDATE SKIP LOCKED))
    RETURNING 1
), old_pauses AS (
    DELETE FROM fencepost.pauses p WHERE p.ctid = ANY (ARRAY(
        SELECT o.ctid FROM fencepost.pauses o WHERE o.paused_until < statement_timestamp()
        LIMIT sqlc.arg(batch)::integer FOR UPDATE SKIP LOCKED))
    RETURNING 1
)
SELECT greatest((SELECT count(*) FROM old_buckets), (SELECT count(*) FROM old_workers),
    (SELECT count(*) FROM old_activity), (SELECT count(*) FROM old_pauses),
    fencepost.prune_requests(sqlc.arg(batch)::integer))::integer AS most;

-- name: TransactionAge :one
SELECT (date_part('epoch', clock_timestamp() - transaction_timestamp()) * 1000000)::bigint AS age_us;
