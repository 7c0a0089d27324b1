-- Fleet-wide limits. The jobs of a limited kind are not in jobs_queued: a claim
-- reaches them through their key, so one key's backlog is never in the way.

-- +goose Up
CREATE INDEX jobs_limited ON fencepost.jobs (kind, limit_key, priority DESC, run_at, id)
    WHERE state = 'queued' AND limit_key IS NOT NULL;
-- The order within a key: jobs that have started, then the rest by id.
CREATE INDEX jobs_ordered ON fencepost.jobs (kind, limit_key, (fencing_token = 0), id)
    WHERE limit_key IS NOT NULL AND state IN ('queued', 'running', 'dead');

-- A turn says that a key may have a job to start at due_at. Whatever could
-- unblock a key adds one, and adding never waits or conflicts. A key that is
-- idle, or waits for one of its own jobs, has none.
CREATE TABLE fencepost.turns (
    id        bigint GENERATED ALWAYS AS IDENTITY,
    due_at    timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- True if a job is due already and waits only for the key's rate.
    throttled boolean NOT NULL DEFAULT false,
    kind      fencepost.label NOT NULL,
    key       fencepost.key NOT NULL,
    PRIMARY KEY (kind, key, id)
) WITH (
    autovacuum_vacuum_threshold = 5000,
    autovacuum_vacuum_scale_factor = 0.01,
    autovacuum_vacuum_cost_delay = 0,
    vacuum_index_cleanup = on,
    vacuum_truncate = false
);
CREATE INDEX turns_due ON fencepost.turns (kind, due_at, id);

-- A rate's state: every start moves full_at one step on (the generic cell rate
-- algorithm). A bucket whose full_at has passed is the same as no row.
CREATE TABLE fencepost.buckets (
    name       text COLLATE "C" NOT NULL,
    key        fencepost.key NOT NULL,
    full_at    timestamptz NOT NULL,
    -- The end of the latest hold, which a change of the rate must not shorten.
    held_until timestamptz,
    PRIMARY KEY (name, key)
) WITH (fillfactor = 70, vacuum_truncate = false);

-- The kinds that a shared rate has turned away, which it serves in order. Without
-- them the worker nearest the database would win every start. A place is kept
-- only a moment past the rate's opening, since the kind's workers may be gone.
CREATE TABLE fencepost.waiters (
    kind       fencepost.label PRIMARY KEY,
    bucket     text COLLATE "C" NOT NULL,
    since      timestamptz NOT NULL,
    kept_until timestamptz NOT NULL
) WITH (fillfactor = 50, vacuum_truncate = false);

-- When the bucket next allows a start; in the past if it allows several now.
-- +goose StatementBegin
CREATE FUNCTION fencepost.rate_opens_at(bucket text, bucket_key text, step interval, burst integer) RETURNS timestamptz
LANGUAGE plpgsql STABLE STRICT AS $$
DECLARE
    full_at timestamptz;
    held_until timestamptz;
BEGIN
    SELECT b.full_at, b.held_until INTO full_at, held_until FROM fencepost.buckets b WHERE b.name = bucket AND b.key = bucket_key;
    RETURN greatest(held_until, greatest(statement_timestamp(), full_at) - (burst - 1) * step);
END
$$;
-- +goose StatementEnd

-- How many starts a rate that opens at that time allows now; null for no rate.
-- +goose StatementBegin
CREATE FUNCTION fencepost.rate_room(opens_at timestamptz, step interval) RETURNS integer
LANGUAGE sql STABLE AS $$
    -- A long hold on a fast rate is more steps than an integer holds.
    SELECT CASE WHEN opens_at > statement_timestamp() THEN 0
        ELSE floor(extract(epoch FROM statement_timestamp() - opens_at) / extract(epoch FROM step))::integer + 1 END
$$;
-- +goose StatementEnd

-- How many more jobs of the kind may run; null for no limit.
-- +goose StatementBegin
CREATE FUNCTION fencepost.concurrency_room(kind_name text, concurrency integer) RETURNS integer
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN concurrency - (SELECT count(*) FROM fencepost.jobs j WHERE j.state = 'running' AND j.kind = kind_name);
END
$$;
-- +goose StatementEnd

-- Locks up to room jobs that are next in line for the key, and returns them. If
-- it can lock none, wake_at is when to look again, or null if time won't help.
-- +goose StatementBegin
CREATE FUNCTION fencepost.next_in_line(k fencepost.kinds, job_key text, room integer, OUT ids bigint[], OUT wake_at timestamptz)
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

-- Returns up to room jobs that the key's limits let start now. If there are
-- none, it replaces the key's turns with one for when that may change.
-- +goose StatementBegin
CREATE FUNCTION fencepost.take_turn(k fencepost.kinds, job_key text, room integer) RETURNS bigint[]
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

-- Returns up to room jobs of the kind, from its keys in turn.
-- +goose StatementBegin
CREATE FUNCTION fencepost.take_turns(k fencepost.kinds, room integer) RETURNS bigint[]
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

