-- name: AdminPlainAfterEncrypted :many
-- Among the newest rows of each table, those of the last hour that were stored in plain
-- text although an older one is encrypted. It returns nothing for a database without keys.
WITH newest AS MATERIALIZED (
    (SELECT 'jobs of kind' AS what, j.kind::text AS name, j.created_at AS at,
        CASE WHEN j.erased_at IS NULL THEN starts_with(j.args::text, '["$encrypted",') END AS encrypted
    FROM fencepost.jobs j ORDER BY j.id DESC LIMIT sqlc.arg(sample)::integer)
    UNION ALL
    (SELECT 'results of ledger key', e.key::text, e.updated_at,
        coalesce(starts_with(e.result::text, '["$encrypted",'), CASE WHEN e.content_hash IS NOT NULL THEN starts_with(e.content_hash, '$encrypted:') END)
    FROM fencepost.side_effects e WHERE NOT starts_with(e.scope, 'fencepost.job:') ORDER BY e.created_at DESC LIMIT sqlc.arg(sample)::integer)
    UNION ALL
    (SELECT 'signals named', s.name::text, s.sent_at, starts_with(s.payload::text, '["$encrypted",')
    FROM fencepost.signals s ORDER BY s.kept_until DESC LIMIT sqlc.arg(sample)::integer)
    UNION ALL
    (SELECT 'responses with status', r.status::text, r.created_at, CASE WHEN r.status IS NOT NULL AND r.erased IS NULL THEN coalesce(cardinality(r.header) = 1, false) END
    FROM fencepost.requests r ORDER BY r.expires_at DESC LIMIT sqlc.arg(sample)::integer)
)
SELECT n.what::text AS what, n.name::text AS name, count(*) AS plain FROM newest n
WHERE NOT n.encrypted AND n.at > statement_timestamp() - interval '1 hour' AND n.at > (SELECT min(o.at) FROM newest o WHERE o.encrypted)
GROUP BY n.what, n.name ORDER BY n.what, n.name;
