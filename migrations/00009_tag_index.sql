-- +goose NO TRANSACTION
-- +goose Up
-- A build that was interrupted leaves an invalid index behind.
DROP INDEX CONCURRENTLY IF EXISTS fencepost.side_effects_tags;
CREATE INDEX CONCURRENTLY side_effects_tags ON fencepost.side_effects USING gin (tags) WITH (fastupdate = off) WHERE tags IS NOT NULL;
UPDATE fencepost.schema_version SET version = 9;

-- +goose Down
DROP INDEX CONCURRENTLY IF EXISTS fencepost.side_effects_tags;
UPDATE fencepost.schema_version SET version = 8;
