-- The second release's tables and functions, and its triggers on jobs. Whatever workers of the
-- first release must obey too is in the schema, not in the library.
--
-- It is one transaction, which locks nothing that a worker uses until its last section.

-- +goose Up
-- =============================================================================
-- The ledger outside jobs, HTTP requests and batches
-- =============================================================================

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
    body             bytea,
    tags             text[],
    erased           boolean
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

-- =============================================================================
-- What the conditions of triggers share
-- =============================================================================

-- False in a subscriber's apply worker, which has no current query. There is none either while
-- a prepared statement commits by itself, so the depth lets through what deferred triggers then do.
-- It is a function because every claim and completion parses the triggers' conditions again.
-- +goose StatementBegin
CREATE FUNCTION fencepost.is_local_write() RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN current_query() IS NOT NULL OR pg_trigger_depth() > 0;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Debounced jobs: those of one key run one at a time, and the newest runs last
-- =============================================================================

-- Runs as a debounced job is first claimed, and leaves it out of the claim if an
-- older job of its key must end first. Otherwise the older jobs are superseded.
-- +goose StatementBegin
CREATE FUNCTION fencepost.start_debounced() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    older bigint[] := ARRAY(SELECT j.id FROM fencepost.jobs j
        WHERE OLD.fencing_token = 0 AND NEW.state = 'running' AND j.kind = OLD.kind AND j.unique_key = OLD.unique_key
            AND j.debounced AND j.state <> 'completed' AND j.superseded_by IS NULL
            -- An id is drawn before its enqueue waits, so a job that has started may have a higher one.
            AND (j.fencing_token > 0 OR j.id < OLD.id));
    locked integer;
    wait_until timestamptz;
BEGIN
    IF cardinality(older) = 0 THEN
        RETURN NEW;
    END IF;
    -- The locks keep an older job from ending unseen, or from being claimed or retried.
    SELECT count(*), max(greatest(o.run_at, statement_timestamp()) + interval '1 minute') FILTER (
        -- One that is due may be in this very claim, and one with a step in the ledger is half done.
        WHERE o.state = 'running' OR o.state = 'queued' AND (o.run_at <= statement_timestamp()
            OR (SELECT true FROM fencepost.side_effects e WHERE e.job_id = o.id AND e.state <> 'not_applied' LIMIT 1)))
    INTO locked, wait_until
    FROM (SELECT j.id, j.state, j.run_at FROM fencepost.jobs j WHERE j.id = ANY (older) FOR NO KEY UPDATE SKIP LOCKED) o;

    IF locked < cardinality(older) THEN
        UPDATE fencepost.jobs j SET run_at = statement_timestamp() WHERE j.id = OLD.id;
        RETURN NULL;
    ELSIF wait_until IS NOT NULL THEN
        -- release_debounced ends the wait. The time is for an older job that is deleted.
        UPDATE fencepost.jobs j SET run_at = wait_until, held_until = wait_until WHERE j.id = OLD.id;
        -- The claim has a slot left, which it takes to mean that nothing else is due.
        PERFORM fencepost.wake('kind:' || OLD.kind);
        RETURN NULL;
    END IF;
    -- cancel_superseded changes the state of a queued job. Triggers on that column fire only if it is named here.
    UPDATE fencepost.jobs j SET superseded_by = OLD.id, state = j.state WHERE j.id = ANY (older);
    RETURN NEW;
END
$$;
-- +goose StatementEnd

-- A superseded job is cancelled rather than queued, whoever queues it.
-- +goose StatementBegin
CREATE FUNCTION fencepost.cancel_superseded() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF NEW.state <> 'queued' THEN
        RETURN NEW;
    END IF;
    NEW.history := fencepost.remember(NEW, 'superseded',
        format('job %s has started with newer args for the same debounce key, so this job does not run again', NEW.superseded_by));
    NEW.state := 'cancelled';
    NEW.finished_at := statement_timestamp();
    NEW.attempt := OLD.attempt;
    RETURN NEW;
END
$$;
-- +goose StatementEnd

-- Makes the job that waits for this one due, so that start_debounced decides again.
-- +goose StatementBegin
CREATE FUNCTION fencepost.release_debounced() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE fencepost.jobs j SET run_at = statement_timestamp(), held_until = NULL WHERE j.id = (
        SELECT w.id FROM fencepost.jobs w
        WHERE NEW.fencing_token > 0 AND w.kind = NEW.kind AND w.unique_key = NEW.unique_key AND w.run_at = w.held_until
            AND w.debounced AND w.state <> 'completed' AND w.superseded_by IS NULL AND w.finished_at IS NULL
        LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED);
    IF FOUND THEN
        PERFORM fencepost.wake('kind:' || NEW.kind);
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Limits after a change of the kind's declaration
--
-- A job that does not belong in its key's line loses its limit_key. No claim
-- takes it then, until a worker has given it a key from its args. Each job is
-- moved once, in batches, so a claim's cost does not depend on the backlog.
-- =============================================================================

-- Drops a batch of the keys that date from before the kind gained or lost its
-- Key, and says whether some may be left.
-- +goose StatementBegin
CREATE FUNCTION fencepost.drop_outdated_keys(k fencepost.kinds) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    ids bigint[];
BEGIN
    IF k.keyed THEN
        ids := ARRAY(SELECT j.id FROM fencepost.jobs j WHERE j.state = 'queued' AND j.kind = k.name AND j.limit_key = ''
            ORDER BY j.priority DESC, j.run_at LIMIT 200);
    ELSIF k.ordered THEN
        ids := ARRAY(SELECT j.id FROM fencepost.jobs j WHERE j.state = 'queued' AND j.kind = k.name AND j.limit_key > ''
            ORDER BY j.limit_key, j.priority DESC LIMIT 200);
    END IF;
    IF cardinality(ids) > 0 THEN
        RETURN fencepost.drop_keys(k, ids) < cardinality(ids) OR cardinality(ids) = 200;
    END IF;
    RETURN false;
END
$$;
-- +goose StatementEnd

-- Drops the keys of those jobs that are not locked, and returns how many.
-- +goose StatementBegin
CREATE FUNCTION fencepost.drop_keys(k fencepost.kinds, ids bigint[]) RETURNS integer
LANGUAGE plpgsql AS $$
DECLARE
    dropped integer;
