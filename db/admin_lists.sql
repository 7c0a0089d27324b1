-- A list walks one index from a position, a stretch at a time, and is filtered
-- in Go, which can stop wherever its budget ends. The walks of one table all
-- return the same columns.

-- name: AdminWalkJobs :many
SELECT j.id, j.kind, j.queue, ''::text AS lane, j.priority, j.created_at::timestamptz AS at
FROM fencepost.jobs j WHERE j.id < sqlc.arg(id)::bigint
ORDER BY j.id DESC LIMIT sqlc.arg(most)::integer;

-- name: AdminWalkFinished :many
SELECT j.id, j.kind, j.queue, ''::text AS lane, j.priority, j.finished_at::timestamptz AS at
FROM fencepost.jobs j
WHERE j.state = sqlc.arg(state)::text AND j.finished_at IS NOT NULL
    AND (j.finished_at, j.id) < (coalesce(sqlc.narg(at)::timestamptz, 'infinity'), sqlc.arg(id)::bigint)
ORDER BY j.finished_at DESC, j.id DESC LIMIT sqlc.arg(most)::integer;

-- name: AdminWalkRunning :many
-- jobs_running has no order to page by, but is no larger than the fleet.
SELECT r.id, r.kind, r.queue, ''::text AS lane, r.priority, r.created_at::timestamptz AS at FROM (
    SELECT j.id, j.kind, j.queue, j.priority, j.created_at FROM fencepost.jobs j WHERE j.state = 'running'
    ORDER BY j.kind, j.limit_key LIMIT sqlc.arg(fleet)::integer
) r WHERE r.id < sqlc.arg(id)::bigint
ORDER BY r.id DESC LIMIT sqlc.arg(most)::integer;

-- name: AdminWalkQueued :many
-- The index mixes directions, so "after this position" takes three ranges.
SELECT w.id, w.kind, w.queue, w.queue::text AS lane, w.priority, w.run_at::timestamptz AS at FROM (
    (SELECT j.id, j.kind, j.queue, j.priority, j.run_at FROM fencepost.jobs j
    WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = sqlc.arg(kind)::text AND j.queue = sqlc.arg(lane)::text
        AND j.priority = sqlc.arg(priority)::integer AND (j.run_at, j.id) > (sqlc.arg(at)::timestamptz, sqlc.arg(id)::bigint)
    ORDER BY j.run_at, j.id LIMIT sqlc.arg(most)::integer)
    UNION ALL
    (SELECT j.id, j.kind, j.queue, j.priority, j.run_at FROM fencepost.jobs j
    WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = sqlc.arg(kind)::text AND j.queue = sqlc.arg(lane)::text
        AND j.priority < sqlc.arg(priority)::integer
    ORDER BY j.priority DESC, j.run_at, j.id LIMIT sqlc.arg(most)::integer)
    UNION ALL
    (SELECT j.id, j.kind, j.queue, j.priority, j.run_at FROM fencepost.jobs j
    WHERE j.state = 'queued' AND j.limit_key IS NULL AND (j.kind, j.queue) > (sqlc.arg(kind)::text, sqlc.arg(lane)::text)
    ORDER BY j.kind, j.queue, j.priority DESC, j.run_at, j.id LIMIT sqlc.arg(most)::integer)
) w LIMIT sqlc.arg(most)::integer;

