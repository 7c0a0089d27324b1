-- Unique jobs, and enqueueing from SQL.

-- +goose Up
CREATE UNIQUE INDEX jobs_unique ON fencepost.jobs (kind, unique_key)
    WHERE unique_key IS NOT NULL AND CASE state
        WHEN 'completed' THEN unique_for IS NOT NULL
        ELSE finished_at IS NULL AND (debounced IS NULL OR fencing_token = 0) END;

-- Stores one job that the caller has checked, unless a twin holds its unique
-- key. Returns the id of the job that stands for it.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put(
    new_id bigint, kind text, queue text, args jsonb, priority integer, run_at timestamptz, max_attempts integer,
    metadata jsonb, unique_key text, unique_for interval, debounce boolean, limit_key text
) RETURNS bigint
LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    twin record;
BEGIN
    -- Each statement has a snapshot of its own. One that both inserted and
    -- looked for the twin would miss a twin that committed while it waited.
    LOOP
        INSERT INTO fencepost.jobs (id, kind, queue, args, priority, run_at, max_attempts, metadata,
            unique_key, unique_for, debounced, limit_key)
        VALUES (new_id, put.kind, put.queue, put.args, put.priority, put.run_at, put.max_attempts, put.metadata,
            put.unique_key, put.unique_for, nullif(debounce, false), put.limit_key)
        ON CONFLICT DO NOTHING;
        IF FOUND THEN
            INSERT INTO fencepost.turns (kind, key, due_at)
            SELECT put.kind, put.limit_key, greatest(put.run_at, statement_timestamp()) WHERE put.limit_key IS NOT NULL;
            RETURN new_id;
        END IF;

        SELECT j.id, j.fencing_token, j.limit_key, j.finished_at + j.unique_for AS held_until INTO twin FROM fencepost.jobs j
        WHERE j.kind = put.kind AND j.unique_key = put.unique_key AND CASE j.state
            WHEN 'completed' THEN j.unique_for IS NOT NULL
            ELSE j.finished_at IS NULL AND (j.debounced IS NULL OR j.fencing_token = 0) END;
        IF NOT FOUND THEN
            IF EXISTS (SELECT FROM fencepost.jobs j WHERE j.id = new_id) THEN
                RAISE unique_violation USING MESSAGE = format('fencepost: job id %s is taken: the id sequence is behind the table', new_id);
            END IF;
        ELSIF twin.held_until <= clock_timestamp() THEN
            UPDATE fencepost.jobs j SET unique_for = NULL WHERE j.id = twin.id;
        ELSIF debounce AND twin.fencing_token = 0 THEN
            -- A job that has started keeps its args: its ledger was written for them.
            -- One with unique_for keeps its key, or its completion would collide with a successor.
            UPDATE fencepost.jobs j SET args = put.args, run_at = put.run_at, metadata = put.metadata,
                limit_key = put.limit_key, debounced = CASE WHEN j.unique_for IS NULL THEN true END
            WHERE j.id = twin.id AND j.fencing_token = 0 AND j.finished_at IS NULL;
            IF FOUND THEN
                -- Jobs may have been waiting behind it under its old key.
                INSERT INTO fencepost.turns (kind, key)
                SELECT put.kind, twin.limit_key WHERE twin.limit_key <> put.limit_key;
                PERFORM fencepost.wake('kind:' || put.kind);
                RETURN twin.id;
            END IF;
        ELSE
            RETURN twin.id;
        END IF;
    END LOOP;
END
$$;
-- +goose StatementEnd

-- Puts each of the jobs, and returns their ids with those of duplicates negated.
-- Ids are drawn in input order, but rows go in by key, so that two batches
-- cannot deadlock.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put_sorted(kind text, queue text, max_attempts integer, jobs jsonb) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        WITH numbered AS MATERIALIZED (
            SELECT nextval('fencepost.jobs_id_seq') AS new_id, e.job FROM jsonb_array_elements(jobs) AS e (job)
        ), sorted AS MATERIALIZED (
            SELECT new_id, job FROM numbered ORDER BY job ->> 'unique_key' COLLATE "C", new_id
        ), stored AS MATERIALIZED (
            SELECT new_id, fencepost.put(new_id, kind, coalesce(job ->> 'queue', queue), job -> 'args',
                coalesce((job -> 'priority')::integer, 0),
                coalesce((job ->> 'run_at')::timestamptz, statement_timestamp() + (job ->> 'delay')::interval, statement_timestamp()),
                coalesce((job -> 'max_attempts')::integer, max_attempts), job -> 'metadata',
                job ->> 'unique_key', (job ->> 'unique_for')::interval, coalesce((job -> 'debounce')::boolean, false),
                job ->> 'limit_key') AS id
            FROM sorted
        )
        SELECT json_agg(CASE WHEN id = new_id THEN id ELSE -id END ORDER BY new_id) FROM stored);
END
$$;
-- +goose StatementEnd

