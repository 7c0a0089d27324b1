-- The ledger's queries for many scopes under one key. Callers sort the scopes, so
-- that all transactions take keys in the same order.

-- name: OpenEffects :one
-- OpenEffect for many scopes, each in the name of its own claim, which the gate will check.
-- The first claim also tags the transaction. It returns the scopes whose key it took.
-- An item that is shared belongs to a whole batch of jobs, and gets shared_tags.
WITH taken AS (
    INSERT INTO fencepost.side_effects (job_id, fencing_token, lease_token, attempt, scope, key, method, state,
        idempotency_key, tries, first_try_at, held_until, result_shape, tags, request)
    SELECT item.job_id, item.fencing_token, item.lease_token, item.attempt, item.scope, sqlc.arg(key)::text, sqlc.arg(method)::text,
        CASE sqlc.arg(method)::text WHEN 'once' THEN 'done' ELSE 'calling' END, item.idempotency_key,
        CASE sqlc.arg(method)::text WHEN 'external' THEN 1 END,
        CASE sqlc.arg(method)::text WHEN 'external' THEN statement_timestamp() END,
        CASE WHEN item.job_id = 0 AND sqlc.arg(method)::text = 'external'
            THEN statement_timestamp() + sqlc.arg(idle_ms)::integer * interval '1 millisecond' END,
        nullif(sqlc.arg(result_shape)::text, ''),
        string_to_array(nullif(CASE WHEN item.shared THEN sqlc.arg(shared_tags)::text ELSE sqlc.arg(tags)::text END, ''), chr(10)),
        CASE WHEN item.job_id = 0 AND item.fencing_token > 0 THEN fencepost.request_of(item.lease_token) END
    FROM (
        SELECT unnest(sqlc.arg(job_ids)::bigint[]) AS job_id, unnest(sqlc.arg(fencing_tokens)::bigint[]) AS fencing_token,
            unnest(sqlc.arg(lease_tokens)::bigint[]) AS lease_token, unnest(sqlc.arg(attempts)::integer[]) AS attempt,
            unnest(sqlc.arg(scopes)::text[]) AS scope, unnest(sqlc.arg(idempotency_keys)::text[]) AS idempotency_key,
            unnest(sqlc.arg(shared)::boolean[]) AS shared
    ) item
    WHERE (SELECT fencepost.enter_ledger((sqlc.arg(job_ids)::bigint[])[1], (sqlc.arg(fencing_tokens)::bigint[])[1],
        (sqlc.arg(lease_tokens)::bigint[])[1], sqlc.arg(idle_ms)::integer)) > interval '0'
    ON CONFLICT (scope, key) DO NOTHING
    RETURNING scope, fencing_token
)
SELECT coalesce(array_agg(taken.scope::text), '{}')::text[] AS scopes,
    set_config('fencepost.own_role', current_setting('role'), true)::text AS own_role,
    (CASE WHEN max(taken.fencing_token) = 0 THEN fencepost.tag_deadline(sqlc.arg(idle_ms)::integer) ELSE '' END)::text AS tag
FROM taken;

-- name: GetOnceEffects :many
-- What a replay of Once needs to know of each row.
SELECT wanted.scope::text AS scope, e.job_id, e.method, (e.undone IS NOT NULL)::boolean AS undone, (e.erased IS NOT NULL)::boolean AS erased
FROM unnest(sqlc.arg(scopes)::text[]) AS wanted (scope), LATERAL (
    SELECT r.job_id, r.method, r.undone, r.erased FROM fencepost.side_effects r
    WHERE r.scope = wanted.scope AND r.key = sqlc.arg(key)::text LIMIT 1
) e;

-- name: KeepEffects :one
-- KeepEffect for pairs of a scope and its user. It reports whether every row is still there.
WITH found AS MATERIALIZED (
    SELECT used.job_id, e.scope, e.key
    FROM (SELECT unnest(sqlc.arg(job_ids)::bigint[]) AS job_id, unnest(sqlc.arg(scopes)::text[]) AS scope) used, LATERAL (
        SELECT r.scope, r.key FROM fencepost.side_effects r WHERE r.scope = used.scope AND r.key = sqlc.arg(key)::text FOR KEY SHARE
    ) e
), noted AS (
    INSERT INTO fencepost.effect_users (job_id, request, scope, key)
    SELECT found.job_id, sqlc.arg(request)::text, found.scope, found.key FROM found ON CONFLICT DO NOTHING
)
SELECT ((SELECT count(*) FROM found) = cardinality(sqlc.arg(scopes)::text[]))::boolean AS kept;

-- name: FenceJobs :exec
SELECT fencepost.fence_jobs(sqlc.arg(job_ids)::bigint[], sqlc.arg(fencing_tokens)::bigint[], sqlc.arg(lease_tokens)::bigint[]);