-- name: AdminWalkLimited :many
SELECT w.id, w.kind, w.queue, w.limit_key::text AS lane, w.priority, w.run_at::timestamptz AS at FROM (
    (SELECT j.id, j.kind, j.queue, j.limit_key, j.priority, j.run_at FROM fencepost.jobs j
    WHERE j.state = 'queued' AND j.kind = sqlc.arg(kind)::text AND j.limit_key = sqlc.arg(lane)::text
        AND j.priority = sqlc.arg(priority)::integer AND (j.run_at, j.id) > (sqlc.arg(at)::timestamptz, sqlc.arg(id)::bigint)
    ORDER BY j.run_at, j.id LIMIT sqlc.arg(most)::integer)
    UNION ALL
    (SELECT j.id, j.kind, j.queue, j.limit_key, j.priority, j.run_at FROM fencepost.jobs j
    WHERE j.state = 'queued' AND j.kind = sqlc.arg(kind)::text AND j.limit_key = sqlc.arg(lane)::text
        AND j.priority < sqlc.arg(priority)::integer
    ORDER BY j.priority DESC, j.run_at, j.id LIMIT sqlc.arg(most)::integer)
    UNION ALL
    (SELECT j.id, j.kind, j.queue, j.limit_key, j.priority, j.run_at FROM fencepost.jobs j
    WHERE j.state = 'queued' AND j.limit_key IS NOT NULL AND (j.kind, j.limit_key) > (sqlc.arg(kind)::text, sqlc.arg(lane)::text)
    ORDER BY j.kind, j.limit_key, j.priority DESC, j.run_at, j.id LIMIT sqlc.arg(most)::integer)
) w LIMIT sqlc.arg(most)::integer;

-- name: AdminJobs :many
-- In the order of ids. Unless whole, it leaves out the history, the result and large args.
SELECT j.id, j.kind, j.queue, j.state, j.priority, j.attempt, j.max_attempts, j.fencing_token,
    j.run_at, j.created_at, j.started_at, j.finished_at, j.tick_at, j.lease_expires_at,
    coalesce(j.lease_owner, j.last_owner, '')::text AS owner,
    coalesce(j.unique_key, '')::text AS unique_key, coalesce(j.limit_key, '')::text AS limit_key,
    CASE WHEN sqlc.arg(whole)::boolean OR pg_column_size(j.args) <= 2000 THEN j.args::text ELSE '' END::text AS args,
    coalesce(j.metadata, '{}')::text AS metadata, j.tags, j.erased_at,
    CASE WHEN j.state <> 'queued' THEN j.state WHEN j.run_at <= statement_timestamp() THEN 'due'
        WHEN j.suspended_token = j.fencing_token THEN 'waiting' WHEN j.attempt > 0 THEN 'retrying' ELSE 'scheduled' END::text AS status,
    coalesce(j.in_workflow, false)::boolean AS in_workflow, coalesce(j.undoes, 0)::bigint AS undoes,
    coalesce(j.progress::text, '')::text AS progress,
    coalesce(CASE WHEN sqlc.arg(whole)::boolean THEN j.result::text END, '')::text AS result,
    coalesce(CASE WHEN sqlc.arg(whole)::boolean THEN j.history END, '[]')::text AS history,
    coalesce(jsonb_path_query_array(j.history,
        '$[*] ? (exists(@.owner) && @.event != "resolved" && @.event != "cancelled_by_operator").message') ->> -1, '')::text AS last_error
FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[])
ORDER BY array_position(sqlc.arg(ids)::bigint[], j.id);

-- name: AdminWalkEffects :many
SELECT e.scope, e.key, e.job_id, e.state, e.created_at, false AS in_doubt
FROM fencepost.side_effects e WHERE (e.scope, e.key) > (sqlc.arg(scope)::text, sqlc.arg(key)::text)
ORDER BY e.scope, e.key LIMIT sqlc.arg(most)::integer;

-- name: AdminWalkUnresolved :many
SELECT e.scope, e.key, e.job_id, e.state, e.created_at,
    (e.state <> 'calling' OR NOT coalesce((SELECT j.lease_token = e.lease_token AND j.lease_expires_at > statement_timestamp()
        FROM fencepost.jobs j WHERE j.id = e.job_id),
        fencepost.caller_live(e.job_id, e.fencing_token, e.lease_token, e.held_until)))::boolean AS in_doubt
FROM fencepost.side_effects e
WHERE (e.state IN ('calling', 'unknown') OR (e.state = 'done' AND e.last_error IS NOT NULL))
    AND e.created_at >= sqlc.arg(at)::timestamptz
    AND (e.created_at, e.scope, e.key) > (sqlc.arg(at)::timestamptz, sqlc.arg(scope)::text, sqlc.arg(key)::text)
ORDER BY e.created_at, e.scope, e.key LIMIT sqlc.arg(most)::integer;

