-- +goose Up
-- A hash of the effect's input that ignores the order of fields and includes
-- unexported ones. Workers of the first release compare only fingerprint.
ALTER TABLE fencepost.side_effects ADD COLUMN content_hash text;

-- An ordinary trigger does not fire under session_replication_role = replica.
-- Logical replication still passes, because it arms no gate.
ALTER TABLE fencepost.side_effects ENABLE ALWAYS TRIGGER gate;

-- Outside a job, a ledger row has job_id 0 and a random lease_token. An HTTP request
-- holds that token as a lease, and counts its attempts in fencing_token. Any other
-- caller has fencing_token 0 and no lease: its external call is in progress until
-- held_until. request is the last request that wrote the row.
ALTER TABLE fencepost.side_effects ADD COLUMN held_until timestamptz, ADD COLUMN request text COLLATE "C";

-- The HTTP requests that had an idempotency key.
CREATE TABLE fencepost.requests (
    -- Every attempt adds one to fencing_token, and draws a lease_token.
    fencing_token    bigint NOT NULL DEFAULT 1,
    lease_token      bigint NOT NULL,
    -- Null unless an attempt is running.
    lease_expires_at timestamptz,
    created_at       timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- retention after the last attempt or answer.
    expires_at       timestamptz NOT NULL,
    retention        interval NOT NULL,
    -- The scope of the request's own ledger rows: a hash of its caller, then its key.
    scope            fencepost.key PRIMARY KEY,
    -- A hash of the method, path, query and body.
    fingerprint      bytea NOT NULL,
    -- The response, once there is one. header holds names and values in turn.
    status           integer,
    header           bytea[],
    body             bytea
) WITH (
    autovacuum_vacuum_threshold = 20000,
    autovacuum_vacuum_scale_factor = 0.02,
    vacuum_truncate = false
);
CREATE INDEX requests_running ON fencepost.requests (lease_token) WHERE lease_expires_at IS NOT NULL;
CREATE INDEX requests_expiry ON fencepost.requests (expires_at);

-- The request that a lease token owns, or null.
-- +goose StatementBegin
CREATE FUNCTION fencepost.request_of(lease bigint) RETURNS text
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN (SELECT r.scope FROM fencepost.requests r WHERE r.lease_token = lease AND r.lease_expires_at IS NOT NULL LIMIT 1);
END
$$;
-- +goose StatementEnd

-- Whether a caller outside a job may commit. The lock holds off a takeover of its request.
-- +goose StatementBegin
CREATE FUNCTION fencepost.lock_caller(fencing bigint, lease bigint) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    IF fencing = 0 THEN
        RETURN true;
    END IF;
    PERFORM FROM fencepost.requests r WHERE r.lease_token = lease AND r.lease_expires_at IS NOT NULL FOR KEY SHARE;
    RETURN FOUND;
END
$$;
-- +goose StatementEnd

-- Whether a ledger row's writer is a caller outside a job that still counts as at work.
-- +goose StatementBegin
CREATE FUNCTION fencepost.caller_live(job bigint, fencing bigint, lease bigint, held_until timestamptz) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    IF job <> 0 OR lease IS NULL THEN
        RETURN false;
    ELSIF fencing = 0 THEN
        RETURN coalesce(held_until > clock_timestamp(), false);
    END IF;
    RETURN EXISTS (SELECT FROM fencepost.requests r WHERE r.lease_token = lease AND r.lease_expires_at > clock_timestamp());
END
$$;
-- +goose StatementEnd

-- Lets any worker evict the transaction of a caller that has no lease, once its time is up.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_deadline(ms integer) RETURNS text
LANGUAGE plpgsql AS $$
BEGIN
    RETURN set_config('application_name', 'fencepost:until:' || (date_part('epoch', clock_timestamp()) * 1000)::bigint + ms, true);
END
$$;
-- +goose StatementEnd

