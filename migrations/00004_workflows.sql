-- +goose Up
UPDATE fencepost.schema_version SET version = 4;

-- +goose Down
UPDATE fencepost.schema_version SET version = 3;
