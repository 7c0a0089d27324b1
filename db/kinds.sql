-- name: DeclaredKinds :many
-- What workers have declared, for enqueuers that lack the kinds' Go values.
SELECT k.name::text AS name, k.queue::text AS queue, k.max_attempts, k.limited, k.keyed FROM fencepost.kinds k;
