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

-- name: ReadyFrom :many
-- The queued jobs from this id on, and older twins that they have as children. It leaves out
-- a job that only a wait can wake, but not one that is due well before its waits, as after a snooze.
SELECT j.id, j.kind FROM fencepost.jobs j, LATERAL (
    SELECT least(min(w.deadline), statement_timestamp() + interval '36000 days') AS deadline
    FROM fencepost.waits w WHERE w.job_id = j.id AND w.open_token = j.fencing_token AND w.outcome IS NULL) earliest
WHERE j.state = 'queued'
    AND (j.id >= sqlc.arg(id)::bigint OR j.id IN (SELECT c.child_id FROM fencepost.children c WHERE c.parent_id >= sqlc.arg(id)::bigint))
    AND (j.suspended_token IS DISTINCT FROM j.fencing_token OR least(j.run_at, earliest.deadline) <= statement_timestamp()
        OR j.run_at < earliest.deadline - interval '1 second')
ORDER BY j.id;

-- name: TimedWaits :many
-- The open waits of these jobs that have a deadline, and how long each was to last.
SELECT w.job_id, w.key::text AS key,
    (extract(epoch FROM least(w.deadline, w.created_at + interval '36500 days') - w.created_at) * 1000000)::bigint AS length_us
FROM fencepost.waits w JOIN fencepost.jobs j ON j.id = w.job_id
WHERE w.job_id = ANY (sqlc.arg(ids)::bigint[]) AND w.outcome IS NULL AND w.deadline IS NOT NULL AND j.state <> 'completed';

-- name: SkipTime :exec
-- Ages the signals that have been sent, and brings the deadlines of these waits forward to now.
WITH aged AS (
    UPDATE fencepost.signals s SET kept_until = s.kept_until - sqlc.arg(skipped_us)::bigint * interval '1 microsecond' WHERE s.sent_at IS NOT NULL
)
UPDATE fencepost.waits w SET deadline = least(w.deadline, statement_timestamp())
FROM (SELECT unnest(sqlc.arg(ids)::bigint[]) AS job_id, unnest(sqlc.arg(keys)::text[]) AS key) ended
WHERE w.job_id = ended.job_id AND w.key = ended.key;

-- name: MakeChecksDue :execrows
UPDATE fencepost.job_checks c SET due_at = least(c.due_at, statement_timestamp());

-- name: CancelledInWorkflow :many
SELECT j.id FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[]) AND j.in_workflow AND j.state = 'cancelled';

-- name: QueuedOfKind :one
-- One row of text, which any driver can read. The keys are the fields of worker.Job.
SELECT coalesce(json_agg(json_build_object(
    'ID', j.id, 'Args', j.args, 'Attempt', j.attempt, 'MaxAttempts', j.max_attempts, 'FencingToken', j.fencing_token,
    'Kind', j.kind, 'Queue', j.queue, 'Priority', j.priority, 'Metadata', j.metadata,
    'CreatedAt', j.created_at, 'RunAt', j.run_at, 'StartedAt', j.started_at, 'TickAt', j.tick_at) ORDER BY j.id), '[]')::text
FROM fencepost.jobs j WHERE j.state = 'queued' AND j.kind = sqlc.arg(kind)::text;

-- name: MakeDue :exec
-- All the deadlines of a waiting job move together, so that only the earliest is reached.
WITH skipped AS (
    UPDATE fencepost.waits w SET deadline = w.deadline - (earliest.deadline - statement_timestamp())
    FROM (
        SELECT o.job_id, min(o.deadline) AS deadline FROM fencepost.waits o JOIN fencepost.jobs s ON s.id = o.job_id
        WHERE s.state = 'queued' AND s.run_at > statement_timestamp() AND s.suspended_token = s.fencing_token
            AND o.open_token = s.fencing_token AND o.outcome IS NULL
        GROUP BY o.job_id
    ) earliest
    WHERE w.job_id = earliest.job_id AND w.outcome IS NULL AND earliest.deadline > statement_timestamp()
), due AS (
    UPDATE fencepost.jobs j SET run_at = statement_timestamp() WHERE j.state = 'queued' AND j.run_at > statement_timestamp()
)
SELECT fencepost.wake('work');
