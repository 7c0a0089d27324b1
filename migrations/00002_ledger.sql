-- +goose Up
UPDATE fencepost.schema_version SET version = 2;

-- +goose Down
UPDATE fencepost.schema_version SET version = 1;