-- Whether the kind may use its rate now: it is ready, and no kind that shares the
-- rate has waited longer. If not, the kind takes or keeps a place among the waiters.
-- +goose StatementBegin
CREATE FUNCTION fencepost.first_at_rate(k fencepost.kinds, ready boolean, opens_at timestamptz) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    IF ready AND NOT EXISTS (SELECT FROM fencepost.waiters w
        WHERE w.bucket = k.rate_bucket AND w.kept_until > statement_timestamp()
            AND w.since < coalesce((SELECT own.since FROM fencepost.waiters own WHERE own.kind = k.name), 'infinity'))
    THEN
        DELETE FROM fencepost.waiters w WHERE w.kind = k.name;
        RETURN true;
    END IF;
    INSERT INTO fencepost.waiters (kind, bucket, since, kept_until)
    SELECT k.name, k.rate_bucket, statement_timestamp(), interval '200 milliseconds'
        -- A rate that looks open is about to give a start to some other kind.
        + CASE WHEN opens_at > statement_timestamp() THEN opens_at ELSE statement_timestamp() + k.rate_step END
    WHERE (SELECT true FROM fencepost.turns t WHERE t.kind = k.name AND t.due_at <= statement_timestamp() ORDER BY t.due_at LIMIT 1)
    ON CONFLICT (kind) DO UPDATE SET bucket = excluded.bucket, kept_until = excluded.kept_until;
    RETURN false;
END
$$;
-- +goose StatementEnd

-- Returns, locked, jobs that the limits of these kinds let start now, at most
-- rooms[i] of names[i], for the calling claim to choose from. A count misses
-- uncommitted claims, so claims of one kind, or from one bucket, exclude each
-- other until they commit. The loser skips the kind: nobody waits or deadlocks.
-- +goose StatementBegin
CREATE FUNCTION fencepost.offer(names text[], rooms integer[])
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

-- Gives the key a turn whenever one of its jobs changes. A start also pays its
-- rates and sends the key to the back of the line.
-- +goose StatementBegin
CREATE FUNCTION fencepost.pass_turn() RETURNS trigger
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

CREATE TRIGGER pass_turn AFTER UPDATE OF state, run_at, limit_key ON fencepost.jobs
    FOR EACH ROW WHEN (NEW.limit_key IS NOT NULL) EXECUTE FUNCTION fencepost.pass_turn();
CREATE TRIGGER pass_turn_on_delete AFTER DELETE ON fencepost.jobs
    FOR EACH ROW WHEN (OLD.limit_key IS NOT NULL AND OLD.state IN ('queued', 'running', 'dead'))
    EXECUTE FUNCTION fencepost.pass_turn();

-- New limits may free keys that sleep, or that a dead job blocks. Under a new
-- rate a bucket is at worst empty, however long the old one would take to refill.
-- +goose StatementBegin
CREATE FUNCTION fencepost.reconsider_keys() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    UPDATE fencepost.buckets b SET full_at = behind.empty FROM (
        SELECT o.name, o.key, e.empty
        FROM (VALUES (NEW.rate_bucket, NEW.rate_step, NEW.rate_burst),
                (NEW.key_rate_bucket, NEW.key_rate_step, NEW.key_rate_burst)) r (name, step, burst)
            JOIN fencepost.buckets o ON o.name = r.name,
            LATERAL (SELECT greatest(o.held_until, statement_timestamp() + r.step) + (r.burst - 1) * r.step AS empty) e
        WHERE o.full_at > e.empty FOR UPDATE OF o SKIP LOCKED
    ) behind WHERE b.name = behind.name AND b.key = behind.key;
    DELETE FROM fencepost.waiters w WHERE w.kind = ANY (ARRAY(
        SELECT o.kind FROM fencepost.waiters o WHERE o.bucket = OLD.rate_bucket FOR UPDATE SKIP LOCKED));

    INSERT INTO fencepost.turns (kind, key)
    SELECT t.kind, t.key FROM fencepost.turns t WHERE t.kind = NEW.name AND t.due_at > statement_timestamp()
    UNION
    SELECT j.kind, j.limit_key FROM fencepost.jobs j
    WHERE j.state = 'dead' AND j.finished_at IS NOT NULL AND j.kind = NEW.name AND j.limit_key IS NOT NULL;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER reconsider_keys AFTER UPDATE ON fencepost.kinds FOR EACH ROW
    WHEN ((OLD.ordered, OLD.skip_dead, OLD.rate_step, OLD.rate_burst, OLD.key_rate_bucket, OLD.key_rate_step, OLD.key_rate_burst)
        IS DISTINCT FROM (NEW.ordered, NEW.skip_dead, NEW.rate_step, NEW.rate_burst, NEW.key_rate_bucket, NEW.key_rate_step, NEW.key_rate_burst))
    EXECUTE FUNCTION fencepost.reconsider_keys();

UPDATE fencepost.schema_version SET version = 4;

-- +goose Down
DROP TRIGGER reconsider_keys ON fencepost.kinds;
DROP TRIGGER pass_turn ON fencepost.jobs;
DROP TRIGGER pass_turn_on_delete ON fencepost.jobs;
DROP FUNCTION fencepost.reconsider_keys, fencepost.pass_turn, fencepost.offer, fencepost.first_at_rate, fencepost.take_turns,
    fencepost.take_turn, fencepost.next_in_line, fencepost.concurrency_room, fencepost.rate_room, fencepost.rate_opens_at;
DROP TABLE fencepost.waiters, fencepost.buckets, fencepost.turns;
DROP INDEX fencepost.jobs_ordered, fencepost.jobs_limited;
-- Without turns, jobs are claimed only through jobs_queued.
UPDATE fencepost.jobs SET limit_key = NULL WHERE limit_key IS NOT NULL AND state <> 'completed';
UPDATE fencepost.schema_version SET version = 3;
