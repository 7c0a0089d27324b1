-- name: HasCitus :one
-- What reads Citus's own catalog is in internal/store/citus.go, since sqlc does not know those tables.
SELECT (to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL)::boolean AS installed;
