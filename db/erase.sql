-- The steps of admin.Erase. Each changes at most a batch of rows, and none finds a row that it has finished with.

-- name: EraseSchedules :many
WITH declared AS (
    DELETE FROM fencepost.schedules s WHERE s.name = ANY (ARRAY(
        SELECT o.name FROM fencepost.schedules o WHERE o.tags @> ARRAY[sqlc.arg(tag)::text] LIMIT sqlc.arg(batch)::integer FOR UPDATE))
    RETURNING s.name
), runtime AS (
    DELETE FROM fencepost.runtime_schedules r WHERE r.name = ANY (ARRAY(
        SELECT o.name FROM fencepost.runtime_schedules o WHERE o.tags @> ARRAY[sqlc.arg(tag)::text] LIMIT sqlc.arg(batch)::integer FOR UPDATE))
    RETURNING r.name
)
SELECT declared.name::text AS name FROM declared UNION ALL SELECT runtime.name::text FROM runtime;

-- name: EraseRequests :execrows
-- It ends a running attempt as a takeover would, and the new token matches no late EndRequest.
-- The status keeps a retry from running the handler.
UPDATE fencepost.requests r
SET erased = true, tags = NULL, status = 410, header = NULL, body = NULL, fingerprint = '', lease_expires_at = NULL, lease_token = 0
WHERE r.scope = ANY (ARRAY(
    SELECT o.scope FROM fencepost.requests o WHERE o.tags @> ARRAY[sqlc.arg(tag)::text] LIMIT sqlc.arg(batch)::integer FOR UPDATE));

-- name: TaggedJobs :many
SELECT t.job_id FROM fencepost.job_tags t WHERE t.tag = sqlc.arg(tag)::text AND t.job_id > sqlc.arg(after_id)::bigint
ORDER BY t.job_id LIMIT sqlc.arg(batch)::integer;

-- name: JobsToErase :many
-- Follows AdminLockJobs. A debounced job may have lost the tag before it was locked.
SELECT j.id, j.state, (j.in_workflow IS NOT NULL AND fencepost.serves_undo(j.id))::boolean AS serves_undo,
    (j.state <> 'completed' AND EXISTS (SELECT FROM fencepost.undos u WHERE u.job_id = j.id AND NOT u.ended))::boolean AS has_undos
FROM fencepost.jobs j WHERE j.id = ANY (sqlc.arg(ids)::bigint[]) AND sqlc.arg(tag)::text = ANY (j.tags) ORDER BY j.id;

-- name: EraseJobs :execrows
-- The jobs are locked and finished. An operator's answer may have added a message to one that was erased before.
UPDATE fencepost.jobs j
SET args = '{}', metadata = NULL, result = NULL, progress = NULL, erased_at = coalesce(j.erased_at, statement_timestamp()),
    history = (SELECT jsonb_agg(h.entry - 'message' ORDER BY h.place) FROM jsonb_array_elements(j.history) WITH ORDINALITY AS h (entry, place))
WHERE j.id = ANY (sqlc.arg(ids)::bigint[]) AND (j.erased_at IS NULL OR jsonb_path_exists(j.history, '$[*].message'));

-- name: EraseUndos :execrows
UPDATE fencepost.undos u SET args = '{}', metadata = NULL WHERE u.ctid = ANY (ARRAY(
    SELECT o.ctid FROM fencepost.undos o WHERE o.job_id = ANY (sqlc.arg(ids)::bigint[]) AND (o.args <> '{}' OR o.metadata IS NOT NULL)
    LIMIT sqlc.arg(batch)::integer FOR NO KEY UPDATE));

-- The next three take the rows of these jobs or, if there are no ids, those that have the tag themselves.

-- name: EraseWaits :execrows
-- A wait that a signal ended has a null result only once that has been erased.
UPDATE fencepost.waits w SET result = NULL, tags = NULL FROM (
    SELECT own.job_id, own.key FROM fencepost.waits own
    WHERE own.job_id = ANY (sqlc.arg(ids)::bigint[]) AND own.outcome = 'signal' AND own.result IS NOT NULL
    UNION ALL
    SELECT tagged.job_id, tagged.key FROM fencepost.waits tagged WHERE sqlc.arg(ids)::bigint[] IS NULL AND tagged.tags @> ARRAY[sqlc.arg(tag)::text]
    LIMIT sqlc.arg(batch)::integer
) found WHERE w.job_id = found.job_id AND w.key = found.key;

