-- +goose NO TRANSACTION
-- +goose Up
CREATE DOMAIN fencepost.d AS integer;

-- Added.
ALTER TABLE fencepost.t ADD COLUMN b fencepost.d,
    ADD COLUMN IF NOT EXISTS c text;
ALTER TABLE fencepost.u ADD COLUMN b integer NOT NULL DEFAULT 0;
UPDATE fencepost.u SET a = 1;

CREATE TABLE fencepost.later (a integer);
CREATE OR REPLACE FUNCTION fencepost.f() RETURNS bigint LANGUAGE sql AS $$ SELECT count(*) FROM fencepost.later $$;
DROP FUNCTION fencepost.gone(integer, integer);

DROP TRIGGER g ON fencepost.t;
CREATE TRIGGER g AFTER UPDATE OF b ON fencepost.t FOR EACH ROW EXECUTE FUNCTION fencepost.nothing();
ALTER TABLE fencepost.t ENABLE ALWAYS TRIGGER g;
CREATE OR REPLACE TRIGGER h AFTER DELETE ON fencepost.t FOR EACH ROW EXECUTE FUNCTION fencepost.nothing();

DROP INDEX CONCURRENTLY fencepost.t_a;
DROP INDEX CONCURRENTLY IF EXISTS fencepost.t_b;
CREATE INDEX CONCURRENTLY IF NOT EXISTS t_b ON fencepost.t (b);
