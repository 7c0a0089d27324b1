-- name: OpenEffect :many
-- Begins a ledger transaction and, if the lease is live, takes the key. A rival
-- for the same key waits here. No row means that it was taken, or the lease lost.
-- It returns the new row's address for StoreResult, and notes the role for ResumeRole.
INSERT INTO fencepost.side_effects (job_id, fencing_token, lease_token, attempt, scope, key, method, state,
    fingerprint, content_hash, idempotency_key, tries, first_try_at, held_until, request, result_shape, tags)
SELECT sqlc.arg(job_id)::bigint, sqlc.arg(fencing_token)::bigint, sqlc.arg(lease_token)::bigint, sqlc.arg(attempt)::integer,
    sqlc.arg(scope)::text, sqlc.arg(key)::text, sqlc.arg(method)::text,
    CASE sqlc.arg(method)::text WHEN 'once' THEN 'done' ELSE 'calling' END,
    nullif(sqlc.arg(fingerprint)::text, ''), nullif(sqlc.arg(content_hash)::text, ''), nullif(sqlc.arg(idempotency_key)::text, ''),
    CASE sqlc.arg(method)::text WHEN 'external' THEN 1 END,
    CASE sqlc.arg(method)::text WHEN 'external' THEN statement_timestamp() END,
    CASE WHEN sqlc.arg(job_id)::bigint = 0 AND sqlc.arg(method)::text = 'external'
        THEN statement_timestamp() + sqlc.arg(idle_ms)::integer * interval '1 millisecond' END,
    CASE WHEN sqlc.arg(job_id)::bigint = 0 AND sqlc.arg(fencing_token)::bigint > 0 THEN fencepost.request_of(sqlc.arg(lease_token)::bigint) END,
    nullif(sqlc.arg(result_shape)::text, ''),
    string_to_array(nullif(sqlc.arg(tags)::text, ''), chr(10))
WHERE fencepost.enter_ledger(sqlc.arg(job_id)::bigint, sqlc.arg(fencing_token)::bigint, sqlc.arg(lease_token)::bigint,
    sqlc.arg(idle_ms)::integer) > interval '0'
ON CONFLICT (scope, key) DO NOTHING
RETURNING ctid::text AS address, set_config('fencepost.own_role', current_setting('role'), true)::text AS own_role,
    (CASE WHEN fencing_token = 0 THEN fencepost.tag_deadline(sqlc.arg(idle_ms)::integer) ELSE '' END)::text AS tag;

-- name: GetEffect :one
SELECT e.job_id, e.fencing_token, coalesce(e.lease_token, 0)::bigint AS lease_token, e.method, e.state,
    (e.undone IS NOT NULL)::boolean AS undone, (e.erased IS NOT NULL)::boolean AS erased,
    e.result, coalesce(e.fingerprint, '')::text AS fingerprint, coalesce(e.content_hash, '')::text AS content_hash,
    coalesce(e.idempotency_key, '')::text AS idempotency_key, coalesce(e.tries, 0)::integer AS tries,
    coalesce(e.last_error, '')::text AS last_error,
    coalesce(date_part('epoch', clock_timestamp() - e.first_try_at) * 1000000, 0)::bigint AS age_us,
    coalesce((SELECT j.lease_token = e.lease_token AND j.lease_expires_at > clock_timestamp()
        FROM fencepost.jobs j WHERE j.id = e.job_id),
        fencepost.caller_live(e.job_id, e.fencing_token, e.lease_token, e.held_until))::boolean AS writer_live
FROM fencepost.side_effects e WHERE e.scope = sqlc.arg(scope)::text AND e.key = sqlc.arg(key)::text;

-- name: StoreResult :exec
-- After a handler's ROLLBACK, the address may be another row's.
SELECT fencepost.store_result(sqlc.arg(address)::text::tid, sqlc.arg(result)::text::json) WHERE current_setting('fencepost.gate', true) = 'open';

-- name: ResumeRole :exec
-- Returns to the role that opened the transaction, if the handler has set another.
-- The change is not local, so that a plain SET ROLE does not stay on the connection.
SELECT set_config('fencepost.handler_role', current_setting('role'), true),
    set_config('role', current_setting('fencepost.own_role'), false)
WHERE current_setting('fencepost.own_role', true) NOT IN ('', current_setting('role'));

-- name: SealLedger :exec
-- After ResumeRole, it gives the handler's role back for the handler's deferred triggers.
SELECT fencepost.seal_ledger(), CASE WHEN current_setting('fencepost.handler_role', true) <> ''
    THEN set_config('role', current_setting('fencepost.handler_role'), true) END;

