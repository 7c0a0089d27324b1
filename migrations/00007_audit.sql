-- +goose Up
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
    result          json
);

CREATE INDEX audit_log_jobs ON fencepost.audit_log USING gin (job_ids) WITH (fastupdate = off);
CREATE INDEX audit_log_scope ON fencepost.audit_log (scope, id) WHERE scope IS NOT NULL;
CREATE INDEX audit_log_uncleared ON fencepost.audit_log (id) WHERE uncleared;

-- An outline of the type that an external call returns, for whoever has to answer
-- for it. It is null once a worker has stored the result.
ALTER TABLE fencepost.side_effects ADD COLUMN result_shape text;

-- +goose StatementBegin
-- Returns the job's history with one more entry, keeping the latest twenty.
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

UPDATE fencepost.schema_version SET version = 7;

-- +goose Down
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

ALTER TABLE fencepost.side_effects DROP COLUMN result_shape;
DROP TABLE fencepost.audit_log;

UPDATE fencepost.schema_version SET version = 6;
