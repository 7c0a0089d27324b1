-- name: SchemaVersion :one
SELECT version FROM fencepost.schema_version;

-- name: BeginControl :exec
-- Opens each of a worker's own transactions. Everything is local, for poolers.
-- The planner is held to index scans because plans are cached: one made for an
-- empty table would otherwise scan a full one. The tag lets a reaper evict a
-- worker that froze, with rows locked, before it had read the reply. In its exec
-- and simple modes, pgx reads times as text, and only in the ISO style.
SELECT set_config('enable_seqscan', 'off', true),
    set_config('enable_bitmapscan', 'off', true),
    set_config('enable_sort', 'off', true),
    set_config('jit', 'off', true),
    set_config('plan_cache_mode', 'force_generic_plan', true),
    set_config('DateStyle', 'ISO', true),
    set_config('lock_timeout', '1s', true),
    set_config('statement_timeout', sqlc.arg(timeout_ms)::bigint::text, true),
    set_config('idle_in_transaction_session_timeout', sqlc.arg(timeout_ms)::bigint::text, true),
    set_config('application_name', 'fencepost:until:'
        || (date_part('epoch', statement_timestamp()) * 1000)::bigint + sqlc.arg(timeout_ms)::bigint, true);

-- name: Listen :exec
LISTEN fencepost;

-- name: Wake :exec
SELECT fencepost.wake(sqlc.arg(topic)::text);
