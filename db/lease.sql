-- Ownership is both tokens. Only a running job has a lease_token.

-- name: Renew :many
-- Returns the leases that it extended. A row that is locked is skipped, so that
-- it cannot hold up the others; Owners tells it from one that was lost. The
-- lock is the one that a gate's FOR KEY SHARE lets through.
UPDATE fencepost.jobs j
SET lease_expires_at = statement_timestamp() + sqlc.arg(lease_us)::bigint * interval '1 microsecond'
WHERE j.id = ANY (ARRAY(
    SELECT owned.id FROM (
        SELECT unnest(sqlc.arg(ids)::bigint[]) AS id, unnest(sqlc.arg(fencing_tokens)::bigint[]) AS fencing_token,
            unnest(sqlc.arg(lease_tokens)::bigint[]) AS lease_token
    ) held, LATERAL (
        SELECT o.id FROM fencepost.jobs o
        WHERE o.id = held.id AND o.fencing_token = held.fencing_token AND o.lease_token = held.lease_token
            AND o.lease_expires_at > statement_timestamp()
        FOR NO KEY UPDATE SKIP LOCKED
    ) owned))
RETURNING j.id, j.lease_token::bigint AS lease_token;

-- name: Owners :many
-- Says who owns these jobs, and which tokens had the job taken from them.
SELECT j.id, j.state, j.fencing_token, coalesce(j.lease_token, 0)::bigint AS lease_token,
    coalesce(j.lease_expires_at > statement_timestamp(), false)::boolean AS live,
    ARRAY(SELECT (h.entry -> 'token')::bigint FROM jsonb_array_elements(j.history) AS h (entry)
        WHERE h.entry ->> 'event' IN ('lease_expired', 'cancelled_by_operator') AND h.entry -> 'owner' IS NOT NULL
    )::bigint[] AS taken_from
FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);

-- name: ClaimedJobs :many
-- Finds the jobs of claims whose replies were lost.
SELECT j.id, j.fencing_token, j.lease_token::bigint AS lease_token FROM fencepost.jobs j
WHERE j.state = 'running' AND j.lease_token = ANY (sqlc.arg(lease_tokens)::bigint[]);