-- enter_ledger for a caller outside a job. Only a takeover ends a request's ownership,
-- so it reads no clock. A caller without a lease gets its tag once it has the key.
-- +goose StatementBegin
CREATE FUNCTION fencepost.enter_as_caller(fencing bigint, lease bigint) RETURNS interval
LANGUAGE plpgsql AS $$
BEGIN
    IF fencing = 0 THEN
        RETURN CASE WHEN set_config('application_name', 'fencepost:caller', true) IS NOT NULL THEN interval '1 day' END;
    END IF;
    PERFORM set_config('application_name', 'fencepost:request:' || lease, true);
    RETURN CASE WHEN fencepost.request_of(lease) IS NOT NULL THEN interval '1 day' END;
END
$$;
-- +goose StatementEnd

-- For a job, it does what it did in the first migration.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.enter_ledger(job bigint, fencing bigint, lease bigint, idle_ms integer) RETURNS interval
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    ignored text := set_config('fencepost.gate', 'open', true)
        || set_config('idle_in_transaction_session_timeout', idle_ms::text, true);
    expires timestamptz;
BEGIN
    IF job = 0 THEN
        RETURN fencepost.enter_as_caller(fencing, lease);
    END IF;
    ignored := set_config('application_name', 'fencepost:job:' || job || ':' || lease, true);
    SELECT j.lease_expires_at INTO expires FROM fencepost.jobs j
    WHERE j.id = job AND j.fencing_token = fencing AND j.lease_token = lease;
    RETURN expires - clock_timestamp();
END
$$;
-- +goose StatementEnd

