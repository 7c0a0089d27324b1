-- The columns that the second release adds to the tables of the first. None has a default, so no
-- table is rewritten.
--
-- Workers take these tables in every order, so a transaction that locked two could deadlock with
-- one. Each block below is a transaction of its own, and can be run again.

-- +goose NO TRANSACTION
-- +goose Up
-- Locks a table for a migration. Workers queue behind a lock that is waited for, so this waits
-- at most half a second at a time, and tries for a minute.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.lock_table(name regclass) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '1min' AS $$
DECLARE
    give_up_at timestamptz := clock_timestamp() + interval '1 minute';
    wait_ms integer := 50;
BEGIN
    -- Autovacuum gives way only after deadlock_timeout. No worker queues behind this lock, so it can wait that long.
    EXECUTE format('LOCK TABLE %s IN SHARE UPDATE EXCLUSIVE MODE', name);
    WHILE clock_timestamp() < give_up_at LOOP
        BEGIN
            PERFORM set_config('lock_timeout', wait_ms::text, true);
            EXECUTE format('LOCK TABLE %s', name);
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(2 * wait_ms / 1000.0);
            wait_ms := least(2 * wait_ms, 500);
        END;
    END LOOP;
    RAISE lock_not_available USING MESSAGE = format(
        'fencepost: transactions have kept %s in use for a minute; end the long ones, or pause their queues, and migrate again', name);
END
$$;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.jobs');
ALTER TABLE fencepost.jobs
    -- The newer job of the same debounce key that has started. This job never runs again.
    ADD COLUMN IF NOT EXISTS superseded_by bigint,
    -- Equals run_at while the job is put off only because an older one is unfinished.
    ADD COLUMN IF NOT EXISTS held_until timestamptz,
    -- Whose job it is, sorted; null for no tags. The table job_tags is its index.
    ADD COLUMN IF NOT EXISTS tags text[],
    -- True if the job is a child, a parent or an undo, or has waits or undos. Only such jobs pay for workflows.
    ADD COLUMN IF NOT EXISTS in_workflow boolean,
    -- The job is waiting while it is queued and this equals fencing_token.
    ADD COLUMN IF NOT EXISTS suspended_token bigint,
    -- On an undo, the job whose work it takes back.
    ADD COLUMN IF NOT EXISTS undoes bigint,
    -- What the handler gave to SetResult, once the job has completed.
    ADD COLUMN IF NOT EXISTS result json,
    -- What the handler last reported of its progress.
    ADD COLUMN IF NOT EXISTS progress json,
    -- How often the job's lease has expired beside others of the same worker, since
    -- its handler last ended an attempt. Null for never.
    ADD COLUMN IF NOT EXISTS shared_crashes integer,
    ADD COLUMN IF NOT EXISTS erased_at timestamptz;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.side_effects');
ALTER TABLE fencepost.side_effects
    -- A hash of the effect's input that ignores the order of fields and includes
    -- unexported ones. Workers of the first release compare only fingerprint.
    ADD COLUMN IF NOT EXISTS content_hash text,
    -- Outside a job, a ledger row has job_id 0 and a random lease_token. An HTTP request
    -- holds that token as a lease, and counts its attempts in fencing_token. Any other
    -- caller has fencing_token 0 and no lease: its external call is in progress until
    -- held_until. request is the last request that wrote the row.
    ADD COLUMN IF NOT EXISTS held_until timestamptz,
    ADD COLUMN IF NOT EXISTS request text COLLATE "C",
    -- True once the job that wrote the row has begun to undo its steps. Only for named scopes.
    ADD COLUMN IF NOT EXISTS undone boolean,
    -- An outline of the type that an external call returns, for whoever has to answer
    -- for it. It is null once a worker has stored the result.
    ADD COLUMN IF NOT EXISTS result_shape text,
    -- A ledger row's tags are those of its callers, and of the jobs that wrote it and that it no longer leads to.
    ADD COLUMN IF NOT EXISTS tags text[],
    ADD COLUMN IF NOT EXISTS erased boolean;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.schedules');
ALTER TABLE fencepost.schedules
    -- It counts only while unique_by equals declared_by. A worker of the first
    -- release that redefines the schedule knows neither column.
    ADD COLUMN IF NOT EXISTS unique_key fencepost.key,
    ADD COLUMN IF NOT EXISTS unique_by text,
    ADD COLUMN IF NOT EXISTS tags text[],
    -- When the start of a worker last ran the schedule.
    ADD COLUMN IF NOT EXISTS started_at timestamptz,
    ADD COLUMN IF NOT EXISTS paused_at timestamptz,
    -- A worker of the first release leaves this alone, so it counts only if that job's tick is not before last_at.
    ADD COLUMN IF NOT EXISTS last_job_id bigint,
    -- When an operator last ran the schedule.
    ADD COLUMN IF NOT EXISTS ran_at timestamptz;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.workers');
ALTER TABLE fencepost.workers
    -- The settings on which the workers of one schema must agree. Null for a worker of the first release.
    ADD COLUMN IF NOT EXISTS namespace text,
    -- Of completed, cancelled and dead jobs, and of scoped ledger rows.
    ADD COLUMN IF NOT EXISTS retention_ns bigint[];
-- +goose StatementEnd

UPDATE fencepost.schema_version SET version = 2;

-- +goose Down
-- First, so that migrations.Up repairs a Down that was interrupted.
UPDATE fencepost.schema_version SET version = 1;

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.jobs');
ALTER TABLE fencepost.jobs DROP COLUMN IF EXISTS superseded_by, DROP COLUMN IF EXISTS held_until, DROP COLUMN IF EXISTS tags,
    DROP COLUMN IF EXISTS in_workflow, DROP COLUMN IF EXISTS suspended_token, DROP COLUMN IF EXISTS undoes,
    DROP COLUMN IF EXISTS result, DROP COLUMN IF EXISTS progress, DROP COLUMN IF EXISTS shared_crashes,
    DROP COLUMN IF EXISTS erased_at;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.side_effects');
ALTER TABLE fencepost.side_effects DROP COLUMN IF EXISTS content_hash, DROP COLUMN IF EXISTS held_until, DROP COLUMN IF EXISTS request,
    DROP COLUMN IF EXISTS undone, DROP COLUMN IF EXISTS result_shape, DROP COLUMN IF EXISTS tags, DROP COLUMN IF EXISTS erased;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.schedules');
ALTER TABLE fencepost.schedules DROP COLUMN IF EXISTS unique_key, DROP COLUMN IF EXISTS unique_by, DROP COLUMN IF EXISTS tags,
    DROP COLUMN IF EXISTS started_at, DROP COLUMN IF EXISTS paused_at, DROP COLUMN IF EXISTS last_job_id, DROP COLUMN IF EXISTS ran_at;
-- +goose StatementEnd

-- +goose StatementBegin
SELECT fencepost.lock_table('fencepost.workers');
ALTER TABLE fencepost.workers DROP COLUMN IF EXISTS namespace, DROP COLUMN IF EXISTS retention_ns;
-- +goose StatementEnd

DROP FUNCTION fencepost.lock_table;
