-- Cron and interval schedules.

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
    last_at      timestamptz,
    updated_at   timestamptz NOT NULL DEFAULT statement_timestamp(),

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

UPDATE fencepost.schema_version SET version = 6;

-- +goose Down
DROP TABLE fencepost.schedules;
UPDATE fencepost.schema_version SET version = 5;
