-- name: UnkeyedJobs :many
-- Jobs from before their kind had limits or a Key: those that run, and those of one queue.
(SELECT r.id, r.args FROM fencepost.jobs r
WHERE r.state = 'running' AND r.kind = sqlc.arg(kind)::text AND (r.limit_key IS NULL OR sqlc.arg(keyed)::boolean AND r.limit_key = ''))
UNION ALL
(SELECT j.id, j.args FROM fencepost.jobs j
WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = sqlc.arg(kind)::text AND j.queue = sqlc.arg(queue)::text
ORDER BY j.priority DESC, j.run_at, j.id LIMIT sqlc.arg(batch)::integer)
LIMIT sqlc.arg(batch)::integer;

-- name: KeyJobs :execrows
WITH keyed AS MATERIALIZED (
    SELECT o.id, given.key
    FROM (SELECT unnest(sqlc.arg(ids)::bigint[]) AS id, unnest(sqlc.arg(keys)::text[]) AS key) given,
        LATERAL (SELECT c.id FROM fencepost.jobs c WHERE c.id = given.id AND coalesce(c.limit_key, '') = ''
            FOR NO KEY UPDATE SKIP LOCKED) o
)
UPDATE fencepost.jobs j SET limit_key = keyed.key
FROM keyed WHERE j.id = keyed.id AND j.id = ANY (ARRAY(SELECT keyed.id FROM keyed));

-- name: HoldRate :one
-- Empties one of the buckets of the job's kind until the hold ends. Only the
-- job's owner may: the row lock keeps a takeover out until this commits.
WITH job AS MATERIALIZED (
    SELECT j.kind, j.limit_key FROM fencepost.jobs j
    WHERE j.id = sqlc.arg(job_id)::bigint AND j.fencing_token = sqlc.arg(fencing_token)::bigint
        AND j.lease_token = sqlc.arg(lease_token)::bigint
    FOR KEY SHARE
), rate AS (
    SELECT k.rate_bucket AS bucket, '' AS key, (k.rate_burst - 1) * k.rate_step AS burst
    FROM job JOIN fencepost.kinds k ON k.name = job.kind WHERE NOT sqlc.arg(per_key)::boolean
    UNION ALL
    SELECT k.key_rate_bucket, coalesce(job.limit_key::text, ''), (k.key_rate_burst - 1) * k.key_rate_step
    FROM job JOIN fencepost.kinds k ON k.name = job.kind WHERE sqlc.arg(per_key)::boolean
), held AS (
    INSERT INTO fencepost.buckets AS b (name, key, full_at, held_until)
    SELECT rate.bucket, rate.key, hold.until + rate.burst, hold.until
    FROM rate, (SELECT statement_timestamp() + sqlc.arg(hold_us)::bigint * interval '1 microsecond' AS until) hold
    WHERE rate.bucket IS NOT NULL
    ON CONFLICT (name, key) DO UPDATE
    SET full_at = greatest(b.full_at, excluded.full_at), held_until = greatest(b.held_until, excluded.held_until)
    RETURNING b.name
)
SELECT EXISTS (SELECT FROM job) AS owned, EXISTS (SELECT FROM held) AS held;
