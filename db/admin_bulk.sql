-- name: AdminSelectJobs :many
-- The matching jobs, up to stop_at unless that is zero. With as_of, it leaves out those that
-- changed later. The two conditions that are always true let a custom plan use the partial indexes.
SELECT m.id, m.status::text AS status FROM (
    SELECT j.id, CASE WHEN j.state <> 'queued' THEN j.state WHEN j.run_at <= statement_timestamp() THEN 'due'
        WHEN j.suspended_token = j.fencing_token THEN 'waiting' WHEN j.attempt > 0 THEN 'retrying' ELSE 'scheduled' END AS status
    FROM (
        SELECT a.id, a.state, a.kind, a.queue, a.limit_key, a.attempt, a.fencing_token, a.suspended_token,
            a.created_at, a.run_at, a.started_at, a.finished_at, a.history
        FROM fencepost.jobs a WHERE sqlc.arg(tag)::text = ''
        UNION ALL
        -- The LIMIT keeps this a lookup by id, whatever the statistics say of the other indexes.
        SELECT a.id, a.state, a.kind, a.queue, a.limit_key, a.attempt, a.fencing_token, a.suspended_token,
            a.created_at, a.run_at, a.started_at, a.finished_at, a.history
        FROM fencepost.job_tags t, LATERAL (SELECT * FROM fencepost.jobs b WHERE b.id = t.job_id LIMIT 1) a
        WHERE sqlc.arg(tag)::text <> '' AND t.tag = sqlc.arg(tag)::text
    ) j
    WHERE j.state = sqlc.arg(state)::text
        AND (sqlc.arg(state)::text IN ('queued', 'running') OR j.finished_at IS NOT NULL)
        AND (sqlc.arg(state)::text <> 'queued' OR j.limit_key IS NULL OR j.limit_key IS NOT NULL)
        AND (sqlc.arg(kind)::text = '' OR j.kind = sqlc.arg(kind)::text)
        AND (sqlc.arg(queue)::text = '' OR j.queue = sqlc.arg(queue)::text)
        AND (NOT sqlc.arg(attempted)::boolean OR j.fencing_token > 0)
        AND (sqlc.narg(as_of)::timestamptz IS NULL
            OR coalesce(j.finished_at, greatest(j.created_at, j.started_at, (j.history -> -1 ->> 'at')::timestamptz)) <= sqlc.narg(as_of)::timestamptz)
) m WHERE sqlc.arg(status)::text = '' OR m.status = sqlc.arg(status)::text
LIMIT nullif(sqlc.arg(stop_at)::bigint, 0);

-- name: AdminJobsSince :many
-- What has become of the jobs since they were counted, with the last thing that an operator did to each.
SELECT j.id, coalesce(j.finished_at > sqlc.arg(as_of)::timestamptz, false)::boolean AS ended,
    coalesce(j.state = 'queued' AND j.suspended_token = j.fencing_token AND j.run_at > statement_timestamp(), false)::boolean AS waiting,
    coalesce((SELECT h.entry ->> 'event' FROM jsonb_array_elements(j.history) WITH ORDINALITY h (entry, place)
        WHERE h.entry ->> 'event' IN ('retried', 'cancelled_by_operator', 'run_now', 'rescheduled')
            AND (h.entry ->> 'at')::timestamptz > sqlc.arg(as_of)::timestamptz
        ORDER BY h.place DESC LIMIT 1), '')::text AS event
FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);

-- name: AdminReschedule :exec
-- A job that has been woken must not pass for a waiting one at its new time.
UPDATE fencepost.jobs j
SET run_at = coalesce(sqlc.narg(run_at)::timestamptz, j.run_at), priority = sqlc.arg(priority)::integer,
    suspended_token = CASE WHEN sqlc.narg(run_at)::timestamptz IS NULL THEN j.suspended_token END,
    history = fencepost.remember(j, 'rescheduled', sqlc.arg(note)::text)
WHERE j.id = sqlc.arg(id)::bigint;
