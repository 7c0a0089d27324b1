-- The four statements that end a lease: two for its owner, one for a reaper and one
-- for an operator, whom fencepost.cancel_children follows. Each locks the row FOR UPDATE
-- first. A plain UPDATE would not conflict with a gate's FOR KEY SHARE, and a stale commit could pass.

-- name: Complete :many
-- Returns the jobs that it completed, and those that it left because an effect is
-- missing. A failover can keep a job's claim and lose what its handler then
-- committed; completing the job would lose that effect for good. Locked rows are
-- skipped, and tried again by the caller.
WITH missing AS MATERIALIZED (
    SELECT seen.id FROM (
        SELECT unnest(sqlc.arg(effect_jobs)::bigint[]) AS id,
            unnest(sqlc.arg(scopes)::text[]) AS scope, unnest(sqlc.arg(keys)::text[]) AS key
    ) seen
    WHERE (SELECT e.state FROM fencepost.side_effects e WHERE e.scope = seen.scope AND e.key = seen.key) IS DISTINCT FROM 'done'
), completed AS (
    UPDATE fencepost.jobs j
    SET state = 'completed', finished_at = statement_timestamp(), last_owner = j.lease_owner,
        result = (sqlc.arg(results)::text[])[array_position(sqlc.arg(result_jobs)::bigint[], j.id)]::json,
        lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL
    WHERE j.ctid = ANY (ARRAY(
        SELECT owned.version FROM (
            SELECT unnest(sqlc.arg(ids)::bigint[]) AS id, unnest(sqlc.arg(fencing_tokens)::bigint[]) AS fencing_token,
                unnest(sqlc.arg(lease_tokens)::bigint[]) AS lease_token
        ) done, LATERAL (
            SELECT o.ctid::tid AS version FROM fencepost.jobs o
            WHERE o.id = done.id AND o.fencing_token = done.fencing_token AND o.lease_token = done.lease_token
            FOR UPDATE SKIP LOCKED
        ) owned
        WHERE done.id <> ALL (ARRAY(SELECT missing.id FROM missing))))
    RETURNING j.id
)
SELECT completed.id::bigint AS id, false AS effect_missing FROM completed
UNION ALL
SELECT missing.id::bigint, true FROM missing;

-- name: Fail :many
-- Stores every other outcome. A refund gives the attempt back; a negative delay
-- keeps the job's place in line; an empty event leaves the history alone. A job
-- that would die goes on if a call of its own was resolved during this attempt.
-- A job that suspends gets all its attempts back.
WITH owned AS MATERIALIZED (
    SELECT o.id, ended.event, ended.message, ended.delay_us, ended.id = ANY (sqlc.arg(suspended_jobs)::bigint[]) AS suspended,
        CASE WHEN o.answered THEN 'queued' WHEN ended.state = 'queued' AND NOT ended.refund AND o.spent THEN 'dead'
            ELSE ended.state END AS state,
        ended.refund OR o.answered AS refund
    FROM (
        SELECT unnest(sqlc.arg(ids)::bigint[]) AS id, unnest(sqlc.arg(fencing_tokens)::bigint[]) AS fencing_token,
            unnest(sqlc.arg(lease_tokens)::bigint[]) AS lease_token, unnest(sqlc.arg(states)::text[]) AS state,
            unnest(sqlc.arg(refunds)::boolean[]) AS refund, unnest(sqlc.arg(delays_us)::bigint[]) AS delay_us,
            unnest(sqlc.arg(events)::text[]) AS event, unnest(sqlc.arg(messages)::text[]) AS message
    ) ended, LATERAL (
        SELECT c.id, c.attempt >= c.max_attempts AS spent,
            (ended.state = 'dead' OR (ended.state = 'queued' AND c.attempt >= c.max_attempts)) AND coalesce(
                c.history @> jsonb_build_array(jsonb_build_object('event', 'resolved', 'token', c.fencing_token)), false) AS answered
        FROM fencepost.jobs c
        WHERE c.id = ended.id AND c.fencing_token = ended.fencing_token AND c.lease_token = ended.lease_token
        FOR UPDATE SKIP LOCKED
    ) o
)
UPDATE fencepost.jobs j
SET state = owned.state, attempt = CASE WHEN owned.suspended THEN 0 ELSE greatest(0, j.attempt - owned.refund::integer) END,
    suspended_token = CASE WHEN owned.suspended THEN j.fencing_token END,
    run_at = CASE WHEN owned.state = 'queued' AND owned.delay_us >= 0
        THEN statement_timestamp() + owned.delay_us * interval '1 microsecond' ELSE j.run_at END,
    finished_at = CASE WHEN owned.state <> 'queued' THEN statement_timestamp() END,
    -- A job that is only handed back has not shown that it is harmless.
    shared_crashes = CASE WHEN owned.delay_us < 0 THEN j.shared_crashes END,
    history = CASE WHEN owned.event = '' THEN j.history ELSE fencepost.remember(j, owned.event, owned.message) END,
    last_owner = j.lease_owner, lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL
