-- Indexes, built without stopping workers, and then the functions that would
-- read a whole backlog without them.

-- +goose NO TRANSACTION
-- +goose Up
-- A build that was interrupted leaves an invalid index behind.
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_debounced;
-- The debounced jobs that could still run, if need be after an operator's retry.
CREATE INDEX CONCURRENTLY jobs_debounced ON fencepost.jobs (kind, unique_key)
    WHERE debounced AND state <> 'completed' AND superseded_by IS NULL;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_attempted;
-- The limited jobs that have run and may run again: the queued ones, then the dead.
CREATE INDEX CONCURRENTLY jobs_attempted ON fencepost.jobs (kind, limit_key, (state = 'dead'), id)
    WHERE limit_key IS NOT NULL AND fencing_token > 0 AND state IN ('queued', 'dead');
DROP INDEX CONCURRENTLY IF EXISTS fencepost.turns_key;
CREATE INDEX CONCURRENTLY turns_key ON fencepost.turns (kind, key, due_at);
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_leased;
-- The running jobs of limited kinds. Unlike in jobs_running, a kind's entries are in
-- the table's order, so a count reads each page of old versions once.
CREATE INDEX CONCURRENTLY jobs_leased ON fencepost.jobs (kind)
    WHERE limit_key IS NOT NULL AND lease_token IS NOT NULL;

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

UPDATE fencepost.schema_version SET version = 6;

-- +goose Down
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
CREATE OR REPLACE FUNCTION fencepost.concurrency_room(kind_name text, concurrency integer) RETURNS integer
LANGUAGE plpgsql STABLE STRICT AS $$
BEGIN
    RETURN concurrency - (SELECT count(*) FROM fencepost.jobs j WHERE j.state = 'running' AND j.kind = kind_name);
END
$$;
-- +goose StatementEnd

DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_leased;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.turns_key;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_attempted;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_debounced;
UPDATE fencepost.schema_version SET version = 5;