-- A batch can still meet an operator's bulk action, which locks by id. If it is
-- picked as the deadlock's victim, it lets go of its rows and starts over. A
-- single job holds nothing while it waits, so it is spared the subtransaction.
-- +goose StatementBegin
CREATE FUNCTION fencepost.put_batch(kind text, queue text, max_attempts integer, jobs jsonb) RETURNS json
LANGUAGE plpgsql AS $$
BEGIN
    FOR try IN 1 .. CASE WHEN jsonb_array_length(jobs) > 1 THEN 4 ELSE 0 END LOOP
        BEGIN
            RETURN fencepost.put_sorted(kind, queue, max_attempts, jobs);
        EXCEPTION WHEN deadlock_detected THEN
            -- Row locks have no queue: without a pause it would take them right back.
            PERFORM pg_sleep(0.1 * try);
        END;
    END LOOP;
    RETURN fencepost.put_sorted(kind, queue, max_attempts, jobs);
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION fencepost.require(ok boolean, complaint text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT ok THEN
        RAISE invalid_parameter_value USING MESSAGE = 'fencepost.enqueue: ' || complaint;
    END IF;
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
CREATE FUNCTION fencepost.require_label(what text, value text) RETURNS void
LANGUAGE sql AS $$
    SELECT fencepost.require(coalesce(octet_length(value) BETWEEN 1 AND 128 AND value !~ '^ | $|[\x01-\x1f\x7f]', false),
        format('%s %L must be 1 to 128 bytes, without control characters or surrounding spaces', what, left(value, 140)))
$$;
-- +goose StatementEnd

-- The public way in from SQL. It applies the rules of the Go API; queue and
-- max_attempts default to what the kind's workers have declared.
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
    limit_key text DEFAULT NULL
) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    k fencepost.kinds;
    size integer := octet_length(args::text);
BEGIN
    PERFORM fencepost.require_label('kind', kind);
    SELECT * INTO k FROM fencepost.kinds d WHERE d.name = kind;
    queue := coalesce(queue, k.queue, 'default');
    PERFORM fencepost.require_label('queue', queue),
        fencepost.require(args IS NOT NULL, 'args is SQL NULL; pass a JSON value such as ''{}'''),
        fencepost.require(size <= 1048576, format('args are %s bytes; the limit is 1048576', size)),
        fencepost.require(NOT jsonb_path_exists(args, 'strict $.**{500} ? (@.type() == "array" || @.type() == "object")'),
            'args nest more than 500 deep'),
        fencepost.require(priority BETWEEN -1000 AND 1000, format('priority %s must be from -1000 to 1000', priority)),
        fencepost.require(max_attempts BETWEEN 1 AND 1000000, format('max_attempts %s must be from 1 to 1000000', max_attempts)),
        fencepost.require(run_at IS NULL OR delay IS NULL, 'run_at and delay exclude each other'),
        fencepost.require(run_at >= '1970-01-01Z' AND run_at < '9999-01-01Z', format('run_at %s must be in the years 1970 to 9998', run_at)),
        fencepost.require(delay BETWEEN '0' AND '36500 days', format('delay %s must be from 0 to 36500 days', delay)),
        fencepost.require(octet_length(unique_key) BETWEEN 1 AND 512,
            format('unique_key is %s bytes; it must be 1 to 512', octet_length(unique_key))),
        fencepost.require(unique_for > '0' AND unique_for <= '36500 days', format('unique_for %s must be positive and at most 36500 days', unique_for)),
        fencepost.require(unique_key IS NOT NULL OR (unique_for IS NULL AND debounce IS NOT TRUE), 'unique_for and debounce need a unique_key'),
        fencepost.require(unique_for IS NULL OR debounce IS NOT TRUE, 'unique_for and debounce exclude each other'),
        fencepost.require(octet_length(limit_key) BETWEEN 1 AND 512,
            format('limit_key is %s bytes; it must be 1 to 512', octet_length(limit_key))),
        fencepost.require(NOT k.keyed OR limit_key IS NOT NULL, format('kind %L has limits per key, so it needs a limit_key', kind)),
        fencepost.require(NOT (k.limited OR limit_key IS NOT NULL) OR queue = k.queue,
            format('a limited job runs in the queue of its kind, %L, and cannot go to %L', k.queue, queue));
    IF metadata IS NOT NULL THEN
        PERFORM fencepost.require(jsonb_typeof(metadata) = 'object', 'metadata must be a JSON object of strings');
        PERFORM fencepost.require(bool_and(jsonb_typeof(m.value) = 'string'), 'metadata must be a JSON object of strings'),
            fencepost.require(sum(octet_length(m.key) + octet_length(m.value #>> '{}')) <= 8192,
                format('metadata holds %s bytes; the limit is 8192', sum(octet_length(m.key) + octet_length(m.value #>> '{}'))))
        FROM jsonb_each(metadata) m;
    END IF;

    RETURN fencepost.put(nextval('fencepost.jobs_id_seq'), kind, queue, args, coalesce(priority, 0),
        coalesce(run_at, statement_timestamp() + coalesce(delay, '0')), coalesce(max_attempts, k.max_attempts, 25),
        nullif(metadata, '{}'), unique_key, unique_for, coalesce(debounce, false),
        -- A kind without keys has one line, which a key given anyway must not let the job leave.
        CASE WHEN k.limited AND NOT k.keyed THEN '' ELSE limit_key END);
END
$$;
-- +goose StatementEnd

UPDATE fencepost.schema_version SET version = 5;

-- +goose Down
DROP FUNCTION fencepost.enqueue, fencepost.require_label, fencepost.require,
    fencepost.put_batch, fencepost.put_sorted, fencepost.put;
DROP INDEX fencepost.jobs_unique;
UPDATE fencepost.schema_version SET version = 4;
