-- +goose NO TRANSACTION
-- +goose Up
-- A build that was interrupted leaves an invalid index behind.
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_debounced;
-- The debounced jobs that could still run, if need be after an operator's retry.
CREATE INDEX CONCURRENTLY jobs_debounced ON fencepost.jobs (kind, unique_key)
    WHERE debounced AND state <> 'completed' AND superseded_by IS NULL;
UPDATE fencepost.schema_version SET version = 6;

-- +goose Down
DROP INDEX CONCURRENTLY IF EXISTS fencepost.jobs_debounced;
UPDATE fencepost.schema_version SET version = 5;
