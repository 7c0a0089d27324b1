-- name: Wait :one
-- The deadline is until, or timeout_us from now; with neither there is none.
SELECT w.type::text AS type, coalesce(w.outcome, '')::text AS outcome,
    coalesce(w.signal_name, '')::text AS signal_name, coalesce(w.signal_topic, '')::text AS signal_topic,
    coalesce(w.result::text, '')::text AS result,
    (date_part('epoch', least(w.deadline, clock_timestamp() + interval '36500 days') - clock_timestamp()) * 1000000)::bigint AS left_us
FROM fencepost.wait(sqlc.arg(job_id)::bigint, sqlc.arg(fencing_token)::bigint, sqlc.arg(lease_token)::bigint,
    sqlc.arg(key)::text, sqlc.arg(type)::text,
    coalesce(sqlc.narg(until)::timestamptz, statement_timestamp() + sqlc.narg(timeout_us)::bigint * interval '1 microsecond'),
    sqlc.arg(names)::text[], sqlc.arg(topics)::text[]) AS w (
    job_id, created_at, deadline, open_token, settled_at, key, type, outcome, signal_name, signal_topic, result, tags);

-- name: FinishedWaits :many
-- The waits whose outcome an earlier attempt has been given, as far as they fit into most_bytes.
SELECT f.key::text AS key, f.type::text AS type, f.outcome::text AS outcome,
    coalesce(f.signal_name, '')::text AS signal_name, coalesce(f.signal_topic, '')::text AS signal_topic,
    coalesce(f.result::text, '')::text AS result
FROM (
    SELECT w.key, w.type, w.outcome, w.signal_name, w.signal_topic, w.result,
        sum(100 + octet_length(w.key) + coalesce(octet_length(w.result::text), 0)) OVER (ORDER BY w.key) AS bytes
    FROM fencepost.waits w WHERE w.job_id = sqlc.arg(job_id)::bigint AND w.outcome IS NOT NULL AND w.open_token IS NULL
) f WHERE f.bytes <= sqlc.arg(most_bytes)::bigint;

-- name: SendSignal :one
-- Text in and one row out, so that it works through any driver.
SELECT s.duplicate::boolean AS duplicate, s.late::boolean AS late
FROM fencepost.send_signal(sqlc.arg(name)::text, sqlc.arg(topic)::text, sqlc.arg(payload)::text::jsonb,
    nullif(sqlc.arg(keep)::text, '')::interval, string_to_array(nullif(sqlc.arg(tags)::text, ''), chr(10))) AS s (duplicate, late);

-- name: EnterWorkflow :exec
SELECT fencepost.enter_workflow(sqlc.arg(job_id)::bigint, sqlc.arg(fencing_token)::bigint, sqlc.arg(lease_token)::bigint);

-- name: AddChildren :one
SELECT fencepost.add_children(sqlc.arg(parent_id)::bigint, sqlc.arg(key)::text, sqlc.arg(ids)::bigint[],
    sqlc.arg(twins)::bigint[], sqlc.arg(detached)::boolean)::text AS refusal;

-- name: EndedChildren :many
-- One page of a group, which stops after the row that passes most_bytes.
SELECT p.child_id::bigint AS child_id, p.state::text AS state, coalesce(p.result::text, '')::text AS result,
    coalesce(p.error, '')::text AS error, coalesce(p.args::text, '')::text AS args, (p.erased IS NOT NULL)::boolean AS erased