BEGIN
    UPDATE fencepost.jobs j SET limit_key = NULL WHERE j.id = ANY (ARRAY(
        SELECT o.id FROM fencepost.jobs o WHERE o.id = ANY (ids) AND o.lease_token IS NULL FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS dropped = ROW_COUNT;
    IF dropped > 0 THEN
        PERFORM fencepost.wake('kind:' || k.name);
    END IF;
    RETURN dropped;
END
$$;
-- +goose StatementEnd

-- Returns the offered jobs without those that are stored in a paused queue, which
-- is not the kind's. Those leave their line, with the next of their key that are paused.
-- +goose StatementBegin
CREATE FUNCTION fencepost.drop_paused(k fencepost.kinds, offered bigint[]) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    paused text[] := ARRAY(SELECT p.queue FROM fencepost.pauses p WHERE p.paused_until > statement_timestamp());
    ids bigint[];
    keys text[];
BEGIN
    IF cardinality(paused) > 0 THEN
        SELECT array_agg(o.id), array_agg(DISTINCT j.limit_key) INTO ids, keys
        FROM unnest(offered) AS o (id), LATERAL (SELECT c.queue, c.limit_key FROM fencepost.jobs c WHERE c.id = o.id LIMIT 1) j
        WHERE j.queue = ANY (paused);
    END IF;
    IF ids IS NULL THEN
        RETURN offered;
    END IF;
    PERFORM fencepost.drop_keys(k, ids || ARRAY(SELECT line.id FROM unnest(keys) AS held (key), LATERAL (
        SELECT j.id, j.queue FROM fencepost.jobs j WHERE j.state = 'queued' AND j.kind = k.name AND j.limit_key = held.key
        ORDER BY j.priority DESC, j.run_at LIMIT 200 / cardinality(keys)) line WHERE line.queue = ANY (paused)));
    RETURN ARRAY(SELECT o.id FROM unnest(offered) AS o (id) WHERE o.id <> ALL (ids));
END
$$;
-- +goose StatementEnd

-- Whether a job without its right key keeps the kind from starting others: it may
-- be ahead of them, or count against their key. One statement looks at both
-- states, so that a job cannot slip from one to the other.
-- +goose StatementBegin
CREATE FUNCTION fencepost.waits_for_keys(k fencepost.kinds) RETURNS boolean
LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT k.ordered AND k.key_concurrency IS NULL THEN
        RETURN false;
    END IF;
    RETURN (k.ordered AND (SELECT true FROM fencepost.jobs j
            WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = k.name ORDER BY j.queue LIMIT 1)
        OR (SELECT true FROM fencepost.jobs j WHERE j.state = 'running' AND j.limit_key IS NULL AND j.kind = k.name LIMIT 1)
        OR CASE WHEN k.keyed
            THEN (SELECT true FROM fencepost.jobs j WHERE j.state = 'running' AND j.limit_key = '' AND j.kind = k.name LIMIT 1)
            ELSE (SELECT true FROM fencepost.jobs j WHERE j.state = 'running' AND j.limit_key > '' AND j.kind = k.name LIMIT 1) END
    ) IS TRUE;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.offer(names text[], rooms integer[])
RETURNS TABLE (kind_index integer, id bigint, priority integer, run_at timestamptz, place bigint)
LANGUAGE plpgsql AS $$
DECLARE
    k fencepost.kinds;
    room integer;
    ids bigint[];
    buckets text[];
    opens_at timestamptz;
    promised text[] := '{}';
BEGIN
    FOR i IN 1 .. cardinality(names) LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(hashtextextended('fencepost:limits:' || names[i], 0));
        SELECT * INTO k FROM fencepost.kinds d WHERE d.name = names[i] AND NOT EXISTS (
            SELECT FROM fencepost.pauses p WHERE p.queue = d.queue AND p.paused_until > statement_timestamp());
        CONTINUE WHEN NOT FOUND;

        CONTINUE WHEN fencepost.drop_outdated_keys(k);
        CONTINUE WHEN fencepost.waits_for_keys(k);

        room := least(rooms[i], 200, fencepost.concurrency_room(k.name, k.concurrency));
        CONTINUE WHEN room <= 0;

        -- A start is charged only when claimed, so one kind per bucket may offer.
        buckets := array_remove(ARRAY[k.rate_bucket, k.key_rate_bucket], NULL);
        IF buckets && promised OR EXISTS (SELECT FROM unnest(buckets) b
            WHERE NOT pg_try_advisory_xact_lock(hashtextextended('fencepost:bucket:' || b, 0)))
        THEN
            room := 0;
        END IF;
        opens_at := fencepost.rate_opens_at(k.rate_bucket, '', k.rate_step, k.rate_burst);
        room := least(room, fencepost.rate_room(opens_at, k.rate_step));
        IF k.rate_bucket LIKE 'rate named %' THEN
            CONTINUE WHEN NOT fencepost.first_at_rate(k, room > 0, opens_at);
        END IF;
        CONTINUE WHEN room <= 0;
        ids := fencepost.drop_paused(k, fencepost.take_turns(k, room));
        CONTINUE WHEN cardinality(ids) = 0;
        promised := promised || buckets;
        -- Against other kinds all count as old as the oldest, which keeps a
        -- key's long backlog from outranking the keys whose turn came first.
        RETURN QUERY SELECT i, o.id, j.priority::integer, min(j.run_at::timestamptz) OVER (), o.place
            FROM unnest(ids) WITH ORDINALITY o (id, place),
            LATERAL (SELECT c.priority, c.run_at FROM fencepost.jobs c WHERE c.id = o.id LIMIT 1) j;
    END LOOP;
END
$$;
-- +goose StatementEnd

-- Checks the key that a worker gives to a stored job, so that the claim does not
-- drop it again. The empty key is for kinds without a Key.
-- +goose StatementBegin
CREATE FUNCTION fencepost.check_given_key() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    k fencepost.kinds;
BEGIN
    SELECT * INTO k FROM fencepost.kinds d WHERE d.name = NEW.kind;
    IF NEW.state = 'queued' AND NEW.queue <> k.queue
        AND EXISTS (SELECT FROM fencepost.pauses p WHERE p.queue = NEW.queue AND p.paused_until > statement_timestamp())
    THEN
        RETURN NULL;
    END IF;
    IF k.keyed AND NEW.limit_key = '' THEN
        NEW.limit_key := '(no key)';
    END IF;
    RETURN NEW;
END
$$;
-- +goose StatementEnd

-- Gives a turn to the keys that wait for their own running jobs, and tells the workers.
-- +goose StatementBegin
CREATE FUNCTION fencepost.redeclare() RETURNS trigger
LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    -- A claim that has read the old limits would use up the new turns.
    PERFORM pg_advisory_xact_lock(hashtextextended('fencepost:limits:' || NEW.name, 0));
    INSERT INTO fencepost.turns (kind, key)
    SELECT DISTINCT j.kind, j.limit_key FROM fencepost.jobs j WHERE j.state = 'running' AND j.kind = NEW.name AND j.limit_key IS NOT NULL;
    PERFORM fencepost.wake('kind:' || NEW.name);
    RETURN NEW;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Turns
--
-- Deleted turns and old versions of jobs stay in the indexes until a vacuum, which
-- an old snapshot puts off. So a statement writes once for each key, not for each
-- job, and a claim walks over what is left of each index at most once.
-- =============================================================================

-- Where the kind's turns began when this transaction last looked. Only deleted
-- turns lie before that, and ones that have committed since and can wait.
-- +goose StatementBegin
CREATE FUNCTION fencepost.turns_from(kind_name text) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT coalesce((nullif(current_setting('fencepost.turns_from', true), '')::jsonb ->> kind_name)::timestamptz, '-infinity')
$$;
-- +goose StatementEnd

-- The key's first 10,000 turns.
-- +goose StatementBegin
CREATE FUNCTION fencepost.turns_of(kind_name text, job_key text) RETURNS tid[]
LANGUAGE plpgsql STABLE SET enable_incremental_sort = off AS $$
DECLARE
    since timestamptz := fencepost.turns_from(kind_name);
BEGIN
    -- Only turns_key has this order. Given "key =", a plan made on an empty table
    -- walks turns_due, and given an incremental sort, the primary key.
    RETURN ARRAY(SELECT t.ctid FROM fencepost.turns t
        WHERE t.kind = kind_name AND (t.key, t.due_at) >= (job_key, since) AND t.key <= job_key
        ORDER BY t.key, t.due_at LIMIT 10000);
END
$$;
-- +goose StatementEnd

-- Replaces the key's turns with one at the back of the rotation.
-- +goose StatementBegin
CREATE FUNCTION fencepost.go_to_back(kind_name text, job_key text) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    seen tid[] := fencepost.turns_of(kind_name, job_key);
BEGIN
    DELETE FROM fencepost.turns t WHERE t.ctid = ANY (ARRAY(
        SELECT s.ctid FROM fencepost.turns s WHERE s.ctid = ANY (seen) FOR UPDATE SKIP LOCKED));
    INSERT INTO fencepost.turns (kind, key) VALUES (kind_name, job_key);
END
$$;
-- +goose StatementEnd

-- Sends the keys of these jobs to the back of the rotation.
-- +goose StatementBegin
CREATE FUNCTION fencepost.give_up_turns(versions tid[]) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM fencepost.go_to_back(outranked.kind, outranked.limit_key) FROM (
        SELECT j.kind, j.limit_key FROM unnest(versions) WITH ORDINALITY AS v (version, place),
            LATERAL (SELECT o.kind, o.limit_key FROM fencepost.jobs o WHERE o.ctid = v.version LIMIT 1) j
        GROUP BY j.kind, j.limit_key ORDER BY min(v.place)) outranked;
    RETURN true;
END
$$;
-- +goose StatementEnd

-- Gives a turn to each key that note_change has listed. Starts also pay their
-- rates and send their key to the back.
-- +goose StatementBegin
CREATE FUNCTION fencepost.pass_turns() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    changes jsonb := '[' || ltrim(current_setting('fencepost.changes', true), ',') || ']';
    changed record;
    owed record;
    any_start boolean := false;
BEGIN
    PERFORM set_config('fencepost.changes', '', true);
    FOR changed IN SELECT c.change ->> 0 AS kind, c.change ->> 1 AS key, bool_or((c.change -> 2)::boolean) AS started
        FROM jsonb_array_elements(changes) WITH ORDINALITY AS c (change, place) GROUP BY 1, 2 ORDER BY min(c.place)
    LOOP
        IF changed.started THEN
            any_start := true;
            PERFORM fencepost.go_to_back(changed.kind, changed.key);
        ELSE
            INSERT INTO fencepost.turns (kind, key) VALUES (changed.kind, changed.key);
        END IF;
    END LOOP;
    IF NOT any_start THEN
        RETURN;
    END IF;
    FOR owed IN SELECT r.name, r.key, sum(r.step) AS steps
        FROM jsonb_array_elements(changes) AS c (change),
            LATERAL (SELECT * FROM fencepost.kinds d WHERE d.name = c.change ->> 0 LIMIT 1) k,
            LATERAL (VALUES (k.rate_bucket, '', k.rate_step), (k.key_rate_bucket, c.change ->> 1, k.key_rate_step)) r (name, key, step)
        WHERE (c.change -> 2)::boolean AND r.name IS NOT NULL GROUP BY r.name, r.key
    LOOP
        INSERT INTO fencepost.buckets AS b (name, key, full_at) VALUES (owed.name, owed.key, statement_timestamp() + owed.steps)
        ON CONFLICT (name, key) DO UPDATE SET full_at = greatest(b.full_at, statement_timestamp()) + owed.steps;
    END LOOP;
END
$$;
-- +goose StatementEnd

-- Lists a changed job for pass_turns, and is always true. It is the condition of a
-- row trigger, which runs for every row before the trigger first fires. A statement
-- trigger would have to copy the rows of kinds without limits too.
-- +goose StatementBegin
CREATE FUNCTION fencepost.note_change(kind_name fencepost.label, job_key fencepost.key, was fencepost.job_state, becomes fencepost.job_state)
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    started boolean := was = 'queued' AND becomes = 'running';
BEGIN
    IF NOT fencepost.is_local_write() THEN
        RETURN false;
    END IF;
    -- Each row copies the list, so a large statement works it off on the way.
    IF octet_length(set_config('fencepost.changes',
        concat(current_setting('fencepost.changes', true), ',', json_build_array(kind_name, job_key, started)), true)) > 16384
    THEN
        PERFORM fencepost.pass_turns();
    END IF;
    RETURN true;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.pass_turn() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('fencepost.changes') <> '' THEN
        PERFORM fencepost.pass_turns();
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- Returns up to room jobs that the key's limits let start now. If there are
-- none, it replaces the key's turns with one for when that may change.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.take_turn(k fencepost.kinds, job_key text, room integer) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    -- Read first: a turn added after this may stand for a job not seen below.
    seen tid[] := fencepost.turns_of(k.name, job_key);
    most integer := CASE WHEN k.ordered THEN 1 ELSE k.key_concurrency END;
    opens_at timestamptz := fencepost.rate_opens_at(k.key_rate_bucket, job_key, k.key_rate_step, k.key_rate_burst);
    line record;
    wake_at timestamptz;
BEGIN
    IF most IS NOT NULL THEN
        room := least(room, most - (SELECT count(*) FROM fencepost.jobs j
            WHERE j.state = 'running' AND j.kind = k.name AND j.limit_key = job_key));
    END IF;
    IF room > 0 THEN
        line := fencepost.next_in_line(k, job_key, greatest(1, least(room, fencepost.rate_room(opens_at, k.key_rate_step))));
        IF cardinality(line.ids) > 0 AND coalesce(opens_at <= statement_timestamp(), true) THEN
            RETURN line.ids;
        END IF;
        wake_at := line.wake_at;
    END IF;

    DELETE FROM fencepost.turns t WHERE t.ctid = ANY (seen);
    IF wake_at IS NOT NULL THEN
        INSERT INTO fencepost.turns (kind, key, throttled, due_at)
        VALUES (k.name, job_key, wake_at <= statement_timestamp(), CASE
            WHEN greatest(wake_at, opens_at) > statement_timestamp() THEN greatest(wake_at, opens_at)
            -- Due, but locked by some other transaction.
            ELSE statement_timestamp() + interval '200 milliseconds' END);
    END IF;
    RETURN '{}';
END
$$;
-- +goose StatementEnd

-- Returns up to room jobs of the kind, from its keys in turn.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.take_turns(k fencepost.kinds, room integer) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    since timestamptz;
    first_id bigint;
    share integer;
    job_key text;
    visited text[] := '{}';
    ids bigint[] := '{}';
BEGIN
    SELECT room / greatest(1, count(DISTINCT first.key)), min(first.due_at), min(first.id) INTO share, since, first_id FROM (
        SELECT t.key, t.due_at, t.id FROM fencepost.turns t
        WHERE t.kind = k.name AND t.due_at <= statement_timestamp() ORDER BY t.due_at, t.id LIMIT room) first;
    IF since IS NULL THEN
        RETURN ids;
    END IF;
    PERFORM set_config('fencepost.turns_from',
        (coalesce(nullif(current_setting('fencepost.turns_from', true), ''), '{}')::jsonb || jsonb_build_object(k.name, since))::text, true);
    FOR job_key IN
        SELECT t.key FROM fencepost.turns t
        WHERE t.kind = k.name AND (t.due_at, t.id) >= (since, first_id) AND t.due_at <= statement_timestamp()
        ORDER BY t.due_at, t.id LIMIT room + 500
    LOOP
        CONTINUE WHEN job_key = ANY (visited);
        visited := visited || job_key;
        ids := ids || fencepost.take_turn(k, job_key, least(share, room - cardinality(ids)));
        EXIT WHEN cardinality(ids) >= room;
    END LOOP;
    RETURN ids;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Schedules that skip ticks, or run at start
-- =============================================================================

-- Inserts a job for each tick, and returns the latest tick that got one. With a
-- unique key only the latest can, and only if the key is free.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put_ticks(schedule_name text, ticks timestamptz[]) RETURNS timestamptz
LANGUAGE plpgsql AS $$
DECLARE
    s fencepost.schedules;
    latest timestamptz;
BEGIN
    SELECT * INTO s FROM fencepost.schedules d WHERE d.name = schedule_name;
    IF s.unique_by IS DISTINCT FROM s.declared_by THEN
        s.unique_key := NULL;
    ELSIF s.unique_key IS NOT NULL THEN
        ticks := ticks[cardinality(ticks):];
        -- The CASE is the condition of jobs_unique.
        UPDATE fencepost.jobs j SET unique_for = NULL
        WHERE j.kind = s.kind AND j.unique_key = s.unique_key AND j.finished_at + j.unique_for <= clock_timestamp() AND CASE j.state
            WHEN 'completed' THEN j.unique_for IS NOT NULL
            ELSE j.finished_at IS NULL AND (j.debounced IS NULL OR j.fencing_token = 0) END;
    END IF;
    WITH inserted AS (
        INSERT INTO fencepost.jobs AS j (kind, queue, priority, max_attempts, limit_key, unique_key, args, metadata, tags, tick_at)
        SELECT s.kind, s.queue, s.priority, s.max_attempts, s.limit_key, s.unique_key, s.args, s.metadata, s.tags, due.tick
        FROM unnest(ticks) AS due (tick)
        ON CONFLICT (kind, unique_key) WHERE unique_key IS NOT NULL AND CASE state
            WHEN 'completed' THEN unique_for IS NOT NULL
            ELSE finished_at IS NULL AND (debounced IS NULL OR fencing_token = 0) END DO NOTHING
        RETURNING j.tick_at
    )
    SELECT max(inserted.tick_at) INTO latest FROM inserted;
    INSERT INTO fencepost.turns (kind, key) SELECT s.kind, s.limit_key WHERE s.limit_key IS NOT NULL AND latest IS NOT NULL;
    RETURN latest;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Encrypted jobs
-- =============================================================================

-- A worker of the first release cannot decrypt. It would spend a job's attempts on args that
-- do not decode, or run a handler that takes any JSON. So its claim leaves an encrypted job
-- queued, and puts it off a little, or the job would hide the plain ones behind it.
-- +goose StatementBegin
CREATE FUNCTION fencepost.keep_encrypted_queued() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE fencepost.jobs j SET run_at = greatest(j.run_at, statement_timestamp() + interval '1 second') WHERE j.id = OLD.id;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Workflows: waits, signals, children and undos
--
-- Any hand can end a job, a worker of the first release included, so whatever
-- follows from an ending starts in a trigger. Nothing here makes a worker or a
-- sender wait for another job's row: what cannot be done at once stays in
-- job_checks, where the workers' maintenance finds it. The triggers fire whatever
-- session_replication_role is, but not in a subscriber's apply worker.
-- They have their owner's rights, since whoever ends a job may have none on these tables.
-- =============================================================================

-- A job's sleeps, waits for signals and groups of children, each under its key.
CREATE TABLE fencepost.waits (
    job_id       bigint NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- When the wait times out; null for never.
    deadline     timestamptz,
    -- The fencing token of the last attempt that found the wait open. Only the waits
    -- of a job's last attempt wake it. Null once a handler has been given the outcome.
    open_token   bigint,
    settled_at   timestamptz,
    key          fencepost.key NOT NULL,
    -- 'sleep', 'signal' or 'children'.
    type         text NOT NULL,
    -- 'timeout', 'signal' or 'children'. It is written once, and every replay returns it.
    outcome      text,
    -- The signal that ended the wait, and its payload or the group's counts.
    signal_name  text,
    signal_topic text,
    result       jsonb,
    -- The tags of that signal.
    tags         text[],
    PRIMARY KEY (job_id, key)
) WITH (fillfactor = 80, vacuum_truncate = false);

-- The first signal for each name and topic. A waiter that comes first leaves a row
-- without sent_at. Senders and waiters both write the row, so neither misses the other.
CREATE TABLE fencepost.signals (
    sent_at    timestamptz,
    kept_until timestamptz NOT NULL,
    name       fencepost.label NOT NULL,
    topic      fencepost.key NOT NULL,
    payload    jsonb,
    tags       text[],
    PRIMARY KEY (name, topic)
) WITH (vacuum_truncate = false);
CREATE INDEX signals_expiry ON fencepost.signals (kept_until);

-- The signals that would end each wait.
CREATE TABLE fencepost.subscriptions (
    job_id bigint NOT NULL,
    key    fencepost.key NOT NULL,
    name   fencepost.label NOT NULL,
    topic  fencepost.key NOT NULL,
    PRIMARY KEY (job_id, key, name, topic)
) WITH (vacuum_truncate = false);
CREATE INDEX subscriptions_topic ON fencepost.subscriptions (name, topic);

-- The members of each group. A child writes only its own row, so children do not
-- finish in single file. The row holds a copy of the ending, since the child may be pruned first.
CREATE TABLE fencepost.children (
    child_id  bigint NOT NULL,
    parent_id bigint NOT NULL,
    -- True if cancelling the parent leaves the child alone.
    detached  boolean NOT NULL,
    key       fencepost.key NOT NULL,
    -- Null until the child has ended.
    state     text,
    result    json,
    -- Only for a child that did not complete.
    error     text,
    args      jsonb,
    -- The tags of a child that has been deleted.
    tags      text[],
    erased    boolean,
    PRIMARY KEY (child_id, parent_id, key)
) WITH (autovacuum_vacuum_threshold = 20000, autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);
CREATE INDEX children_group ON fencepost.children (parent_id, key, (state IS NULL), child_id);

-- The jobs to enqueue, newest first, if a job ends dead or cancelled.
CREATE TABLE fencepost.undos (
    job_id       bigint NOT NULL,
    place        bigint GENERATED ALWAYS AS IDENTITY,
    -- The undo's own job, once it has been enqueued, and whether that has ended.
    undo_job_id  bigint,
    ended        boolean NOT NULL DEFAULT false,
    max_attempts integer NOT NULL,
    key          fencepost.key NOT NULL,
    kind         fencepost.label NOT NULL,
    queue        fencepost.label NOT NULL,
    limit_key    fencepost.key,
    args         jsonb NOT NULL,
    metadata     jsonb,
    PRIMARY KEY (job_id, place)
) WITH (vacuum_truncate = false);

-- The kind to enqueue, with the same args, for each job of a kind that dies.
CREATE TABLE fencepost.follow_ups (
    kind           fencepost.label PRIMARY KEY,
    follow_up_kind fencepost.label NOT NULL,
    queue          fencepost.label NOT NULL,
    max_attempts   integer NOT NULL
);

-- What is left to look at: a wait that may be over or, without a key, a job that has
-- died or been cancelled. Most rows are dealt with inside the COMMIT that adds them.
CREATE TABLE fencepost.job_checks (
    id     bigint GENERATED ALWAYS AS IDENTITY,
    job_id bigint NOT NULL,
    due_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- Without a key, the job's fencing token when it ended.
    token  bigint,
    key    fencepost.key,
    PRIMARY KEY (job_id, id)
) WITH (
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_scale_factor = 0.01,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);

-- =============================================================================
-- Waiting
-- =============================================================================

-- Fails unless the tokens own the job, and holds off a takeover until the commit.
-- +goose StatementBegin
CREATE FUNCTION fencepost.enter_workflow(job bigint, fencing bigint, lease bigint) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    entered boolean;
BEGIN
    SELECT j.in_workflow INTO entered FROM fencepost.jobs j
    WHERE j.id = job AND j.fencing_token = fencing AND j.lease_token = lease FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'fencepost: token % no longer owns job %', fencing, job USING ERRCODE = 'FP001';
    END IF;
    IF entered IS NULL THEN
        UPDATE fencepost.jobs j SET in_workflow = true WHERE j.id = job;
    END IF;
END
$$;
-- +goose StatementEnd

-- The earliest of these signals that has been sent and is still kept.
-- +goose StatementBegin
CREATE FUNCTION fencepost.first_signal(names text[], topics text[]) RETURNS fencepost.signals
LANGUAGE sql STABLE AS $$
    SELECT s.* FROM unnest(names, topics) WITH ORDINALITY AS wanted (name, topic, place), LATERAL (
        SELECT * FROM fencepost.signals o WHERE o.name = wanted.name AND o.topic = wanted.topic LIMIT 1) s
    WHERE s.sent_at IS NOT NULL AND s.kept_until > statement_timestamp()
    ORDER BY s.sent_at, wanted.place LIMIT 1
$$;
-- +goose StatementEnd

-- Makes these signals the ones that end the wait, unless one has been sent: then it returns that.
-- +goose StatementBegin
CREATE FUNCTION fencepost.subscribe(job bigint, wait_key text, names text[], topics text[]) RETURNS fencepost.signals
LANGUAGE plpgsql AS $$
DECLARE
    sent fencepost.signals := fencepost.first_signal(names, topics);
BEGIN
    IF sent.sent_at IS NOT NULL THEN
        RETURN sent;
    END IF;
    -- An update, not only a lock, so that a sender with an older snapshot fails rather than miss this waiter.
    INSERT INTO fencepost.signals AS s (name, topic, kept_until)
    SELECT DISTINCT w.name, w.topic, statement_timestamp() + interval '1 day' FROM unnest(names, topics) AS w (name, topic) ORDER BY 1, 2
    ON CONFLICT (name, topic) DO UPDATE SET kept_until = CASE WHEN s.sent_at IS NULL THEN excluded.kept_until ELSE s.kept_until END;
    -- A deploy may have changed what the wait is for.
    DELETE FROM fencepost.subscriptions s WHERE s.job_id = job AND s.key = wait_key
        AND (s.name, s.topic) NOT IN (SELECT * FROM unnest(names, topics));
    INSERT INTO fencepost.subscriptions (job_id, key, name, topic)
    SELECT job, wait_key, w.name, w.topic FROM unnest(names, topics) AS w (name, topic) ON CONFLICT DO NOTHING;
    -- Again, for a sender that the first insert waited for.
    RETURN fencepost.first_signal(names, topics);
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION fencepost.has_unfinished_children(parent bigint, group_key text) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    -- From the end: children mostly finish in order, and leave dead index entries at the start.
    PERFORM FROM fencepost.children c WHERE c.parent_id = parent AND c.key = group_key AND (c.state IS NULL) = true
    ORDER BY c.child_id DESC LIMIT 1;
    RETURN FOUND;
END
$$;
-- +goose StatementEnd

-- Gives an open wait its outcome if it has one now, and returns it. The sender of a
-- signal competes for the same row. It fails with 55P03 while a sender's transaction is open.
-- +goose StatementBegin
CREATE FUNCTION fencepost.settle_wait(w fencepost.waits, fencing bigint, names text[], topics text[]) RETURNS fencepost.waits
LANGUAGE plpgsql SET lock_timeout = '200ms' AS $$
DECLARE
    sent fencepost.signals;
    job bigint := w.job_id;
    wait_key text := w.key;
BEGIN
    IF w.outcome IS NULL AND w.type = 'signal' THEN
        sent := fencepost.subscribe(job, wait_key, names, topics);
    END IF;
    SELECT * INTO w FROM fencepost.waits o WHERE o.job_id = job AND o.key = wait_key FOR UPDATE;
    IF w.outcome IS NOT NULL THEN
        NULL;
    ELSIF sent.sent_at IS NOT NULL THEN
        SELECT 'signal', sent.name, sent.topic, sent.payload, sent.tags INTO w.outcome, w.signal_name, w.signal_topic, w.result, w.tags;
    ELSIF w.deadline <= statement_timestamp() THEN
        w.outcome := 'timeout';
    ELSIF w.type = 'children' AND NOT fencepost.has_unfinished_children(job, wait_key) THEN
        SELECT 'children', jsonb_build_object('Completed', count(*) FILTER (WHERE c.state = 'completed'),
            'Dead', count(*) FILTER (WHERE c.state = 'dead'), 'Cancelled', count(*) FILTER (WHERE c.state = 'cancelled'))
        INTO w.outcome, w.result FROM fencepost.children c WHERE c.parent_id = job AND c.key = wait_key;
    END IF;

    UPDATE fencepost.waits o
    SET outcome = w.outcome, signal_name = w.signal_name, signal_topic = w.signal_topic, result = w.result, tags = w.tags,
        settled_at = coalesce(o.settled_at, CASE WHEN w.outcome IS NOT NULL THEN statement_timestamp() END),
        open_token = CASE WHEN w.outcome IS NULL THEN fencing END
    WHERE o.job_id = job AND o.key = wait_key;
    IF w.outcome IS NOT NULL THEN
        -- Failures before a finished wait do not count against the steps after it.
        UPDATE fencepost.jobs j SET attempt = 1 WHERE j.id = job AND j.attempt > 1;
    END IF;
    RETURN w;
END
$$;
-- +goose StatementEnd

-- Returns a job's wait, which its first call opens with the given deadline. For an open
-- wait, the deadline that comes back is when to call again, unless the job is woken sooner.
-- +goose StatementBegin
CREATE FUNCTION fencepost.wait(
    job bigint, fencing bigint, lease bigint, wait_key text, wait_type text, until timestamptz, names text[], topics text[]
) RETURNS SETOF fencepost.waits
LANGUAGE plpgsql AS $$
DECLARE
    w fencepost.waits;
BEGIN
    PERFORM fencepost.enter_workflow(job, fencing, lease);
    -- Read first: the insert would wait for a sender that has the row.
    LOOP
        SELECT * INTO w FROM fencepost.waits o WHERE o.job_id = job AND o.key = wait_key;
        EXIT WHEN FOUND;
        INSERT INTO fencepost.waits (job_id, key, type, deadline, open_token) VALUES (job, wait_key, wait_type, until, fencing)
        ON CONFLICT DO NOTHING;
    END LOOP;
    IF w.type = wait_type AND (w.outcome IS NULL OR w.open_token IS NOT NULL) THEN
        BEGIN
            w := fencepost.settle_wait(w, fencing, names, topics);
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            -- A signal is on its way, or about to be rolled back. Until that is known, the wait does not time out.
            w.deadline := clock_timestamp() + interval '500 milliseconds';
        END;
    END IF;
    RETURN NEXT w;
END
$$;
-- +goose StatementEnd

-- The public way to send a signal from SQL. The first signal for a name and topic wins,
-- and a later one is a duplicate. late says that a wait for it had already timed out.
-- +goose StatementBegin
CREATE FUNCTION fencepost.send_signal(
    name text, topic text, payload jsonb DEFAULT 'null', keep interval DEFAULT NULL, tags text[] DEFAULT NULL,
    OUT duplicate boolean, OUT late boolean
)
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    complaint text := CASE
        WHEN (octet_length(name) BETWEEN 1 AND 128 AND name !~ '^ | $|[\x01-\x1f\x7f]') IS NOT TRUE
            THEN format('name %L must be 1 to 128 bytes, without control characters or surrounding spaces', left(name, 140))
        WHEN (octet_length(topic) BETWEEN 1 AND 512) IS NOT TRUE
            THEN format('topic is %s bytes; it must be 1 to 512', coalesce(octet_length(topic), 0))
        WHEN payload IS NULL THEN 'payload is SQL NULL; pass a JSON value such as ''null'''
        WHEN octet_length(payload::text) > 2097152 THEN format('payload is %s bytes; the limit is 2097152', octet_length(payload::text))
        WHEN keep <= '0' OR keep > '36500 days' THEN format('keep %s must be positive and at most 36500 days', keep) END;
BEGIN
    IF complaint IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'fencepost.send_signal: ' || complaint;
    END IF;
    IF tags IS NOT NULL THEN
        tags := fencepost.checked_tags(tags, 'send_signal');
    END IF;
    INSERT INTO fencepost.signals AS s (name, topic, payload, tags, sent_at, kept_until)
    VALUES (send_signal.name, send_signal.topic, send_signal.payload, send_signal.tags, clock_timestamp(), clock_timestamp() + coalesce(keep, '30 days'))
    ON CONFLICT ON CONSTRAINT signals_pkey DO UPDATE
    SET payload = excluded.payload, tags = excluded.tags, sent_at = excluded.sent_at, kept_until = excluded.kept_until
    WHERE s.sent_at IS NULL OR s.kept_until <= clock_timestamp();
    duplicate := NOT FOUND;

    WITH open AS MATERIALIZED (
        SELECT w.job_id, w.key FROM fencepost.subscriptions s JOIN fencepost.waits w ON w.job_id = s.job_id AND w.key = s.key
        WHERE NOT duplicate AND s.name = send_signal.name AND s.topic = send_signal.topic AND w.outcome IS NULL
        ORDER BY w.job_id, w.key FOR UPDATE OF w
    ), settled AS (
        UPDATE fencepost.waits w
        SET outcome = 'signal', signal_name = send_signal.name, signal_topic = send_signal.topic,
            result = send_signal.payload, tags = send_signal.tags, settled_at = clock_timestamp()
        FROM open WHERE w.job_id = open.job_id AND w.key = open.key
        RETURNING w.job_id, w.key
    )
    INSERT INTO fencepost.job_checks (job_id, key) SELECT settled.job_id, settled.key FROM settled;

    late := EXISTS (
        SELECT FROM fencepost.subscriptions s JOIN fencepost.waits w ON w.job_id = s.job_id AND w.key = s.key
        WHERE s.name = send_signal.name AND s.topic = send_signal.topic AND w.outcome = 'timeout');
END
$$;
-- +goose StatementEnd

-- Wakes the job if it is suspended on this wait and the wait is over. Returns false if
-- that cannot be told yet. committed is false inside the transaction that asks for the check.
-- +goose StatementBegin
CREATE FUNCTION fencepost.check_wait(job bigint, wait_key text, committed boolean) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    j record;
BEGIN
    -- Two children that end together each see the other unfinished, so both checks must outlast their commits.
    IF fencepost.has_unfinished_children(job, wait_key) THEN
        RETURN committed;
    END IF;
    -- The lock orders this against the job's claim and its suspension.
    SELECT o.state, o.kind, o.fencing_token, o.suspended_token INTO j FROM fencepost.jobs o WHERE o.id = job FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NOT EXISTS (SELECT FROM fencepost.jobs o WHERE o.id = job);
    END IF;
    IF j.state = 'queued' AND j.suspended_token = j.fencing_token
        AND EXISTS (SELECT FROM fencepost.waits w WHERE w.job_id = job AND w.key = wait_key AND w.open_token = j.fencing_token)
    THEN
        UPDATE fencepost.jobs o SET run_at = clock_timestamp() WHERE o.id = job AND o.run_at > clock_timestamp();
        PERFORM fencepost.wake('kind:' || j.kind);
    END IF;
    -- A running handler may have looked already, and be about to suspend.
    RETURN j.state <> 'running';
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- What follows from an ending
-- =============================================================================

-- Whether a job is dead only until an operator answers for one of its calls. It has not ended.
-- +goose StatementBegin
CREATE FUNCTION fencepost.is_parked(job bigint, job_state text) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN job_state = 'dead' AND (
        EXISTS (SELECT FROM fencepost.side_effects e WHERE e.job_id = job AND job = ANY (e.parked_jobs) AND fencepost.awaits_answer(e))
        OR EXISTS (SELECT FROM fencepost.side_effects e
            WHERE NOT e.parked_jobs <@ ARRAY[e.job_id] AND job = ANY (e.parked_jobs) AND fencepost.awaits_answer(e)));
END
$$;
-- +goose StatementEnd

-- Enqueues the newest of a job's undos that has no job yet.
-- +goose StatementBegin
CREATE FUNCTION fencepost.enqueue_next_undo(job bigint) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    u fencepost.undos;
    new_id bigint;
BEGIN
    SELECT * INTO u FROM fencepost.undos o WHERE o.job_id = job AND o.undo_job_id IS NULL ORDER BY o.place DESC LIMIT 1;
    IF FOUND THEN
        new_id := fencepost.put(nextval('fencepost.jobs_id_seq'), u.kind, u.queue, u.args, 0, statement_timestamp(), u.max_attempts,
            u.metadata, NULL, NULL, false, u.limit_key);
        UPDATE fencepost.jobs j SET in_workflow = true, undoes = job, tags = (SELECT o.tags FROM fencepost.jobs o WHERE o.id = job) WHERE j.id = new_id;
        UPDATE fencepost.undos o SET undo_job_id = new_id WHERE o.job_id = job AND o.place = u.place;
    END IF;
END
$$;
-- +goose StatementEnd

-- Passes a job's ending on to those that wait for it: its parents, and the next undo. It can be repeated.
-- +goose StatementBegin
CREATE FUNCTION fencepost.pass_on_ending(j fencepost.jobs) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    member record;
BEGIN
    FOR member IN
        UPDATE fencepost.children c
        SET state = j.state, result = j.result, args = CASE WHEN j.state <> 'completed' THEN j.args END,
            error = CASE WHEN j.state <> 'completed' THEN j.history -> -1 ->> 'message' END
        WHERE c.child_id = j.id AND c.state IS NULL
        RETURNING c.parent_id, c.key, c.parent_id || ' ' || c.key AS name
    LOOP
        -- One check serves all the children of a group that end in a row.
        IF current_setting('fencepost.checked_group', true) IS DISTINCT FROM member.name THEN
            PERFORM set_config('fencepost.checked_group', member.name, true);
            INSERT INTO fencepost.job_checks (job_id, key) VALUES (member.parent_id, member.key);
        END IF;
    END LOOP;
    IF j.undoes IS NOT NULL THEN
        UPDATE fencepost.undos u SET ended = true WHERE u.job_id = j.undoes AND u.undo_job_id = j.id AND NOT u.ended;
        IF FOUND THEN
            PERFORM fencepost.enqueue_next_undo(j.undoes);
        END IF;
    END IF;
END
$$;
-- +goose StatementEnd

-- Enqueues a job's first undo, unless undoing has begun. Returns false if a lock is in the way.
-- +goose StatementBegin
CREATE FUNCTION fencepost.begin_undoing(job bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT bool_and(u.undo_job_id IS NULL) FROM fencepost.undos u WHERE u.job_id = job) IS NOT TRUE THEN
        RETURN true;
    END IF;
    -- Rows with a named scope outlive the job, and another job must not replay them as done.
    UPDATE fencepost.side_effects e SET undone = true WHERE e.ctid = ANY (ARRAY(
        SELECT o.ctid FROM fencepost.side_effects o
        WHERE o.job_id = job AND o.state <> 'not_applied' AND NOT starts_with(o.scope, 'fencepost.job:') FOR NO KEY UPDATE SKIP LOCKED));
    IF EXISTS (SELECT FROM fencepost.side_effects o
        WHERE o.job_id = job AND o.state <> 'not_applied' AND NOT starts_with(o.scope, 'fencepost.job:') AND o.undone IS NULL)
    THEN
        RETURN false;
    END IF;
    PERFORM fencepost.enqueue_next_undo(job);
    RETURN true;
END
$$;
-- +goose StatementEnd

-- Cancels a job's children, and through their own checks all its descendants. A transaction
-- cancels at most 1,000, so that it stays short. Returns false if some are left.
-- +goose StatementBegin
CREATE FUNCTION fencepost.cancel_children(parent bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    so_far integer := coalesce(nullif(current_setting('fencepost.cancelled_children', true), ''), '0');
    -- FOR UPDATE, since a plain UPDATE would not conflict with a gate's FOR KEY SHARE.
    ids bigint[] := ARRAY(
        SELECT o.id FROM fencepost.children c, LATERAL (
            SELECT j.id FROM fencepost.jobs j WHERE j.id = c.child_id AND j.state IN ('queued', 'running', 'dead') FOR UPDATE SKIP LOCKED) o
        WHERE c.parent_id = parent AND (c.state IS NULL) = true AND NOT c.detached LIMIT 1000 - so_far);
BEGIN
    IF cardinality(ids) > 0 THEN
        PERFORM set_config('fencepost.cancelled_children', (so_far + cardinality(ids))::text, true), fencepost.wake('leases');
        UPDATE fencepost.jobs j
        SET state = 'cancelled', finished_at = statement_timestamp(), last_owner = coalesce(j.lease_owner, j.last_owner),
            history = fencepost.remember(j, 'cancelled_by_operator', format('its parent, job %s, was cancelled', parent)),
            lease_token = NULL, lease_owner = NULL, lease_expires_at = NULL
        WHERE j.id = ANY (ids);
    END IF;
    RETURN NOT EXISTS (
        SELECT FROM fencepost.children c WHERE c.parent_id = parent AND (c.state IS NULL) = true AND NOT c.detached
            AND (SELECT j.state IN ('queued', 'running', 'dead') FROM fencepost.jobs j WHERE j.id = c.child_id));
END
$$;
-- +goose StatementEnd

-- Does what follows from a job's death or cancellation. Returns false if some of it has to wait.
-- +goose StatementBegin
CREATE FUNCTION fencepost.check_ending(job bigint, ended_token bigint) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    j fencepost.jobs;
    follow_up bigint;
BEGIN
    -- The lock orders this against an operator's retry.
    SELECT * INTO j FROM fencepost.jobs o WHERE o.id = job FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN NOT EXISTS (SELECT FROM fencepost.jobs o WHERE o.id = job);
    ELSIF j.state NOT IN ('dead', 'cancelled') THEN
        RETURN true;
    -- The job has run and ended again, and that ending has a check of its own.
    ELSIF j.fencing_token > ended_token THEN
        RETURN true;
    ELSIF fencepost.is_parked(job, j.state) THEN
        RETURN false;
    ELSIF NOT fencepost.begin_undoing(job) THEN
        RETURN false;
    END IF;
    PERFORM fencepost.pass_on_ending(j);
    IF j.state = 'cancelled' THEN
        RETURN fencepost.cancel_children(job);
    END IF;
    -- A limited follow-up gets its key from the first worker that sees it.
    SELECT fencepost.put(nextval('fencepost.jobs_id_seq'), f.follow_up_kind, f.queue, j.args, j.priority, statement_timestamp(), f.max_attempts,
        coalesce(j.metadata, '{}') || jsonb_build_object('fencepost.dead_job_id', job::text,
            'fencepost.dead_job_error', left(coalesce(j.history -> -1 ->> 'message', ''),
                -- Cut short, an encrypted message could not be read.
                CASE WHEN starts_with(j.history -> -1 ->> 'message', '$encrypted:') THEN 4096 ELSE 1000 END)), NULL, NULL, false, NULL)
    INTO follow_up FROM fencepost.follow_ups f WHERE f.kind = j.kind;
    UPDATE fencepost.jobs o SET tags = j.tags WHERE j.tags IS NOT NULL AND o.id = follow_up;
    RETURN true;
END
$$;
-- +goose StatementEnd

-- Makes a check, and deletes it if that settles it.
-- +goose StatementBegin
CREATE FUNCTION fencepost.run_check(c fencepost.job_checks, committed boolean) RETURNS boolean
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    settled boolean := CASE WHEN c.key IS NULL THEN fencepost.check_ending(c.job_id, c.token) ELSE fencepost.check_wait(c.job_id, c.key, committed) END;
BEGIN
    IF settled THEN
        DELETE FROM fencepost.job_checks o WHERE o.job_id = c.job_id AND o.id = c.id;
    END IF;
    RETURN settled;
END
$$;
-- +goose StatementEnd

-- Makes the checks that their own transactions left. Returns true if there may be more to do at once.
-- +goose StatementBegin
CREATE FUNCTION fencepost.run_checks(batch integer) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    c fencepost.job_checks;
    seen integer := 0;
BEGIN
    FOR c IN SELECT * FROM fencepost.job_checks o WHERE o.due_at <= statement_timestamp() LIMIT batch FOR UPDATE SKIP LOCKED LOOP
        seen := seen + 1;
        CONTINUE WHEN fencepost.run_check(c, true);
        IF current_setting('fencepost.cancelled_children', true) = '1000' THEN
            RETURN true;
        END IF;
        -- The job is locked, running or parked. Putting the check off keeps it from hiding the others.
        UPDATE fencepost.job_checks o SET due_at = statement_timestamp() + CASE
            WHEN (SELECT fencepost.is_parked(j.id, j.state) FROM fencepost.jobs j WHERE j.id = c.job_id) THEN interval '1 minute'
            ELSE interval '500 milliseconds' END
        WHERE o.job_id = c.job_id AND o.id = c.id;
    END LOOP;
    RETURN seen = batch;
END
$$;
-- +goose StatementEnd

-- Runs inside COMMIT, so that a sender's long transaction keeps no job locked.
-- +goose StatementBegin
CREATE FUNCTION fencepost.check_at_commit() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    -- A job may have ended twice in one transaction, which leaves only the later check.
    IF EXISTS (SELECT FROM fencepost.job_checks c WHERE c.job_id = NEW.job_id AND c.id = NEW.id) THEN
        PERFORM fencepost.run_check(NEW, false);
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- At a stricter level the snapshot may be old, so the check is left to maintenance.
CREATE CONSTRAINT TRIGGER check_at_commit AFTER INSERT ON fencepost.job_checks
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (current_setting('transaction_isolation') = 'read committed' AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.check_at_commit();
ALTER TABLE fencepost.job_checks ENABLE ALWAYS TRIGGER check_at_commit;

-- +goose StatementBegin
CREATE FUNCTION fencepost.job_ended() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF NEW.finished_at IS NULL OR NEW.state = OLD.state THEN
        NULL;
    ELSIF NEW.state = 'completed' THEN
        PERFORM fencepost.pass_on_ending(NEW);
    ELSIF NEW.in_workflow OR EXISTS (SELECT FROM fencepost.follow_ups f WHERE f.kind = NEW.kind) THEN
        -- One left from an earlier ending would enqueue a second follow-up.
        DELETE FROM fencepost.job_checks c WHERE c.job_id = NEW.id AND c.key IS NULL AND c.ctid = ANY (ARRAY(
            SELECT o.ctid FROM fencepost.job_checks o WHERE o.job_id = NEW.id AND o.key IS NULL FOR UPDATE SKIP LOCKED));
        INSERT INTO fencepost.job_checks (job_id, token) VALUES (NEW.id, NEW.fencing_token);
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- A retry would replay undone steps as done. A retried child is unfinished again
-- in each group whose summary has not been read.
-- +goose StatementBegin
CREATE FUNCTION fencepost.job_retried() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF NEW.finished_at IS NOT NULL THEN
        RETURN NULL;
    ELSIF EXISTS (SELECT FROM fencepost.undos u WHERE u.job_id = NEW.id AND u.undo_job_id IS NOT NULL) THEN
        RAISE EXCEPTION 'fencepost: job % cannot be retried, because its steps are being undone or have been; enqueue a new job', NEW.id
            USING ERRCODE = 'FP003';
    END IF;
    -- The lock orders this against the parent, which counts under it.
    UPDATE fencepost.children c SET state = NULL, result = NULL, error = NULL, args = NULL
    WHERE c.child_id = NEW.id AND c.state IS NOT NULL AND EXISTS (
        SELECT FROM fencepost.waits w WHERE w.job_id = c.parent_id AND w.key = c.key AND w.outcome IS NULL FOR SHARE);
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- A job's waits, groups and undos go with it, whoever prunes it. It stays, with
-- its ledger rows, while one of its undos could still run or be retried, since that may ask about its steps.
-- +goose StatementBegin
CREATE FUNCTION fencepost.job_deleted() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF EXISTS (SELECT FROM fencepost.undos u WHERE u.job_id = OLD.id AND u.undo_job_id IS NOT NULL
            AND (SELECT j.state <> 'completed' FROM fencepost.jobs j WHERE j.id = u.undo_job_id))
        OR EXISTS (SELECT FROM fencepost.job_checks c WHERE c.job_id = OLD.id AND c.key IS NULL)
    THEN
        RETURN NULL;
    END IF;
    IF OLD.finished_at IS NULL THEN
        OLD.state := 'cancelled';
        OLD.history := '[{"message": "the job was deleted"}]';
        PERFORM fencepost.pass_on_ending(OLD);
    END IF;
    DELETE FROM fencepost.waits w WHERE w.job_id = OLD.id;
    IF FOUND THEN
        DELETE FROM fencepost.subscriptions s WHERE s.job_id = OLD.id;
        DELETE FROM fencepost.children c WHERE c.parent_id = OLD.id;
    END IF;
    DELETE FROM fencepost.undos u WHERE u.job_id = OLD.id;
    RETURN OLD;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Spawning
-- =============================================================================

-- Makes jobs that the transaction has just enqueued the members of a group. The twins
-- are jobs that already held a child's unique key: the parent waits for those, but does not
-- cancel them. Returns why the group cannot take the jobs, or an empty text.
-- +goose StatementBegin
CREATE FUNCTION fencepost.add_children(parent bigint, group_key text, ids bigint[], twins bigint[], detach boolean) RETURNS text
LANGUAGE plpgsql AS $$
DECLARE
    w fencepost.waits;
    twin_id bigint;
    twin fencepost.jobs;
    ahead record;
    ancestors bigint[] := ARRAY(
        WITH RECURSIVE line (id) AS (
            SELECT parent UNION
            SELECT c.parent_id FROM line l JOIN fencepost.children c ON c.child_id = l.id AND c.state IS NULL)
        SELECT l.id FROM line l);
BEGIN
    -- A child that cannot start until one of these has ended would be waited for without end.
    FOR ahead IN
        SELECT j.id, j.kind, CASE WHEN k.ordered THEN j.limit_key END AS ordered_key, CASE WHEN j.debounced THEN j.unique_key END AS debounce_key
        FROM fencepost.jobs j LEFT JOIN fencepost.kinds k ON k.name = j.kind
        WHERE j.id = ANY (ancestors) AND j.finished_at IS NULL AND (k.ordered OR j.debounced)
    LOOP
        IF EXISTS (SELECT FROM fencepost.jobs c WHERE c.id = ANY (ids || twins) AND c.kind = ahead.kind AND c.fencing_token = 0
            AND (c.limit_key = ahead.ordered_key OR c.debounced AND c.unique_key = ahead.debounce_key))
        THEN
            RETURN format('a child has the ordered or debounce key of job %s, which is this job or waits for it, so it could never start; '
                'give it another kind or key, or enqueue it in ledger.Once', ahead.id);
        END IF;
    END LOOP;
    INSERT INTO fencepost.waits (job_id, key, type) VALUES (parent, group_key, 'children') ON CONFLICT DO NOTHING;
    SELECT * INTO w FROM fencepost.waits o WHERE o.job_id = parent AND o.key = group_key FOR SHARE;
    IF w.type <> 'children' THEN
        RETURN 'the key was first used for a ' || w.type;
    ELSIF w.outcome IS NOT NULL THEN
        RETURN 'the group has been waited for, and takes no more children';
    END IF;
    UPDATE fencepost.jobs j SET in_workflow = true WHERE j.id = ANY (ids) AND j.in_workflow IS NULL;
    INSERT INTO fencepost.children (child_id, parent_id, key, detached) SELECT unnest(ids), parent, group_key, detach;

    FOR twin_id IN SELECT DISTINCT unnest(twins) ORDER BY 1 LOOP
        IF twin_id IN (SELECT unnest(ancestors)) THEN
            RETURN format('a child has the unique key of job %s, which is this job or waits for it', twin_id);
        END IF;
        INSERT INTO fencepost.children (child_id, parent_id, key, detached) VALUES (twin_id, parent, group_key, true) ON CONFLICT DO NOTHING;
        -- The update orders this against the twin's ending.
        UPDATE fencepost.jobs j SET in_workflow = true WHERE j.id = twin_id RETURNING * INTO twin;
        IF NOT FOUND THEN
            RAISE serialization_failure USING MESSAGE = format('fencepost: job %s was pruned while it became a child', twin_id);
        ELSIF twin.finished_at IS NOT NULL AND NOT fencepost.is_parked(twin_id, twin.state) THEN
            PERFORM fencepost.pass_on_ending(twin);
        END IF;
    END LOOP;
    RETURN '';
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Limits: what would read a whole backlog without the indexes of migration 3
-- =============================================================================

-- How many more jobs of the kind may run; null for no limit. One statement makes
-- both counts, so that a job which is given its key is in exactly one.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.concurrency_room(kind_name text, concurrency integer) RETURNS integer
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN concurrency
        - (SELECT count(*) FROM fencepost.jobs j WHERE j.kind = kind_name AND j.limit_key IS NOT NULL AND j.lease_token IS NOT NULL)
        - (SELECT count(*) FROM fencepost.jobs j WHERE j.kind = kind_name AND j.limit_key IS NULL AND j.state = 'running');
END
$$;
-- +goose StatementEnd

-- Locks up to room jobs that are next in line for the key, and returns them. If
-- it can lock none, wake_at is when to look again, or null if time won't help.
-- The caller has seen that no job of an ordered key is running.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.next_in_line(k fencepost.kinds, job_key text, room integer, OUT ids bigint[], OUT wake_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    head record;
    below integer := 1001;
BEGIN
    ids := '{}';
    IF k.ordered THEN
        -- One statement, so that a job cannot slip from one part to another.
        SELECT line.id, line.state, line.run_at INTO head FROM (
            (SELECT 1 AS part, j.id, j.state, j.run_at FROM fencepost.jobs j
            WHERE j.kind = k.name AND j.limit_key = job_key AND j.fencing_token > 0 AND j.state IN ('queued', 'dead')
                AND (j.state = 'dead') <= false
            ORDER BY j.state = 'dead', j.id LIMIT 1)
            UNION ALL
            (SELECT 1, j.id, j.state, j.run_at FROM fencepost.jobs j
            WHERE j.kind = k.name AND j.limit_key = job_key AND j.fencing_token > 0 AND j.state IN ('queued', 'dead')
                AND (j.state = 'dead') >= true AND NOT k.skip_dead
            ORDER BY j.state = 'dead', j.id LIMIT 1)
            UNION ALL
            (SELECT 2, j.id, j.state, j.run_at FROM fencepost.jobs j
            WHERE j.kind = k.name AND j.limit_key = job_key AND j.state IN ('queued', 'running', 'dead')
                AND (j.fencing_token = 0) >= true AND NOT (k.skip_dead AND j.state = 'dead')
            ORDER BY j.fencing_token = 0, j.id LIMIT 1)
        ) line ORDER BY line.part, line.id LIMIT 1;
        IF head.state = 'queued' THEN
            wake_at := head.run_at;
            ids := ARRAY(SELECT j.id FROM fencepost.jobs j
                WHERE j.id = head.id AND j.finished_at IS NULL AND j.lease_token IS NULL AND j.run_at <= statement_timestamp()
                FOR UPDATE SKIP LOCKED);
        END IF;
        RETURN;
    END IF;
    -- One priority at a time, so that jobs for later are never walked over.
    WHILE cardinality(ids) < room LOOP
        SELECT j.priority, j.run_at, j.id INTO head FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.kind = k.name AND j.limit_key = job_key AND j.priority < below
        ORDER BY j.priority DESC, j.run_at, j.id LIMIT 1;
        EXIT WHEN NOT FOUND;
        below := head.priority;
        wake_at := least(wake_at, head.run_at);
        CONTINUE WHEN head.run_at > statement_timestamp();
        ids := ids || ARRAY(SELECT j.id FROM fencepost.jobs j
            WHERE j.state = 'queued' AND j.kind = k.name AND j.limit_key = job_key AND j.priority = below
                AND (j.run_at, j.id) >= (head.run_at, head.id) AND j.run_at <= statement_timestamp()
            ORDER BY j.run_at, j.id LIMIT room - cardinality(ids) FOR UPDATE SKIP LOCKED);
    END LOOP;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- The audit log
-- =============================================================================

-- What operators did. Nothing prunes it, and it has no foreign keys, so it outlives what it tells of.
CREATE TABLE fencepost.audit_log (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    at              timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- True on a report that a call may have happened twice, until someone clears it.
    uncleared       boolean NOT NULL DEFAULT false,
    action          text NOT NULL,
    -- The name that the program gave, or empty.
    operator        text NOT NULL,
    role            text NOT NULL DEFAULT session_user,
    job_ids         bigint[],
    -- The name of a queue, schedule or signal, or the kind of the jobs.
    target          text NOT NULL,
    -- A ledger row. For a signal, scope is its topic.
    scope           text COLLATE "C",
    key             text COLLATE "C",
    idempotency_key text COLLATE "C",
    outcome         text,
    -- Fencepost's own words, which hold no args or results.
    detail          text,
    -- What the operator typed. Only these two can hold a customer's data.
    note            text,
    result          json,
    tags            text[]
);

CREATE INDEX audit_log_jobs ON fencepost.audit_log USING gin (job_ids) WITH (fastupdate = off);
CREATE INDEX audit_log_scope ON fencepost.audit_log (scope, id) WHERE scope IS NOT NULL;
CREATE INDEX audit_log_uncleared ON fencepost.audit_log (id) WHERE uncleared;

-- Returns the job's history with one more entry, keeping the latest twenty.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.remember(job fencepost.jobs, event text, message text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    entries jsonb := coalesce(job.history, '[]');
BEGIN
    IF jsonb_array_length(entries) >= 20 THEN
        entries := entries - 0;
    END IF;
    RETURN entries || jsonb_strip_nulls(jsonb_build_object(
        'event', event,
        'at', statement_timestamp(),
        'token', job.fencing_token,
        'attempt', job.attempt,
        'owner', job.lease_owner,
        'operator', nullif(current_setting('fencepost.operator', true), ''),
        'started_at', CASE WHEN job.state = 'running' THEN job.started_at END,
        'message', nullif(left(message, 4096), '')));
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Tags, and the erasure of a tag's data
--
-- A job's ledger rows, and the copies that its parents keep, are found through the job
-- while it exists, and get its tags when it is deleted. Triggers do that, so that it holds
-- for workers of the first release too. Their conditions keep them from firing for a job without
-- tags. They have their owner's rights, since an enqueuer has none on job_tags.
-- =============================================================================

-- The index of jobs.tags. As a table it can be read in order, a page at a
-- time, and a claim or a completion adds no entry to it.
CREATE TABLE fencepost.job_tags (
    job_id bigint NOT NULL,
    tag    fencepost.label NOT NULL,
    PRIMARY KEY (tag, job_id)
) WITH (autovacuum_vacuum_threshold = 20000, autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

CREATE INDEX audit_log_tags ON fencepost.audit_log USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
CREATE INDEX children_tags ON fencepost.children USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
CREATE INDEX requests_tags ON fencepost.requests USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
CREATE INDEX signals_tags ON fencepost.signals USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
CREATE INDEX waits_tags ON fencepost.waits USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;

-- Sorts the tags and drops repeats. Null stands for none.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_set(tags text[]) RETURNS text[]
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN nullif(ARRAY(SELECT DISTINCT t.tag COLLATE "C" FROM unnest(tags) AS t (tag) ORDER BY 1), '{}');
END
$$;
-- +goose StatementEnd

-- Applies the Go API's rules to the tags that a public function was given.
-- +goose StatementBegin
CREATE FUNCTION fencepost.checked_tags(tags text[], caller text) RETURNS text[]
LANGUAGE plpgsql AS $$
DECLARE
    tag text;
BEGIN
    tags := fencepost.tag_set(tags);
    IF cardinality(tags) > 16 THEN
        RAISE invalid_parameter_value USING MESSAGE = format('fencepost.%s: there are %s tags; the limit is 16', caller, cardinality(tags));
    END IF;
    FOREACH tag IN ARRAY coalesce(tags, '{}') LOOP
        IF (octet_length(tag) BETWEEN 1 AND 128 AND tag !~ '^ | $|[\x01-\x1f\x7f]') IS NOT TRUE THEN
            RAISE invalid_parameter_value USING MESSAGE = format(
                'fencepost.%s: tag %L must be 1 to 128 bytes, without control characters or surrounding spaces', caller, left(tag, 140));
        END IF;
    END LOOP;
    RETURN tags;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION fencepost.index_tags() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    IF OLD.tags IS NOT NULL THEN
        DELETE FROM fencepost.job_tags t WHERE t.tag = ANY (OLD.tags) AND t.job_id = OLD.id;
    END IF;
    IF NEW.tags IS NOT NULL THEN
        -- A restore may have brought the rows already.
        INSERT INTO fencepost.job_tags (tag, job_id) SELECT unnest(NEW.tags), NEW.id ON CONFLICT DO NOTHING;
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- Follows fencepost.put. A new job gets the tags, and so does a twin that has just taken the args.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put_tags(job bigint, is_new boolean, debounce boolean, given text[]) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE fencepost.jobs j SET tags = given
    WHERE j.id = job AND j.tags IS DISTINCT FROM given AND (is_new OR debounce AND j.fencing_token = 0 AND j.finished_at IS NULL);
END
$$;
-- +goose StatementEnd

-- put_batch, for jobs of which some have tags.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put_tagged_batch(kind text, queue text, max_attempts integer, jobs jsonb) RETURNS json
LANGUAGE plpgsql AS $$
DECLARE
    ids json := fencepost.put_batch(kind, queue, max_attempts, jobs);
BEGIN
    PERFORM fencepost.put_tags(abs(e.id::bigint), e.id::bigint > 0, coalesce((e.job -> 'debounce')::boolean, false),
        string_to_array(e.job ->> 'tags', chr(10)))
    FROM ROWS FROM (json_array_elements_text(ids), jsonb_array_elements(jobs)) AS e (id, job) WHERE e.job ->> 'tags' IS NOT NULL;
    RETURN ids;
END
$$;
-- +goose StatementEnd

-- Renamed rather than dropped, so that an application's views and functions that call it stay valid.
ALTER FUNCTION fencepost.enqueue RENAME TO enqueue_untagged;

-- The public way in from SQL.
-- +goose StatementBegin
CREATE FUNCTION fencepost.enqueue(
    kind text,
    args jsonb DEFAULT '{}',
    queue text DEFAULT NULL,
    priority integer DEFAULT NULL,
    run_at timestamptz DEFAULT NULL,
    delay interval DEFAULT NULL,
    max_attempts integer DEFAULT NULL,
    metadata jsonb DEFAULT NULL,
    unique_key text DEFAULT NULL,
    unique_for interval DEFAULT NULL,
    debounce boolean DEFAULT false,
    limit_key text DEFAULT NULL,
    tags text[] DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    given text[] := CASE WHEN tags IS NOT NULL THEN fencepost.checked_tags(tags, 'enqueue') END;
    id bigint := fencepost.enqueue_untagged(kind, args, queue, priority, run_at, delay, max_attempts, metadata,
        unique_key, unique_for, debounce, limit_key);
BEGIN
    IF given IS NOT NULL THEN
        PERFORM fencepost.put_tags(id, id = currval('fencepost.jobs_id_seq'), coalesce(debounce, false), given);
    END IF;
    RETURN id;
END
$$;
-- +goose StatementEnd

-- A worker of the first release inserts a schedule's jobs without tags, in the statement that moves the schedule on.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_ticks() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    UPDATE fencepost.jobs j SET tags = NEW.tags WHERE j.id = ANY (ARRAY(
        SELECT o.id FROM fencepost.jobs o WHERE o.state = 'queued' AND o.limit_key IS NULL AND o.kind = NEW.kind
            AND o.queue = NEW.queue AND o.priority = NEW.priority AND o.run_at = statement_timestamp()
        UNION ALL
        SELECT o.id FROM fencepost.jobs o WHERE o.state = 'queued' AND o.limit_key = NEW.limit_key AND o.kind = NEW.kind
            AND o.priority = NEW.priority AND o.run_at = statement_timestamp()))
        AND j.created_at = statement_timestamp() AND j.tick_at IS NOT NULL AND j.tags IS NULL AND j.args = NEW.args;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- What lets an erasure find a job's data, and keeps it erased
-- =============================================================================

-- Whether a ledger row holds anything that an erasure removes.
-- +goose StatementBegin
CREATE FUNCTION fencepost.holds_data(effect fencepost.side_effects) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT effect.result IS NOT NULL OR effect.last_error IS NOT NULL
        OR coalesce(jsonb_path_exists(effect.resolutions, '$[*] ? (exists(@.note) || exists(@.last_error))'), false)
$$;
-- +goose StatementEnd

-- Gives a job's tags to what outlives it. While one of those rows is locked, the job stays for the next sweep.
-- +goose StatementBegin
CREATE FUNCTION fencepost.hand_down_tags() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    wanted tid[] := ARRAY(SELECT e.ctid FROM fencepost.side_effects e
        WHERE e.job_id = OLD.id AND NOT starts_with(e.scope, 'fencepost.job:') AND (e.method = 'external' OR fencepost.holds_data(e)));
    changed bigint;
BEGIN
    IF cardinality(wanted) > 0 THEN
        UPDATE fencepost.side_effects e SET tags = fencepost.tag_set(e.tags || OLD.tags) WHERE e.ctid = ANY (ARRAY(
            SELECT o.ctid FROM fencepost.side_effects o WHERE o.ctid = ANY (wanted) FOR NO KEY UPDATE SKIP LOCKED));
        GET DIAGNOSTICS changed = ROW_COUNT;
        IF changed < cardinality(wanted) THEN
            RETURN NULL;
        END IF;
    END IF;
    IF OLD.in_workflow THEN
        UPDATE fencepost.children c SET tags = OLD.tags WHERE c.child_id = OLD.id AND c.erased IS NULL;
    END IF;
    RETURN OLD;
END
$$;
-- +goose StatementEnd

-- The pruner deletes a job's own ledger rows in the same statement, which is over by now. A DELETE by hand leaves them.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_orphans() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    UPDATE fencepost.side_effects e SET tags = fencepost.tag_set(e.tags || OLD.tags)
    WHERE e.scope = 'fencepost.job:' || OLD.id AND (e.method = 'external' OR fencepost.holds_data(e));
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- When another writer tries a call again, the row keeps the tags of the job that tried before.
-- +goose StatementBegin
CREATE FUNCTION fencepost.keep_writer_tags() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    NEW.tags := fencepost.tag_set(NEW.tags || (SELECT j.tags FROM fencepost.jobs j WHERE j.id = OLD.job_id));
    RETURN NEW;
END
$$;
-- +goose StatementEnd

-- An audit entry outlives the jobs, the call or the signal that it tells of, so it takes their tags at once.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_audit_entry() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    effect record;
BEGIN
    SELECT e.tags, e.job_id, e.erased INTO effect FROM fencepost.side_effects e WHERE e.scope = NEW.scope AND e.key = NEW.key;
    -- A provider's late webhook would bring the result back, where no tag leads any more.
    IF effect.erased THEN
        NEW.result := NULL;
    END IF;
    NEW.tags := fencepost.tag_set(NEW.tags || effect.tags
        || ARRAY(SELECT unnest(j.tags) FROM fencepost.jobs j WHERE j.id = ANY (NEW.job_ids || effect.job_id))
        || (SELECT s.tags FROM fencepost.signals s WHERE NEW.action = 'signal' AND s.name = NEW.target AND s.topic = NEW.scope));
    RETURN NEW;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER tag_audit_entry BEFORE INSERT ON fencepost.audit_log FOR EACH ROW
    WHEN ((NEW.note IS NOT NULL OR NEW.result IS NOT NULL) AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.tag_audit_entry();

-- Whether a job is an undo that has not ended, or a descendant of one.
-- +goose StatementBegin
CREATE FUNCTION fencepost.serves_undo(job bigint) RETURNS boolean
LANGUAGE plpgsql STABLE SET enable_seqscan = off AS $$
BEGIN
    RETURN EXISTS (
        WITH RECURSIVE line (id) AS (
            SELECT job UNION
            SELECT c.parent_id FROM line l JOIN fencepost.children c ON c.child_id = l.id)
        SELECT FROM line l, LATERAL (SELECT o.undoes, o.state FROM fencepost.jobs o WHERE o.id = l.id LIMIT 1) j
        WHERE j.undoes IS NOT NULL AND (j.state IN ('queued', 'running') OR fencepost.is_parked(l.id, j.state)));
END
$$;
-- +goose StatementEnd

-- A retry, by whatever hand, would run the handler on empty args.
-- +goose StatementBegin
CREATE FUNCTION fencepost.refuse_erased() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'fencepost: job % cannot be retried, because its data has been erased', NEW.id USING ERRCODE = 'FP003';
END
$$;
-- +goose StatementEnd
ALTER TABLE fencepost.audit_log ENABLE ALWAYS TRIGGER tag_audit_entry;

-- =============================================================================
-- What keeps several services in one database apart
-- =============================================================================

-- A database/sql handle hides its settings from the library, which then writes to the default
-- schema. That is another service's if the connection names a schema. The copies of
-- this function and of announce in other schemas read a setting that nobody makes.
-- +goose StatementBegin
CREATE FUNCTION fencepost.refuse_other_schema() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    named text := lower(btrim(current_setting('fencepost.schema', true)));
BEGIN
    IF named NOT IN ('', 'fencepost') THEN
        RAISE EXCEPTION 'fencepost: the connection names the schema "%", but wrote to the default one; wrap it in worker.InSchema', named
            USING ERRCODE = 'FP010';
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER refuse_other_schema BEFORE INSERT ON fencepost.signals
    FOR EACH STATEMENT EXECUTE FUNCTION fencepost.refuse_other_schema();
ALTER TABLE fencepost.signals ENABLE ALWAYS TRIGGER refuse_other_schema;

-- NOTIFY holds a cluster-wide lock through commit, which would put enqueuers
-- in single file. So this runs inside COMMIT and stays silent while another
-- commit announces the same kind: a woken worker looks again moments later.
-- It also does what refuse_other_schema does, so that an enqueue pays for no second trigger.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.announce() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF lower(btrim(current_setting('fencepost.schema', true))) NOT IN ('', 'fencepost') THEN
        RAISE EXCEPTION 'fencepost: the connection names the schema "%", but wrote to the default one; wrap it in worker.InSchema',
            current_setting('fencepost.schema') USING ERRCODE = 'FP010';
    END IF;
    IF current_setting('fencepost.notify', true) IS DISTINCT FROM 'off'
        AND pg_try_advisory_xact_lock(hashtextextended('fencepost:announce:' || NEW.kind, 0))
    THEN
        PERFORM pg_notify('fencepost', 'kind:' || NEW.kind);
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Pausing a declared schedule, and its last job
-- =============================================================================

-- Workers of the first release know only next_at, and set it when they redefine a schedule.
-- +goose StatementBegin
CREATE FUNCTION fencepost.keep_paused() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    NEW.next_at := '9999-01-01Z';
    RETURN NEW;
END
$$;
-- +goose StatementEnd

-- =============================================================================
-- Run-time schedules
-- =============================================================================

-- The columns mean what those of fencepost.schedules do. The table is apart so that no
-- deploy can overwrite a row, and no worker of the first release reads one.
CREATE TABLE fencepost.runtime_schedules (
    -- Null while the schedule is paused.
    next_at      fencepost.instant,
    last_at      timestamptz,
    updated_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    paused_at    timestamptz,
    ran_at       timestamptz,
    last_job_id  bigint,
    catch_up     integer NOT NULL CHECK (catch_up >= 0),
    priority     fencepost.priority NOT NULL,
    max_attempts integer NOT NULL CHECK (max_attempts > 0),
    name         fencepost.label PRIMARY KEY,
    spec         text NOT NULL,
    zone         text NOT NULL,
    kind         fencepost.label NOT NULL,
    queue        fencepost.label NOT NULL,
    limit_key    fencepost.key,
    unique_key   fencepost.key,
    args         jsonb NOT NULL,
    metadata     jsonb,
    tags         text[],
    CONSTRAINT runtime_schedules_paused_or_next CHECK ((next_at IS NULL) = (paused_at IS NOT NULL))
) WITH (
    -- Each tick leaves a dead row.
    autovacuum_vacuum_scale_factor = 0.05,
    vacuum_truncate = false
);
CREATE INDEX runtime_schedules_next ON fencepost.runtime_schedules (next_at, name) WHERE next_at IS NOT NULL;
CREATE INDEX runtime_schedules_tags ON fencepost.runtime_schedules USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;

CREATE TRIGGER refuse_other_schema BEFORE INSERT OR UPDATE OR DELETE ON fencepost.runtime_schedules
    FOR EACH STATEMENT EXECUTE FUNCTION fencepost.refuse_other_schema();
ALTER TABLE fencepost.runtime_schedules ENABLE ALWAYS TRIGGER refuse_other_schema;

-- fencepost.put_ticks for many run-time schedules, which the caller has locked. ticks maps each
-- name to its ticks, oldest first. The result maps each name that got a job to its last job's id.
-- The timeout bounds the wait for a transaction that has just enqueued under one of the unique keys.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put_runtime_ticks(ticks jsonb) RETURNS jsonb
LANGUAGE plpgsql SET lock_timeout = '100ms' SET enable_seqscan = off AS $$
DECLARE
    made jsonb;
BEGIN
    -- A UniqueFor that has run out holds nothing. The CASE is the condition of jobs_unique.
    UPDATE fencepost.jobs spent SET unique_for = NULL WHERE spent.id = ANY (ARRAY(
        SELECT twin.id FROM jsonb_object_keys(ticks) AS due (name),
            LATERAL (SELECT o.kind, o.unique_key FROM fencepost.runtime_schedules o WHERE o.name = due.name AND o.unique_key IS NOT NULL LIMIT 1) s,
            LATERAL (SELECT j.id FROM fencepost.jobs j
                WHERE j.kind = s.kind AND j.unique_key = s.unique_key AND j.finished_at + j.unique_for <= clock_timestamp() AND CASE j.state
                    WHEN 'completed' THEN j.unique_for IS NOT NULL
                    ELSE j.finished_at IS NULL AND (j.debounced IS NULL OR j.fencing_token = 0) END LIMIT 1) twin));

    WITH wanted AS MATERIALIZED (
        SELECT nextval('fencepost.jobs_id_seq') AS id, tick.at::timestamptz AS tick_at, s.*
        FROM jsonb_each(ticks) AS due (name, ticks),
            LATERAL (SELECT * FROM fencepost.runtime_schedules o WHERE o.name = due.name LIMIT 1) s,
            LATERAL jsonb_array_elements_text(due.ticks) AS tick (at)
        WHERE s.unique_key IS NULL OR tick.at = due.ticks ->> -1
    ), inserted AS (
        INSERT INTO fencepost.jobs AS j (id, kind, queue, priority, max_attempts, limit_key, unique_key, args, metadata, tags, tick_at)
        SELECT w.id, w.kind, w.queue, w.priority, w.max_attempts, w.limit_key, w.unique_key, w.args, w.metadata, w.tags, w.tick_at FROM wanted w
        ON CONFLICT (kind, unique_key) WHERE unique_key IS NOT NULL AND CASE state
            WHEN 'completed' THEN unique_for IS NOT NULL
            ELSE finished_at IS NULL AND (debounced IS NULL OR fencing_token = 0) END DO NOTHING
        RETURNING j.id, j.kind, j.limit_key
    ), turns AS (
        INSERT INTO fencepost.turns (kind, key) SELECT DISTINCT i.kind, i.limit_key FROM inserted i WHERE i.limit_key IS NOT NULL
    )
    SELECT jsonb_object_agg(w.name, w.id ORDER BY w.id) INTO made FROM wanted w
    WHERE (w.id IN (SELECT i.id FROM inserted i)) IS TRUE;
    RETURN coalesce(made, '{}');
END
$$;
-- +goose StatementEnd

-- An operator's note about a schedule takes the schedule's tags, so that an erasure finds it.
-- +goose StatementBegin
CREATE FUNCTION fencepost.tag_schedule_note() RETURNS trigger
LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    NEW.tags := fencepost.tag_set(NEW.tags || CASE NEW.detail
        WHEN 'runtime' THEN (SELECT s.tags FROM fencepost.runtime_schedules s WHERE s.name = NEW.target)
        ELSE (SELECT s.tags FROM fencepost.schedules s WHERE s.name = NEW.target) END);
    RETURN NEW;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER tag_schedule_note BEFORE INSERT ON fencepost.audit_log FOR EACH ROW
    WHEN (NEW.note IS NOT NULL AND right(NEW.action, 9) = '_schedule' AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.tag_schedule_note();
ALTER TABLE fencepost.audit_log ENABLE ALWAYS TRIGGER tag_schedule_note;

-- =============================================================================
-- Shared crashes
-- =============================================================================

-- The attempts during which another job of the same worker was reaped. A reaper must wait for
-- nobody: so this is not a column of jobs, whose row may be locked, and an attempt may be here twice.
CREATE TABLE fencepost.shared_attempts (
    id     bigint GENERATED ALWAYS AS IDENTITY,
    job_id bigint NOT NULL,
    token  bigint NOT NULL,
    PRIMARY KEY (job_id, id)
) WITH (vacuum_truncate = false);

-- =============================================================================
-- The triggers on jobs
--
-- They fire whatever session_replication_role is, since a database or role can have it
-- for good. A subscriber's apply worker fires none: it receives their effects from
-- the publisher. A restore only inserts, and so sends at most a notification.
-- =============================================================================

-- One block, so that the table is not locked during a round trip for each statement.
-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.jobs');

CREATE TRIGGER start_debounced BEFORE UPDATE OF fencing_token ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.debounced AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.start_debounced();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER start_debounced;

CREATE TRIGGER cancel_superseded BEFORE UPDATE OF finished_at, superseded_by ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.superseded_by IS NOT NULL AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.cancel_superseded();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER cancel_superseded;

CREATE TRIGGER release_debounced AFTER UPDATE OF finished_at ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.debounced AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.release_debounced();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER release_debounced;

-- The name is that of a worker's own transaction. An enqueue must never be skipped.
CREATE TRIGGER check_given_key BEFORE UPDATE OF limit_key ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.limit_key IS NOT NULL AND starts_with(current_setting('application_name'), 'fencepost:until:'))
    EXECUTE FUNCTION fencepost.check_given_key();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER check_given_key;

DROP TRIGGER announce ON fencepost.jobs;
-- The condition remembers the kind, so a bulk insert queues one event.
CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON fencepost.jobs
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (current_setting('fencepost.announced', true) IS DISTINCT FROM NEW.kind
        AND set_config('fencepost.announced', NEW.kind, true) IS NOT NULL
        AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.announce();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER announce;

DROP TRIGGER pass_turn ON fencepost.jobs;
CREATE TRIGGER pass_turn AFTER UPDATE OF state, run_at, limit_key ON fencepost.jobs
    FOR EACH ROW WHEN (NEW.limit_key IS NOT NULL AND fencepost.note_change(NEW.kind, NEW.limit_key, OLD.state, NEW.state))
    EXECUTE FUNCTION fencepost.pass_turn();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER pass_turn;

DROP TRIGGER pass_turn_on_delete ON fencepost.jobs;
CREATE TRIGGER pass_turn_on_delete AFTER DELETE ON fencepost.jobs
    FOR EACH ROW WHEN (OLD.limit_key IS NOT NULL AND OLD.state IN ('queued', 'running', 'dead')
        AND fencepost.note_change(OLD.kind, OLD.limit_key, OLD.state, OLD.state))
    EXECUTE FUNCTION fencepost.pass_turn();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER pass_turn_on_delete;

-- Only the ids of that release's workers end in eight characters, so other claims do not read the args here.
CREATE TRIGGER keep_encrypted_queued BEFORE UPDATE OF fencing_token ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.lease_owner LIKE '%:________' AND OLD.state = 'queued' AND OLD.args -> 0 = '"$encrypted"'
        AND (current_query() IS NOT NULL OR pg_trigger_depth() > 0))
    EXECUTE FUNCTION fencepost.keep_encrypted_queued();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER keep_encrypted_queued;

-- A claim names neither column. Setting superseded_by can end a job too.
CREATE TRIGGER job_ended AFTER UPDATE OF finished_at, superseded_by ON fencepost.jobs FOR EACH ROW
    WHEN ((NEW.in_workflow OR NEW.state = 'dead') AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.job_ended();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER job_ended;

CREATE TRIGGER job_retried AFTER UPDATE OF finished_at ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.in_workflow AND OLD.finished_at IS NOT NULL AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.job_retried();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER job_retried;

CREATE TRIGGER job_deleted BEFORE DELETE ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.in_workflow AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.job_deleted();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER job_deleted;

CREATE TRIGGER index_tags_on_insert AFTER INSERT ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.tags IS NOT NULL AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.index_tags();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER index_tags_on_insert;

CREATE TRIGGER index_tags_on_update AFTER UPDATE OF tags ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.tags IS DISTINCT FROM OLD.tags AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.index_tags();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER index_tags_on_update;

CREATE TRIGGER index_tags_on_delete AFTER DELETE ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.tags IS NOT NULL AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.index_tags();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER index_tags_on_delete;

-- Its name puts it before job_deleted, which must not run for a job that stays.
CREATE TRIGGER hand_down_tags BEFORE DELETE ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.tags IS NOT NULL AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.hand_down_tags();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER hand_down_tags;

CREATE TRIGGER tag_orphans AFTER DELETE ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.tags IS NOT NULL AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.tag_orphans();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER tag_orphans;

CREATE TRIGGER refuse_erased AFTER UPDATE OF finished_at ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.erased_at IS NOT NULL AND NEW.finished_at IS NULL) EXECUTE FUNCTION fencepost.refuse_erased();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER refuse_erased;
-- +goose StatementEnd

UPDATE fencepost.schema_version SET version = 4;

-- +goose Down
-- The functions and triggers that Up replaced, as the first migration has them.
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

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.offer(names text[], rooms integer[])
RETURNS TABLE (kind_index integer, id bigint, priority integer, run_at timestamptz, place bigint)
LANGUAGE plpgsql AS $$
DECLARE
    k fencepost.kinds;
    room integer;
    ids bigint[];
    buckets text[];
    opens_at timestamptz;
    promised text[] := '{}';
BEGIN
    FOR i IN 1 .. cardinality(names) LOOP
        CONTINUE WHEN NOT pg_try_advisory_xact_lock(hashtextextended('fencepost:limits:' || names[i], 0));
        SELECT * INTO k FROM fencepost.kinds d WHERE d.name = names[i] AND NOT EXISTS (
            SELECT FROM fencepost.pauses p WHERE p.queue = d.queue AND p.paused_until > statement_timestamp());
        CONTINUE WHEN NOT FOUND;

        -- Jobs that still lack a key may be ahead of these. One statement looks
        -- at both states, so that a job cannot slip from one to the other.
        CONTINUE WHEN k.ordered AND ((SELECT true FROM fencepost.jobs j
                WHERE j.state = 'queued' AND j.limit_key IS NULL AND j.kind = k.name ORDER BY j.queue LIMIT 1)
            OR (SELECT true FROM fencepost.jobs j
                WHERE j.state = 'running' AND j.limit_key IS NULL AND j.kind = k.name LIMIT 1));

        room := least(rooms[i], 200, fencepost.concurrency_room(k.name, k.concurrency));
        CONTINUE WHEN room <= 0;

        -- A start is charged only when claimed, so one kind per bucket may offer.
        buckets := array_remove(ARRAY[k.rate_bucket, k.key_rate_bucket], NULL);
        IF buckets && promised OR EXISTS (SELECT FROM unnest(buckets) b
            WHERE NOT pg_try_advisory_xact_lock(hashtextextended('fencepost:bucket:' || b, 0)))
        THEN
            room := 0;
        END IF;
        opens_at := fencepost.rate_opens_at(k.rate_bucket, '', k.rate_step, k.rate_burst);
        room := least(room, fencepost.rate_room(opens_at, k.rate_step));
        IF k.rate_bucket LIKE 'rate named %' THEN
            CONTINUE WHEN NOT fencepost.first_at_rate(k, room > 0, opens_at);
        END IF;
        CONTINUE WHEN room <= 0;
        ids := fencepost.take_turns(k, room);
        CONTINUE WHEN cardinality(ids) = 0;
        promised := promised || buckets;
        -- Against other kinds all count as old as the oldest, which keeps a
        -- key's long backlog from outranking the keys whose turn came first.
        RETURN QUERY SELECT i, o.id, j.priority::integer, min(j.run_at::timestamptz) OVER (), o.place
            FROM unnest(ids) WITH ORDINALITY o (id, place),
            LATERAL (SELECT c.priority, c.run_at FROM fencepost.jobs c WHERE c.id = o.id LIMIT 1) j;
    END LOOP;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.pass_turn() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    job fencepost.jobs := CASE WHEN TG_OP = 'DELETE' THEN OLD ELSE NEW END;
    k fencepost.kinds;
BEGIN
    IF NEW.state = 'running' AND OLD.state = 'queued' THEN
        SELECT * INTO k FROM fencepost.kinds d WHERE d.name = job.kind;
        IF k.rate_bucket IS NOT NULL OR k.key_rate_bucket IS NOT NULL THEN
            INSERT INTO fencepost.buckets AS b (name, key, full_at)
            SELECT r.name, r.key, statement_timestamp() + r.step
            FROM (VALUES (k.rate_bucket, '', k.rate_step), (k.key_rate_bucket, job.limit_key::text, k.key_rate_step)) r (name, key, step)
            WHERE r.name IS NOT NULL
            ON CONFLICT (name, key) DO UPDATE
            SET full_at = greatest(b.full_at, statement_timestamp())
                + CASE WHEN b.name = k.rate_bucket THEN k.rate_step ELSE k.key_rate_step END;
        END IF;
        DELETE FROM fencepost.turns t WHERE t.ctid = ANY (ARRAY(
            SELECT s.ctid FROM fencepost.turns s WHERE s.kind = job.kind AND s.key = job.limit_key
            ORDER BY s.key, s.id LIMIT 10000 FOR UPDATE SKIP LOCKED));
    END IF;
    INSERT INTO fencepost.turns (kind, key) VALUES (job.kind, job.limit_key);
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.take_turn(k fencepost.kinds, job_key text, room integer) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    -- Read first: a turn added after this may stand for a job not seen below.
    seen tid[] := ARRAY(SELECT t.ctid FROM fencepost.turns t
        WHERE t.kind = k.name AND t.key = job_key ORDER BY t.key, t.id LIMIT 10000);
    most integer := CASE WHEN k.ordered THEN 1 ELSE k.key_concurrency END;
    opens_at timestamptz := fencepost.rate_opens_at(k.key_rate_bucket, job_key, k.key_rate_step, k.key_rate_burst);
    line record;
    wake_at timestamptz;
BEGIN
    IF most IS NOT NULL THEN
        room := least(room, most - (SELECT count(*) FROM fencepost.jobs j
            WHERE j.state = 'running' AND j.kind = k.name AND j.limit_key = job_key));
    END IF;
    IF room > 0 THEN
        line := fencepost.next_in_line(k, job_key, greatest(1, least(room, fencepost.rate_room(opens_at, k.key_rate_step))));
        IF cardinality(line.ids) > 0 AND coalesce(opens_at <= statement_timestamp(), true) THEN
            RETURN line.ids;
        END IF;
        wake_at := line.wake_at;
    END IF;

    -- By ctid: given the kind, a plan made on an empty table walks turns_due.
    DELETE FROM fencepost.turns t WHERE t.ctid = ANY (seen);
    IF wake_at IS NOT NULL THEN
        INSERT INTO fencepost.turns (kind, key, throttled, due_at)
        VALUES (k.name, job_key, wake_at <= statement_timestamp(), CASE
            WHEN greatest(wake_at, opens_at) > statement_timestamp() THEN greatest(wake_at, opens_at)
            -- Due, but locked by some other transaction.
            ELSE statement_timestamp() + interval '200 milliseconds' END);
    END IF;
    RETURN '{}';
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.take_turns(k fencepost.kinds, room integer) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    share integer;
    job_key text;
    visited text[] := '{}';
    ids bigint[] := '{}';
BEGIN
    SELECT room / greatest(1, count(DISTINCT first.key)) INTO share FROM (
        SELECT t.key FROM fencepost.turns t
        WHERE t.kind = k.name AND t.due_at <= statement_timestamp() ORDER BY t.due_at, t.id LIMIT room) first;
    FOR job_key IN
        SELECT t.key FROM fencepost.turns t
        WHERE t.kind = k.name AND t.due_at <= statement_timestamp() ORDER BY t.due_at, t.id LIMIT room + 500
    LOOP
        CONTINUE WHEN job_key = ANY (visited);
        visited := visited || job_key;
        ids := ids || fencepost.take_turn(k, job_key, least(share, room - cardinality(ids)));
        EXIT WHEN cardinality(ids) >= room;
    END LOOP;
    RETURN ids;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.concurrency_room(kind_name text, concurrency integer) RETURNS integer
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN concurrency - (SELECT count(*) FROM fencepost.jobs j WHERE j.state = 'running' AND j.kind = kind_name);
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.next_in_line(k fencepost.kinds, job_key text, room integer, OUT ids bigint[], OUT wake_at timestamptz)
LANGUAGE plpgsql AS $$
DECLARE
    head record;
    below integer := 1001;
BEGIN
    ids := '{}';
    IF k.ordered THEN
        SELECT j.id, j.state, j.run_at INTO head FROM fencepost.jobs j
        WHERE j.kind = k.name AND j.limit_key = job_key AND j.state IN ('queued', 'running', 'dead')
            AND NOT (k.skip_dead AND j.state = 'dead')
        ORDER BY j.fencing_token = 0, j.id LIMIT 1;
        IF head.state = 'queued' THEN
            wake_at := head.run_at;
            ids := ARRAY(SELECT j.id FROM fencepost.jobs j
                WHERE j.id = head.id AND j.finished_at IS NULL AND j.lease_token IS NULL AND j.run_at <= statement_timestamp()
                FOR UPDATE SKIP LOCKED);
        END IF;
        RETURN;
    END IF;
    -- One priority at a time, so that jobs for later are never walked over.
    WHILE cardinality(ids) < room LOOP
        SELECT j.priority, j.run_at INTO head FROM fencepost.jobs j
        WHERE j.state = 'queued' AND j.kind = k.name AND j.limit_key = job_key AND j.priority < below
        ORDER BY j.priority DESC, j.run_at LIMIT 1;
        EXIT WHEN NOT FOUND;
        below := head.priority;
        wake_at := least(wake_at, head.run_at);
        ids := ids || ARRAY(SELECT j.id FROM fencepost.jobs j
            WHERE j.state = 'queued' AND j.kind = k.name AND j.limit_key = job_key AND j.priority = below
                AND j.run_at BETWEEN head.run_at AND statement_timestamp()
            ORDER BY j.run_at, j.id LIMIT room - cardinality(ids) FOR UPDATE SKIP LOCKED);
    END LOOP;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.remember(job fencepost.jobs, event text, message text) RETURNS jsonb
LANGUAGE plpgsql STABLE AS $$
DECLARE
    entries jsonb := coalesce(job.history, '[]');
BEGIN
    IF jsonb_array_length(entries) >= 20 THEN
        entries := entries - 0;
    END IF;
    RETURN entries || jsonb_strip_nulls(jsonb_build_object(
        'event', event,
        'at', statement_timestamp(),
        'token', job.fencing_token,
        'attempt', job.attempt,
        'owner', job.lease_owner,
        'started_at', CASE WHEN job.state = 'running' THEN job.started_at END,
        'message', nullif(left(message, 4096), '')));
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.announce() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('fencepost.notify', true) IS DISTINCT FROM 'off'
        AND pg_try_advisory_xact_lock(hashtextextended('fencepost:announce:' || NEW.kind, 0))
    THEN
        PERFORM pg_notify('fencepost', 'kind:' || NEW.kind);
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.jobs');
DROP TRIGGER start_debounced ON fencepost.jobs;
DROP TRIGGER cancel_superseded ON fencepost.jobs;
DROP TRIGGER release_debounced ON fencepost.jobs;
DROP TRIGGER check_given_key ON fencepost.jobs;
DROP TRIGGER announce ON fencepost.jobs;
DROP TRIGGER pass_turn ON fencepost.jobs;
DROP TRIGGER pass_turn_on_delete ON fencepost.jobs;
DROP TRIGGER keep_encrypted_queued ON fencepost.jobs;
DROP TRIGGER job_ended ON fencepost.jobs;
DROP TRIGGER job_retried ON fencepost.jobs;
DROP TRIGGER job_deleted ON fencepost.jobs;
DROP TRIGGER index_tags_on_insert ON fencepost.jobs;
DROP TRIGGER index_tags_on_update ON fencepost.jobs;
DROP TRIGGER index_tags_on_delete ON fencepost.jobs;
DROP TRIGGER hand_down_tags ON fencepost.jobs;
DROP TRIGGER tag_orphans ON fencepost.jobs;
DROP TRIGGER refuse_erased ON fencepost.jobs;
CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON fencepost.jobs
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (current_setting('fencepost.announced', true) IS DISTINCT FROM NEW.kind
        AND set_config('fencepost.announced', NEW.kind, true) IS NOT NULL)
    EXECUTE FUNCTION fencepost.announce();
CREATE TRIGGER pass_turn AFTER UPDATE OF state, run_at, limit_key ON fencepost.jobs
    FOR EACH ROW WHEN (NEW.limit_key IS NOT NULL) EXECUTE FUNCTION fencepost.pass_turn();
CREATE TRIGGER pass_turn_on_delete AFTER DELETE ON fencepost.jobs
    FOR EACH ROW WHEN (OLD.limit_key IS NOT NULL AND OLD.state IN ('queued', 'running', 'dead'))
    EXECUTE FUNCTION fencepost.pass_turn();
DROP TRIGGER check_at_commit ON fencepost.job_checks;
DROP TRIGGER tag_audit_entry ON fencepost.audit_log;
DROP TRIGGER refuse_other_schema ON fencepost.signals;
DROP TRIGGER refuse_other_schema ON fencepost.runtime_schedules;
DROP TRIGGER tag_schedule_note ON fencepost.audit_log;
DROP FUNCTION fencepost.request_of, fencepost.lock_caller, fencepost.caller_live, fencepost.tag_deadline, fencepost.enter_as_caller,
    fencepost.expire_requests, fencepost.prune_requests, fencepost.claim_request, fencepost.fence_jobs, fencepost.store_result,
    fencepost.keep_used_effect, fencepost.is_local_write, fencepost.start_debounced, fencepost.cancel_superseded,
    fencepost.release_debounced, fencepost.drop_outdated_keys, fencepost.drop_keys, fencepost.drop_paused, fencepost.waits_for_keys,
    fencepost.check_given_key, fencepost.redeclare, fencepost.turns_from, fencepost.turns_of, fencepost.go_to_back,
    fencepost.give_up_turns, fencepost.pass_turns, fencepost.note_change, fencepost.put_ticks, fencepost.keep_encrypted_queued,
    fencepost.enter_workflow, fencepost.first_signal, fencepost.subscribe, fencepost.has_unfinished_children, fencepost.settle_wait,
    fencepost.wait, fencepost.send_signal, fencepost.check_wait, fencepost.is_parked, fencepost.enqueue_next_undo,
    fencepost.pass_on_ending, fencepost.begin_undoing, fencepost.cancel_children, fencepost.check_ending, fencepost.run_check,
    fencepost.run_checks, fencepost.check_at_commit, fencepost.job_ended, fencepost.job_retried, fencepost.job_deleted,
    fencepost.add_children, fencepost.tag_set, fencepost.checked_tags, fencepost.index_tags, fencepost.put_tags,
    fencepost.put_tagged_batch, fencepost.enqueue, fencepost.tag_ticks, fencepost.holds_data, fencepost.hand_down_tags,
    fencepost.tag_orphans, fencepost.keep_writer_tags, fencepost.tag_audit_entry, fencepost.serves_undo, fencepost.refuse_erased,
    fencepost.refuse_other_schema, fencepost.keep_paused, fencepost.put_runtime_ticks, fencepost.tag_schedule_note;
ALTER FUNCTION fencepost.enqueue_untagged RENAME TO enqueue;
DROP TABLE fencepost.requests, fencepost.effect_users, fencepost.waits, fencepost.signals, fencepost.subscriptions, fencepost.children,
    fencepost.undos, fencepost.follow_ups, fencepost.job_checks, fencepost.audit_log, fencepost.job_tags, fencepost.runtime_schedules,
    fencepost.shared_attempts;
-- +goose StatementEnd

UPDATE fencepost.schema_version SET version = 3;
