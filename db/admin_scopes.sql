-- name: AdminFindScopes :many
-- Steps through the index from one type of scope to the next: ';' follows ':'.
-- A scope without a colon takes a step of its own.
WITH RECURSIVE types (scope, place) AS (
    SELECT ''::text COLLATE "C", 0
    UNION ALL
    SELECT head.scope, types.place + 1 FROM types, LATERAL (
        SELECT e.scope::text AS scope FROM fencepost.side_effects e
        WHERE e.scope >= CASE WHEN strpos(types.scope, ':') > 0 THEN split_part(types.scope, ':', 1) || ';' ELSE types.scope || chr(1) END
        ORDER BY e.scope LIMIT 1
    ) head WHERE types.place < sqlc.arg(most_types)::integer
)
SELECT found.scope::text AS scope FROM types t, LATERAL (
    SELECT e.scope FROM fencepost.side_effects e WHERE e.scope = split_part(t.scope, ':', 1) || ':' || sqlc.arg(id)::text LIMIT 1
) found WHERE strpos(t.scope, ':') > 0 AND NOT starts_with(t.scope, 'fencepost.job:');
