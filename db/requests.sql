-- A request is running while it has a lease_expires_at. As with a job, only a
-- takeover ends its ownership, and whatever ends it locks the row FOR UPDATE first.

-- name: ClaimRequest :one
-- Returns the lease token that it took the request from, or 0.
SELECT fencepost.claim_request(sqlc.arg(scope)::text, sqlc.arg(fingerprint)::bytea, sqlc.arg(lease_token)::bigint,
    sqlc.arg(lease_us)::bigint * interval '1 microsecond', sqlc.arg(retention_us)::bigint * interval '1 microsecond')::bigint AS taken_from;

-- name: GetRequest :one
-- It leaves out the response to another payload.
SELECT r.fencing_token, r.lease_token, (r.lease_expires_at IS NOT NULL)::boolean AS running, (r.erased IS NOT NULL)::boolean AS erased,
    (r.fingerprint = sqlc.arg(fingerprint)::bytea)::boolean AS same_payload, coalesce(r.status, 0)::integer AS status,
    r.fingerprint, r.header, (CASE WHEN r.fingerprint = sqlc.arg(fingerprint)::bytea THEN r.body END)::bytea AS body
FROM fencepost.requests r WHERE r.scope = sqlc.arg(scope)::text;

-- name: RequestOwner :one
SELECT coalesce(max(r.fencing_token), 0)::bigint AS fencing_token,
    coalesce(bool_or(r.lease_token = sqlc.arg(lease_token)::bigint AND r.lease_expires_at IS NOT NULL), false)::boolean AS owned
FROM fencepost.requests r WHERE r.scope = sqlc.arg(scope)::text;

-- name: RenewRequests :many
-- Returns the tokens that no longer own a request. A locked row is skipped, so that it cannot hold up the others.
WITH renewed AS (
    UPDATE fencepost.requests r
    SET lease_expires_at = statement_timestamp() + sqlc.arg(lease_us)::bigint * interval '1 microsecond',
        expires_at = statement_timestamp() + sqlc.arg(lease_us)::bigint * interval '1 microsecond' + r.retention
    WHERE r.scope = ANY (ARRAY(
        SELECT o.scope::text FROM fencepost.requests o
        WHERE o.lease_token = ANY (sqlc.arg(lease_tokens)::bigint[]) AND o.lease_expires_at IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED))
)
SELECT held.token::bigint AS lease_token FROM unnest(sqlc.arg(lease_tokens)::bigint[]) AS held (token)
WHERE (SELECT true FROM fencepost.requests c WHERE c.lease_token = held.token AND c.lease_expires_at IS NOT NULL LIMIT 1) IS NULL;

-- name: LockRequest :exec
SELECT FROM fencepost.requests r WHERE r.scope = sqlc.arg(scope)::text FOR UPDATE;

-- name: EndRequest :many
-- Follows LockRequest, and can be repeated. It stores the response unless the status is 0,
-- or a failover has lost an effect that the handler saw done. No row means a takeover.
UPDATE fencepost.requests r
SET lease_expires_at = NULL, expires_at = statement_timestamp() + r.retention,
    status = CASE WHEN response.whole THEN sqlc.arg(status)::integer END,
    header = CASE WHEN response.whole THEN sqlc.arg(header)::bytea[] END,
    body = CASE WHEN response.whole THEN sqlc.arg(body)::bytea END
FROM (SELECT sqlc.arg(status)::integer <> 0 AND NOT EXISTS (
    SELECT FROM (SELECT unnest(sqlc.arg(scopes)::text[]) AS scope, unnest(sqlc.arg(keys)::text[]) AS key) seen
    WHERE (SELECT e.state FROM fencepost.side_effects e WHERE e.scope = seen.scope AND e.key = seen.key) IS DISTINCT FROM 'done'
) AS whole) response
WHERE r.scope = sqlc.arg(scope)::text AND r.lease_token = sqlc.arg(lease_token)::bigint
RETURNING (r.status IS NOT NULL)::boolean AS stored;

-- name: EvictRequest :one
-- Ends the ledger transactions of a server that has lost the request.
SELECT count(*) FILTER (WHERE pg_terminate_backend(a.pid)) AS evicted FROM pg_catalog.pg_stat_get_activity(NULL) AS a
WHERE a.application_name = 'fencepost:request:' || sqlc.arg(lease_token)::bigint;

-- name: PruneRequests :one
SELECT fencepost.prune_requests(sqlc.arg(batch)::integer)::integer AS seen;

-- name: AdminKeepRequest :exec
-- After an answer, the client has the whole retention again in which to retry.
UPDATE fencepost.requests r SET expires_at = greatest(r.expires_at, statement_timestamp() + r.retention)
WHERE r.scope = (SELECT e.request FROM fencepost.side_effects e WHERE e.scope = sqlc.arg(scope)::text AND e.key = sqlc.arg(key)::text);
