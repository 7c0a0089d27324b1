-- Workflows: waits, signals, children and undos.
--
-- Any hand can end a job, a worker of the first release included, so whatever
-- follows from an ending starts in a trigger. Nothing here makes a worker or a
-- sender wait for another job's row: what cannot be done at once stays in
-- job_checks, where the workers' maintenance finds it. The triggers fire whatever
-- session_replication_role is, but not in a subscriber's apply worker.
-- They have their owner's rights, since whoever ends a job may have none on these tables.

-- +goose Up
ALTER TABLE fencepost.jobs
    -- True if the job is a child, a parent or an undo, or has waits or undos. Only such jobs pay for workflows.
    ADD COLUMN in_workflow boolean,
    -- The job is waiting while it is queued and this equals fencing_token.
    ADD COLUMN suspended_token bigint,
    -- On an undo, the job whose work it takes back.
    ADD COLUMN undoes bigint,
    -- What the handler gave to SetResult, once the job has completed.
    ADD COLUMN result json,
    -- What the handler last reported of its progress.
    ADD COLUMN progress json;

-- True once the job that wrote the row has begun to undo its steps. Only for named scopes.
ALTER TABLE fencepost.side_effects ADD COLUMN undone boolean;

-- =============================================================================
-- Tables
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

-- A claim names neither column. Setting superseded_by can end a job too.
CREATE TRIGGER job_ended AFTER UPDATE OF finished_at, superseded_by ON fencepost.jobs FOR EACH ROW
    WHEN ((NEW.in_workflow OR NEW.state = 'dead') AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.job_ended();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER job_ended;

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

CREATE TRIGGER job_retried AFTER UPDATE OF finished_at ON fencepost.jobs FOR EACH ROW
    WHEN (NEW.in_workflow AND OLD.finished_at IS NOT NULL AND fencepost.is_local_write())
    EXECUTE FUNCTION fencepost.job_retried();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER job_retried;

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

CREATE TRIGGER job_deleted BEFORE DELETE ON fencepost.jobs FOR EACH ROW
    WHEN (OLD.in_workflow AND fencepost.is_local_write()) EXECUTE FUNCTION fencepost.job_deleted();
ALTER TABLE fencepost.jobs ENABLE ALWAYS TRIGGER job_deleted;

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

UPDATE fencepost.schema_version SET version = 4;

-- +goose Down
-- +goose StatementBegin
DO $$
BEGIN
    IF EXISTS (SELECT FROM fencepost.jobs j WHERE j.in_workflow AND j.finished_at IS NULL) THEN
        RAISE EXCEPTION 'fencepost: workflows are still running or waiting; let them end, or cancel them, first';
    END IF;
END
$$;
-- +goose StatementEnd
DROP TRIGGER job_ended ON fencepost.jobs;
DROP TRIGGER job_retried ON fencepost.jobs;
DROP TRIGGER job_deleted ON fencepost.jobs;
DROP TRIGGER check_at_commit ON fencepost.job_checks;
DROP FUNCTION fencepost.add_children, fencepost.job_deleted, fencepost.job_retried, fencepost.job_ended, fencepost.check_at_commit,
    fencepost.run_checks, fencepost.run_check, fencepost.check_ending, fencepost.cancel_children, fencepost.begin_undoing,
    fencepost.pass_on_ending, fencepost.enqueue_next_undo, fencepost.is_parked, fencepost.check_wait, fencepost.send_signal,
    fencepost.wait, fencepost.settle_wait, fencepost.has_unfinished_children, fencepost.subscribe, fencepost.first_signal,
    fencepost.enter_workflow;
DROP TABLE fencepost.job_checks, fencepost.follow_ups, fencepost.undos, fencepost.children, fencepost.subscriptions,
    fencepost.signals, fencepost.waits;
ALTER TABLE fencepost.side_effects DROP COLUMN undone;
ALTER TABLE fencepost.jobs DROP COLUMN in_workflow, DROP COLUMN suspended_token, DROP COLUMN undoes, DROP COLUMN result, DROP COLUMN progress;
UPDATE fencepost.schema_version SET version = 3;
