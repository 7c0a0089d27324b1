-- name: AdminMissingGrants :many
-- Objects go by oid, since looking up a name takes the right to use the schema.
SELECT ('USAGE ON SCHEMA fencepost')::text AS missing FROM pg_catalog.pg_namespace n
WHERE n.nspname = 'fencepost' AND NOT has_schema_privilege(n.oid, 'USAGE')
UNION ALL
SELECT string_agg(p.privilege, ', ') || ' ON fencepost.' || c.relname
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace,
    unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS p (privilege)
WHERE n.nspname = 'fencepost' AND c.relkind = 'r' AND (c.relname <> 'schema_version' OR p.privilege = 'SELECT')
    AND c.relname !~ '^two_phase(_[0-9]+)?$' AND NOT has_table_privilege(c.oid, p.privilege)
GROUP BY c.relname
UNION ALL
SELECT 'USAGE ON SEQUENCE fencepost.' || c.relname
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = 'fencepost' AND CASE WHEN c.relname = 'jobs_id_seq' THEN NOT has_sequence_privilege(c.oid, 'USAGE, UPDATE') END
UNION ALL
SELECT 'EXECUTE ON FUNCTION fencepost.' || f.proname
FROM pg_catalog.pg_proc f JOIN pg_catalog.pg_namespace n ON n.oid = f.pronamespace
WHERE n.nspname = 'fencepost' AND NOT has_function_privilege(f.oid, 'EXECUTE')
ORDER BY 1;

-- name: AdminGrantsNotRepeated :many
-- The roles that were granted a worker's rights on jobs, each with the tables
-- on which it lacks some. It leaves out the tables of the first migration.
WITH tables AS (
    SELECT c.oid, c.relname, c.relacl FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = 'fencepost' AND c.relkind = 'r' AND c.relname !~ '^two_phase(_[0-9]+)?$'
)
SELECT quote_ident(r.rolname)::text AS role, (r.rolname = current_user)::boolean AS is_current,
    string_agg('fencepost.' || added.relname, ', ' ORDER BY added.relname)::text AS tables
FROM pg_catalog.pg_roles r, tables jobs, tables added
WHERE jobs.relname = 'jobs'
    AND r.oid IN (SELECT (aclexplode(jobs.relacl)).grantee) AND has_table_privilege(r.oid, jobs.oid, 'DELETE')
    AND added.relname NOT IN ('schema_version', 'jobs', 'side_effects', 'workers', 'kinds', 'pauses', 'activity', 'turns', 'buckets', 'waiters', 'schedules')
    AND NOT (has_table_privilege(r.oid, added.oid, 'SELECT') AND has_table_privilege(r.oid, added.oid, 'INSERT')
        AND has_table_privilege(r.oid, added.oid, 'UPDATE') AND has_table_privilege(r.oid, added.oid, 'DELETE'))
GROUP BY r.rolname ORDER BY r.rolname;

-- name: AdminRole :one
-- A worker tries to evict as its current role, and then as the role that logged in.
SELECT quote_ident(current_user)::text AS role,
    (has_function_privilege('pg_catalog.pg_terminate_backend(integer, bigint)', 'EXECUTE')
        OR has_function_privilege(session_user, 'pg_catalog.pg_terminate_backend(integer, bigint)', 'EXECUTE'))::boolean AS may_terminate;

-- name: AdminUnevictable :many
-- Of this login and the roles that Fencepost is connected as, those whose backends a worker may not end.
SELECT quote_ident(r.rolname)::text AS role FROM pg_catalog.pg_roles r
WHERE (r.rolname = session_user OR r.oid IN (
        SELECT a.usesysid FROM pg_catalog.pg_stat_activity a WHERE a.datname = current_database() AND a.application_name LIKE 'fencepost:%'))
    AND NOT EXISTS (
        SELECT FROM pg_catalog.pg_roles me
        WHERE me.rolname IN (current_user, session_user)
            AND has_function_privilege(me.oid, 'pg_catalog.pg_terminate_backend(integer, bigint)', 'EXECUTE')
            AND (me.rolsuper OR NOT r.rolsuper AND (pg_has_role(me.oid, r.oid, 'USAGE') OR pg_has_role(me.oid, 'pg_signal_backend', 'USAGE'))))