FROM owned WHERE j.id = owned.id AND j.id = ANY (ARRAY(SELECT owned.id FROM owned))
RETURNING j.id, j.state;

-- name: Reap :many
-- Takes expired jobs from their owners. FOR UPDATE orders this against a gate,
-- and SKIP LOCKED comes before LIMIT, so locked jobs hide no others. The delay
-- grows from about one second to three, whatever the kind.
--
-- A crash is shared if the worker had other jobs, any of which may have caused it.
-- The first spends an attempt, unless that is the job's last. The next are free,
-- while dispatchers run the job in ever smaller groups and then alone. Twenty is
-- the limit, for a job that only ever meets workers which do not.
WITH expired AS MATERIALIZED (
    SELECT o.id, o.fencing_token, o.lease_owner, o.attempt < o.max_attempts AS attempt_left, coalesce(o.shared_crashes, 0) AS earlier
    FROM fencepost.jobs o
    WHERE o.state = 'running' AND o.lease_expires_at <= statement_timestamp()
        AND sqlc.arg(only_job)::bigint IN (0, o.id)
    LIMIT sqlc.arg(batch)::integer FOR UPDATE SKIP LOCKED
), marks AS (
    -- One worker's jobs are reaped at different times, and the last would seem to have been alone.
    INSERT INTO fencepost.shared_attempts (job_id, token)
    SELECT n.id, n.fencing_token FROM fencepost.jobs n
    WHERE n.state = 'running' AND n.lease_owner = ANY (ARRAY(SELECT DISTINCT expired.lease_owner FROM expired))
        AND n.id NOT IN (SELECT expired.id FROM expired)
        AND (n.id, n.fencing_token) NOT IN (SELECT m.job_id, m.token FROM fencepost.shared_attempts m)
), ended_marks AS (
    DELETE FROM fencepost.shared_attempts d WHERE d.ctid = ANY (ARRAY(
        SELECT m.ctid FROM fencepost.shared_attempts m
        WHERE (SELECT j.fencing_token FROM fencepost.jobs j WHERE j.id = m.job_id AND j.lease_token IS NOT NULL) IS DISTINCT FROM m.token
        FOR NO KEY UPDATE SKIP LOCKED))
), crashes AS (
    SELECT e.id, e.attempt_left, e.earlier,
        (e.id, e.fencing_token) IN (SELECT m.job_id, m.token FROM fencepost.shared_attempts m) OR e.lease_owner IN (
            SELECT r.lease_owner FROM fencepost.jobs r WHERE r.state = 'running' GROUP BY r.lease_owner HAVING count(*) > 1) AS shared
    FROM expired e
), verdicts AS (
    SELECT c.id, c.shared, c.earlier, NOT c.shared AND c.earlier > 0 AS culprit,
        c.shared AND c.earlier < 20 AND (c.earlier > 0 OR NOT c.attempt_left) AS refund,
        NOT c.attempt_left AND NOT (c.shared AND c.earlier < 20) AS dies
    FROM crashes c
)
UPDATE fencepost.jobs j
SET state = CASE WHEN v.dies THEN 'dead' ELSE 'queued' END, attempt = greatest(0, j.attempt - v.refund::integer),
    run_at = CASE WHEN v.dies THEN j.run_at
        ELSE statement_timestamp() + least(j.attempt, 3) * (0.75 + random() / 4) * interval '1 second' END,
    finished_at = CASE WHEN v.dies THEN statement_timestamp() END,
    shared_crashes = nullif(v.earlier + v.shared::integer, 0),
    history = fencepost.remember(j, 'lease_expired', 'the lease expired: the worker crashed, froze or lost the database' || CASE
        WHEN v.culprit THEN '; it ran no other job, so this job is the likely cause'
        WHEN v.refund THEN '; it ran other jobs too, so the attempt is given back' ELSE '' END),
    last_owner = j.lease_owner, lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL
FROM verdicts v WHERE j.id = v.id AND j.id = ANY (ARRAY(SELECT expired.id FROM expired))
RETURNING j.id, j.kind, j.queue, j.fencing_token, j.state, j.last_owner::text AS last_owner, v.culprit::boolean AS culprit;

-- name: AdminCancel :exec
-- The caller has locked the jobs with AdminLockJobs.
UPDATE fencepost.jobs j
SET state = 'cancelled', finished_at = statement_timestamp(), last_owner = coalesce(j.lease_owner, j.last_owner),
    history = fencepost.remember(j, 'cancelled_by_operator', sqlc.arg(note)::text),
    lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL
WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);
