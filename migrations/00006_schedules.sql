-- Upkeep: cron and interval schedules, and what pruning needs.

-- +goose Up
CREATE TABLE fencepost.schedules (
    name         fencepost.label PRIMARY KEY,
    -- A cron expression or '@every <duration>', and the IANA zone it is read in.
    spec         text NOT NULL,
    zone         text NOT NULL,
    -- How many missed ticks are made up for; zero skips them.
    catch_up     integer NOT NULL CHECK (catch_up >= 0),
    -- The first tick without a job. It moves in the transaction that inserts
    -- the job, which is what makes it one job per tick.
    next_at      fencepost.instant NOT NULL,
    -- The latest tick with a job. No tick up to it gets another, whatever the spec becomes.
    last_at      timestamptz,
    -- When the definition last changed, and the worker whose definition it is.
    updated_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
    declared_by  text NOT NULL DEFAULT '',

    -- The job to insert.
    kind         fencepost.label NOT NULL,
    queue        fencepost.label NOT NULL,
    priority     fencepost.priority NOT NULL,
    max_attempts integer NOT NULL CHECK (max_attempts > 0),
    limit_key    fencepost.key,
    args         jsonb NOT NULL,
    metadata     jsonb
);
CREATE INDEX schedules_next ON fencepost.schedules (next_at);

-- The few calls that a job other than their caller has stopped on.
CREATE INDEX side_effects_shared_wait ON fencepost.side_effects (job_id)
    WHERE NOT parked_jobs <@ ARRAY[job_id];

-- Whether only an operator can say how the call ended, or what it returned.
-- +goose StatementBegin
CREATE FUNCTION fencepost.awaits_answer(effect fencepost.side_effects) RETURNS boolean
LANGUAGE sql IMMUTABLE AS $$
    SELECT effect.method = 'external'
        AND (effect.state IN ('calling', 'unknown') OR effect.state = 'done' AND effect.result IS NULL)
$$;
-- +goose StatementEnd

UPDATE fencepost.schema_version SET version = 6;

-- +goose Down
DROP FUNCTION fencepost.awaits_answer;
DROP INDEX fencepost.side_effects_shared_wait;
DROP TABLE fencepost.schedules;
UPDATE fencepost.schema_version SET version = 5;