ORDER BY 1;

-- name: AdminHorizonHolders :many
-- Whatever keeps vacuum from removing dead rows here, with its age in
-- transactions and in seconds. Another role's backend shows no start time.
SELECT h.holder::text AS holder, h.name::text AS name, h.transactions::bigint AS transactions,
    coalesce(date_part('epoch', clock_timestamp() - h.since), 0)::bigint AS seconds
FROM (
    SELECT 'backend' AS holder, a.pid::text AS name, greatest(age(a.backend_xmin), age(a.backend_xid)) AS transactions, a.xact_start AS since
    FROM pg_catalog.pg_stat_activity a
    WHERE (a.datname = current_database() OR a.datname IS NULL) AND a.pid <> pg_backend_pid()
        AND a.backend_type IS DISTINCT FROM 'autovacuum worker'
    UNION ALL
    SELECT 'slot', quote_literal(s.slot_name), age(s.xmin), NULL FROM pg_catalog.pg_replication_slots s
    UNION ALL
    SELECT 'prepared', quote_literal(x.gid), age(x.transaction), x.prepared FROM pg_catalog.pg_prepared_xacts x
    WHERE x.database = current_database()
) h WHERE h.transactions IS NOT NULL ORDER BY h.transactions DESC;

-- name: AdminTableHealth :many
SELECT c.relname::text AS name, pg_stat_get_live_tuples(c.oid)::bigint AS live, pg_stat_get_dead_tuples(c.oid)::bigint AS dead,
    (current_setting('autovacuum')::boolean AND coalesce((SELECT split_part(o.setting, '=', 2)::boolean
        FROM unnest(c.reloptions) AS o (setting) WHERE o.setting LIKE 'autovacuum_enabled=%'), true))::boolean AS autovacuum
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = 'fencepost' AND c.relkind = 'r' ORDER BY c.relname;

-- name: AdminBlockedKeys :many
-- Of the latest dead jobs, those at the head of an ordered key with jobs waiting.
SELECT d.id, d.kind, d.limit_key::text AS limit_key FROM (
    SELECT j.id, j.kind, j.limit_key FROM fencepost.jobs j WHERE j.state = 'dead' AND j.finished_at IS NOT NULL
    ORDER BY j.finished_at DESC LIMIT sqlc.arg(budget)::integer
) d
WHERE d.kind = ANY (ARRAY(SELECT k.name::text FROM fencepost.kinds k WHERE k.ordered AND NOT k.skip_dead))
    AND (SELECT true FROM fencepost.jobs j WHERE j.state = 'queued' AND j.kind = d.kind AND j.limit_key = d.limit_key
        ORDER BY j.priority DESC, j.run_at LIMIT 1)
    AND d.id = (SELECT j.id FROM fencepost.jobs j
        WHERE j.kind = d.kind AND j.limit_key = d.limit_key AND j.state IN ('queued', 'running', 'dead')
        ORDER BY j.fencing_token = 0, j.id LIMIT 1);

-- name: AdminPausedOrders :many
-- Ordered kinds that wait for a job in a paused queue other than their own.
SELECT k.name::text AS kind, p.queue::text AS queue FROM fencepost.kinds k, fencepost.pauses p
WHERE k.ordered AND p.queue <> k.queue AND p.paused_until > statement_timestamp()
    AND (SELECT true FROM fencepost.jobs j WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = k.name AND j.queue = p.queue
        ORDER BY j.priority DESC, j.run_at LIMIT 1)
ORDER BY 1, 2;

-- name: AdminIdleTriggers :many
-- Fencepost's triggers that do not fire for this connection.
SELECT c.relname::text AS table_name, t.tgname::text AS name
FROM pg_catalog.pg_trigger t JOIN pg_catalog.pg_class c ON c.oid = t.tgrelid
    JOIN pg_catalog.pg_proc f ON f.oid = t.tgfoid JOIN pg_catalog.pg_namespace n ON n.oid = f.pronamespace
WHERE n.nspname = 'fencepost' AND c.relnamespace = n.oid
    AND t.tgenabled::text NOT IN ('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)
ORDER BY 1, 2;
