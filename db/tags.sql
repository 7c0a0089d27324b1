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
