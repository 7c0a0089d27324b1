-- The indexes that the second release adds to the tables of the first, built without stopping
-- workers. They come before the functions and triggers that would read a whole backlog without them.
-- Each is dropped first, because a build that was interrupted leaves an invalid index behind.

-- +goose NO TRANSACTION
-- +goose Up
-- A build waits for every older transaction in the database. No worker queues behind that wait.
SET lock_timeout = '5min';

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

DROP INDEX CONCURRENTLY IF EXISTS fencepost.schedules_tags;
CREATE INDEX CONCURRENTLY schedules_tags ON fencepost.schedules USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;

DROP INDEX CONCURRENTLY IF EXISTS fencepost.side_effects_tags;
CREATE INDEX CONCURRENTLY side_effects_tags ON fencepost.side_effects USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;

-- What migrations.Up had set.
SET lock_timeout = '2s';
UPDATE fencepost.schema_version SET version = 3;

-- +goose Down
-- First, so that migrations.Up repairs a Down that was interrupted.
UPDATE fencepost.schema_version SET version = 2;
SET lock_timeout = '5min';
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_debounced;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_attempted;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.turns_key;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_leased;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.schedules_tags;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.side_effects_tags;
-- What migrations.Up had set.
SET lock_timeout = '2s';
