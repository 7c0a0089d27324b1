-- name: AdminSwapSettings :many
-- Changes settings until the transaction ends, and returns what they were.
SELECT current_setting(s.name)::text AS was, set_config(s.name, s.setting, true)::text AS changed
FROM (SELECT unnest(sqlc.arg(names)::text[]) AS name, unnest(sqlc.arg(settings)::text[]) AS setting) s;

-- name: AdminNow :one
SELECT statement_timestamp()::timestamptz AS now;

-- name: AdminLockJobs :many
-- FOR UPDATE, since a plain UPDATE would not conflict with a gate's FOR KEY SHARE.
SELECT j.id, j.state, j.kind,
    -- The key that the job would hold if it were queued; see the index jobs_unique.
    coalesce(CASE WHEN j.debounced IS NULL OR j.fencing_token = 0 THEN j.unique_key END, '')::text AS unique_key,
    coalesce(j.superseded_by, 0)::bigint AS superseded_by, (j.erased_at IS NOT NULL)::boolean AS erased
FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[])
ORDER BY j.id FOR UPDATE;

-- name: AdminUndoneJobs :many
-- A statement of its own, whose snapshot is newer than the locks on the jobs.
SELECT DISTINCT u.job_id FROM fencepost.undos u WHERE u.job_id = ANY (sqlc.arg(ids)::bigint[]) AND u.undo_job_id IS NOT NULL;

-- name: AdminTwins :many
-- The jobs that hold these unique keys, and whether their hold has run out.
SELECT twin.id, twin.kind, twin.unique_key::text AS unique_key, twin.state,
    coalesce(twin.finished_at + twin.unique_for <= clock_timestamp(), false)::boolean AS lapsed
FROM (SELECT unnest(sqlc.arg(kinds)::text[]) AS kind, unnest(sqlc.arg(keys)::text[]) AS key) wanted, LATERAL (
    SELECT j.id, j.kind, j.unique_key, j.state, j.finished_at, j.unique_for FROM fencepost.jobs j
    WHERE j.kind = wanted.kind AND j.unique_key = wanted.key AND CASE j.state
        WHEN 'completed' THEN j.unique_for IS NOT NULL
        ELSE j.finished_at IS NULL AND (j.debounced IS NULL OR j.fencing_token = 0) END
    LIMIT 1
) twin;

-- name: AdminReleaseKeys :exec
UPDATE fencepost.jobs j SET unique_for = NULL WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);

-- name: AdminRequeue :exec
UPDATE fencepost.jobs j
SET state = 'queued', attempt = 0, run_at = statement_timestamp(), finished_at = NULL,
    history = fencepost.remember(j, 'retried', sqlc.arg(note)::text)
WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);

-- name: AdminPause :execrows
-- Unless it may shorten a pause, it leaves one that ends later as it is.
INSERT INTO fencepost.pauses AS p (queue, paused_until)
VALUES (sqlc.arg(queue)::text, coalesce(sqlc.narg(until)::timestamptz, 'infinity'))
ON CONFLICT (queue) DO UPDATE
SET paused_until = excluded.paused_until,
    paused_at = CASE WHEN p.paused_until > excluded.paused_at THEN p.paused_at ELSE excluded.paused_at END
WHERE sqlc.arg(may_shorten)::boolean OR p.paused_until <= excluded.paused_until;

-- name: AdminPauses :many
SELECT p.queue::text AS queue, coalesce(nullif(p.paused_until, 'infinity'), 'epoch')::timestamptz AS paused_until
FROM fencepost.pauses p WHERE p.queue = ANY (sqlc.arg(queues)::text[]) AND p.paused_until > statement_timestamp();

-- name: AdminResume :one
WITH lifted AS (
    DELETE FROM fencepost.pauses p WHERE p.queue = sqlc.arg(queue)::text RETURNING p.paused_until
)
SELECT EXISTS (SELECT FROM lifted WHERE lifted.paused_until > statement_timestamp()) AS was_paused;

-- name: AdminRemoveSchedule :execrows
DELETE FROM fencepost.schedules s WHERE s.name = sqlc.arg(name)::text;

-- name: AdminFindCall :one
SELECT e.scope, e.key FROM fencepost.side_effects e
WHERE e.idempotency_key = ANY (sqlc.arg(idempotency_keys)::text[]) LIMIT 1;

-- name: AdminAnswer :exec
-- A next_key means that the call did not happen. Without a lease_token the row
-- passes the gate, and no longer matches a stale worker's late outcome.
UPDATE fencepost.side_effects e
SET state = CASE WHEN sqlc.arg(next_key)::text = '' THEN 'done' ELSE 'not_applied' END,
    result = nullif(sqlc.arg(result)::text, '')::json,
    idempotency_key = coalesce(nullif(sqlc.arg(next_key)::text, ''), e.idempotency_key),
    tries = CASE WHEN sqlc.arg(next_key)::text = '' THEN e.tries ELSE 0 END,
    first_try_at = CASE WHEN sqlc.arg(next_key)::text = '' THEN e.first_try_at END,
    lease_token = NULL, parked_jobs = NULL, last_error = NULL, updated_at = statement_timestamp(),
    resolutions = coalesce(e.resolutions, '[]') || jsonb_strip_nulls(jsonb_build_object(
        'at', statement_timestamp(), 'outcome', sqlc.arg(outcome)::text, 'note', nullif(sqlc.arg(note)::text, ''),
        'operator', nullif(current_setting('fencepost.operator', true), ''),
        'role', session_user, 'idempotency_key', e.idempotency_key, 'tries', e.tries, 'last_error', e.last_error))
WHERE e.scope = sqlc.arg(scope)::text AND e.key = sqlc.arg(key)::text;

-- name: AdminTellJobs :exec
-- The entry on a running job is what keeps it from parking; see Fail.
UPDATE fencepost.jobs j
SET history = fencepost.remember(j, 'resolved', sqlc.arg(message)::text),
    run_at = CASE WHEN j.state = 'queued' THEN least(j.run_at, statement_timestamp()) ELSE j.run_at END
WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);
