-- name: AdminSetOperator :exec
-- Until the transaction ends, fencepost.remember puts this name on the entries that it adds.
SELECT set_config('fencepost.operator', sqlc.arg(operator)::text, true);

-- name: AdminRecord :exec
INSERT INTO fencepost.audit_log (action, operator, job_ids, target, scope, key, idempotency_key, outcome, detail, note, result, uncleared)
VALUES (sqlc.arg(action)::text, sqlc.arg(operator)::text, nullif(sqlc.arg(job_ids)::bigint[], '{}'), sqlc.arg(target)::text,
    nullif(sqlc.arg(scope)::text, ''), nullif(sqlc.arg(key)::text, ''), nullif(sqlc.arg(idempotency_key)::text, ''),
    nullif(sqlc.arg(outcome)::text, ''), nullif(sqlc.arg(detail)::text, ''), nullif(sqlc.arg(note)::text, ''),
    nullif(sqlc.arg(result)::text, '')::json, sqlc.arg(uncleared)::boolean);

-- name: AdminWalkAudit :many
-- The entries before an id, newest first, from the narrowest index that the filter allows.
-- A plan for the values at hand keeps only one branch.
WITH of_job AS MATERIALIZED (
    SELECT a.id FROM fencepost.audit_log a WHERE a.job_ids @> ARRAY[sqlc.arg(job_id)::bigint]
), found AS (
    (SELECT of_job.id FROM of_job WHERE sqlc.arg(walk)::text = 'job' AND of_job.id < sqlc.arg(id)::bigint
    ORDER BY of_job.id DESC LIMIT sqlc.arg(most)::integer)
    UNION ALL
    (SELECT a.id FROM fencepost.audit_log a WHERE sqlc.arg(walk)::text = 'scope' AND a.scope = sqlc.arg(scope)::text AND a.id < sqlc.arg(id)::bigint
    ORDER BY a.id DESC LIMIT sqlc.arg(most)::integer)
    UNION ALL
    (SELECT a.id FROM fencepost.audit_log a WHERE sqlc.arg(walk)::text = 'uncleared' AND a.uncleared AND a.id < sqlc.arg(id)::bigint
    ORDER BY a.id DESC LIMIT sqlc.arg(most)::integer)
    UNION ALL
    (SELECT a.id FROM fencepost.audit_log a WHERE sqlc.arg(walk)::text = 'all' AND a.id < sqlc.arg(id)::bigint
    ORDER BY a.id DESC LIMIT sqlc.arg(most)::integer)
)
SELECT found.id::bigint AS id FROM found;

-- name: AdminAuditEntries :many
-- Unless whole, it leaves out the job ids and large results.
SELECT a.id, a.at, a.action, a.operator, a.role, a.target, a.uncleared,
    (CASE WHEN sqlc.arg(whole)::boolean THEN a.job_ids END)::bigint[] AS job_ids,
    coalesce(a.scope, '')::text AS scope, coalesce(a.key, '')::text AS key, coalesce(a.idempotency_key, '')::text AS idempotency_key,
    coalesce(a.outcome, '')::text AS outcome, coalesce(a.detail, '')::text AS detail, coalesce(a.note, '')::text AS note,
    coalesce(CASE WHEN sqlc.arg(whole)::boolean OR pg_column_size(a.result) <= 2000 THEN a.result::text END, '')::text AS result
FROM fencepost.audit_log a WHERE a.id = ANY (sqlc.arg(ids)::bigint[]) ORDER BY a.id DESC;

-- name: AdminClearReport :one
UPDATE fencepost.audit_log a SET uncleared = false WHERE a.id = sqlc.arg(id)::bigint AND a.uncleared
RETURNING a.job_ids, coalesce(a.scope, '')::text AS scope, coalesce(a.key, '')::text AS key, coalesce(a.idempotency_key, '')::text AS idempotency_key;

-- name: AdminJobStates :many
SELECT j.id, j.state FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);
