-- name: AdminWaits :many
-- Looks at up to most waits of each job, and returns those that the job is waiting for first.
SELECT j.id AS job_id, w.key::text AS key, w.type::text AS type, coalesce(w.outcome, '')::text AS outcome, w.is_open::boolean AS is_open,
    w.created_at::timestamptz AS created_at, coalesce(w.deadline, 'epoch')::timestamptz AS deadline, (w.deadline IS NOT NULL)::boolean AS has_deadline,
    coalesce(w.settled_at, 'epoch')::timestamptz AS settled_at,
    coalesce(w.signal_name, '')::text AS signal_name, coalesce(w.signal_topic, '')::text AS signal_topic,
    coalesce(CASE WHEN pg_column_size(w.result) <= 2000 THEN w.result::text END, '')::text AS result,
    coalesce((SELECT json_agg(json_build_object('name', s.name, 'topic', s.topic) ORDER BY s.name, s.topic)
        FROM fencepost.subscriptions s WHERE s.job_id = j.id AND s.key = w.key), '[]')::text AS signals
FROM fencepost.jobs j, LATERAL (
    SELECT seen.key, seen.type, seen.outcome, seen.is_open, seen.created_at, seen.deadline, seen.settled_at, seen.signal_name, seen.signal_topic, seen.result
    FROM (
        SELECT o.key, o.type, o.outcome, o.created_at, o.deadline, o.settled_at, o.signal_name, o.signal_topic, o.result,
            coalesce(o.outcome IS NULL AND o.open_token = j.fencing_token AND j.finished_at IS NULL, false) AS is_open
        FROM fencepost.waits o WHERE o.job_id = j.id ORDER BY o.key LIMIT sqlc.arg(most)::integer
    ) seen WHERE seen.is_open OR NOT sqlc.arg(only_open)::boolean
    ORDER BY seen.is_open DESC, seen.created_at DESC LIMIT sqlc.arg(most_returned)::integer
) w WHERE j.id = ANY (sqlc.arg(ids)::bigint[])
ORDER BY j.id, w.created_at, w.key;

-- name: AdminCountChildren :many
-- Counts up to most unfinished children of each group, and as many that have ended.
SELECT g.parent_id::bigint AS parent_id, g.key::text AS key,
    (SELECT count(*) FROM (
        SELECT FROM fencepost.children c WHERE c.parent_id = g.parent_id AND c.key = g.key AND (c.state IS NULL) = true
        ORDER BY c.child_id DESC LIMIT sqlc.arg(most)::integer) u)::bigint AS unfinished,
    ended.completed::bigint AS completed, ended.dead::bigint AS dead, ended.cancelled::bigint AS cancelled
FROM (SELECT unnest(sqlc.arg(parent_ids)::bigint[]) AS parent_id, unnest(sqlc.arg(keys)::text[]) AS key) g, LATERAL (
    SELECT count(*) FILTER (WHERE e.state = 'completed') AS completed, count(*) FILTER (WHERE e.state = 'dead') AS dead,
        count(*) FILTER (WHERE e.state = 'cancelled') AS cancelled
    FROM (
        SELECT c.state FROM fencepost.children c WHERE c.parent_id = g.parent_id AND c.key = g.key AND (c.state IS NULL) = false
        ORDER BY c.child_id LIMIT sqlc.arg(most)::integer) e
) ended;

-- name: AdminNextGroup :one
-- The key of the parent's first group after this key, or an empty text.
SELECT coalesce((SELECT c.key FROM fencepost.children c WHERE c.parent_id = sqlc.arg(parent_id)::bigint AND c.key > sqlc.arg(key)::text
    ORDER BY c.key LIMIT 1), '')::text AS key;

-- name: AdminWalkChildren :many
-- The index keeps ended and unfinished children apart. Merged by id, a child that ends between two pages keeps its place.
SELECT w.child_id::bigint AS child_id, coalesce(w.state, '')::text AS ending FROM (
    (SELECT c.child_id, c.state FROM fencepost.children c
    WHERE c.parent_id = sqlc.arg(parent_id)::bigint AND c.key = sqlc.arg(key)::text AND (c.state IS NULL) = false
        AND c.child_id > sqlc.arg(after_id)::bigint AND sqlc.arg(ended)::boolean
    ORDER BY c.child_id LIMIT sqlc.arg(most)::integer)
    UNION ALL
    (SELECT c.child_id, c.state FROM fencepost.children c
    WHERE c.parent_id = sqlc.arg(parent_id)::bigint AND c.key = sqlc.arg(key)::text AND (c.state IS NULL) = true
        AND c.child_id > sqlc.arg(after_id)::bigint AND sqlc.arg(unfinished)::boolean
    ORDER BY c.child_id LIMIT sqlc.arg(most)::integer)
) w ORDER BY w.child_id LIMIT sqlc.arg(most)::integer;

