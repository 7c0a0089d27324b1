-- +goose Up
CREATE SCHEMA fencepost;

CREATE TABLE fencepost.t (
    a integer,

    PRIMARY KEY (a)
);
CREATE TABLE fencepost.u (
    a integer
);
CREATE INDEX t_a ON fencepost.t (a);

-- Counts.
CREATE FUNCTION fencepost.f() RETURNS bigint LANGUAGE sql AS $$ SELECT 1 $$;
CREATE FUNCTION fencepost.gone(a integer, b integer) RETURNS bigint LANGUAGE sql AS $$ SELECT 1 $$;

-- +goose StatementBegin
CREATE FUNCTION fencepost.nothing() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- Fires.
CREATE TRIGGER g AFTER INSERT ON fencepost.t FOR EACH ROW EXECUTE FUNCTION fencepost.nothing();
ALTER TABLE fencepost.t ENABLE REPLICA TRIGGER g;
CREATE TRIGGER h AFTER INSERT ON fencepost.t FOR EACH ROW EXECUTE FUNCTION fencepost.nothing();

-- +goose Down
DROP SCHEMA fencepost CASCADE;