-- Deletes these expired requests, which the caller has locked, with their own ledger
-- rows. One that is running, or that has a call in doubt, gets another hour instead.
-- +goose StatementBegin
CREATE FUNCTION fencepost.expire_requests(scopes text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    gone text[];
BEGIN
    WITH deleted AS (
        DELETE FROM fencepost.requests r
        WHERE r.scope = ANY (scopes) AND (r.lease_expires_at > statement_timestamp()) IS NOT TRUE
            AND r.scope NOT IN (SELECT e.request FROM fencepost.side_effects e WHERE e.request IS NOT NULL
                AND (e.state IN ('calling', 'unknown') OR (e.state = 'done' AND e.last_error IS NOT NULL)))
        RETURNING r.scope
    ) SELECT array_agg(deleted.scope::text) INTO gone FROM deleted;
    DELETE FROM fencepost.side_effects e WHERE e.scope = ANY (gone);
    DELETE FROM fencepost.effect_users u WHERE u.job_id = 0 AND u.request = ANY (gone);
    UPDATE fencepost.requests r SET expires_at = statement_timestamp() + interval '1 hour' WHERE r.scope = ANY (scopes);
END
$$;
-- +goose StatementEnd

-- Expires one batch of requests, and returns its size.
-- +goose StatementBegin
CREATE FUNCTION fencepost.prune_requests(batch integer) RETURNS integer
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    scopes text[] := ARRAY(SELECT r.scope FROM fencepost.requests r WHERE r.expires_at < statement_timestamp()
        ORDER BY r.expires_at LIMIT batch FOR UPDATE SKIP LOCKED);
BEGIN
    IF cardinality(scopes) > 0 THEN
        PERFORM fencepost.expire_requests(scopes);
    END IF;
    RETURN cardinality(scopes);
END
$$;
-- +goose StatementEnd

-- Gives the request to a lease token if it is new or has expired, or if it has the same
-- payload, no response and no live attempt. Returns the token that it took the request
-- from, or 0. Otherwise it writes and locks nothing, so that a replay is only a read.
-- +goose StatementBegin
CREATE FUNCTION fencepost.claim_request(name text, payload bytea, token bigint, lease interval, keep interval) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    seen record;
    taken_from bigint := 0;
BEGIN
    FOR pass IN 1 .. 3 LOOP
        SELECT r.expires_at < statement_timestamp() AS expired, r.fingerprint = payload AND r.status IS NULL AS resumable,
            r.lease_expires_at, r.lease_token INTO seen FROM fencepost.requests r WHERE r.scope = name;
        IF NOT FOUND THEN
            INSERT INTO fencepost.requests (scope, fingerprint, lease_token, lease_expires_at, expires_at, retention)
            VALUES (name, payload, token, statement_timestamp() + lease, statement_timestamp() + lease + keep, keep)
            ON CONFLICT (scope) DO NOTHING;
            RETURN taken_from;
        ELSIF seen.lease_expires_at > statement_timestamp() OR NOT (seen.expired OR seen.resumable) THEN
            RETURN 0;
        ELSIF pass = 1 THEN
            -- This waits for a gated commit, and the next pass sees what a rival did meanwhile.
            PERFORM FROM fencepost.requests r WHERE r.scope = name FOR UPDATE;
            CONTINUE;
        END IF;
        taken_from := CASE WHEN seen.lease_expires_at IS NULL THEN 0 ELSE seen.lease_token END;
        IF seen.expired THEN
            PERFORM fencepost.expire_requests(ARRAY[name]);
        ELSE
            UPDATE fencepost.requests r SET fencing_token = r.fencing_token + 1, lease_token = token, retention = keep,
                lease_expires_at = statement_timestamp() + lease, expires_at = statement_timestamp() + lease + keep
            WHERE r.scope = name;
            RETURN taken_from;
        END IF;
    END LOOP;
    RETURN 0;
END
$$;
-- +goose StatementEnd

-- Runs inside COMMIT. The lock holds off a takeover until the commit is done,
-- and lets renewals through. No clock is read: only a takeover ends ownership.
-- It has its owner's rights, since the handler may have set a role without any here.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.gate() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    -- An operator's answer carries no lease.
    IF NEW.lease_token IS NULL THEN
        RETURN NULL;
    END IF;
    -- An early COMMIT would record the effect as done with half of it written.
    IF current_setting('fencepost.gate') <> 'sealed' THEN
        RAISE EXCEPTION 'fencepost: COMMIT and SET CONSTRAINTS ALL IMMEDIATE are not allowed inside a ledger call'
            USING ERRCODE = 'FP002';
    END IF;
    IF NEW.job_id = 0 THEN
        IF fencepost.lock_caller(NEW.fencing_token, NEW.lease_token) THEN
            RETURN NULL;
        END IF;
        RAISE EXCEPTION 'fencepost: token % no longer owns its request', NEW.fencing_token USING ERRCODE = 'FP001';
    END IF;
    PERFORM FROM fencepost.jobs j
    WHERE j.id = NEW.job_id AND j.fencing_token = NEW.fencing_token AND j.lease_token = NEW.lease_token
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'fencepost: token % no longer owns job %', NEW.fencing_token, NEW.job_id
            USING ERRCODE = 'FP001';
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- The gate's check and lock, for jobs of a batch that the transaction's rows do not name.
-- It is sent with COMMIT.
-- +goose StatementBegin
CREATE FUNCTION fencepost.fence_jobs(jobs bigint[], fencing bigint[], leases bigint[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    FOR i IN 1 .. cardinality(jobs) LOOP
        PERFORM FROM fencepost.jobs j WHERE j.id = jobs[i] AND j.fencing_token = fencing[i] AND j.lease_token = leases[i] FOR KEY SHARE;
        IF NOT FOUND THEN
            RAISE EXCEPTION 'fencepost: token % no longer owns job %', fencing[i], jobs[i] USING ERRCODE = 'FP001';
        END IF;
    END LOOP;
END
$$;
-- +goose StatementEnd

-- Stores the result in the row that this transaction inserted. It goes by the
-- row's address: under SERIALIZABLE, a scan of the table or of an index would
-- conflict with every other transaction that inserts nearby.
-- +goose StatementBegin
CREATE FUNCTION fencepost.store_result(address tid, value json) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_tidscan = on AS $$
BEGIN
    UPDATE fencepost.side_effects e SET result = value WHERE e.ctid = address;
END
$$;
-- +goose StatementEnd

-- The jobs that rely on a row with a named scope, apart from the one that the
-- row names: those that replayed it, and those that made an earlier try.
CREATE TABLE fencepost.effect_users (
    job_id bigint NOT NULL,
    scope  fencepost.key NOT NULL,
    key    fencepost.key NOT NULL,
    -- With job_id 0, the request that replayed it.
    request text COLLATE "C" NOT NULL DEFAULT '',
    PRIMARY KEY (scope, key, job_id, request)
);
CREATE INDEX effect_users_request ON fencepost.effect_users (request) WHERE job_id = 0;
CREATE INDEX effect_users_job ON fencepost.effect_users (job_id);

-- Keeps a row from being pruned while one of its users could still run. As a
-- trigger it binds the first release's pruner too, whose role may have no rights
-- on effect_users, and it sees a replay that committed after the DELETE began.
-- +goose StatementBegin
CREATE FUNCTION fencepost.keep_used_effect() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    -- Any other DELETE is an operator's, who means it.
    IF strpos(current_query(), '-- name: PruneScoped ') > 0 AND (EXISTS (
        SELECT FROM fencepost.effect_users u WHERE u.scope = OLD.scope AND u.key = OLD.key
            AND (SELECT j.state <> 'completed' FROM fencepost.jobs j WHERE j.id = u.job_id))
        -- A request could still run until it has a response or expires.
        OR EXISTS (SELECT FROM fencepost.requests r WHERE r.status IS NULL AND r.scope = ANY (OLD.request || ARRAY(
            SELECT o.request FROM fencepost.effect_users o WHERE o.scope = OLD.scope AND o.key = OLD.key AND o.job_id = 0))))
    THEN
        RETURN NULL;
    END IF;
    DELETE FROM fencepost.effect_users u WHERE u.scope = OLD.scope AND u.key = OLD.key;
    RETURN OLD;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER keep_used_effect BEFORE DELETE ON fencepost.side_effects
    FOR EACH ROW WHEN (NOT starts_with(OLD.scope, 'fencepost.job:'))
    EXECUTE FUNCTION fencepost.keep_used_effect();
ALTER TABLE fencepost.side_effects ENABLE ALWAYS TRIGGER keep_used_effect;

UPDATE fencepost.schema_version SET version = 2;

-- +goose Down
-- The two functions as the first migration has them.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.enter_ledger(job bigint, fencing bigint, lease bigint, idle_ms integer) RETURNS interval
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    ignored text := set_config('fencepost.gate', 'open', true)
        || set_config('application_name', 'fencepost:job:' || job || ':' || lease, true)
        || set_config('idle_in_transaction_session_timeout', idle_ms::text, true);
    expires timestamptz;
BEGIN
    SELECT j.lease_expires_at INTO expires FROM fencepost.jobs j
    WHERE j.id = job AND j.fencing_token = fencing AND j.lease_token = lease;
    RETURN expires - clock_timestamp();
END
$$;
-- +goose StatementEnd
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.gate() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    -- An operator's answer carries no lease.
    IF NEW.lease_token IS NULL THEN
        RETURN NULL;
    END IF;
    -- An early COMMIT would record the effect as done with half of it written.
    IF current_setting('fencepost.gate') <> 'sealed' THEN
        RAISE EXCEPTION 'fencepost: COMMIT and SET CONSTRAINTS ALL IMMEDIATE are not allowed inside a ledger call'
            USING ERRCODE = 'FP002';
    END IF;
    PERFORM FROM fencepost.jobs j
    WHERE j.id = NEW.job_id AND j.fencing_token = NEW.fencing_token AND j.lease_token = NEW.lease_token
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'fencepost: token % no longer owns job %', NEW.fencing_token, NEW.job_id
            USING ERRCODE = 'FP001';
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd
DROP FUNCTION fencepost.claim_request, fencepost.prune_requests, fencepost.expire_requests, fencepost.enter_as_caller,
    fencepost.tag_deadline, fencepost.caller_live, fencepost.lock_caller, fencepost.request_of;
DROP TABLE fencepost.requests;
ALTER TABLE fencepost.side_effects DROP COLUMN held_until, DROP COLUMN request;
DROP TRIGGER keep_used_effect ON fencepost.side_effects;
DROP FUNCTION fencepost.keep_used_effect, fencepost.store_result, fencepost.fence_jobs;
DROP TABLE fencepost.effect_users;
ALTER TABLE fencepost.side_effects ENABLE TRIGGER gate;
ALTER TABLE fencepost.side_effects DROP COLUMN content_hash;
UPDATE fencepost.schema_version SET version = 1;