-- name: AdminChildren :many
-- In the order given, without large results. The kind is empty if the job has been pruned.
SELECT wanted.id::bigint AS child_id, wanted.key::text AS key, c.detached::boolean AS detached, (c.state IS NOT NULL)::boolean AS ended,
    coalesce(j.kind, '')::text AS kind, coalesce(c.state, j.state, '')::text AS state, coalesce(c.error, '')::text AS error,
    coalesce(CASE WHEN pg_column_size(c.result) <= 2000 THEN c.result::text END, '')::text AS result
FROM (
    SELECT unnest(sqlc.arg(ids)::bigint[]) AS id, unnest(sqlc.arg(keys)::text[]) AS key, generate_subscripts(sqlc.arg(keys)::text[], 1) AS place
) wanted JOIN LATERAL (
    -- Only the child's id is left to the index. Without statistics, the planner might otherwise read the whole group.
    SELECT m.detached, m.state, m.error, m.result FROM (
        SELECT o.parent_id, o.key, o.detached, o.state, o.error, o.result FROM fencepost.children o WHERE o.child_id = wanted.id OFFSET 0
    ) m WHERE m.parent_id = sqlc.arg(parent_id)::bigint AND m.key = wanted.key LIMIT 1
) c ON true LEFT JOIN LATERAL (SELECT o.kind, o.state FROM fencepost.jobs o WHERE o.id = wanted.id LIMIT 1) j ON true
ORDER BY wanted.place;

-- name: AdminParents :many
SELECT c.parent_id, c.key, c.detached FROM fencepost.children c WHERE c.child_id = sqlc.arg(child_id)::bigint
ORDER BY c.parent_id, c.key LIMIT sqlc.arg(most)::integer;

-- name: AdminUndos :many
SELECT u.key, u.kind, coalesce(u.undo_job_id, 0)::bigint AS undo_job_id,
    coalesce((SELECT j.state FROM fencepost.jobs j WHERE j.id = u.undo_job_id), '')::text AS state
FROM fencepost.undos u WHERE u.job_id = sqlc.arg(job_id)::bigint ORDER BY u.place DESC LIMIT sqlc.arg(most)::integer;

-- name: AdminEndSleeps :execrows
-- The job's next attempt finds that their time has come. The caller holds the job's lock.
UPDATE fencepost.waits w SET deadline = least(w.deadline, statement_timestamp())
WHERE w.job_id = sqlc.arg(job_id)::bigint AND w.type = 'sleep' AND w.outcome IS NULL AND w.open_token = sqlc.arg(fencing_token)::bigint;

-- name: AdminRunNow :exec
-- A job that is already due keeps its place in line.
UPDATE fencepost.jobs j SET run_at = least(j.run_at, statement_timestamp()), history = fencepost.remember(j, 'run_now', sqlc.arg(note)::text)
WHERE j.id = ANY (sqlc.arg(ids)::bigint[]);

-- name: AdminOverdueChecks :many
-- A job that is parked on a call in doubt keeps its check until the answer, so it is left out.
SELECT c.job_id::bigint AS job_id, bool_or(c.key IS NULL)::boolean AS ended,
    date_part('epoch', statement_timestamp() - min(c.due_at))::bigint AS seconds
FROM (SELECT o.job_id, o.key, o.due_at FROM fencepost.job_checks o ORDER BY o.job_id LIMIT sqlc.arg(budget)::integer) c
WHERE c.due_at < statement_timestamp() - sqlc.arg(overdue_us)::bigint * interval '1 microsecond'
GROUP BY c.job_id
HAVING (SELECT NOT fencepost.is_parked(j.id, j.state) FROM fencepost.jobs j WHERE j.id = c.job_id)
ORDER BY 3 DESC, 1;
