-- Debounced jobs in order, limits that follow a changed declaration, and unique
-- schedules. The rules are in the schema so that released workers obey them too.

-- +goose Up
-- +goose StatementBegin
DO $$
BEGIN
    -- Workers take these tables in every order, and queue behind a lock that is
    -- waited for. So all are taken at once, or let go before a deadlock is detected.
    FOR try IN 1 .. 200 LOOP
        BEGIN
            SET LOCAL lock_timeout = '100ms';
            LOCK TABLE fencepost.jobs, fencepost.kinds, fencepost.schedules;
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.2);
        END;
    END LOOP;
    RAISE lock_not_available USING MESSAGE = 'fencepost: an open transaction has used the jobs table for a minute; end it and migrate again';
END
$$;
-- +goose StatementEnd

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

ALTER TABLE fencepost.jobs
    -- The newer job of the same debounce key that has started. This job never runs again.
    ADD COLUMN superseded_by bigint,
    -- Equals run_at while the job is put off only because an older one is unfinished.
    ADD COLUMN held_until timestamptz;

-- Whose job it is, sorted; null for no tags. The table job_tags is its index.
ALTER TABLE fencepost.jobs ADD COLUMN tags text[];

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

CREATE TRIGGER start_debounced BEFORE UPDATE OF fencing_token ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.debounced AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.start_debounced();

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

CREATE TRIGGER cancel_superseded BEFORE UPDATE OF finished_at, superseded_by ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.superseded_by IS NOT NULL AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.cancel_superseded();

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

CREATE TRIGGER release_debounced AFTER UPDATE OF finished_at ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.debounced AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.release_debounced();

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

-- The name is that of a worker's own transaction. An enqueue must never be skipped.
CREATE TRIGGER check_given_key BEFORE UPDATE OF limit_key ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.limit_key IS NOT NULL AND starts_with(current_setting('application_name'), 'fencepost:until:'))
    EXECUTE FUNCTION fencepost.check_given_key();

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

