-- +goose Up
ALTER TABLE fencepost.jobs
    -- How often the job's lease has expired beside others of the same worker, since
    -- its handler last ended an attempt. Null for never.
    ADD COLUMN shared_crashes integer,
    -- The fencing token of an attempt during which another job of its worker was reaped.
    ADD COLUMN shared_token bigint;

UPDATE fencepost.schema_version SET version = 5;

-- +goose Down
ALTER TABLE fencepost.jobs DROP COLUMN shared_crashes, DROP COLUMN shared_token;

UPDATE fencepost.schema_version SET version = 4;
