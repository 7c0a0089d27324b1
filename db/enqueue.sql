-- These queries take the batch as one JSON text and answer with one, so that
-- they work through any database/sql driver and in every pgx query mode.

-- name: InsertJobsAlike :one
-- For jobs that differ only in their args, and have no unique or limit key.
-- Ids rise in input order. The subqueries run once, not once a row.
WITH inserted AS (
    INSERT INTO fencepost.jobs (kind, queue, max_attempts, priority, seed, run_at, metadata, tags, in_workflow, args)
    SELECT sqlc.arg(kind)::text, sqlc.arg(queue)::text, sqlc.arg(max_attempts)::integer, sqlc.arg(priority)::integer,
        (SELECT gen_random_uuid()),
        (SELECT coalesce(nullif(sqlc.arg(run_at)::text, '')::timestamptz, statement_timestamp() + sqlc.arg(delay)::text::interval)),
        (SELECT nullif(sqlc.arg(metadata)::text, '')::jsonb),
        (SELECT string_to_array(nullif(sqlc.arg(tags)::text, ''), chr(10))),
        nullif(sqlc.arg(in_workflow)::boolean, false),
        jsonb_array_elements(sqlc.arg(args)::text::jsonb)
    RETURNING jobs.id
)
SELECT array_to_json(ARRAY(SELECT inserted.id FROM inserted))::text;

-- name: InsertJobs :one
-- For other batches without unique keys. Ids rise in input order.
WITH inserted AS (
    INSERT INTO fencepost.jobs (kind, seed, queue, max_attempts, args, priority, run_at, metadata, tags, limit_key)
    SELECT sqlc.arg(kind)::text, (SELECT gen_random_uuid()),
        coalesce(e.job ->> 'queue', sqlc.arg(queue)::text),
        coalesce((e.job -> 'max_attempts')::integer, sqlc.arg(max_attempts)::integer),
        e.job -> 'args',
        coalesce((e.job -> 'priority')::integer, 0),
        coalesce((e.job ->> 'run_at')::timestamptz,
            statement_timestamp() + (e.job ->> 'delay')::interval, statement_timestamp()),
        e.job -> 'metadata',
        string_to_array(e.job ->> 'tags', chr(10)),
        e.job ->> 'limit_key'
    FROM jsonb_array_elements(sqlc.arg(jobs)::text::jsonb) AS e (job)
    RETURNING jobs.id, jobs.run_at, jobs.limit_key
), turns AS (
    INSERT INTO fencepost.turns (kind, key, due_at)
    SELECT sqlc.arg(kind)::text, inserted.limit_key, greatest(min(inserted.run_at), statement_timestamp())
    FROM inserted WHERE inserted.limit_key IS NOT NULL
    GROUP BY inserted.limit_key ORDER BY min(inserted.id)
)
SELECT json_agg(inserted.id)::text FROM inserted;

-- name: PutJobs :one
-- For batches with unique keys. A duplicate's id comes back negated.
SELECT fencepost.put_batch(sqlc.arg(kind)::text, sqlc.arg(queue)::text, sqlc.arg(max_attempts)::integer,
    sqlc.arg(jobs)::text::jsonb)::text;
