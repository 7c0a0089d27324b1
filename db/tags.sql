-- Tags travel as one text with a tag on each line, which works through any driver.

-- name: PutTaggedJobs :one
-- PutJobs, for a batch that has tags.
SELECT fencepost.put_tagged_batch(sqlc.arg(kind)::text, sqlc.arg(queue)::text, sqlc.arg(max_attempts)::integer,
    sqlc.arg(jobs)::text::jsonb)::text;

-- name: TagRequest :exec
-- Follows ClaimRequest, and does nothing unless that gave the request to this lease token.
UPDATE fencepost.requests r SET tags = fencepost.tag_set(r.tags || string_to_array(sqlc.arg(tags)::text, chr(10)))
WHERE r.scope = sqlc.arg(scope)::text AND r.lease_token = sqlc.arg(lease_token)::bigint;

-- name: AdminWalkTagged :many
SELECT j.id, j.kind, j.queue, j.state FROM (
    SELECT t.job_id FROM fencepost.job_tags t WHERE t.tag = sqlc.arg(tag)::text AND t.job_id < sqlc.arg(id)::bigint
    ORDER BY t.job_id DESC LIMIT sqlc.arg(most)::integer
) tagged JOIN LATERAL (SELECT o.id, o.kind, o.queue, o.state FROM fencepost.jobs o WHERE o.id = tagged.job_id LIMIT 1) j ON true
ORDER BY tagged.job_id DESC;

-- name: AdminSelectTagged :one
-- AdminSelectJobs, for a filter with a tag.
WITH matching AS MATERIALIZED (
    SELECT j.id FROM fencepost.job_tags t JOIN LATERAL (
        SELECT o.id, o.state, o.kind, o.queue, o.finished_at, o.created_at, o.started_at, o.history FROM fencepost.jobs o WHERE o.id = t.job_id LIMIT 1
    ) j ON true
    WHERE t.tag = sqlc.arg(tag)::text AND j.state = sqlc.arg(state)::text
        AND (sqlc.arg(kind)::text = '' OR j.kind = sqlc.arg(kind)::text)
        AND (sqlc.arg(queue)::text = '' OR j.queue = sqlc.arg(queue)::text)
        AND coalesce(j.finished_at, greatest(j.created_at, j.started_at, (j.history -> -1 ->> 'at')::timestamptz)) <= sqlc.arg(as_of)::timestamptz
    LIMIT nullif(sqlc.arg(stop_at)::bigint, 0)
)
SELECT (SELECT count(*) FROM matching) AS total,
    ARRAY(SELECT matching.id FROM matching ORDER BY matching.id LIMIT sqlc.arg(most)::bigint)::bigint[] AS ids;
