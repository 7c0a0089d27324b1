-- name: DatabaseIdentity :one
-- Tells this database from every other. A clone of a server has its system
-- identifier and its OIDs, but did not start in the same microsecond.
SELECT d.oid::bigint AS oid, d.datname::text AS name,
    (extract(epoch FROM pg_catalog.pg_postmaster_start_time()) * 1000000)::bigint AS server_started_us
FROM pg_catalog.pg_database d WHERE d.datname = current_database();

-- name: InLedger :one
-- Whether this is still the transaction that OpenEffect began. Any role may ask.
SELECT coalesce(current_setting('fencepost.gate', true) = 'open', false)::boolean AS in_ledger;
