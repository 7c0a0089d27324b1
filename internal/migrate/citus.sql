-- What Fencepost adds to its schema on Citus. It is no migration, because Citus
-- may be installed at any time, and plain PostgreSQL gets none of it.
--
-- Citus commits a transaction in two phases only if it knows of two participants,
-- and it does not count plain tables such as Fencepost's. A transaction that wrote
-- to one shard would commit there first, and a crash could keep that half alone.
-- Citus does count a write to a local table that it manages, even one of no rows.

-- Always empty. It has a key so that a publication of all tables allows the DELETE.
CREATE TABLE IF NOT EXISTS fencepost.two_phase (id integer PRIMARY KEY);

-- Runs before every write to a table of the schema. It has its owner's rights, so
-- that no role needs a grant on two_phase.
CREATE OR REPLACE FUNCTION fencepost.commit_in_two_phases() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    xact text;
BEGIN
    -- A worker's own statements write to no shard. A ledger transaction outside
    -- a job has the same tag, and begins with a write to side_effects.
    IF TG_TABLE_NAME <> 'side_effects' AND starts_with(current_setting('application_name'), 'fencepost:until:') THEN
        RETURN NULL;
    END IF;
    xact := pg_current_xact_id()::text;
    IF current_setting('fencepost.two_phase', true) IS DISTINCT FROM xact THEN
        DELETE FROM fencepost.two_phase;
        -- For await_shards. PostgreSQL releases it only after the shards have committed.
        PERFORM pg_advisory_xact_lock(hashtext('fencepost:commit'), xact::bigint::bit(32)::integer),
            set_config('fencepost.two_phase', xact, true);
    END IF;
    RETURN NULL;
END
$$;

-- The coordinator commits before the shards do. This runs after a claim, and after a
-- ledger call that found its key taken, and waits for the transactions that are
-- between those two commits. They wait for no lock, so this cannot deadlock.
CREATE OR REPLACE FUNCTION fencepost.await_shards() RETURNS trigger
LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
DECLARE
    seen pg_snapshot;
    next_xact bigint;
    committing integer[];
    stuck integer[] := nullif(current_setting('fencepost.stuck_commits', true), '')::integer[];
BEGIN
    IF TG_OP = 'INSERT' THEN
        IF EXISTS (SELECT FROM inserted) THEN
            RETURN NULL;
        END IF;
    END IF;
    seen := pg_current_snapshot();
    next_xact := pg_snapshot_xmax(seen)::text::bigint;
    -- The lock has the low 32 bits of its transaction's id, which is the nearest such id to next_xact.
    committing := ARRAY(SELECT l.objid::integer FROM pg_catalog.pg_locks l
        WHERE CASE WHEN l.locktype = 'advisory' AND l.objsubid = 2 AND l.classid = hashtext('fencepost:commit')::oid AND l.mode = 'ExclusiveLock'
            THEN pg_visible_in_snapshot((next_xact + (l.objid::bigint - next_xact)::bit(32)::integer)::text::xid8, seen) END);
    IF committing <@ coalesce(stuck, '{}') THEN
        RETURN NULL;
    END IF;
    BEGIN
        PERFORM pg_advisory_xact_lock_shared(hashtext('fencepost:commit'), c.xact)
        FROM unnest(committing) AS c (xact) WHERE c.xact <> ALL (coalesce(stuck, '{}'));
    EXCEPTION WHEN lock_not_available THEN
        -- A shard that hangs must not slow every later claim on this connection.
        PERFORM set_config('fencepost.stuck_commits', committing::text, false);
    END;
    RETURN NULL;
END
$$;
