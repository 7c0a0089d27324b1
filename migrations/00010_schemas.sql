-- What keeps several services in one database apart.

-- +goose Up
ALTER TABLE fencepost.workers
    -- The settings on which the workers of one schema must agree. Null for a worker of the first release.
    ADD COLUMN namespace text,
    -- Of completed, cancelled and dead jobs, and of scoped ledger rows.
    ADD COLUMN retention_ns bigint[];

-- A database/sql handle hides its settings from the library, which then writes to the default
-- schema. That is another service's if the connection names a schema. The copies of
-- this function and of announce in other schemas read a setting that nobody makes.
-- +goose StatementBegin
CREATE FUNCTION fencepost.refuse_other_schema() RETURNS trigger
LANGUAGE plpgsql AS $$
DECLARE
    named text := lower(btrim(current_setting('fencepost.schema', true)));
BEGIN
    IF named NOT IN ('', 'fencepost') THEN
        RAISE EXCEPTION 'fencepost: the connection names the schema "%", but wrote to the default one; wrap it in worker.InSchema', named
            USING ERRCODE = 'FP010';
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER refuse_other_schema BEFORE INSERT ON fencepost.signals
    FOR EACH STATEMENT EXECUTE FUNCTION fencepost.refuse_other_schema();
ALTER TABLE fencepost.signals ENABLE ALWAYS TRIGGER refuse_other_schema;

-- NOTIFY holds a cluster-wide lock through commit, which would put enqueuers
-- in single file. So this runs inside COMMIT and stays silent while another
-- commit announces the same kind: a woken worker looks again moments later.
-- It also does what refuse_other_schema does, so that an enqueue pays for no second trigger.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.announce() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF lower(btrim(current_setting('fencepost.schema', true))) NOT IN ('', 'fencepost') THEN
        RAISE EXCEPTION 'fencepost: the connection names the schema "%", but wrote to the default one; wrap it in worker.InSchema',
            current_setting('fencepost.schema') USING ERRCODE = 'FP010';
    END IF;
    IF current_setting('fencepost.notify', true) IS DISTINCT FROM 'off'
        AND pg_try_advisory_xact_lock(hashtextextended('fencepost:announce:' || NEW.kind, 0))
    THEN
        PERFORM pg_notify('fencepost', 'kind:' || NEW.kind);
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

UPDATE fencepost.schema_version SET version = 10;

-- +goose Down
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.announce() RETURNS trigger
LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('fencepost.notify', true) IS DISTINCT FROM 'off'
        AND pg_try_advisory_xact_lock(hashtextextended('fencepost:announce:' || NEW.kind, 0))
    THEN
        PERFORM pg_notify('fencepost', 'kind:' || NEW.kind);
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

DROP TRIGGER refuse_other_schema ON fencepost.signals;
DROP FUNCTION fencepost.refuse_other_schema();
ALTER TABLE fencepost.workers DROP COLUMN namespace, DROP COLUMN retention_ns;

UPDATE fencepost.schema_version SET version = 9;
