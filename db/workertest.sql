-- For package workertest, which stages on one job what a fleet does in time.

-- name: ExpireLease :exec
UPDATE fencepost.jobs j SET lease_expires_at = '-infinity'
WHERE j.id = ANY (ARRAY(
    SELECT o.id FROM fencepost.jobs o
    WHERE o.id = sqlc.arg(id)::bigint AND o.lease_token = sqlc.arg(lease_token)::bigint FOR UPDATE));

-- name: EvictClaim :exec
SELECT pg_terminate_backend(a.pid) FROM pg_catalog.pg_stat_get_activity(NULL) AS a
WHERE a.application_name = 'fencepost:job:' || sqlc.arg(id)::bigint || ':' || sqlc.arg(lease_token)::bigint
    AND a.datid = (SELECT d.oid FROM pg_catalog.pg_database d WHERE d.datname = current_database());

-- name: EvictCallers :exec
-- Ends this database's ledger transactions that belong to no job.
SELECT pg_terminate_backend(a.pid) FROM pg_catalog.pg_stat_get_activity(NULL) AS a
WHERE a.application_name ~ '^fencepost:(caller$|until:|request:)'
    AND a.datid = (SELECT d.oid FROM pg_catalog.pg_database d WHERE d.datname = current_database());

-- name: ExpireCallers :exec
-- Ends the time of every running request, and of every external call outside a job.
WITH requests AS (
    UPDATE fencepost.requests r SET lease_expires_at = '-infinity' WHERE r.lease_expires_at IS NOT NULL
)
UPDATE fencepost.side_effects e SET held_until = '-infinity' WHERE e.state = 'calling' AND e.held_until IS NOT NULL;

-- name: QueuedFrom :many
SELECT j.id, j.kind FROM fencepost.jobs j WHERE j.state = 'queued' AND j.id >= sqlc.arg(id)::bigint ORDER BY j.id;

-- name: QueuedOfKind :one
-- One row of text, which any driver can read. The keys are the fields of worker.Job.
SELECT coalesce(json_agg(json_build_object(
    'ID', j.id, 'Args', j.args, 'Attempt', j.attempt, 'MaxAttempts', j.max_attempts, 'FencingToken', j.fencing_token,
    'Kind', j.kind, 'Queue', j.queue, 'Priority', j.priority, 'Metadata', j.metadata,
    'CreatedAt', j.created_at, 'RunAt', j.run_at, 'StartedAt', j.started_at, 'TickAt', j.tick_at) ORDER BY j.id), '[]')::text
FROM fencepost.jobs j WHERE j.state = 'queued' AND j.kind = sqlc.arg(kind)::text;

-- name: MakeDue :exec
WITH due AS (
    UPDATE fencepost.jobs j SET run_at = statement_timestamp() WHERE j.state = 'queued' AND j.run_at > statement_timestamp()
)
SELECT fencepost.wake('work');
