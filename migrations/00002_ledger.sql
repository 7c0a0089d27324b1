-- +goose Up
-- A hash of the effect's input that ignores the order of fields and includes
-- unexported ones. Workers of the first release compare only fingerprint.
ALTER TABLE fencepost.side_effects ADD COLUMN content_hash text;

-- An ordinary trigger does not fire under session_replication_role = replica.
-- Logical replication still passes, because it arms no gate.
ALTER TABLE fencepost.side_effects ENABLE ALWAYS TRIGGER gate;

-- Runs inside COMMIT. The lock holds off a takeover until the commit is done,
-- and lets renewals through. No clock is read: only a takeover ends ownership.
-- It has its owner's rights, since the handler may have set a role without any here.
-- +goose StatementBegin
CREATE OR REPLACE FUNCTION fencepost.gate() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    -- An operator's answer carries no lease.
    IF NEW.lease_token IS NULL THEN
        RETURN NULL;
    END IF;
    -- An early COMMIT would record the effect as done with half of it written.
    IF current_setting('fencepost.gate') <> 'sealed' THEN
        RAISE EXCEPTION 'fencepost: COMMIT and SET CONSTRAINTS ALL IMMEDIATE are not allowed inside a ledger call'
            USING ERRCODE = 'FP002';
    END IF;
    PERFORM FROM fencepost.jobs j
    WHERE j.id = NEW.job_id AND j.fencing_token = NEW.fencing_token AND j.lease_token = NEW.lease_token
    FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'fencepost: token % no longer owns job %', NEW.fencing_token, NEW.job_id
            USING ERRCODE = 'FP001';
    END IF;
    RETURN NULL;
END
$$;
-- +goose StatementEnd

-- Stores the result in the row that this transaction inserted. It goes by the
-- row's address: under SERIALIZABLE, a scan of the table or of an index would
-- conflict with every other transaction that inserts nearby.
-- +goose StatementBegin
CREATE FUNCTION fencepost.store_result(address tid, value json) RETURNS void
LANGUAGE plpgsql SET enable_seqscan = off SET enable_tidscan = on AS $$
BEGIN
    UPDATE fencepost.side_effects e SET result = value WHERE e.ctid = address;
END
$$;
-- +goose StatementEnd

-- The jobs that rely on a row with a named scope, apart from the one that the
-- row names: those that replayed it, and those that made an earlier try.
CREATE TABLE fencepost.effect_users (
    job_id bigint NOT NULL,
    scope  fencepost.key NOT NULL,
    key    fencepost.key NOT NULL,
    PRIMARY KEY (scope, key, job_id)
);
CREATE INDEX effect_users_job ON fencepost.effect_users (job_id);

-- Keeps a row from being pruned while one of its users could still run. As a
-- trigger it binds the first release's pruner too, whose role may have no rights
-- on effect_users, and it sees a replay that committed after the DELETE began.
-- +goose StatementBegin
CREATE FUNCTION fencepost.keep_used_effect() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
BEGIN
    -- Any other DELETE is an operator's, who means it.
    IF strpos(current_query(), '-- name: PruneScoped ') > 0 AND EXISTS (
        SELECT FROM fencepost.effect_users u WHERE u.scope = OLD.scope AND u.key = OLD.key
            AND (SELECT j.state <> 'completed' FROM fencepost.jobs j WHERE j.id = u.job_id))
    THEN
        RETURN NULL;
    END IF;
    DELETE FROM fencepost.effect_users u WHERE u.scope = OLD.scope AND u.key = OLD.key;
    RETURN OLD;
END
$$;
-- +goose StatementEnd

CREATE TRIGGER keep_used_effect BEFORE DELETE ON fencepost.side_effects
    FOR EACH ROW WHEN (NOT starts_with(OLD.scope, 'fencepost.job:'))
    EXECUTE FUNCTION fencepost.keep_used_effect();
ALTER TABLE fencepost.side_effects ENABLE ALWAYS TRIGGER keep_used_effect;

UPDATE fencepost.schema_version SET version = 2;

-- +goose Down
DROP TRIGGER keep_used_effect ON fencepost.side_effects;
DROP FUNCTION fencepost.keep_used_effect, fencepost.store_result;
DROP TABLE fencepost.effect_users;
ALTER FUNCTION fencepost.gate() SECURITY INVOKER RESET search_path;
ALTER TABLE fencepost.side_effects ENABLE TRIGGER gate;
ALTER TABLE fencepost.side_effects DROP COLUMN content_hash;
UPDATE fencepost.schema_version SET version = 1;