-- name: KeepEffect :one
-- Keeps the row from the pruner until the job or request has completed, and reports whether it
-- is still there. The lock holds off only a DELETE, so replays do not wait for each other.
WITH found AS MATERIALIZED (
    SELECT e.scope, e.key FROM fencepost.side_effects e
    WHERE e.scope = sqlc.arg(scope)::text AND e.key = sqlc.arg(key)::text FOR KEY SHARE
), noted AS (
    INSERT INTO fencepost.effect_users (job_id, request, scope, key)
    SELECT sqlc.arg(job_id)::bigint, sqlc.arg(request)::text, found.scope, found.key FROM found ON CONFLICT DO NOTHING
)
SELECT EXISTS (SELECT FROM found) AS kept;

-- name: LockEffect :exec
SELECT FROM fencepost.side_effects e WHERE e.scope = sqlc.arg(scope)::text AND e.key = sqlc.arg(key)::text FOR UPDATE;

-- name: CallAgain :exec
UPDATE fencepost.side_effects e
SET state = 'calling', job_id = sqlc.arg(job_id)::bigint, fencing_token = sqlc.arg(fencing_token)::bigint,
    lease_token = sqlc.arg(lease_token)::bigint, attempt = sqlc.arg(attempt)::integer,
    tries = e.tries + 1, first_try_at = coalesce(e.first_try_at, statement_timestamp()), updated_at = statement_timestamp(),
    held_until = CASE WHEN sqlc.arg(job_id)::bigint = 0 THEN statement_timestamp() + sqlc.arg(idle_ms)::integer * interval '1 millisecond' END,
    request = coalesce(CASE WHEN sqlc.arg(job_id)::bigint = 0 THEN fencepost.request_of(sqlc.arg(lease_token)::bigint) END, e.request),
    result_shape = nullif(sqlc.arg(result_shape)::text, ''),
    tags = fencepost.tag_set(e.tags || string_to_array(nullif(sqlc.arg(tags)::text, ''), chr(10)))
WHERE e.scope = sqlc.arg(scope)::text AND e.key = sqlc.arg(key)::text;

-- name: ParkOnCall :exec
-- Notes that the job waits for an answer. The row keeps naming the claim that
-- made the call, so the gate does not fire; the lock on the job stands in for it.
-- A decode_problem says why an operator's result is of no use, and takes it back.
UPDATE fencepost.side_effects e
SET state = CASE e.state WHEN 'calling' THEN 'unknown' ELSE e.state END,
    parked_jobs = CASE sqlc.arg(job_id)::bigint WHEN 0 THEN e.parked_jobs
        ELSE array_append(array_remove(e.parked_jobs, sqlc.arg(job_id)::bigint), sqlc.arg(job_id)::bigint) END,
    result = CASE WHEN sqlc.arg(decode_problem)::text = '' THEN e.result END,
    last_error = coalesce(nullif(sqlc.arg(decode_problem)::text, ''), e.last_error)
WHERE e.scope = sqlc.arg(scope)::text AND e.key = sqlc.arg(key)::text AND (EXISTS (
    SELECT FROM fencepost.jobs j
    WHERE j.id = sqlc.arg(job_id)::bigint AND j.fencing_token = sqlc.arg(fencing_token)::bigint
        AND j.lease_token = sqlc.arg(lease_token)::bigint
    FOR KEY SHARE) OR sqlc.arg(job_id)::bigint = 0 AND fencepost.lock_caller(sqlc.arg(fencing_token)::bigint, sqlc.arg(lease_token)::bigint));

-- name: EndCall :execrows
-- Records how one try ended, and can be repeated. Assigning lease_token brings
-- the gate into play. An expired lease is no reason to throw an outcome away.
UPDATE fencepost.side_effects e
SET state = sqlc.arg(state)::text, result = nullif(sqlc.arg(result)::text, '')::json,
    last_error = nullif(sqlc.arg(last_error)::text, ''), lease_token = e.lease_token, updated_at = statement_timestamp(),
    result_shape = CASE WHEN sqlc.arg(result)::text = '' THEN e.result_shape END,
    parked_jobs = CASE WHEN sqlc.arg(park)::boolean AND e.job_id <> 0
        THEN array_append(array_remove(e.parked_jobs, e.job_id), e.job_id) ELSE e.parked_jobs END
WHERE e.scope = sqlc.arg(scope)::text AND e.key = sqlc.arg(key)::text AND e.tries = sqlc.arg(try)::integer
    AND e.job_id = sqlc.arg(job_id)::bigint AND e.lease_token = sqlc.arg(lease_token)::bigint
    AND (SELECT fencepost.enter_ledger(sqlc.arg(job_id)::bigint, sqlc.arg(fencing_token)::bigint, sqlc.arg(lease_token)::bigint,
        sqlc.arg(idle_ms)::integer)) IS NOT NULL;