-- name: AdminWalkJobEffects :many
-- What the job wrote last, and the calls of other jobs that it is parked on.
SELECT w.scope, w.key, w.job_id, w.state, w.created_at, false AS in_doubt FROM (
    SELECT e.scope, e.key, e.job_id, e.state, e.created_at FROM fencepost.side_effects e WHERE e.job_id = sqlc.arg(job_id)::bigint
    UNION ALL
    SELECT u.scope, u.key, u.job_id, u.state, u.created_at FROM (
        SELECT e.scope, e.key, e.job_id, e.state, e.created_at, e.parked_jobs FROM fencepost.side_effects e
        WHERE e.state IN ('calling', 'unknown') OR (e.state = 'done' AND e.last_error IS NOT NULL)
        ORDER BY e.created_at DESC LIMIT sqlc.arg(budget)::integer
    ) u WHERE u.job_id <> sqlc.arg(job_id)::bigint AND sqlc.arg(job_id)::bigint = ANY (u.parked_jobs)
) w WHERE (w.created_at, w.scope, w.key) > (sqlc.arg(at)::timestamptz, sqlc.arg(scope)::text, sqlc.arg(key)::text)
ORDER BY w.created_at, w.scope, w.key LIMIT sqlc.arg(most)::integer;

-- name: AdminEffects :many
-- In the order given. Unless whole, it leaves out large results.
SELECT e.scope, e.key, (e.erased IS NOT NULL)::boolean AS erased,
    -- See EraseEffects, which changes the method.
    CASE WHEN e.erased AND e.idempotency_key IS NOT NULL THEN 'external' ELSE e.method END::text AS method,
    e.state, e.job_id, e.fencing_token, e.attempt, e.created_at, e.updated_at, e.first_try_at,
    coalesce(e.idempotency_key, '')::text AS idempotency_key, coalesce(e.tries, 0)::integer AS tries,
    coalesce(e.last_error, '')::text AS last_error, e.parked_jobs, coalesce(e.resolutions, '[]')::text AS resolutions,
    coalesce(e.result_shape, '')::text AS result_shape,
    (e.resolutions IS NOT NULL AND (SELECT bool_or(a.uncleared) FROM fencepost.audit_log a WHERE a.scope = e.scope AND a.key = e.key) IS TRUE)::boolean AS may_be_twice,
    coalesce(CASE WHEN sqlc.arg(whole)::boolean OR pg_column_size(e.result) <= 2000 THEN e.result::text END, '')::text AS result,
    (e.method = 'external' AND e.state = 'done' AND e.result IS NULL)::boolean AS result_lost, coalesce(e.undone, false)::boolean AS undone,
    coalesce(CASE WHEN e.job_id = 0 AND e.fencing_token > 0 THEN e.request END, '')::text AS request,
    (e.state = 'calling' AND coalesce((SELECT j.lease_token = e.lease_token AND j.lease_expires_at > clock_timestamp()
        FROM fencepost.jobs j WHERE j.id = e.job_id),
        fencepost.caller_live(e.job_id, e.fencing_token, e.lease_token, e.held_until)))::boolean AS in_progress
FROM (
    SELECT unnest(sqlc.arg(scopes)::text[]) AS scope, unnest(sqlc.arg(keys)::text[]) AS key,
        generate_subscripts(sqlc.arg(keys)::text[], 1) AS place
) wanted JOIN LATERAL (
    -- The LIMIT makes it one look-up for each key. Without statistics, a plain join may read the whole table.
    SELECT s.* FROM fencepost.side_effects s WHERE s.scope = wanted.scope AND s.key = wanted.key LIMIT 1
) e ON true
ORDER BY wanted.place;

-- name: AdminWorkers :many
SELECT w.id, w.host, w.pid, w.started_at, w.seen_at, w.kinds, w.queues, w.concurrency, w.running, w.stuck
FROM fencepost.workers w WHERE w.expires_at > statement_timestamp() ORDER BY w.id;

-- name: AdminActivity :many
SELECT a.queue::text AS queue, a.minute, a.completed, a.failed FROM fencepost.activity a
WHERE a.minute > statement_timestamp() - sqlc.arg(span_us)::bigint * interval '1 microsecond' ORDER BY a.minute;
