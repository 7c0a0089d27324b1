-- +goose Up
UPDATE fencepost.schema_version SET version = 3;

-- +goose Down
UPDATE fencepost.schema_version SET version = 2;