-- BEFORE, so that it has all its locks when reconsider_keys locks rows that a claim needs.
CREATE TRIGGER redeclare BEFORE UPDATE ON fencepost.kinds FOR EACH ROW
    WHEN (to_jsonb(OLD) - 'declared_by' - 'max_attempts' <> to_jsonb(NEW) - 'declared_by' - 'max_attempts' AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.redeclare();

-- =============================================================================
-- Turns, at less cost
--
-- Deleted turns and old versions of jobs stay in the indexes until a vacuum, which
-- an old snapshot puts off. So a statement writes once for each key, not for each
-- job, and a claim walks over what is left of each index at most once.
-- =============================================================================

-- Where the kind's turns began when this transaction last looked. Only deleted
-- turns lie before that, and ones that have committed since and can wait.
CREATE FUNCTION fencepost.turns_from(kind_name text) RETURNS timestamptz
LANGUAGE sql STABLE AS $$
    SELECT coalesce((nullif(current_setting('fencepost.turns_from', true), '')::jsonb ->> kind_name)::timestamptz, '-infinity')
$$;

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

ALTER TABLE fencepost.schedules
    -- It counts only while unique_by equals declared_by. A worker of the first
    -- release that redefines the schedule knows neither column.
    ADD COLUMN unique_key fencepost.key,
    ADD COLUMN unique_by text,
    ADD COLUMN tags text[],
    -- When the start of a worker last ran the schedule.
    ADD COLUMN started_at timestamptz;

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
-- Triggers under session_replication_role = replica
--
-- They fire whatever that setting is, since a database or role can have it for
-- good. A subscriber's apply worker fires none: it receives their effects from
-- the publisher. A restore only inserts, and so sends at most a notification.
-- =============================================================================

DROP TRIGGER announce ON fencepost.jobs;
DROP TRIGGER pass_turn ON fencepost.jobs;
DROP TRIGGER pass_turn_on_delete ON fencepost.jobs;
DROP TRIGGER reconsider_keys ON fencepost.kinds;

-- The condition remembers the kind, so a bulk insert queues one event.
CREATE CONSTRAINT TRIGGER announce AFTER INSERT ON fencepost.jobs
    DEFERRABLE INITIALLY DEFERRED FOR EACH ROW
    WHEN (current_setting('fencepost.announced', true) IS DISTINCT FROM NEW.kind
        AND set_config('fencepost.announced', NEW.kind, true) IS NOT NULL
        AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.announce();
CREATE TRIGGER pass_turn AFTER UPDATE OF state, run_at, limit_key ON fencepost.jobs
    FOR EACH ROW WHEN (NEW.limit_key IS NOT NULL AND fencepost.note_change(NEW.kind, NEW.limit_key, OLD.state, NEW.state))
    EXECUTE FUNCTION fencepost.pass_turn();
CREATE TRIGGER pass_turn_on_delete AFTER DELETE ON fencepost.jobs
    FOR EACH ROW WHEN (OLD.limit_key IS NOT NULL AND OLD.state IN ('queued', 'running', 'dead')
        AND fencepost.note_change(OLD.kind, OLD.limit_key, OLD.state, OLD.state))
    EXECUTE FUNCTION fencepost.pass_turn();
CREATE TRIGGER reconsider_keys AFTER UPDATE ON fencepost.kinds FOR EACH ROW
    WHEN ((OLD.ordered, OLD.skip_dead, OLD.rate_step, OLD.rate_burst, OLD.key_rate_bucket, OLD.key_rate_step, OLD.key_rate_burst)
        IS DISTINCT FROM (NEW.ordered, NEW.skip_dead, NEW.rate_step, NEW.rate_burst, NEW.key_rate_bucket, NEW.key_rate_step, NEW.key_rate_burst)
        AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.reconsider_keys();

ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER announce;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER pass_turn;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER pass_turn_on_delete;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER start_debounced;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER cancel_superseded;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER release_debounced;
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER check_given_key;
ALTER TABLE fencepost.kinds ENABLE ALWAYS TRIGGER reconsider_keys;
ALTER TABLE fencepost.kinds ENABLE ALWAYS TRIGGER redeclare;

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

-- Only the ids of that release's workers end in eight characters, so other claims do not read the args here.
CREATE TRIGGER keep_encrypted_queued BEFORE UPDATE OF fencing_token ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.lease_owner LIKE '%:________' AND OLD.state = 'queued' AND OLD.args -> 0 = '"$encrypted"'
        AND (current_query() IS NOT NULL OR pg_trigger_depth() > 0))
    EXECUTE FUNCTION fencepost.keep_encrypted_queued();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER keep_encrypted_queued;

UPDATE fencepost.schema_version SET version = 3;

-- +goose Down
DROP TRIGGER keep_encrypted_queued ON fencepost.jobs;
DROP FUNCTION fencepost.keep_encrypted_queued;
DROP TRIGGER announce ON fencepost.jobs;
DROP TRIGGER pass_turn ON fencepost.jobs;
DROP TRIGGER pass_turn_on_delete ON fencepost.jobs;
DROP TRIGGER start_debounced ON fencepost.jobs;
DROP TRIGGER cancel_superseded ON fencepost.jobs;
DROP TRIGGER release_debounced ON fencepost.jobs;
DROP TRIGGER check_given_key ON fencepost.jobs;
DROP TRIGGER reconsider_keys ON fencepost.kinds;
DROP TRIGGER redeclare ON fencepost.kinds;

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
CREATE TRIGGER reconsider_keys AFTER UPDATE ON fencepost.kinds FOR EACH ROW
    WHEN ((OLD.ordered, OLD.skip_dead, OLD.rate_step, OLD.rate_burst, OLD.key_rate_bucket, OLD.key_rate_step, OLD.key_rate_burst)
        IS DISTINCT FROM (NEW.ordered, NEW.skip_dead, NEW.rate_step, NEW.rate_burst, NEW.key_rate_bucket, NEW.key_rate_step, NEW.key_rate_burst))
    EXECUTE FUNCTION fencepost.reconsider_keys();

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

DROP FUNCTION fencepost.note_change, fencepost.pass_turns, fencepost.go_to_back, fencepost.turns_of, fencepost.turns_from;
DROP FUNCTION fencepost.put_ticks, fencepost.give_up_turns, fencepost.redeclare, fencepost.check_given_key,
    fencepost.waits_for_keys, fencepost.drop_paused, fencepost.drop_keys, fencepost.drop_outdated_keys,
    fencepost.release_debounced, fencepost.cancel_superseded, fencepost.start_debounced, fencepost.is_local_write;
ALTER TABLE fencepost.schedules DROP COLUMN unique_key, DROP COLUMN unique_by, DROP COLUMN tags, DROP COLUMN started_at;
ALTER TABLE fencepost.jobs DROP COLUMN superseded_by, DROP COLUMN tags, DROP COLUMN held_until;
UPDATE fencepost.schema_version SET version = 2;
