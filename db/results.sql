-- name: JobEndings :many
-- Of these jobs, those that have ended, and with an empty state those that do not exist.
SELECT wanted.id::bigint AS id, coalesce(j.state, '')::text AS state, coalesce(j.result::text, '')::text AS result,
    coalesce(j.history -> -1 ->> 'message', '')::text AS message, (j.erased_at IS NOT NULL)::boolean AS erased
FROM unnest(sqlc.arg(ids)::bigint[]) AS wanted (id)
LEFT JOIN LATERAL (SELECT o.state, o.finished_at, o.result, o.history, o.erased_at FROM fencepost.jobs o WHERE o.id = wanted.id LIMIT 1) j ON true
WHERE j.state IS NULL OR (j.finished_at IS NOT NULL AND NOT fencepost.is_parked(wanted.id, j.state));

-- name: StoreProgress :exec
-- A locked row is skipped: the next pass stores the same progress again.
WITH owned AS MATERIALIZED (
    SELECT o.id, reported.progress FROM (
        SELECT unnest(sqlc.arg(ids)::bigint[]) AS id, unnest(sqlc.arg(lease_tokens)::bigint[]) AS lease_token,
            unnest(sqlc.arg(progress)::text[]) AS progress
    ) reported, LATERAL (
        SELECT c.id FROM fencepost.jobs c
        WHERE c.id = reported.id AND c.lease_token = reported.lease_token AND c.progress::text IS DISTINCT FROM reported.progress
        FOR NO KEY UPDATE SKIP LOCKED
    ) o
)
UPDATE fencepost.jobs j SET progress = owned.progress::json
FROM owned WHERE j.id = owned.id AND j.id = ANY (ARRAY(SELECT owned.id FROM owned));

-- name: JobProgress :one
-- Always one row of text, which any driver can read. It is empty if the job does not exist.
SELECT coalesce((SELECT coalesce(j.progress::text, '{}') FROM fencepost.jobs j WHERE j.id = sqlc.arg(id)::bigint), '')::text AS progress;
