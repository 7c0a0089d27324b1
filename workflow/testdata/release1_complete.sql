-- name: Complete :many

UPDATE fencepost.jobs j
SET state = 'completed', finished_at = statement_timestamp(), last_owner = j.lease_owner,
    lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL
WHERE j.ctid = ANY (ARRAY(
    SELECT owned.version FROM (
        SELECT unnest($1::bigint[]) AS id, unnest($2::bigint[]) AS fencing_token,
            unnest($3::bigint[]) AS lease_token
    ) done, LATERAL (
        SELECT o.ctid::tid AS version FROM fencepost.jobs o
        WHERE o.id = done.id AND o.fencing_token = done.fencing_token AND o.lease_token = done.lease_token
        FOR UPDATE SKIP LOCKED
    ) owned))
RETURNING j.id
