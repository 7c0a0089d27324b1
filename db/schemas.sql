-- name: SchemaOnServer :one
-- The schema that the server has for this connection, which a role or a database can name
-- unseen by the library. Outside the default schema, this reads a setting that nobody makes.
SELECT coalesce(current_setting('fencepost.schema', true), '')::text AS name;

-- name: AdminWorkerSettings :many
SELECT w.id, w.namespace::text AS namespace, w.retention_ns::bigint[] AS retention_ns
FROM fencepost.workers w WHERE w.expires_at > statement_timestamp() AND w.namespace IS NOT NULL ORDER BY w.id;