-- name: EraseChildren :execrows
UPDATE fencepost.children c SET erased = true, tags = NULL, result = NULL, error = NULL, args = NULL FROM (
    SELECT own.child_id, own.parent_id, own.key FROM fencepost.children own WHERE own.child_id = ANY (sqlc.arg(ids)::bigint[]) AND own.erased IS NULL
    UNION ALL
    SELECT tagged.child_id, tagged.parent_id, tagged.key FROM fencepost.children tagged
    WHERE sqlc.arg(ids)::bigint[] IS NULL AND tagged.tags @> ARRAY[sqlc.arg(tag)::text]
    LIMIT sqlc.arg(batch)::integer
) found WHERE c.child_id = found.child_id AND c.parent_id = found.parent_id AND c.key = found.key;

-- name: EraseEffects :execrows
-- A row whose result is erased gets the method 'once'. A worker of the first release knows nothing
-- of erased, and then fails with ErrMismatch rather than take the call for one that awaits an answer.
-- Without its lease_token, the row matches no repeated EndCall. The last condition is checked
-- again if the row was locked, since another try may have begun.
UPDATE fencepost.side_effects e
SET result = NULL, last_error = NULL, lease_token = NULL, tags = nullif(array_remove(e.tags, sqlc.arg(tag)::text), '{}'),
    erased = CASE WHEN e.result IS NULL THEN e.erased ELSE true END,
    method = CASE WHEN e.result IS NULL THEN e.method ELSE 'once' END,
    fingerprint = CASE WHEN e.result IS NULL THEN e.fingerprint END,
    content_hash = CASE WHEN e.result IS NULL THEN e.content_hash END,
    resolutions = (SELECT jsonb_agg(r.entry - 'note' - 'last_error' ORDER BY r.place)
        FROM jsonb_array_elements(e.resolutions) WITH ORDINALITY AS r (entry, place))
FROM (
    SELECT own.scope, own.key FROM fencepost.side_effects own
    WHERE own.job_id = ANY (sqlc.arg(ids)::bigint[]) AND fencepost.holds_data(own) AND NOT fencepost.awaits_answer(own)
    UNION ALL
    SELECT tagged.scope, tagged.key FROM fencepost.side_effects tagged
    WHERE sqlc.arg(ids)::bigint[] IS NULL AND tagged.tags @> ARRAY[sqlc.arg(tag)::text] AND NOT fencepost.awaits_answer(tagged)
        AND tagged.job_id <> ALL (sqlc.arg(spared)::bigint[])
    LIMIT sqlc.arg(batch)::integer
) found WHERE e.scope = found.scope AND e.key = found.key AND NOT fencepost.awaits_answer(e);

-- name: EraseSignals :execrows
-- The row stays, so that the same signal again is a duplicate. Only an erasure leaves a sent signal a null payload.
UPDATE fencepost.signals s SET payload = NULL, tags = NULL WHERE s.ctid = ANY (ARRAY(
    SELECT o.ctid FROM fencepost.signals o WHERE o.tags @> ARRAY[sqlc.arg(tag)::text] LIMIT sqlc.arg(batch)::integer FOR NO KEY UPDATE));

-- name: EraseAuditEntries :execrows
UPDATE fencepost.audit_log a SET note = NULL, result = NULL, tags = NULL WHERE a.id = ANY (ARRAY(
    SELECT o.id FROM fencepost.audit_log o WHERE o.tags @> ARRAY[sqlc.arg(tag)::text] LIMIT sqlc.arg(batch)::integer FOR NO KEY UPDATE));

-- name: UnerasedCalls :many
-- The tag's calls that are in progress or wait for an answer.
SELECT e.scope, e.key, e.job_id FROM fencepost.side_effects e
WHERE (e.state IN ('calling', 'unknown') OR (e.state = 'done' AND e.last_error IS NOT NULL))
    AND (sqlc.arg(tag)::text = ANY (e.tags)
        OR (SELECT true FROM fencepost.job_tags t WHERE t.tag = sqlc.arg(tag)::text AND t.job_id = e.job_id))
ORDER BY e.created_at LIMIT sqlc.arg(most)::integer;