FROM (
    SELECT page.child_id, page.state, page.result, page.error, page.args, page.erased,
        sum(coalesce(octet_length(page.result::text), octet_length(page.args::text), 0))
            OVER (ORDER BY page.child_id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS bytes_before
    FROM (
        SELECT c.child_id, c.state, c.result, c.error, c.args, c.erased FROM fencepost.children c
        WHERE c.parent_id = sqlc.arg(parent_id)::bigint AND c.key = sqlc.arg(key)::text AND (c.state IS NULL) = false
            AND c.child_id > sqlc.arg(after_id)::bigint
        ORDER BY c.child_id LIMIT sqlc.arg(most_rows)::integer
    ) page
) p WHERE coalesce(p.bytes_before, 0) < sqlc.arg(most_bytes)::bigint ORDER BY p.child_id;

-- name: HoldAsUndo :exec
-- Turns a job that this transaction has just enqueued into an undo. Going through
-- an enqueue gives the undo its kind's checks, middleware and limit key.
WITH held AS (
    DELETE FROM fencepost.jobs j WHERE j.id = sqlc.arg(enqueued_id)::bigint
    RETURNING j.kind, j.queue, j.max_attempts, j.limit_key, j.args, j.metadata
)
INSERT INTO fencepost.undos (job_id, key, kind, queue, max_attempts, limit_key, args, metadata)
SELECT sqlc.arg(job_id)::bigint, sqlc.arg(key)::text, held.kind, held.queue, held.max_attempts, held.limit_key, held.args, held.metadata
FROM held;

-- name: UndoneJob :one
SELECT coalesce((SELECT j.undoes FROM fencepost.jobs j WHERE j.id = sqlc.arg(id)::bigint), 0)::bigint AS job_id;

-- name: ScopeOfStep :one
-- A scope, its own if possible, under which the job that this one undoes made or replayed a step with the key.
SELECT step.scope::text AS scope FROM fencepost.jobs u, LATERAL (
    SELECT e.scope FROM fencepost.side_effects e WHERE e.job_id = u.undoes AND e.key = sqlc.arg(key)::text AND e.state <> 'not_applied'
    UNION
    SELECT r.scope FROM fencepost.effect_users r WHERE r.job_id = u.undoes AND r.key = sqlc.arg(key)::text
) step WHERE u.id = sqlc.arg(undo_job_id)::bigint
ORDER BY starts_with(step.scope, 'fencepost.job:') DESC, step.scope LIMIT 1;

-- name: MarkUndone :exec
-- For a named step that an undo is about to take back, although its job only replayed it.
UPDATE fencepost.side_effects e SET undone = true
WHERE e.scope = sqlc.arg(scope)::text AND e.key = sqlc.arg(key)::text AND e.undone IS NULL
    AND (SELECT j.undoes IS NOT NULL FROM fencepost.jobs j WHERE j.id = sqlc.arg(undo_job_id)::bigint);

-- name: CheckSuspended :exec
-- Follows Fail, which holds these jobs' rows. It finds the wake-ups that came while their handlers ran.
SELECT fencepost.run_check(c, false) FROM fencepost.job_checks c
WHERE c.ctid = ANY (ARRAY(
    SELECT o.ctid FROM fencepost.job_checks o
    WHERE o.job_id = ANY (sqlc.arg(ids)::bigint[]) AND o.key IS NOT NULL FOR UPDATE SKIP LOCKED));

-- name: WakeForLostWaits :exec
-- Follows Fail. A failover can keep a job's claim and lose a wait that its handler then
-- opened. Nothing would end that wait, so the job runs again and opens it anew.
UPDATE fencepost.jobs j SET run_at = statement_timestamp()
WHERE j.ctid = ANY (ARRAY(
    SELECT lost.version FROM (SELECT unnest(sqlc.arg(ids)::bigint[]) AS id, unnest(sqlc.arg(keys)::text[]) AS key) open, LATERAL (
        SELECT o.ctid::tid AS version FROM fencepost.jobs o WHERE o.id = open.id AND o.suspended_token = o.fencing_token
            AND (SELECT true FROM fencepost.waits w WHERE w.job_id = open.id AND w.key = open.key) IS NULL
        FOR NO KEY UPDATE SKIP LOCKED
    ) lost)) AND j.run_at > statement_timestamp();

-- name: RunJobChecks :one
SELECT fencepost.run_checks(sqlc.arg(batch)::integer)::boolean AS more;

-- name: PruneSignals :execrows
DELETE FROM fencepost.signals s WHERE s.ctid = ANY (ARRAY(
    SELECT o.ctid FROM fencepost.signals o WHERE o.kept_until < statement_timestamp()
    ORDER BY o.kept_until LIMIT sqlc.arg(batch)::integer FOR UPDATE SKIP LOCKED));

-- name: DeclareFollowUps :exec
-- Follows DeclareKinds, for the kinds whose declaration is this worker's.
WITH mine AS MATERIALIZED (
    SELECT d.kind, d.follow_up_kind, d.queue, d.max_attempts FROM (
        SELECT unnest(sqlc.arg(kinds)::text[]) AS kind, unnest(sqlc.arg(follow_up_kinds)::text[]) AS follow_up_kind,
            unnest(sqlc.arg(queues)::text[]) AS queue, unnest(sqlc.arg(max_attempts)::integer[]) AS max_attempts
    ) d JOIN fencepost.kinds k ON k.name = d.kind WHERE k.declared_by = sqlc.arg(worker_id)::text
), dropped AS (
    DELETE FROM fencepost.follow_ups f USING mine WHERE f.kind = mine.kind AND mine.follow_up_kind = ''
)
INSERT INTO fencepost.follow_ups AS f (kind, follow_up_kind, queue, max_attempts)
SELECT mine.kind, mine.follow_up_kind, mine.queue, mine.max_attempts FROM mine WHERE mine.follow_up_kind <> ''
ON CONFLICT (kind) DO UPDATE SET follow_up_kind = excluded.follow_up_kind, queue = excluded.queue, max_attempts = excluded.max_attempts
WHERE (f.follow_up_kind, f.queue, f.max_attempts) <> (excluded.follow_up_kind, excluded.queue, excluded.max_attempts);

-- name: FinishedSteps :many
-- The job's own ledger rows that are plainly done, as far as they fit into most_bytes.
SELECT f.scope::text AS scope, f.key::text AS key, f.method::text AS method, coalesce(f.result::text, '')::text AS result,
    coalesce(f.fingerprint, '')::text AS fingerprint, coalesce(f.content_hash, '')::text AS content_hash
FROM (
    SELECT e.scope, e.key, e.method, e.result, e.fingerprint, e.content_hash,
        sum(200 + octet_length(e.scope) + octet_length(e.key) + coalesce(octet_length(e.result::text), 0))
            OVER (ROWS UNBOUNDED PRECEDING) AS bytes
    FROM fencepost.side_effects e
    WHERE e.job_id = sqlc.arg(job_id)::bigint AND e.state = 'done' AND e.lease_token IS NOT NULL AND e.undone IS NULL
        AND NOT fencepost.awaits_answer(e)
) f WHERE f.bytes <= sqlc.arg(most_bytes)::bigint;
